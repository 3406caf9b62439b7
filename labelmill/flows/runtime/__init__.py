"""Prefect's plumbing. `define` makes a flow of steps, `launch` runs it, and `deployments` is `labelmill serve`."""
