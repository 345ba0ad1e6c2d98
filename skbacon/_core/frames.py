"""Data frames of any library, and what their names say of the classes."""

import re
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skbacon._core.arrays import Array
from skbacon._core.warnings import warn_caller

# What the transformers, and people, put around a label to name its column.
_WORDS = "logits?|angle|p|prob|proba|probability|score"
_AFFIX = re.compile(rf"^({_WORDS})[_ ]|[_ ]({_WORDS})$", re.IGNORECASE)


def as_frame(value: Any) -> pd.DataFrame | None:
    """Any library's data frame as one of pandas, and None for anything else."""
    if nw.dependencies.is_pandas_dataframe(value):  # Its names may repeat, which narwhals refuses.
        return value
    # narwhals takes long to rule out an array.
    if not isinstance(value, np.ndarray) and nw.dependencies.is_into_dataframe(value):
        frame: pd.DataFrame = nw.from_native(value, eager_only=True).to_pandas()
        return frame
    return None


def column_names(value: Any) -> list[Any] | None:
    """The names of a data frame's columns, or a series' one name."""
    if isinstance(value, np.ndarray):
        return None
    if nw.dependencies.is_into_series(value):
        return [nw.from_native(value, series_only=True).name]
    frame = as_frame(value[:0] if nw.dependencies.is_into_dataframe(value) else None)
    return None if frame is None else frame.columns.tolist()


def in_order_of(value: Any, names: Any) -> Any:
    """A data frame that has just these columns, in their order. Anything else stays as it is.

    A name may have a word such as ``p_`` around it, on either side of the pairing.
    """
    own = None if names is None else column_names(value)
    if own is None or own == list(names) or len(own) != len(names):
        return value
    found, wanted = pd.Index(map(str, own)), pd.Index(map(str, names))
    for pair in (found, wanted), [_without_affix(each).str.lower() for each in (found, wanted)]:
        if pair[0].is_unique and set(pair[0]) == set(pair[1]):
            frame = as_frame(value)
            assert frame is not None
            return frame.iloc[:, pair[0].get_indexer(pair[1])]
    return value


def frame_labels(X: Any, labels: Array) -> Array | None:
    """The label of each column of the scores, if their names include all of `labels`.

    A single column that is named after one of two labels is the second of two columns.
    """
    if (given := column_names(X)) is None:
        return None
    names, wanted = pd.Index(map(str, given)), pd.unique(labels)
    for candidate in names, _without_affix(names):
        found = candidate.to_numpy(str)
        if len(found) == 1:
            # Numbers are left out, since pandas numbers a column that has no name.
            is_named = np.char.lower(wanted.astype(str)) == found[0].lower()
            if len(wanted) == 2 and is_named.sum() == 1 and wanted.dtype.kind in "UO":
                return np.asarray(wanted[np.argsort(is_named)], str)
            continue
        if wanted.dtype.kind in "iuf":
            found = pd.to_numeric(pd.Series(candidate), errors="coerce").to_numpy()
        elif wanted.dtype.kind == "b" and candidate.isin(["False", "True"]).all():
            found = found == "True"
        if not pd.isna(found).any() and set(wanted.tolist()) <= set(found.tolist()):
            return np.asarray(found)
    return _pair_loosely(names, wanted) if len(names) > 1 and wanted.dtype.kind in "UO" else None


def _pair_loosely(names: Any, labels: Array) -> Array | None:
    """Pair the names with text labels in any case. If one of each is left, those are a pair."""
    found, labels = _without_affix(names).to_numpy(object, copy=True), labels.astype(str)
    is_match = np.char.lower(found.astype(str))[:, None] == np.char.lower(labels)
    if not is_match.any() or max(is_match.sum(0).max(), is_match.sum(1).max()) > 1:
        return None
    columns, paired = np.nonzero(is_match)
    found[columns] = labels[paired]
    if len(names) == len(labels) == len(columns) + 1:
        found[~is_match.any(1)] = labels[~is_match.any(0)]
    elif len(columns) < len(labels):
        if (np.argsort(np.argsort(labels))[paired] != columns).any():
            warn_caller(
                "Only some columns are named after a label, so all are read in the order of the "
                "sorted labels, which those names contradict. Name each column after its label."
            )
        return None
    return np.asarray(found, str)


def _without_affix(names: Any) -> Any:
    return names.str.replace(_AFFIX, "", regex=True)
