"""Run any model once, and put it back in front of a calibrator that was fitted on its outputs."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.pipeline import make_pipeline

from skbacon._calibration.model_scores import ModelScores
from skbacon._calibration.network import NetworkEstimator
from skbacon._core.labels import Examples, read_classes
from skbacon._core.options import Options
from skbacon._core.rows import DECISION, Rows, Stream, apply_steps
from skbacon._core.steps import logit_step
from skbacon._core.wrappers import innermost, unwrap
from skbacon._network.arrays import output_layer_of
from skbacon._network.extractor import headless_scores, is_torch_network, with_labels
from skbacon._network.pipelines import check_is_single_label
from skbacon._report.choosing import Labelled
from skbacon._report.compare import InputFormat

# A linear model of more inputs than this, as of words, is read by its scores alone. Its sparse
# inputs would not fit in memory as decision vectors.
_MAX_WIDTH = 8192
# Each call of a forest or a boosted model has a fixed cost, so they get large batches.
_ROWS_A_CALL = 2**16


class Outputs(NamedTuple):
    """What a model gave for the labelled rows."""

    input_format: InputFormat
    rows: Labelled


def collect(stream: Stream, kind: str) -> Outputs:
    """All the rows of a labelled stream, with the label of each column."""
    rows = stream.collect()
    layer = stream.layer
    scores = rows.scores if layer is None else apply_steps([logit_step(layer)], rows).scores
    examples = Examples(rows.labels, scores, rows.weights)
    classes = read_classes(rows.labels, max(stream.n_columns, 2), stream.column_names, examples)
    if layer is None:
        input_format = InputFormat(classes.column_labels, input=kind)
        return Outputs(input_format, Labelled(scores, rows.labels, rows.groups))
    widths = {name: each.shape[1] for name, each in rows.vectors.items() if name != DECISION}
    X = np.hstack(list(rows.vectors.values())) if widths else rows.values
    input_format = InputFormat(classes.column_labels, layer, widths)
    return Outputs(input_format, Labelled(X, rows.labels, rows.groups))


class SinglePass(ClassifierMixin, NetworkEstimator):  # type: ignore[misc]
    """Runs a model once. `kind` is what it returns, if it has no output layer and cannot say."""

    def __init__(self, network: Any, options: Options, kind: str) -> None:
        self.network = network
        self.options = _options_for(network, options, kind)
        self.kind = self.options.returns or kind

    def _options(self) -> Options:
        return self.options

    def run(self, X: Any, given: Rows, classes: Any) -> Outputs:
        """The rows' decision vectors and inner layers if there are any, or else their scores."""
        check_is_single_label(self.network)
        return collect(with_labels(self._run_to_fit(X, given), given, classes), self.kind)

    def attach(self, calibrator: Any) -> Any:
        """Make a calibrator that was fitted on the outputs of `run` take the model's own input."""
        if self.output_layer_ is None:
            scores = ModelScores(returns=self.kind)
            scores._n_columns = len(calibrator.classes_)
            scores._frame_labels = None
            calibrator = make_pipeline(scores, calibrator)
        transformers, last = unwrap(calibrator)
        for part in *transformers, last:
            if isinstance(part, NetworkEstimator):
                self._hand_over(part)
        return calibrator

    def _hand_over(self, part: NetworkEstimator) -> None:
        """Leave `part` as if it had run the model itself."""
        parameters = part.get_params(deep=False)
        values = {"network": self.network, **self.options._asdict()}
        del values["returns"]
        if not parameters.get("inner_layers"):
            del values["inner_layers"]
        part.set_params(**{name: values[name] for name in values.keys() & parameters.keys()})

        for name in "n_features_in_", "feature_names_in_":
            if hasattr(self, name):
                setattr(part, name, getattr(self, name))
            elif name in vars(part):
                delattr(part, name)
        part.output_layer_ = self.output_layer_
        part._network_digest = self._network_digest
        part._readout = self._readout
        if self._readout is not None and "inner_layers" not in values:
            part._readout = self._readout | {"inner": {}}


def _options_for(network: Any, options: Options, kind: str) -> Options:
    """How to read this kind of model."""
    model = innermost(network)[0]
    if is_torch_network(model):
        return options._replace(head_is_optional=True)
    if getattr(model, "decision_function_shape", None) == "ovo" and len(model.classes_) > 2:
        raise ValueError(
            "The model scores pairs of classes. For a score of each class, call its "
            'set_params(decision_function_shape="ovr"), which needs no new fit.'
        )
    returns = headless_scores(model)
    if returns is None and callable(model):
        return options._replace(returns=kind)
    if returns is None and not hasattr(model, "predict_proba") and hasattr(model, "predict"):
        raise TypeError(
            f"The {type(model).__name__} has neither predict_proba nor decision_function. Pass "
            "its scores as X and no model, or pass a function that returns them."
        )
    if hasattr(model, "coef_") and returns is None:
        layer = output_layer_of(model)
        if layer is not None and layer.weight.shape[1] > _MAX_WIDTH:
            returns = "proba"
    if returns is None:
        return options
    return options._replace(returns=returns, batch_size=_ROWS_A_CALL)
