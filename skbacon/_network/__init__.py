"""Run any network on any input, and yield batches of Rows."""
