"""LogitCalibrator beside its peers, on the probabilities of forests and boosted trees."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logit

from benchmarks import Array, cli
from benchmarks.datasets.tables import load_table
from benchmarks.experiments.peers import peer_calibrators
from benchmarks.experiments.scoring import log_loss, percent_change
from skbacon import LogitCalibrator, TemperatureScaler

_PEERS = "scikit-learn sigmoid", "scikit-learn isotonic", "probmetrics beta"
_FEW_ROWS = 300
_N_DRAWS = 5
# The peers take finite logits, and isotonic regression gives probabilities of 0 and 1. Both are
# held this far from the ends, so that no single row decides.
_LEAST_PROBA = 1e-4


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.make_parser("trees", __doc__)
    cli.add_input_folder(parser, ".parquet", "build-tables")
    files = parser.parse_args(argv).files
    files = [path for path in files if path.stem.endswith(("-forest", "-boosted"))]
    for title, n_rows in ("All calibration rows", None), (f"{_FEW_ROWS} rows", _FEW_ROWS):
        table = pd.DataFrame({path.stem: compare(path, n_rows) for path in files}).T
        cli.print_with_mean(f"{title}: test log loss against temperature scaling (%)", table, 1)


def compare(path: Path, n_rows: int | None) -> pd.Series:
    """Each method's loss on a table's second half, over disjoint draws of `n_rows` of the first."""
    cal, y_cal, test, y_test = load_table(path)
    draws = np.arange(len(cal))[None]
    if n_rows is not None:
        draws = draws[:, : _N_DRAWS * n_rows].reshape(_N_DRAWS, n_rows)
    losses = []
    for rows in draws:
        forecasts = _forecast(cal["score"].to_numpy()[rows], y_cal[rows], test["score"].to_numpy())
        losses.append({name: log_loss(_bound(each), y_test) for name, each in forecasts.items()})
    means = pd.DataFrame(losses).mean()
    return percent_change(means.drop("Temperature"), means["Temperature"])


def _forecast(risk: Array, y: Array, new: Array) -> dict[str, Array]:
    forecasts = {
        "Temperature": TemperatureScaler(input="proba").fit(risk, y).predict_proba(new),
        "Logit": LogitCalibrator(input="proba").fit(risk, y).predict_proba(new),
    }
    for name, peer in peer_calibrators(binary=True).items():
        if name in _PEERS:
            forecasts[name] = peer.fit(_as_logits(risk), y).predict_proba(_as_logits(new))
    return forecasts


def _as_logits(risk: Array) -> Array:
    return np.c_[np.zeros(len(risk)), logit(_bound(risk))]


def _bound(proba: Array) -> Array:
    return proba.clip(_LEAST_PROBA, 1 - _LEAST_PROBA)
