"""Run a network once over each of several sets of rows that share their classes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skbacon._core.labels import Classes, as_labels, read_classes
from skbacon._core.layer import OutputLayer
from skbacon._core.limits import check_size
from skbacon._core.options import Options
from skbacon._core.rows import DECISION, Rows
from skbacon._core.warnings import silenced
from skbacon._network.extractor import RunRequest, extract
from skbacon._network.pipelines import check_is_single_label
from skbacon._network.vectors import with_labels

# Enough rows to see which way of reading numbered labels the network agrees with.
_EXAMPLE_ROWS = 1000


class Splits(NamedTuple):
    """Each set's Rows by name."""

    outputs: dict[str, Rows]
    layer: OutputLayer | None
    classes: Classes


def read_splits(
    network: Any,
    labelled: Mapping[str, tuple[Any, ArrayLike | None]],
    unlabelled: Mapping[str, Any],
    options: Options,
    classes: ArrayLike | None,
) -> Splits:
    """Start every pass before any is finished, so that a mistake is refused before the work."""
    check_is_single_label(network)
    streams, readout, seen = {}, None, []
    for name, (X, y) in labelled.items():
        given = Rows(labels=None if y is None else as_labels(y, name=f"y_{name}"))
        stream = extract(network, X, options, RunRequest(given, y is not None, readout))
        streams[name], readout = with_labels(stream, given, classes), stream.readout
        seen += [] if given.labels is None else [given.labels]
    for name, X in unlabelled.items():
        if X is not None:
            streams[name] = extract(network, X, options, RunRequest(None, False, readout))
    first = next(iter(streams.values()))
    width = first.n_columns if first.layer is None else max(first.layer.weight.shape)
    check_size((max(each.n_rows or 0 for each in streams.values()), width), "The result")
    if len(seen) == len(labelled):
        with silenced():
            read_classes(np.concatenate(seen), first.n_columns, first.column_names)

    outputs = {name: stream.collect() for name, stream in streams.items()}
    y = np.concatenate([np.asarray(outputs[name].labels) for name in labelled])
    some = next(iter(outputs.values()))
    some = some.take(slice(None, None, some.n_rows // _EXAMPLE_ROWS + 1))
    scores = some.scores
    if first.layer is not None:
        scores = some.vectors[DECISION] @ first.layer.weight.T + first.layer.bias
    found = read_classes(y, first.n_columns, first.column_names, (np.asarray(some.labels), scores))
    return Splits(outputs, first.layer, found)
