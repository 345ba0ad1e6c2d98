"""Fit several calibrators on the same stored outputs of a model, and score them side by side."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import check_random_state

from skbacon import (
    AngleTransformer,
    BaconClassifier,
    GeometricCalibrator,
    LogitCalibrator,
    LogitTransformer,
    OutputLayer,
    TemperatureScaler,
)
from skbacon._calibration.missing import LEAST_LEFTOVER, UnshownMap, fill_unshown
from skbacon._core.arrays import Array
from skbacon._core.description import to_proba
from skbacon._core.frames import column_names, in_order_of
from skbacon._core.labels import Classes, Examples, as_groups, as_labels
from skbacon._core.naming import public
from skbacon._core.options import Options
from skbacon._core.pairing import check_same_rows, pair_columns
from skbacon._core.rows import DECISION, Rows, apply_steps
from skbacon._core.steps import column_steps
from skbacon._core.validation import (
    INPUTS,
    as_floats,
    check_count,
    check_option,
    check_scores,
    check_suits_temperature,
    lie_in_unit_interval,
)
from skbacon._core.wrappers import check_takes_network, empty_parameters, fill_empty, fit_with
from skbacon._metrics.forecast import Forecast, read_forecast
from skbacon._metrics.intervals import metric_table, resample_all
from skbacon._network.extractor import headless_scores, own_labels, read_splits

# The names of the methods, in tables and reports.
TEMPERATURE = "Temperature"
LOGIT = "Logit"
GEOMETRIC = "Geometric"
SUBGROUP = "Subgroup"
CANDIDATE = "Candidate"
# The width of BACON's kernel, in degrees, that does best on most networks.
KDE_DELTA = 4

# X and y.
_Split = tuple[Any, Any]


@public
def compare_calibrators(
    network: Any,
    X_cal: Any,
    y_cal: ArrayLike | None,
    X_test: Any,
    y_test: ArrayLike | None,
    *,
    calibrators: Mapping[str, Any] | None = None,
    baseline: str | None = None,
    classes: ArrayLike | None = None,
    layer: Any = None,
    batch_size: int = 256,
    n_bins: int = 15,
    n_bootstrap: int = 200,
    random_state: int | np.random.RandomState | None = 0,
    groups: Any = None,
    input: str = "logits",
    inner_layers: Any = None,
    outputs: Any = None,
    position: str | None = None,
) -> pd.DataFrame:
    """Fit calibrators on some held-out rows, and score them and softmax on others.

    The network runs once over each set of rows.

    Parameters
    ----------
    network : object or None
        A trained network of any kind that :func:`decision_vectors` takes. With None, `X_cal` and
        `X_test` are a model's scores. A classifier without a linear output layer, such as boosted
        trees, is run to get those.
    X_cal : array-like, tensor, dict, Dataset or DataLoader
        Inputs to calibrate on. The network must not have been trained on them.
    y_cal : array-like of shape (n_cal,)
        Their labels, or None to take a loader's own.
    X_test : array-like, tensor, dict, Dataset or DataLoader
        Other held-out inputs, to score on.
    y_test : array-like of shape (n_test,)
        Their labels, or None to take a loader's own.
    calibrators : dict of str to estimator, default=None
        Calibrators by name, each with an empty ``network`` parameter as in
        :class:`HoldoutCalibrator`. By default: temperature scaling, BACON with the paper's
        densities and with kernel densities of 4°, and :class:`GeometricCalibrator`. With no
        network they take scores, and by default are temperature scaling and
        :class:`LogitCalibrator`.
    baseline : str, default=None
        The name of a row, such as ``"Softmax"``. It adds each metric's difference from
        that row, with a paired interval: ``ece_diff``, ``ece_diff_low`` and so on.
    classes : array-like of shape (n_classes,), default=None
        The label of each of the network's outputs, if not the sorted labels.
    layer : str or torch.nn.Module, default=None
        The output layer or its name. Found and verified by default.
    batch_size : int, default=256
        Rows for each forward pass of a torch network.
    n_bins : int, default=15
        Bins for ECE, ACE and MCE.
    n_bootstrap : int, default=200
        How often the test rows are resampled. Every calibrator gets the same resamples.
    random_state : int or RandomState, default=0
        Seeds the resampling.
    groups : array-like of shape (n_test,), or a pair, default=None
        Related test rows share a group, and are resampled together. A pair also gives the
        calibration rows' groups first, which go to the calibrators that take them.
    input : {"logits", "proba", "log_proba"}, default="logits"
        With no network, what the scores are.
    inner_layers : "auto", sequence or dict, default=None
        For each :class:`GeometricCalibrator` that names none itself.
    outputs : sequence of int or dict, default=None
        The outputs that are the classes: their numbers, or a dict from label to number.
    position : {"last", "first"}, default=None
        For a head that runs on every token, the unpadded token to read.

    Returns
    -------
    DataFrame
        A row for softmax and for each calibrator. The columns are ``accuracy``,
        ``log_loss``, ``brier``, ``ece``, ``ace`` and ``mce``, each followed by the ends of
        its 95% interval, such as ``ece_low`` and ``ece_high``. ``ece_null`` is what a calibrated
        model with these probabilities would score on as many rows, and ``ece_null_high`` is what
        it would exceed one time in 40. ACE and MCE have the same.

    Notes
    -----
    The intervals are the bootstrap's percentiles, moved to put its median on the estimate. Noise
    can only raise a binned error, so the lower end of one is at most the estimate less
    ``ece_null_high``. The intervals cover the noise of the test rows, and not that of the
    calibration rows.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skbacon import compare_calibrators
    >>> X, y = load_digits(return_X_y=True)
    >>> net = LogisticRegression(max_iter=1000).fit(X[::3], y[::3])
    >>> table = compare_calibrators(net, X[1::3], y[1::3], X[2::3], y[2::3], n_bootstrap=20)
    >>> table.index.tolist()
    ['Softmax', 'Temperature', 'BACON', 'BACON (kde)', 'Geometric']
    """
    check_count("n_bootstrap", n_bootstrap)
    check_count("n_bins", n_bins)
    check_option("input", input, *INPUTS)
    is_pair = isinstance(groups, tuple) and len(groups) == 2 and np.ndim(groups[1]) == 1
    cal_groups, test_groups = groups if is_pair else (None, groups)
    check_same_rows(X_cal, y_cal, cal_groups)
    check_same_rows(X_test, y_test, test_groups)
    kind = headless_scores(network)
    if kind:
        predict = network.predict_proba if kind == "proba" else network.decision_function
        classes = own_labels(network) if classes is None else classes
        X_cal = predict(X_cal)
        X_test = predict(X_test)
        network = None
        input = kind
    if calibrators is None:
        calibrators = score_calibrators(input) if network is None else network_calibrators()
    if not isinstance(calibrators, Mapping) or "Softmax" in calibrators:
        raise ValueError(
            'calibrators must be a dict from names, other than "Softmax", to estimators.'
        )
    if baseline is not None:
        check_option("baseline", baseline, "Softmax", *calibrators)

    cal: _Split = (X_cal, y_cal)
    test: _Split = (X_test, y_test)
    if network is None:
        input_format, cal, test = _read_scores(cal, test, classes, input)
        if baseline is None or not isinstance(calibrators.get(baseline), TemperatureScaler):
            calibrators = input_format.keep_suited(calibrators, cal[0])
    else:
        for calibrator in calibrators.values():
            check_takes_network(calibrator)
        if inner_layers is None:
            is_wanted = any(empty_parameters(each, "inner_layers") for each in calibrators.values())
            inner_layers = "auto" if is_wanted else ()
        options = Options(layer, batch_size, outputs, position, inner_layers=inner_layers)
        input_format, cal, test = _run_network(network, cal, test, classes, options)
    cal_rows = Rows.read(cal[1], None, cal_groups)
    if test_groups is not None:
        test_groups = as_groups(test_groups, len(test[1]))

    forecasts = {"Softmax": input_format.raw_forecast(*test)}
    for name, calibrator in calibrators.items():
        model = input_format.prepare(calibrator)
        model = fit_with(model, input_format.input_of(model, cal[0]), cal_rows)
        forecasts[name] = input_format.forecast(model, *test)
    seed = check_random_state(random_state).randint(2**31)
    return metric_table(resample_all(forecasts, test_groups, n_bins, n_bootstrap, seed), baseline)


def score_calibrators(kind: str) -> dict[str, Any]:
    """The calibrators that need only scores, from the simplest on."""
    return {TEMPERATURE: TemperatureScaler(input=kind), LOGIT: LogitCalibrator(input=kind)}


def network_calibrators() -> dict[str, Any]:
    """One calibrator of each kind that takes a network, from the simplest on."""
    return {
        TEMPERATURE: make_pipeline(LogitTransformer(), TemperatureScaler()),
        "BACON": make_pipeline(AngleTransformer(), BaconClassifier()),
        "BACON (kde)": make_pipeline(
            AngleTransformer(), BaconClassifier(density="kde", delta=KDE_DELTA)
        ),
        GEOMETRIC: GeometricCalibrator(),
    }


class InputFormat(NamedTuple):
    """What the stored outputs of a model hold, and how each calibrator is to read them."""

    # The label of each column of the scores.
    labels: Array
    # If there is one, the rows are its decision vectors, followed by any inner layers' vectors.
    layer: OutputLayer | None = None
    inner_layers: dict[str, int] | None = None
    # If not, the kind of the scores.
    input: str = "logits"
    # Their names, in a data frame that may hold other columns too.
    columns: list[str] | None = None

    def prepare(self, calibrator: Any) -> Any:
        """A clone of an unfitted calibrator, with its empty parameters filled for these rows."""
        filled = fill_empty(clone(calibrator), classes=self.labels)
        if self.layer is None:
            return filled
        return fill_empty(filled, network=self.layer, inner_layers=self.inner_layers or ())

    def keep_suited(self, calibrators: Mapping[str, Any], X: Any) -> Mapping[str, Any]:
        """The calibrators, less temperature scaling if the logit is one score in [0, 1]."""
        if self.layer is not None or self.input != "logits" or len(self.labels) > 2:
            return calibrators
        scores = np.asarray(X[self.columns] if self.columns else X)
        if scores.shape[1] > 1 or not lie_in_unit_interval(scores):
            return calibrators
        others = {
            name: each
            for name, each in calibrators.items()
            if not isinstance(each, TemperatureScaler)
        }
        if not others:
            check_suits_temperature(scores)
        return others or calibrators

    def input_of(self, model: Any, X: Any) -> Any:
        """The rows as a prepared model takes them: with other columns only if it reads them."""
        if self.columns and "scores" not in model.get_params():
            return X[self.columns]
        if self.layer is None or not self.inner_layers:
            return X
        values = model.get_params().items()
        reads_inner = any(key.endswith("inner_layers") and value for key, value in values)
        return X if reads_inner else X[:, : self.layer.weight.shape[1]]

    def raw_forecast(self, X: Any, y: Array) -> Forecast:
        """The model's own probabilities."""
        classes = Classes.of_columns(self.labels)
        if self.layer is None:
            scores = np.asarray(X[self.columns] if self.columns else X, np.float64)
            scores = scores.reshape(len(y), -1)
            if self.input == "logits":  # A single one of −inf would give the other class +inf.
                scores = scores.clip(np.finfo(np.float32).min)
        else:
            scores = LogitTransformer(self.layer).fit_transform(X[:, : self.layer.weight.shape[1]])
        scores = apply_steps(column_steps(classes, self.input), Rows(scores)).scores
        if self.input == "log_proba":  # A label that is not shown would cost an infinite loss.
            unshown = UnshownMap(threshold=-np.inf, least_leftover=LEAST_LEFTOVER, offset=0)
            scores = fill_unshown(unshown, scores)
        is_proba = self.layer is None and self.input == "proba"
        proba = scores / scores.sum(1, keepdims=True) if is_proba else to_proba(scores)
        return read_forecast(y, proba, classes.labels)

    def forecast(self, model: Any, X: Any, y: Array) -> Forecast:
        """A fitted calibrator's probabilities."""
        return read_forecast(y, model.predict_proba(self.input_of(model, X)), model.classes_)


