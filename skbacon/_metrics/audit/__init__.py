"""Find the subgroups in which probabilities are off."""
