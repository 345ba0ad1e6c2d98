"""These have moved to `skbacon._network.extractor`."""

from skbacon._network.extractor import extract_dense, is_loader

__all__ = ["extract_dense", "is_loader"]
