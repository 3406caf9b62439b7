"""The engine of relabel-imagenet. Read `setup`; the stages `regions`, `teacher`, `scorer`, `names`; then `decide`."""
