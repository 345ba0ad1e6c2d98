"""Turn the tokens or pixels of samples into labelled rows, and rows back into samples."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from skbacon._core.arrays import Array, to_numpy
from skbacon._core.chunks import LARGE_CHUNK
from skbacon._core.labels import read_dense_labels, without_class_axis
from skbacon._core.rows import Rows


def label_positions(batches: Iterable[Rows], class_axis: int, ignore_index: Any) -> Iterator[Rows]:
    """Turn each sample's labels, weight and group into one for each of its positions."""
    n_seen = 0
    for batch in batches:
        assert batch.shape is not None
        assert batch.weights is not None
        if batch.labels is None:
            raise ValueError("This requires y to be passed, but the target y is None.")
        labels = batch.labels
        if isinstance(labels, list | tuple):
            labels = np.array([to_numpy(each) for each in labels])
        if labels.size > batch.n_rows:
            labels = without_class_axis(labels, class_axis, ignore_index)
        # Masks often come with an axis for their one channel.
        if [n for n in labels.shape if n > 1] != [n for n in batch.shape if n > 1]:
            raise ValueError(
                f"A sample's labels have shape {labels.shape[1:]}, but without class_axis="
                f"{class_axis} its scores have shape {batch.shape[1:]}. Pass the axis of the "
                "classes, such as 1 for torch's images, and labels of the scores' size."
            )
        n_samples = batch.shape[0]
        size = batch.n_rows // n_samples
        groups = n_seen + np.arange(n_samples) if batch.groups is None else batch.groups
        n_seen += n_samples
        yield batch._replace(
            labels=labels.ravel(), weights=batch.weights.repeat(size), groups=groups.repeat(size)
        )


def thin(batches: Iterable[Rows], ignore_index: Any, most: int) -> Iterator[Rows]:
    """Drop ignored positions, and keep about `most` of each class in each group of a batch.

    Neighbouring positions are strongly correlated. Those kept take the others' weight.
    """
    random = np.random.default_rng(0)
    n_kept = 0
    for batch in (chunk for each in batches for chunk in each.chunks(LARGE_CHUNK // 8)):
        assert batch.groups is not None
        labels, is_labelled = read_dense_labels(np.asarray(batch.labels), ignore_index)
        if not len(labels):
            continue
        codes = pd.factorize(labels)[0]
        groups = pd.factorize(batch.groups[is_labelled])[0]
        keys = groups * (codes.max() + 1) + codes
        counts = np.bincount(keys)
        is_kept = random.random(len(keys)) * counts[keys] < most
        kept = batch.take(np.flatnonzero(is_labelled)[is_kept])
        factors = counts[keys[is_kept]] / np.bincount(keys[is_kept])[keys[is_kept]]
        n_kept += kept.n_rows
        yield kept._replace(labels=labels[is_kept], weights=kept.weights * factors)
    if not n_kept:
        raise ValueError(f"Every label is ignore_index={ignore_index}, so there is nothing to fit.")


def restore_shape(rows: Array, shape: tuple[int, ...], class_axis: int) -> Array:
    """Rows of labels or of class scores, in the shape of the samples that they came from."""
    if rows.ndim == 1:
        return rows.reshape(shape)
    return np.moveaxis(rows.reshape(*shape, -1), -1, class_axis)


def join_samples(parts: list[Array]) -> Any:
    """One array, or a list of samples if the batches were padded to different sizes."""
    if len({part.shape[1:] for part in parts}) == 1:
        return np.concatenate(parts)
    return [sample for part in parts for sample in part]
