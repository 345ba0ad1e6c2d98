"""Correct calibrated log odds with small tables over the columns that describe a row."""
