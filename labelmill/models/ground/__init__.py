"""The models of ground-captions. Start with `grounder`, the interface of `owl` and `dino`."""
