"""Build a data set, or run a benchmark. Each takes --help."""

import argparse
from collections.abc import Sequence
from importlib import import_module

# Each command's module, which has a `main(argv)`, and what it does. Only the one that is asked for
# is imported, since most take seconds to load.
COMMANDS = {
    "build-sets": ("datasets.sets", "train networks, and save their decision vectors"),
    "build-shifts": ("datasets.shifts", "train small models, and save batches of natural shifts"),
    "build-tables": ("datasets.tables", "save public tables, each with a model's score"),
    "quality": ("experiments.quality", "the calibrators beside their peers, on the sets"),
    "trees": ("experiments.trees", "LogitCalibrator beside its peers, on the tables' tree models"),
    "drift": ("experiments.drift", "DriftAdapter on the sets' corrupted batches"),
    "abstention": ("experiments.abstention", "Abstainer beside MAPIE, on the sets"),
    "natural-shifts": ("experiments.natural_shifts", "DriftAdapter on the shifts"),
    "drift-constants": ("experiments.drift_constants", "vary the adapters' constants"),
    "monitoring": ("experiments.monitoring", "estimates, intervals and alarms, on the shifts"),
    "subgroups": ("experiments.subgroups", "SubgroupCalibrator beside MCGrad, on the tables"),
    "guarantees": ("experiments.guarantees", "thresholds and sets beside MAPIE, on the tables"),
    "outputs": ("experiments.outputs", "tokens, answers, pixels and label sets"),
    "reviews": ("experiments.reviews", "language models' replies and answers; a file's size"),
    "candidates": ("experiments.candidates", "CandidateCalibrator beside Platt, on public lists"),
    "study": ("study.__main__", "the BACON paper's experiment"),
    "speed": ("speed.__main__", "time and memory, beside the peers and as the data grow"),
    "speed-command": ("speed.command", "time and memory of the skbacon command"),
    "speed-log": ("speed.log", "time and memory of monitoring a log"),
}


def main(argv: Sequence[str] | None = None) -> None:
    listing = "\n".join(f"  {name:<17}{summary}" for name, (_, summary) in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"names:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("name", choices=COMMANDS, metavar="NAME", help="one of the names below")
    options = parser.add_argument("options", nargs=argparse.REMAINDER, help="its own options")
    options.required = False  # Or a missing NAME would be reported as missing options too.
    args = parser.parse_args(argv)
    module, _ = COMMANDS[args.name]
    import_module(f"benchmarks.{module}").main(args.options)


if __name__ == "__main__":
    main()
