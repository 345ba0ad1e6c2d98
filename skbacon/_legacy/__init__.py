"""What only the pickles and skops files of earlier releases need. Nothing new belongs here."""
