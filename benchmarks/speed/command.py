"""Time the command as a whole process on one thread, in turn with pandas. It needs Linux."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import cli

_N_CLASSES = 10
_CHUNK_ROWS = 10_000
_PANDAS = "import sklearn, pandas; pandas.read_csv('{}').to_csv('copy.csv', index=False)"
_FIT = "--label y --input logits --json figures.json"
_SAVE = " --save model.skops --write out.csv"
_APPLY = "--load model.skops --write out.csv --apply"


class ProcessCost(NamedTuple):
    seconds: float
    megabytes: float


def write_scores(path: Path, n_rows: int, seed: int, digits: str | None) -> None:
    """Float32 logits whose classes each have several modes, so that neighbours help."""
    shape = _N_CLASSES, 4, _N_CLASSES
    modes = np.random.default_rng(0).normal(0, 0.7, shape) + 2.5 * np.eye(_N_CLASSES)[:, None]
    random = np.random.default_rng(seed)
    for start in range(0, n_rows, _CHUNK_ROWS):
        y, mode = random.integers(shape[:2], size=(min(_CHUNK_ROWS, n_rows - start), 2)).T
        logits = 4 * random.normal(modes[y, mode]).astype(np.float32)
        table = pd.DataFrame(logits, range(start, start + len(y))).assign(y=y)
        table.to_csv(path, mode="a", header=not start, index_label="id", float_format=digits)


def run_python(arguments: list[str], folder: Path, source: Path | None = None) -> ProcessCost:
    """The CPU time and the peak memory of one Python process."""
    limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    environment = os.environ | limits | ({"PYTHONPATH": str(source.resolve())} if source else {})
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(command)} failed.")
    return ProcessCost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.make_parser("speed-command", __doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--source", type=Path, help="a checkout of another release, to time that")
    args = parser.parse_args(argv)
    n_rows = args.rows
    jobs = [
        ("Fit, report, `--save` and `--write`", n_rows, _FIT + _SAVE, None),
        ("`--load`, `--apply` and `--write`", n_rows, _APPLY, None),
        ("The same", n_rows // 4, _APPLY, None),
        ("The same", n_rows // 50, _APPLY, None),
        ("The same, from scores of 4 decimals", n_rows, _APPLY, "%.4f"),
        ("Fit and report", n_rows // 10, _FIT, None),
    ]
    with TemporaryDirectory() as name:
        folder = Path(name)
        rows = []
        for seed, (work, size, flags, digits) in enumerate(jobs, 1):
            path = folder / f"{seed}.csv"
            write_scores(path, size, seed, digits)
            ours = ["-m", "skbacon", *flags.split(), path.name]
            costs = [
                (
                    run_python(ours, folder, args.source),
                    run_python(["-c", _PANDAS.format(path.name)], folder),
                )
                for _ in range(args.rounds)
            ]
            (seconds, megabytes), (their_seconds, their_megabytes) = np.median(costs, axis=0)
            rows.append(
                {
                    "Work": work,
                    "Rows": f"{size:,}",
                    "Calibrator": json.loads((folder / "figures.json").read_text())["recommended"],
                    "CPU s, ours / pandas": f"{seconds:.1f} / {their_seconds:.1f}",
                    "Ratio": f"{seconds / their_seconds:.2f}×",
                    "Peak MB, ours / pandas": f"{megabytes:,.0f} / {their_megabytes:,.0f}",
                }
            )
            print(*rows[-1].values(), sep=" | ", flush=True)
    print("\n" + pd.DataFrame(rows).to_markdown(index=False))


if __name__ == "__main__":
    main()
