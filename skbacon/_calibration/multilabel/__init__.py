"""Calibration of any number of labels a row."""
