"""Calibrate labels that can hold at once, sharing what they have in common."""
