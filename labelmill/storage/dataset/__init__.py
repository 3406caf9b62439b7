"""The published dataset. Start with `records` and `index`; `reader` is `labelmill.open_dataset`."""
