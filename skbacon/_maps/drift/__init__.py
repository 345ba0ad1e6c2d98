"""Tell what has changed in unlabelled rows, and repair a geometric map for them."""
