"""The mathematics, with no scikit-learn and no network.

A map is a dict of fitted arrays and constants. It is fitted in NumPy, and applied by a pure
function that runs on NumPy arrays and on torch tensors alike, with no branch on their values.
"""
