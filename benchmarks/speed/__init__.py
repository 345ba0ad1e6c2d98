"""The benchmarks of time and memory."""
