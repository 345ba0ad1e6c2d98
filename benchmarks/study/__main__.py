"""Run the BACON paper's experiment, from training to tables and figures."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from distributed import Client
from joblib import parallel_config

from benchmarks.study import data
from benchmarks.study.figures import example_figures, result_figures
from benchmarks.study.page import write_page
from benchmarks.study.presets import PRESETS, Preset
from benchmarks.study.results import Results
from benchmarks.study.scoring import Seed
from benchmarks.study.seeds import train_seeds, vectors_path
from benchmarks.study.tables import as_markdown, make_tables
from skbacon import load_decision_vectors


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.study", description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, required=True)
    parser.add_argument("--out", type=Path, required=True, help="a run in it is resumed")
    parser.add_argument("--results", type=Path, help="kept up to date (default: OUT/results.csv)")
    parser.add_argument("--data", type=Path, help="CIFAR-10 as DATA/{train,test}/<class>/*.png")
    parser.add_argument("--seeds", type=int, metavar="N", help="train only the first N")
    parser.add_argument("--jobs", type=int, help="processes (default: cores for cpu, else 1)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run seeds on this Dask cluster")
    args = parser.parse_args(argv)
    preset = PRESETS[args.preset]

    with ExitStack() as stack:
        if args.scheduler:
            stack.enter_context(Client(args.scheduler))
            stack.enter_context(parallel_config("dask", n_jobs=args.jobs or -1))
        else:
            stack.enter_context(
                parallel_config(n_jobs=args.jobs or (-1 if args.preset == "cpu" else 1))
            )
        results = Results(args.results or args.out / "results.csv", args.out)
        try:
            images = data.load(preset.name, args.data, args.out / "data")
            for network in preset.networks:
                wanted = range(preset.n_seeds)[: args.seeds]
                seeds = sorted(set(wanted) - results.finished(network))
                for _ in train_seeds(preset, network, seeds, *images, args.out):
                    results.update(network, preset.n_seeds)
        except (OSError, ValueError) as error:
            parser.exit(1, f"error: {error}\n")
        analyse(preset, results)


def analyse(preset: Preset, results: Results) -> None:
    """Score what is left, and write every output."""
    out = results.out
    examples = {}
    for network in preset.networks:
        results.update(network, preset.n_seeds)
        first = vectors_path(out, network, 1)
        if first.exists():
            examples[network.name] = Seed(load_decision_vectors(first), results.shared(network))
    tables = make_tables(preset, results.table)
    text = as_markdown(tables)
    (out / "tables.md").write_text(text + "\n", encoding="utf-8")
    figures = chain(example_figures(examples) if examples else (), result_figures(results.table))
    print(text, f"\n\nWrote {write_page(out, preset, tables, figures)}")


if __name__ == "__main__":
    main()
