"""Run any network on any input, and yield batches of Rows. Start at `extractor.py`."""
