"""These have moved to `skbacon._network.extractor`."""

from skbacon._network.extractor import with_classes, with_labels

__all__ = ["with_classes", "with_labels"]
