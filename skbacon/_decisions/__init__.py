"""Rules that turn probabilities into decisions."""
