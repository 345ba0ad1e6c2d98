"""Pool the logits with evidence from where a row lies among the calibration rows."""
