"""Read and check what users pass: labels, scores, priors, data frames and wrapped models."""
