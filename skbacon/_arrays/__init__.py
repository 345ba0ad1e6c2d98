"""NumPy arrays and torch tensors: operations, chunks of rows, and limits."""
