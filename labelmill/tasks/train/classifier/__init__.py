"""train-classifier: `setup` makes the job, `recipe` trains, and `predictor` uses the result."""
