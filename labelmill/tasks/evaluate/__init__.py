"""`labelmill evaluate`, and the gate of label-check-train. Start with `command`."""