def _read_scores(
    cal: _Split, test: _Split, classes: Any, kind: str
) -> tuple[InputFormat, _Split, _Split]:
    """Check both sets of scores, and find the label of each column."""
    names = column_names(cal[0])
    X_test = in_order_of(test[0], names)
    test_names = column_names(X_test)
    if names and test_names and len(names) > 1 and set(test_names) != set(names):
        raise ValueError(
            f"X_test has the columns {test_names}, but X_cal has {names}. Name them alike."
        )
    cal_scores, y_cal = _check_split("cal", cal[0], cal[1], kind)
    test_scores, y_test = _check_split("test", X_test, test[1], kind)
    if test_scores.shape[1] != cal_scores.shape[1]:
        raise ValueError(
            f"X_test has {test_scores.shape[1]} columns, but X_cal has {cal_scores.shape[1]}. "
            "Give the same scores for both."
        )
    y = np.r_[y_cal, y_test]
    examples = Examples(y, np.r_[cal_scores, test_scores])
    labels, _ = pair_columns(cal[0], cal_scores.shape[1], y, examples, classes, option="classes")
    return InputFormat(labels, input=kind), (cal_scores, y_cal), (test_scores, y_test)


def _check_split(name: str, X: Any, y: Any, kind: str) -> _Split:
    scores = as_floats(X, f"X_{name}")
    if scores.ndim not in (1, 2) or not scores.size:
        raise ValueError(f"With no network, X_{name} must be a row of scores for each sample.")
    scores = scores.reshape(len(scores), -1)
    check_scores(scores, kind, f"X_{name}")
    return scores, as_labels(y, len(scores), f"y_{name}")


def _run_network(
    network: Any, cal: _Split, test: _Split, classes: Any, options: Options
) -> tuple[InputFormat, _Split, _Split]:
    """Replace each set's inputs with its decision vectors and inner layers, side by side."""
    splits = read_splits(network, {"cal": cal, "test": test}, {}, options, classes)
    vectors = splits.outputs["cal"].vectors
    widths = {name: each.shape[1] for name, each in vectors.items() if name != DECISION}
    cal, test = (
        (np.hstack(list(rows.vectors.values())), rows.labels) for rows in splits.outputs.values()
    )
    return InputFormat(splits.classes.column_labels, splits.layer, widths), cal, test
