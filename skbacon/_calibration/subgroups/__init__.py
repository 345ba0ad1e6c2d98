"""Calibration by a row's other columns."""
