"""The local page of `labelmill annotate`: its server in `annotate.py`, and its markup, script and style."""
