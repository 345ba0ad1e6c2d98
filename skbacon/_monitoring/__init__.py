"""Judge a model in production from a few labels: which rows, what estimates, and when to act."""
