"""Score calibrators side by side, with bootstrap intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import check_random_state
from tqdm.auto import tqdm

from skbacon._core.arrays import Array
from skbacon._core.layer import OutputLayer
from skbacon._core.rows import map_rows
from skbacon._core.validation import check_count, check_option
from skbacon._core.wrappers import check_takes_network, fill_empty
from skbacon._estimators.bacon import BaconClassifier
from skbacon._estimators.calibrator import to_proba
from skbacon._estimators.geometric import GeometricCalibrator
from skbacon._estimators.temperature import TemperatureScaler
from skbacon._estimators.transformers import AngleTransformer, LogitTransformer
from skbacon._metrics.forecast import Forecast, read_forecast
from skbacon._network.options import Options
from skbacon._network.splits import read_splits


def compare_calibrators(
    network: Any,
    X_cal: Any,
    y_cal: ArrayLike,
    X_test: Any,
    y_test: ArrayLike,
    *,
    calibrators: Mapping[str, Any] | None = None,
    baseline: str | None = None,
    classes: ArrayLike | None = None,
    layer: Any = None,
    batch_size: int = 256,
    n_bins: int = 15,
    n_bootstrap: int = 200,
    random_state: int | np.random.RandomState | None = 0,
) -> pd.DataFrame:
    """Fit calibrators on some held-out rows, and score them and softmax on others.

    The network runs once over each set of rows.

    Parameters
    ----------
    network : object
        A trained network of any kind that :func:`decision_vectors` takes.
    X_cal : array-like, tensor, dict, Dataset or DataLoader
        Inputs to calibrate on. The network must not have been trained on them.
    y_cal : array-like of shape (n_cal,)
        Their labels.
    X_test : array-like, tensor, dict, Dataset or DataLoader
        Other held-out inputs, to score on.
    y_test : array-like of shape (n_test,)
        Their labels.
    calibrators : dict of str to estimator, default=None
        Calibrators by name, each with an empty ``network`` parameter as in
        :class:`HoldoutCalibrator`. By default: temperature scaling, BACON with the paper's
        densities and with kernel densities of 4°, and :class:`GeometricCalibrator`.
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

    Returns
    -------
    DataFrame
        A row for softmax and for each calibrator. The columns are ``accuracy``,
        ``log_loss``, ``brier``, ``ece``, ``ace`` and ``mce``, each followed by the ends of
        its 95% interval, such as ``ece_low`` and ``ece_high``.

    Notes
    -----
    Resampling inflates binned errors, so the intervals are the bootstrap's percentiles
    moved to put its median on the estimate. They cover the noise of the test rows, and not
    that of the calibration rows.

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
    calibrators = default_calibrators() if calibrators is None else calibrators
    if not isinstance(calibrators, Mapping) or "Softmax" in calibrators:
        raise ValueError(
            'calibrators must be a dict from names, other than "Softmax", to estimators.'
        )
    for calibrator in calibrators.values():
        check_takes_network(calibrator)
    if baseline is not None:
        check_option("baseline", baseline, "Softmax", *calibrators)
    labelled = {"cal": (X_cal, y_cal), "test": (X_test, y_test)}
    splits = read_splits(network, labelled, {}, Options(layer, batch_size), classes)
    (V_cal, y_cal), (V_test, y_test) = (
        (each.values, each.labels) for each in splits.outputs.values()
    )
    output, labels = splits.layer, splits.classes.column_labels
    models = fit_calibrators(calibrators, output, V_cal, y_cal, labels)
    forecasts = forecast(models, output, V_test, y_test, labels)
    return score_forecasts(forecasts, n_bins, n_bootstrap, random_state, baseline)


def default_calibrators() -> dict[str, Any]:
    """One of each kind, unfitted."""
    return {
        "Temperature": make_pipeline(LogitTransformer(), TemperatureScaler()),
        "BACON": make_pipeline(AngleTransformer(), BaconClassifier()),
        "BACON (kde)": make_pipeline(AngleTransformer(), BaconClassifier(density="kde", delta=4)),
        "Geometric": GeometricCalibrator(),
    }


def fit_calibrators(
    calibrators: Mapping[str, Any], output: OutputLayer, vectors: Array, y: Array, labels: Array
) -> dict[str, Any]:
    """Fit a clone of each calibrator on decision vectors."""
    return {
        name: fill_empty(clone(calibrator), network=output, classes=labels).fit(vectors, y)
        for name, calibrator in calibrators.items()
    }


def forecast(
    models: Mapping[str, Any], output: OutputLayer, vectors: Array, y: Array, labels: Array
) -> dict[str, Forecast]:
    """What softmax and each fitted model say of some decision vectors."""
    plain = map_rows(to_proba, np.asarray(LogitTransformer(output).fit_transform(vectors)))
    order = np.argsort(labels)
    said = {"Softmax": (plain[:, order], labels[order])}
    said |= {name: (model.predict_proba(vectors), model.classes_) for name, model in models.items()}
    return {name: read_forecast(y, *each, None, False) for name, each in said.items()}


def score_forecasts(
    forecasts: Mapping[str, Forecast],
    n_bins: int,
    n_bootstrap: int,
    random_state: Any,
    baseline: str | None = None,
) -> pd.DataFrame:
    """The table of `compare_calibrators`."""
    seed = check_random_state(random_state).randint(2**31)
    scores = {
        name: _resample(each, n_bins, n_bootstrap, seed)
        for name, each in tqdm(forecasts.items(), desc="Bootstrap", delay=2, leave=False)
    }
    table = _with_intervals(scores, "", 0, list(METRICS.values()))
    if baseline is not None:
        differences = {name: each - scores[baseline] for name, each in scores.items()}
        table = table.join(_with_intervals(differences, "_diff", -np.inf, np.inf))
    return table.rename_axis("calibrator")


def _resample(forecast: Forecast, n_bins: int, n_bootstrap: int, seed: int) -> Array:
    """The metrics of the rows as they are, then of each resample."""
    summarise, n_rows = summariser(forecast, n_bins), len(forecast.truth)
    random = np.random.default_rng(seed)
    draws = (random.integers(n_rows, size=n_rows) for _ in range(n_bootstrap))
    resampled = [summarise(np.bincount(rows, minlength=n_rows)) for rows in draws]
    return np.array([summarise(forecast.weights), *resampled])


def _with_intervals(
    scores: Mapping[str, Array], suffix: str, least: ArrayLike, most: ArrayLike
) -> pd.DataFrame:
    rows = []
    for each in scores.values():
        low, middle, high = np.quantile(each[1:], [0.025, 0.5, 0.975], axis=0)
        ends = np.clip(each[0] + (np.array([low, high]) - middle), least, most)
        rows.append(np.c_[each[0], ends.T].ravel())
    columns = [metric + suffix + end for metric in METRICS for end in ("", "_low", "_high")]
    return pd.DataFrame(rows, list(scores), columns)
