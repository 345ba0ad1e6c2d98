"""The Bayesian confidence estimator."""
