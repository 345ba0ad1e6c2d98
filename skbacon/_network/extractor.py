"""Run any kind of network on any kind of input, and give its rows as a Stream."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from skbacon._core.arrays import Array, is_instance, to_numpy
from skbacon._core.chunks import count_rows, stack_rows
from skbacon._core.labels import (
    Classes,
    ColumnNames,
    Examples,
    as_labels,
    find_columns,
    read_classes,
)
from skbacon._core.layer import OutputLayer
from skbacon._core.limits import check_class_count, check_size
from skbacon._core.naming import public
from skbacon._core.options import Options
from skbacon._core.rows import DECISION, Rows, Stream
from skbacon._core.warnings import silenced
from skbacon._core.wrappers import innermost
from skbacon._network import arrays
from skbacon._network.answers import answer_words, with_answer_tokens
from skbacon._network.pipelines import check_is_single_label, configured_labels, is_pipeline
from skbacon._network.trees import refuse_training_rows

_EMPTY = "X is empty: it has 0 samples, and at least 1 is needed."
# Enough rows to see which way of reading numbered labels the network agrees with.
_EXAMPLE_ROWS = 1000


@public
def decision_vectors(
    network: Any,
    X: Any,
    *,
    layer: Any = None,
    batch_size: int = 256,
    outputs: Any = None,
    position: str | None = None,
) -> tuple[Array, OutputLayer]:
    """Run a network, and return the inputs of its output layer with that layer.

    The network runs in evaluation mode, without gradients or autocast and on its own device,
    and is left as it was found.

    Parameters
    ----------
    network : object
        A ``torch.nn.Module``, a transformers pipeline that classifies or generates text, or
        classifies images, a fitted
        skorch net, a fitted ``MLPClassifier`` or ``LogisticRegression``, a ``Pipeline`` that
        ends in one, a ``FrozenEstimator`` of one, or an :class:`OutputLayer`.
    X : array-like, tensor, dict, Dataset or DataLoader
        The network's input: raw texts or images for a pipeline, and prompts or chats for a
        language model. A dict is passed as keyword arguments.
        Of the pairs that a Dataset or DataLoader yields, the first item is the input.
    layer : str or torch.nn.Module, default=None
        The output layer, or its name in ``named_modules()``. By default it is the last linear
        map that reproduces the network's output.
    batch_size : int, default=256
        Rows for each forward pass of a torch network. A DataLoader keeps its own.
    outputs : sequence or dict, default=None
        The outputs that are the classes: their numbers, or a language model's answers as words,
        or a dict from label to either. By default, all.
    position : {"last", "first"}, default=None
        For a head that runs on every token, the token to read. Padding is skipped on either
        side, by the ``attention_mask`` or else by the model's padding token.

    Returns
    -------
    vectors : ndarray of shape (n_samples, n_features)
        In float64 if the network computes in float64, else in float32.
    output_layer : OutputLayer
        A copy of the layer's weights and bias.

    Examples
    --------
    >>> import torch
    >>> from skbacon import decision_vectors
    >>> net = torch.nn.Sequential(
    ...     torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Linear(16, 3)
    ... )
    >>> vectors, output_layer = decision_vectors(net, torch.rand(5, 4))
    >>> vectors.shape, output_layer
    ((5, 16), OutputLayer(<3 classes, 16 features>))
    """
    options = Options(layer, batch_size, outputs, position)
    stream = extract(network, X, options, RunRequest(Rows()))
    assert stream.layer is not None
    vectors = stack_rows((to_numpy(batch.values) for batch in stream.batches), stream.n_rows)
    return vectors, stream.layer


class RunRequest(NamedTuple):
    """What a fit or a prediction asks of one run of the network."""

    # What a fit was given apart from X. None when predicting.
    given: Rows | None = None
    # Whether the result is paired with the rows of X or of y.
    needs_order: bool = True
    # Where the fit found a torch network's head and inner layers. None when fitting.
    readout: Mapping[str, Any] | None = None


def extract(network: Any, X: Any, options: Options, request: RunRequest) -> Stream:
    """Start a pass of `network` over `X`. Only its first batch is run before this returns."""
    given = request.given or Rows()
    words = answer_words(options, given.labels)
    if words is not None:  # Their tokens take their place below.
        options = options._replace(outputs=None)
    options.check()
    _check_is_trained(network)
    network, X = innermost(network, X)
    reader = None
    layer = None
    readout = None
    if is_torch_network(network):
        from skbacon._network.inputs import open_input
        from skbacon._network.reader import TorchReader, find_answers
        from skbacon._network.training_rows import count_training_rows

        count_training_rows(network, X)
        inputs = open_input(network, X, options.batch_size, in_order=request.needs_order)
        answers = (request.readout or {}).get("answers")
        if words is not None and answers is None:
            answers, inputs = find_answers(network, words, inputs)
        options = with_answer_tokens(options, answers)
        lead = None if answers is None else answers["lead"]
        reader = TorchReader(network, options, request.readout, lead)
        batches = reader.read(inputs, given.labels)
        n_rows = inputs.n_rows
    elif options.layer is not None or options.position is not None:
        raise ValueError("layer= and position= are for torch networks. Leave them None here.")
    elif words is not None:
        raise ValueError("Words in outputs= are for a language model. Give the outputs' numbers.")
    elif options.returns is not None and not isinstance(network, OutputLayer):
        batches = arrays.call_in_batches(network, X, options)
        n_rows = count_rows(X)
    else:
        is_fitting = request.given is not None
        batches, n_rows, layer = arrays.run_array_network(
            network, X, options, is_fitting=is_fitting
        )
    given.check_length(n_rows)

    first = next(batches, None)
    if first is None:
        raise ValueError(_EMPTY)
    if given.labels is not None:
        refuse_training_rows(network, X, given.labels)
    if reader is not None:  # It has found the head on the first batch.
        layer = reader.layer
        readout = reader.readout if answers is None else reader.readout | {"answers": answers}
    n_columns = first.scores.shape[1] if layer is None else len(layer.bias)
    check_class_count(max(n_columns, 2))
    return Stream(
        _with_progress(chain([first], batches), n_rows),
        n_rows,
        n_columns,
        column_names(network, options, n_columns),
        layer,
        readout,
    )


def extract_dense(
    network: Any, X: Any, options: Options, request: RunRequest, *, has_axis: bool
) -> Stream:
    """Start a pass with a row for every token or pixel. `X` may also be their vectors or scores.

    Without `has_axis`, an array of scores has one binary score a position.
    """
    if network is None and is_loader(X):
        from torch import nn

        network = nn.Identity()
    if is_torch_network(network):
        return extract(network, X, options, request)
    if not (network is None or isinstance(network, OutputLayer)):
        raise TypeError(
            f"network must be a torch network, an OutputLayer or None, got {network!r:.80}. For "
            "any other model, pass its scores as X."
        )
    n_samples = count_rows(X)
    if not n_samples:
        raise ValueError(_EMPTY)
    if request.given is not None:
        request.given.check_length(n_samples)
    parts = arrays.position_batches(X, options.class_axis if has_axis else None)
    first = next(parts)
    parts = chain([first], parts)
    width = first[0].shape[1]
    if network is None:
        columns = options.columns(width)
        names = column_names(network, options, width)
        batches = (Rows(part[:, columns or slice(None)], shape=shape) for part, shape in parts)
        return Stream(batches, n_samples, width if columns is None else len(columns), names)
    layer = arrays.select_outputs(network, options)
    if width != layer.weight.shape[1]:
        raise ValueError(
            f"X has {width} features along class_axis={options.class_axis}, but the OutputLayer "
            f"is expecting {layer.weight.shape[1]} features as input."
        )
    batches = (Rows(None, {DECISION: part}, shape=shape) for part, shape in parts)
    return Stream(batches, n_samples, len(layer.bias), column_names(network, options, width), layer)


class Splits(NamedTuple):
    """The rows of several sets by name, with the layer and the classes that they share."""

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
    """Run a network over each set. All start before any ends, so mistakes are refused early."""
    check_is_single_label(network)
    streams = {}
    readout = None
    given_labels = []
    for name, (X, y) in labelled.items():
        given = Rows(labels=None if y is None else as_labels(y, name=f"y_{name}"))
        stream = extract(network, X, options, RunRequest(given, y is not None, readout))
        streams[name] = with_labels(stream, given, classes)
        readout = stream.readout
        if given.labels is not None:
            given_labels.append(given.labels)
    for name, X in unlabelled.items():
        if X is not None:
            streams[name] = extract(network, X, options, RunRequest(None, False, readout))
    first = next(iter(streams.values()))
    width = first.n_columns if first.layer is None else max(first.layer.weight.shape)
    check_size((max(each.n_rows or 0 for each in streams.values()), width), "The result")
    if len(given_labels) == len(labelled):
        with silenced():
            read_classes(np.concatenate(given_labels), first.n_columns, first.column_names)

    splits = {name: stream.collect() for name, stream in streams.items()}
    labels = np.concatenate([np.asarray(splits[name].labels) for name in labelled])
    examples = _examples(next(iter(splits.values())), first.layer)
    found = read_classes(labels, first.n_columns, first.column_names, examples)
    return Splits(splits, first.layer, found)


def with_labels(stream: Stream, given: Rows, classes: ArrayLike | None) -> Stream:
    """Give each batch its labels, weights and groups. Without `y`, they are the loader's own."""
    stream = with_classes(stream, classes)
    declared = stream.column_names.declared
    names = None if declared is None else as_labels(declared, name="classes")

    def checked(batch: Rows) -> Rows:
        if given.labels is not None:
            return batch
        y = as_labels(batch.labels, batch.n_rows)
        # A loader's targets are output numbers, since a tensor cannot hold names.
        if names is not None and names.dtype.kind == "U" and y.dtype.kind in "iu":
            y = names[find_columns(y, np.arange(len(names)))]
        return batch._replace(labels=y)

    return stream._replace(batches=given.attach(stream.batches)).map(checked)


