"""Score calibrators side by side, with bootstrap intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from skbacon._core.frames import column_names, frame_labels, in_order_of
from skbacon._core.labels import as_groups, as_labels, name_columns
from skbacon._core.naming import public
from skbacon._core.options import Options
from skbacon._core.rows import DECISION, Rows
from skbacon._core.validation import INPUTS, as_floats, check_count, check_option, check_scores
from skbacon._core.wrappers import check_takes_network, fit_with
from skbacon._metrics.intervals import metric_table, resample_all
from skbacon._network.extractor import headless_scores, own_labels
from skbacon._network.splits import read_splits
from skbacon._report.candidates import (
    Source,
    network_calibrators,
    score_calibrators,
    wants_inner_layers,
)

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
    if kind := headless_scores(network):
        predict = network.predict_proba if kind == "proba" else network.decision_function
        classes = own_labels(network) if classes is None else classes
        network, X_cal, X_test, input = None, predict(X_cal), predict(X_test), kind
    if calibrators is None:
        calibrators = score_calibrators(input) if network is None else network_calibrators()
    if not isinstance(calibrators, Mapping) or "Softmax" in calibrators:
        raise ValueError(
            'calibrators must be a dict from names, other than "Softmax", to estimators.'
        )
    if baseline is not None:
        check_option("baseline", baseline, "Softmax", *calibrators)
    is_pair = isinstance(groups, tuple) and len(groups) == 2 and np.ndim(groups[1]) == 1
    cal_groups, test_groups = groups if is_pair else (None, groups)

    if network is None:
        source, cal, test = _read_scores((X_cal, y_cal), (X_test, y_test), classes, input)
    else:
        for calibrator in calibrators.values():
            check_takes_network(calibrator)
        if inner_layers is None:
            inner_layers = "auto" if wants_inner_layers(calibrators) else ()
        options = Options(layer, batch_size, outputs, position, inner_layers=inner_layers)
        source, cal, test = _run_network(
            network, (X_cal, y_cal), (X_test, y_test), classes, options
        )
    labels = Rows.read(cal[1], None, cal_groups)
    units = None if test_groups is None else as_groups(test_groups, len(test[1]))

    forecasts = {"Softmax": source.raw_forecast(*test)}
    for name, calibrator in calibrators.items():
        model = source.prepare(calibrator)
        forecasts[name] = source.forecast(
            fit_with(model, source.input_of(model, cal[0]), labels), *test
        )
    seed = check_random_state(random_state).randint(2**31)
    return metric_table(resample_all(forecasts, units, n_bins, n_bootstrap, seed), baseline)


def _read_scores(
    cal: _Split, test: _Split, classes: Any, kind: str
) -> tuple[Source, _Split, _Split]:
    names = column_names(cal[0])
    test = in_order_of(test[0], names), test[1]
    if names and (own := column_names(test[0])) and len(names) > 1 and set(own) != set(names):
        raise ValueError(f"X_test has the columns {own}, but X_cal has {names}. Name them alike.")
    splits = []
    for name, (X, y) in {"cal": cal, "test": test}.items():
        scores = as_floats(X, f"X_{name}")
        if scores.ndim not in (1, 2) or not scores.size:
            raise ValueError(f"With no network, X_{name} must be a row of scores for each sample.")
        check_scores(scores := scores.reshape(len(scores), -1), kind, f"X_{name}")
        splits.append((scores, as_labels(y, len(scores), f"y_{name}")))
    y, n_columns = np.r_[splits[0][1], splits[1][1]], splits[0][0].shape[1]
    if classes is None:
        classes = frame_labels(cal[0], y)
    labels = name_columns(y, max(n_columns, 2), classes, "classes")
    return Source(labels, input=kind), splits[0], splits[1]


def _run_network(
    network: Any, cal: _Split, test: _Split, classes: Any, options: Options
) -> tuple[Source, _Split, _Split]:
    splits = read_splits(network, {"cal": cal, "test": test}, {}, options, classes)
    widths = {
        key: each.shape[1] for key, each in splits.outputs["cal"].vectors.items() if key != DECISION
    }
    cal, test = (
        (np.hstack(list(each.vectors.values())), each.labels) for each in splits.outputs.values()
    )
    return Source(splits.classes.column_labels, splits.layer, widths), cal, test
