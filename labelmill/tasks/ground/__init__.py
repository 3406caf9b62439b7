"""The engine of ground-captions. Read `setup`; the stages `phrases`, `boxes`, `scores`; then `decide`."""
