"""Predict over the blocks of a Dask array."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from skbacon._core.arrays import Array
from skbacon._core.naming import public
from skbacon._core.validation import check_option
from skbacon._metrics.scorers import predict_confidence


@public
def predict_blocks(model: Any, X: Any, *, method: str = "predict_proba") -> Any:
    """Predict lazily over a Dask array, one block of rows at a time.

    Each worker is sent the model once. It needs the ``dask`` extra.

    Parameters
    ----------
    model : estimator
        A fitted calibrator, or a Pipeline or search that ends in one.
    X : dask.array.Array
        The model's input, with rows along the first axis.
    method : str, default="predict_proba"
        Or ``"predict"``, ``"predict_log_proba"``, ``"predict_confidence"`` or
        ``"score_samples"``.

    Returns
    -------
    dask.array.Array
        What `method` returns, not yet computed, in the same blocks of rows as `X`.

    Examples
    --------
    >>> import dask.array as da
    >>> from skbacon import TemperatureScaler, predict_blocks
    >>> model = TemperatureScaler().fit([[2, 0]] * 4, [0, 0, 0, 1])
    >>> predict_blocks(model, da.ones((1000, 2), chunks=250)).mean(axis=0).compute()
    array([0.5, 0.5])
    """
    import dask.array
    from dask.delayed import delayed

    vectors = "predict", "score_samples"
    check_option(
        "method", method, "predict_proba", "predict_log_proba", "predict_confidence", *vectors
    )
    check_is_fitted(model)
    if not isinstance(X, dask.array.Array):
        raise TypeError(f"X must be a Dask array, got {type(X).__name__}. Call {method} itself.")
    row_shape = () if method in vectors else (len(model.classes_),)
    dtype = model.classes_.dtype if method == "predict" else np.dtype(np.float64)
    empty = np.empty((0, *row_shape), dtype)
    # Axis 0 carries over. X's other axes are joined, and the classes are a new one.
    return dask.array.blockwise(
        partial(_predict, method=method, empty=empty),
        (0, X.ndim)[: empty.ndim],
        X,
        tuple(range(X.ndim)),
        delayed(model, traverse=False),
        None,
        new_axes=dict(zip([X.ndim], row_shape, strict=False)),
        concatenate=True,
        meta=empty,
    )


def _predict(block: Array, model: Any, *, method: str, empty: Array) -> Array:
    if not len(block):
        return empty
    if method == "predict_confidence":
        return predict_confidence(model, block)
    return np.asarray(getattr(model, method)(block), empty.dtype)
