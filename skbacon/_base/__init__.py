"""What the estimators share, and the interface through which they wrap each other."""
