"""A person's review of a dataset, whatever its engine.

`draws` has the labels to ask about. Their answers give the `precision` and a `calibration`, and `overrule` the models.
"""
