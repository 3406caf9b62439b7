"""Running models on Ray. Start with `shard_model`, which a `worker` runs, and then the `pool` that feeds workers."""
