"""Time skbacon and its peers in turn, on the same data and threads."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from benchmarks import cli
from benchmarks.speed import rivals, scale, serving, timing
from benchmarks.speed.problems import Setup

PARTS = {part.__name__: part for part in (*rivals.PARTS, *serving.PARTS, *scale.PARTS)}


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.make_parser("speed", __doc__, PARTS)
    parser.add_argument("--threads", type=int, default=1, help="for every library (default: 1)")
    parser.add_argument("--device", default="cpu", help="of the networks, such as cuda")
    parser.add_argument("--vectors", type=Path, help="an .npz file for the logit and search parts")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread of a busy machine")
    args = parser.parse_args(argv)
    timing.clock = time.process_time if args.cpu_time else time.perf_counter
    if args.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device; leave --device out")
    torch.set_num_threads(args.threads)
    # Only the time matters here, so predicting a calibrator's own rows does no harm.
    warnings.filterwarnings("ignore", "These are rows that the calibrator was fitted on")
    rows = []
    with threadpool_limits(args.threads):
        for part in args.parts:
            for row in PARTS[part](Setup(args.device, args.vectors)):
                print(*row.values(), sep=" | ", flush=True)
                rows.append(row)
    print(f"\n{args.threads} thread(s), on {args.device}\n")
    print(pd.DataFrame(rows).to_markdown(index=False))


if __name__ == "__main__":
    main()
