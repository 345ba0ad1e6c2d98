"""Adapt a fitted calibrator to label shift, covariate shift and distorted inputs."""
