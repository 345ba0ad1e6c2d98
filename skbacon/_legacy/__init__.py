"""What only release 0.1.0's pickles and skops files need. Nothing new belongs here."""
