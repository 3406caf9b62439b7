"""What several engines and trainers use. Start with `weights`, `device` and `scorer`."""
