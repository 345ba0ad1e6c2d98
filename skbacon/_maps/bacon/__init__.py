"""Bayes' rule on the angles between decision vectors and output weights."""
