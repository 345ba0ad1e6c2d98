"""From a network and its inputs to decision vectors, angles and logits."""