def with_classes(stream: Stream, classes: ArrayLike | None) -> Stream:
    """Put the user's names for the columns before the network's own."""
    return stream if classes is None else stream._replace(column_names=ColumnNames(classes))


def column_names(network: Any, options: Options, n_columns: int) -> ColumnNames:
    """What a network and `outputs` say of the labels of its columns."""
    if isinstance(options.outputs, Mapping):
        return ColumnNames(as_labels(np.array(list(options.outputs), object), name="outputs"), True)
    network = innermost(network)[0]
    numbers = options.columns()
    columns = numbers or slice(None)
    own = own_labels(network)
    if own is not None and not options.is_multilabel:
        return ColumnNames(np.asarray(own)[columns], True)
    known = ColumnNames(numbers=None if numbers is None else np.array(numbers))
    configured = configured_labels(network)
    if configured is None or len(configured) <= max(numbers or [0]):
        return known
    configured = configured[columns]
    if len(configured) != n_columns:
        return known
    if is_pipeline(network):
        return ColumnNames(configured, True)
    return known._replace(suggested=configured)


def own_labels(network: Any) -> Any:
    """The label of each output, if the network was fitted on labels."""
    network = innermost(network)[0]
    # A plain skorch net's classes_ are only the labels that it happened to see.
    return getattr(network, "output_labels_" if is_torch_network(network) else "classes_", None)


