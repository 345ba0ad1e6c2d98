"""Run any kind of network on any kind of input."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted
from tqdm.auto import tqdm

from skbacon._core.arrays import is_instance, to_numpy
from skbacon._core.chunks import count_rows, row_chunks, take_rows
from skbacon._core.labels import ColumnNames, as_labels
from skbacon._core.layer import OutputLayer
from skbacon._core.limits import check_class_count
from skbacon._core.options import Options
from skbacon._core.rows import Rows, Stream
from skbacon._core.validation import as_floats, check_count
from skbacon._core.wrappers import innermost
from skbacon._network import arrays
from skbacon._network.arrays import NO_HEAD_ADVICE
from skbacon._network.pipelines import configured_labels, is_pipeline

_METHODS = {
    "logits": "decision_function",
    "proba": "predict_proba",
    "log_proba": "predict_log_proba",
}


class RunRequest(NamedTuple):
    """What a fit or a prediction asks of one run of the network."""

    # What a fit was given apart from X. None when predicting.
    given: Rows | None = None
    # Whether the result is paired with the rows of X or of y.
    needs_order: bool = True
    # From the fit, when predicting.
    readout: Mapping[str, Any] | None = None


def extract(network: Any, X: Any, options: Options, request: RunRequest) -> Stream:
    """Start a pass of `network` over `X`. Only its first batch is run before this returns."""
    options.check()
    _check_is_trained(network)
    network, X = innermost(network, X)
    given = request.given or Rows()
    reader = None
    if is_torch_network(network):
        from skbacon._network.modules import TorchReader, open_input

        reader = TorchReader(network, options, request.readout)
        inputs = open_input(network, X, options.batch_size, in_order=request.needs_order)
        batches, n_rows, layer = reader.run(inputs, given.labels), inputs.n_rows, None
    else:
        if options.layer is not None or options.position is not None:
            raise ValueError("layer= and position= are for torch networks. Leave them None here.")
        batches, n_rows, layer = _without_torch(network, X, options, request)
    given.check_length(n_rows)

    if (first := next(batches, None)) is None:
        raise ValueError("X is empty: it has 0 samples, and at least 1 is needed.")
    layer = reader.layer if reader else layer
    n_columns = first.scores.shape[1] if layer is None else len(layer.bias)
    check_class_count(max(n_columns, 2))
    return Stream(
        _with_progress(chain([first], batches), n_rows),
        n_rows,
        n_columns,
        column_names(network, options, n_columns),
        layer,
        reader.readout if reader else None,
    )


def is_torch_network(network: object) -> bool:
    """Whether `network` is a torch module, a skorch net or a transformers pipeline."""
    is_module = is_instance(network, "torch.nn", "Module")
    return is_module or is_instance(network, "skorch", "NeuralNet") or is_pipeline(network)


def headless_scores(network: Any) -> str | None:
    """The kind of scores that a fitted classifier gives, if it has no output layer to read."""
    model = innermost(network)[0]
    if is_torch_network(model) or isinstance(model, arrays.ArrayNetwork):
        return None
    return next((kind for kind in ("proba", "logits") if hasattr(model, _METHODS[kind])), None)


def own_labels(network: Any) -> Any:
    """The label of each output, if the network was fitted on labels."""
    network = innermost(network)[0]
    # A plain skorch net's classes_ are only the labels that it happened to see.
    return getattr(network, "output_labels_" if is_torch_network(network) else "classes_", None)


def column_names(network: Any, options: Options, n_columns: int) -> ColumnNames:
    """What a network and `outputs` say of the labels of its columns."""
    if isinstance(options.outputs, Mapping):
        return ColumnNames(as_labels(np.array(list(options.outputs), object), name="outputs"), True)
    network, columns = innermost(network)[0], options.columns() or slice(None)
    if (own := own_labels(network)) is not None and not options.is_multilabel:
        return ColumnNames(np.asarray(own)[columns], True)
    configured = configured_labels(network)
    known = ColumnNames(numbers=None if options.outputs is None else np.array(columns))
    if configured is None or len(configured) <= max(options.columns() or [0]):
        return known
    if len(configured := configured[columns]) != n_columns:
        return known
    return (
        ColumnNames(configured, True)
        if is_pipeline(network)
        else known._replace(suggested=configured)
    )


def inner_widths(inner_layers: Any) -> dict[str, int]:
    """The inner layers of a network that needs no torch, whose X holds their columns."""
    if isinstance(inner_layers, Mapping):
        for name, width in inner_layers.items():
            check_count(f"The width of inner_layers[{name!r}]", width)
        return {str(name): int(width) for name, width in inner_layers.items()}
    if inner_layers == "auto" or not len(inner_layers):
        return {}
    raise ValueError(
        "inner_layers= names parts of a torch network. With an OutputLayer, put their vectors "
        "after the decision vector's columns in X, and pass a dict from name to width."
    )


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


def _without_torch(
    network: Any, X: Any, options: Options, request: RunRequest
) -> tuple[Iterator[Rows], int, OutputLayer | None]:
    has_layer = isinstance(network, arrays.ArrayNetwork)
    if options.returns is not None and not isinstance(network, OutputLayer):
        return _call_in_batches(network, X, options), count_rows(X), None
    if not has_layer:
        raise TypeError(
            "network must be a torch module, a transformers pipeline, a fitted skorch net, "
            "MLPClassifier or LogisticRegression, or an OutputLayer(weight, bias), got "
            f"{network!r:.80}. {NO_HEAD_ADVICE}"
        )
    hidden, layer = arrays.parts_of(network)
    widths = inner_widths(options.inner_layers)
    if widths and not isinstance(network, OutputLayer):
        raise ValueError("A dict of inner_layers needs an OutputLayer as the network.")
    matrix = arrays.read_matrix(network, X, sum(widths.values()))
    if request.given is not None and not options.is_multilabel:
        arrays.check_is_softmax(network, X if hasattr(X, "iloc") else matrix)
    if (columns := options.columns(len(layer.bias))) is not None:
        layer = OutputLayer(layer.weight[columns], layer.bias[columns])
    return arrays.run_array_network(hidden, widths, matrix, len(layer.bias)), matrix.shape[0], layer


def _call_in_batches(network: Any, X: Any, options: Options) -> Iterator[Rows]:
    """Take the output of a scikit-learn classifier, or of a function such as Keras's predict."""
    method = _METHODS[str(options.returns)]
    function = getattr(network, method, network)
    if not callable(function):
        raise TypeError(
            f'With returns="{options.returns}", the network must be a torch module, a function, '
            f"or a model with {method}, got {network!r:.80}."
        )
    for rows in row_chunks(count_rows(X), 1, values=options.batch_size):
        batch = take_rows(X, rows)
        scores = as_floats(to_numpy(function(batch)), "The network's output")
        if scores.ndim not in (1, 2) or len(scores) != count_rows(batch):
            raise ValueError(
                f"The network gave shape {scores.shape} for {count_rows(batch)} rows. It must "
                "give one row of scores for each."
            )
        scores = scores.reshape(len(scores), -1).astype(np.result_type(scores, "f4"), copy=False)
        yield Rows(scores[:, options.columns(scores.shape[1]) or slice(None)], {})


def _with_progress(batches: Iterator[Rows], n_rows: int | None) -> Iterator[Rows]:
    with tqdm(
        total=n_rows, desc="skbacon", unit="row", delay=2, leave=False, disable=None
    ) as progress:
        for batch in batches:
            yield batch
            progress.update(batch.n_rows if batch.shape is None else batch.shape[0])
