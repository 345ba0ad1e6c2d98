"""From angles, logits or decision vectors to probabilities."""
