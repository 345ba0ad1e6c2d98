"""A model's outputs in batches, and bounded samples of them."""
