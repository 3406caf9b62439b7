"""train-ram: `setup` makes the job, `recipe` trains, and `predictor` uses the result."""
