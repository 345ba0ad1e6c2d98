"""Time the monitoring of a log, in turn with predicting its rows. It needs Linux."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks import cli
from benchmarks.speed.command import run_python, write_scores
from benchmarks.speed.timing import cpu_seconds
from skbacon import LogitCalibrator, monitor, save_calibrator

_N_PERIODS = 100
_LABEL_EVERY = 100
_CALIBRATION_ROWS = 5000
_MONITOR = "--label y --period day --json found.json --out report.html"


def write_log(path: Path, n_rows: int) -> None:
    """Write in chunks, since a child process's peak memory is never under its parent's."""
    scores = path.with_suffix(".scores")
    write_scores(scores, n_rows, 1, None)
    days = pd.date_range("2024-01-01", periods=_N_PERIODS).astype(str)
    for rows in pd.read_csv(scores, index_col=0, chunksize=10_000):
        rows["y"] = rows["y"].where(rows.index % _LABEL_EVERY == 0)
        rows["day"] = days[rows.index * _N_PERIODS // n_rows]
        rows.to_csv(path, mode="a", header=not path.exists())


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.make_parser("speed-log", __doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    n_rows = parser.parse_args(argv).rows
    jobs_by_size = {
        n_rows // 4: [_MONITOR],
        n_rows: ["--write out.csv", _MONITOR, f"{_MONITOR} --choose 100 --write out.csv"],
    }
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_scores(folder / "first.csv", _CALIBRATION_ROWS, 2, None)
        X_cal = pd.read_csv(folder / "first.csv", index_col=0)
        y_cal = X_cal.pop("y")
        model = LogitCalibrator().fit(X_cal, y_cal)
        save_calibrator(model, folder / "model.skops")
        for size, jobs in jobs_by_size.items():
            path = folder / f"{size}.csv"
            write_log(path, size)
            for flags in jobs:
                command = f"-m skbacon --load model.skops --apply {path.name} {flags}"
                cost = run_python(command.split(), folder)
                print(f"{size:,} rows, {flags}: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB")
        log = pd.read_csv(path)

    _time_function(model, log, log["y"])
    binary = LogitCalibrator().fit(X_cal[["1"]], (y_cal == 1).astype(int))
    _time_function(binary, log, (log["y"] == 1).astype(int).mask(log["y"].isna()))


def _time_function(model: LogitCalibrator, log: pd.DataFrame, y: pd.Series) -> None:
    X = log[model.feature_names_in_]
    plain = cpu_seconds(model.predict_proba, X)
    ours = cpu_seconds(monitor, model, X, log["day"], y)
    print(f"{X.shape[1]} score columns: monitor {ours:.2f} s, predict_proba {plain:.2f} s")


if __name__ == "__main__":
    main()
