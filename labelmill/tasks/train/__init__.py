"""The training that all models share, in reading order: `examples`, `job`, `recipe`, `loop`, `publish`."""
