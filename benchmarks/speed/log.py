"""Time the watching of a log, in turn with predicting its rows. It needs Linux."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.speed.command import run, write_scores
from skbacon import LogitCalibrator, monitor, save_calibrator

_N_PERIODS, _LABEL_EVERY, _N_FITTED = 100, 100, 5000
_WATCH = "--label y --period day --json found.json --out report.html"


def write_log(path: Path, n_rows: int) -> None:
    """In chunks, since a child's peak memory is never under its parent's."""
    write_scores(scores := path.with_suffix(".scores"), n_rows, 1, None)
    days = pd.date_range("2024-01-01", periods=_N_PERIODS).astype(str)
    for rows in pd.read_csv(scores, index_col=0, chunksize=10_000):
        rows["y"] = rows["y"].where(rows.index % _LABEL_EVERY == 0)
        rows["day"] = days[rows.index * _N_PERIODS // n_rows]
        rows.to_csv(path, mode="a", header=not path.exists())


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.log", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    n_rows = parser.parse_args().rows
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_scores(folder / "first.csv", _N_FITTED, 2, None)
        first = pd.read_csv(folder / "first.csv", index_col=0)
        y, model = first.pop("y"), LogitCalibrator()
        save_calibrator(model.fit(first, y), folder / "model.skops")
        for size, works in (
            (n_rows // 4, [_WATCH]),
            (n_rows, ["--write out.csv", _WATCH, f"{_WATCH} --choose 100 --write out.csv"]),
        ):
            write_log(path := folder / f"{size}.csv", size)
            for flags in works:
                cost = run(
                    f"-m skbacon --load model.skops --apply {path.name} {flags}".split(), folder
                )
                print(f"{size:,} rows, {flags}: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB")
        log = pd.read_csv(path)

    single = LogitCalibrator().fit(first[["1"]], 1 * (y == 1))
    for each, labels in (model, log["y"]), (single, (1 * (log["y"] == 1)).mask(log["y"].isna())):
        X = log[each.feature_names_in_]
        plain = seconds(partial(each.predict_proba, X))
        ours = seconds(partial(monitor, each, X, log["day"], labels))
        print(f"{X.shape[1]} score columns: monitor {ours:.2f} s, predict_proba {plain:.2f} s")


if __name__ == "__main__":
    main()
