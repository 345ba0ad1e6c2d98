"""Compare calibrators, and say what was found in figures, words and an HTML page."""
