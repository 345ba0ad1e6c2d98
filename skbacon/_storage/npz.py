"""This has moved to `skbacon._storage.vectors`."""

from skbacon._storage.vectors import load_decision_vectors

__all__ = ["load_decision_vectors"]
