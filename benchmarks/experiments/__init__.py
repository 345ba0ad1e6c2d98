"""What is measured: each experiment is a module with a `main`, and the rest is what they share."""
