"""The multi-label classifier, with its loss and its mixing, in `network`."""
