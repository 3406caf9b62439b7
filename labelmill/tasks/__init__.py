"""What the steps of the flows do, without Prefect. Start with `run`, then `pipeline`, then an engine."""
