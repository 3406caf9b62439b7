"""The HTML reports. `tally` counts a dataset in one pass, and `page` renders the templates."""
