"""The training step in plain torch, for every model. Start with `learner`."""
