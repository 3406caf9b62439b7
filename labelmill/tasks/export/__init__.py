"""`labelmill export`. Start with `command`; the dataset formats are in `labelmill.storage.exports`."""
