"""Compare Abstainer with MAPIE's risk control on a folder of decision-vector files.

The test rows are the population, so a threshold's true error is known. Each method is fitted on
draws from them, to keep half of the classifier's error with 90% confidence.
"""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from benchmarks import Array, cli
from benchmarks.experiments.peers import MAPIE_GRID, GivenProbabilities, mapie_threshold
from benchmarks.experiments.vector_files import (
    by_set,
    fit_geometric,
    fit_temperature,
    is_plain_network,
    run_parts,
)
from skbacon import Abstainer, DecisionVectors

_N_DRAWS = 50
_ROWS_PER_DRAW = 2000
_CONFIDENCE = 0.9
# MAPIE's default thresholds stop at 0.99, which is too low for accurate networks.
_GRIDS = {"MAPIE": MAPIE_GRID, "MAPIE, finer near 1": 1 - np.geomspace(1, 1e-4, 100)}


def main(argv: Sequence[str] | None = None) -> None:
    warnings.simplefilter("ignore", UserWarning)  # In some draws no threshold passes.
    for _, table in run_parts("abstention", __doc__, argv, {"abstention": abstention}):
        for column in table:
            cli.print_with_mean(column, by_set(table[column]), 1)


def abstention(data: DecisionVectors) -> pd.DataFrame:
    """The share of the rows that is accepted, and that of the draws that break the bound."""
    if not is_plain_network(data):
        return pd.DataFrame()
    y = data.test_labels
    forecasts = {
        "Geometric": fit_geometric(data).predict_proba(data.inputs("test")),
        "Temperature": fit_temperature(data).predict_proba(data.test_features),
    }
    max_error = np.mean(forecasts["Temperature"].argmax(1) != y) / 2

    random = np.random.default_rng(0)
    results = []
    for _ in range(_N_DRAWS):
        rows = random.choice(len(y), _ROWS_PER_DRAW)
        for calibrator, proba in forecasts.items():
            is_wrong = proba.argmax(1) != y
            for rule, threshold in _fit_thresholds(proba[rows], y[rows], max_error).items():
                accepted = proba.max(1) >= threshold
                is_broken = is_wrong[accepted].sum() > max_error * accepted.sum()
                results.append((f"{rule} on {calibrator}", 100 * accepted.mean(), 100 * is_broken))
    table = pd.DataFrame(results, columns=["method", "accepted (%)", "bound broken (%)"])
    return table.groupby("method", sort=False).mean()


def _fit_thresholds(proba: Array, y: Array, max_error: float) -> dict[str, float]:
    classifier = GivenProbabilities(proba.shape[1])
    ours = Abstainer(classifier, max_error=max_error, confidence=_CONFIDENCE).fit(proba, y)
    thresholds = {"Abstainer": ours.threshold_}
    # Accepting a row is predicting that it is right, so the error is 1 less the precision.
    is_right = (proba.argmax(1) == y).astype(int)
    for name, grid in _GRIDS.items():
        thresholds[name] = mapie_threshold(
            proba.max(1),
            is_right,
            bound="precision",
            level=1 - max_error,
            confidence=_CONFIDENCE,
            list_predict_params=grid,
        )
    return thresholds
