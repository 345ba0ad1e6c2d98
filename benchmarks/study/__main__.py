"""Run the BACON paper's experiment, from training to tables and figures."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
from distributed import Client
from joblib import Parallel, delayed, parallel_config
from tqdm.auto import tqdm

from benchmarks.study import data, scoring
from benchmarks.study.figures import make_figures
from benchmarks.study.page import write_page
from benchmarks.study.presets import PRESETS, Preset
from benchmarks.study.seeds import train_missing, vectors_path
from benchmarks.study.tables import make_tables
from skbacon import load_decision_vectors


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.study", description=__doc__)
    parser.add_argument("--preset", choices=PRESETS, required=True)
    parser.add_argument("--out", type=Path, required=True, help="a run in it is resumed")
    parser.add_argument("--data", type=Path, help="CIFAR-10 as DATA/{train,test}/<class>/*.png")
    parser.add_argument("--jobs", type=int, help="seeds at once (default: cores for cpu, else 1)")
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
        try:
            train_missing(preset, *data.load(preset.name, args.data, args.out / "data"), args.out)
        except (OSError, ValueError) as error:
            parser.exit(1, f"error: {error}\n")
        analyse(preset, args.out)


def analyse(preset: Preset, out: Path) -> None:
    """Score the saved vectors, and write every output."""
    shared, examples, frames = {}, {}, []
    for network in preset.networks:
        held_out, *paths = (vectors_path(out, network, seed) for seed in range(preset.n_seeds))
        chosen = shared[network.name] = scoring.choose(load_decision_vectors(held_out))
        examples[network.name] = scoring.Seed(load_decision_vectors(paths[0]), chosen)
        scores = Parallel(return_as="generator")(
            delayed(scoring.score)(load_decision_vectors(path), chosen) for path in paths
        )
        frames += tqdm(scores, f"Scoring {network.name}", len(paths))
    results = pd.concat(frames, ignore_index=True)
    results.to_csv(out / "results.csv", index=False)

    tables = make_tables(preset, results, shared)
    text = "\n\n".join(f"### {title}\n\n{table.to_markdown()}" for title, table in tables.items())
    (out / "tables.md").write_text(text + "\n", encoding="utf-8")
    print(text, f"\n\nWrote {write_page(out, preset, tables, make_figures(results, examples))}")


if __name__ == "__main__":
    main()
