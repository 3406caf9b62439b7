"""The engine of tag-images. Read `setup`; the stages `terms`, `generate`, `regions`, `outliers`; then `decide`."""
