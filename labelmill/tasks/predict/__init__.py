"""Running a trained model on images. Start with `predictor`; `command` is `labelmill predict`."""
