"""What the labelling flows share, in order: `plan`, `stage`, `results`, `fit`, `decide`, `answers`, `publish`."""
