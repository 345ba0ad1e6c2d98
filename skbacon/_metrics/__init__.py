"""From probabilities to bins, calibration errors and scorers."""
