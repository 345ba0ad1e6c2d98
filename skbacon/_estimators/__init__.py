"""The public estimators. Each extracts outputs, reads the target, and fits a map."""
