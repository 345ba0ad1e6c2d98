"""The calibrators, each beside its mathematics."""
