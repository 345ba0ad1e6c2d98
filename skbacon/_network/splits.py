"""These have moved to `skbacon._network.extractor`."""

from skbacon._network.extractor import read_splits

__all__ = ["read_splits"]
