"""Pool the logits with evidence from the direction of the whole decision vector."""
