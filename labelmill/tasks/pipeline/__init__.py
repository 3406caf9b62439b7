"""What every labelling flow shares, in reading order: `plan`, `stage`, `results`, `fit`, `decide`, `publish`."""
