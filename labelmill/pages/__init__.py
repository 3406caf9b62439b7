"""The local page of `labelmill annotate`. Start with `annotate`, which serves `correcting` and `checking`.

Its markup, scripts and style are in `static`.
"""