def headless_scores(network: Any) -> str | None:
    """The kind of scores that a fitted classifier gives, if it has no output layer to read."""
    model = innermost(network)[0]
    if is_torch_network(model) or isinstance(model, arrays.ArrayNetwork):
        return None
    kinds = (kind for kind in ("proba", "logits") if hasattr(model, arrays.METHODS[kind]))
    return next(kinds, None)


def is_torch_network(network: object) -> bool:
    """Whether `network` is a torch module, a skorch net or a transformers pipeline."""
    is_module = is_instance(network, "torch.nn", "Module")
    return is_module or is_instance(network, "skorch", "NeuralNet") or is_pipeline(network)


def is_loader(X: Any) -> bool:
    """Whether `X` is one of torch's DataLoaders or Datasets."""
    return any(is_instance(X, "torch.utils.data", name) for name in ("DataLoader", "Dataset"))


def _check_is_trained(network: Any) -> None:
    model = innermost(network)[0]
    try:
        if is_instance(model, "skorch", "NeuralNet"):
            model.check_is_fitted()
        # Another library's model may have no attribute that shows whether it is fitted.
        elif type(model).__module__.startswith("sklearn.") and hasattr(model, "fit"):
            check_is_fitted(model)
    except NotFittedError as error:
        raise NotFittedError(
            f"The network, a {type(model).__name__}, is not fitted, and a calibrator never trains "
            "it. Fit it first, on other rows. Or, to train it in each fold, use "
            "HoldoutCalibrator(network, calibrator) and leave the calibrator's network out."
        ) from error


def _examples(rows: Rows, layer: OutputLayer | None) -> Examples:
    """The labels and the logits of evenly spaced rows."""
    rows = rows.take(slice(None, None, rows.n_rows // _EXAMPLE_ROWS + 1))
    logits = rows.scores if layer is None else rows.vectors[DECISION] @ layer.weight.T + layer.bias
    return Examples(np.asarray(rows.labels), logits)


def _with_progress(batches: Iterator[Rows], n_rows: int | None) -> Iterator[Rows]:
    with tqdm(
        total=n_rows, desc="skbacon", unit="row", delay=2, leave=False, disable=None
    ) as progress:
        for batch in batches:
            yield batch
            progress.update(batch.n_rows if batch.shape is None else batch.shape[0])
