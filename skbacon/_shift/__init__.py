"""Adapt a fitted calibrator to label shift and covariate shift."""
