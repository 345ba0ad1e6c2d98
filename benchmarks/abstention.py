"""Compare Abstainer with MAPIE's risk control on a folder of decision-vector files.

The test rows are the population, so a threshold's true error is known. Each method is fitted on
draws from them, to keep half of the classifier's error with 90% confidence.
"""

import warnings

import numpy as np
import pandas as pd

import skbacon
from benchmarks import sets
from benchmarks.guarantees import Stored, mapie_threshold
from benchmarks.sets import show, spread
from skbacon import DecisionVectors

_DRAWS, _ROWS, _CONFIDENCE = 50, 2000, 0.9
# Its default thresholds stop at 0.99, which is too low for accurate networks.
_GRIDS = {
    "MAPIE": np.linspace(0, 0.99, 100),
    "MAPIE, finer near 1": 1 - np.geomspace(1, 1e-4, 100),
}


def abstention(data: DecisionVectors) -> pd.DataFrame:
    """The share of the rows that is accepted, and that of the draws that break the bound."""
    if data.settings.get("scores_only") or data.settings.get("other_test_shares"):
        return pd.DataFrame()
    y, random, results = data.test_labels, np.random.default_rng(0), []
    ours = sets.geometric(data).predict_proba(data.inputs("test"))
    scaled = sets.on_logits(skbacon.TemperatureScaler, data).predict_proba(data.test_features)
    max_error = np.mean(scaled.argmax(1) != y) / 2
    rule = skbacon.Abstainer(Stored(ours.shape[1]), max_error=max_error, confidence=_CONFIDENCE)
    for _ in range(_DRAWS):
        rows = random.choice(len(y), _ROWS)
        for model, proba in {"Geometric": ours, "Temperature": scaled}.items():
            confidence, is_wrong = proba.max(1), proba.argmax(1) != y
            thresholds = {"Abstainer": rule.fit(proba[rows], y[rows]).threshold_}
            # Accepting a row is predicting that it is right, so the error is 1 less the precision.
            asked = confidence[rows], 1 - is_wrong[rows], "precision", 1 - max_error, _CONFIDENCE
            for name, grid in _GRIDS.items():
                thresholds[name] = mapie_threshold(*asked, list_predict_params=grid)
            for name, threshold in thresholds.items():
                accepted = confidence >= threshold
                is_broken = is_wrong[accepted].sum() > max_error * accepted.sum()
                results.append((f"{name} on {model}", 100 * accepted.mean(), 100 * is_broken))
    table = pd.DataFrame(results, columns=["method", "accepted (%)", "bound broken (%)"])
    return table.groupby("method", sort=False).mean()


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)  # Of draws in which no threshold passes.
    for _, table, _ in sets.run_parts(__doc__, {"abstention": abstention}):
        for column in table:
            show(column, spread(table[column]), 1)


if __name__ == "__main__":
    main()
