"""train-yolo-world: `setup` makes the job, `recipe` trains, and `predictor` uses the result."""
