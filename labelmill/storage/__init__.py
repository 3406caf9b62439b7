"""Everything on a disk or an object store. Start with `files` and `samples`, then `sources` and `dataset`."""
