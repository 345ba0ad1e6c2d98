"""Calibration errors, scorers, tests, the figures of a risk model, and the subgroup audit."""
