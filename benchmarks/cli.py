"""The arguments that the commands share, and the printing of their tables."""

import argparse
from collections.abc import Collection
from pathlib import Path

import pandas as pd


def make_parser(
    name: str, description: str | None, parts: Collection[str] = ()
) -> argparse.ArgumentParser:
    """A parser for the command `name`, with ``--parts`` if it has any."""
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks {name}", description=description)
    if parts:
        parser.add_argument(
            "--parts", nargs="+", choices=parts, default=list(parts), help="default: all"
        )
    return parser


def add_input_folder(parser: argparse.ArgumentParser, suffix: str, builder: str) -> None:
    """Take a folder, and give its files with this suffix as ``args.files``."""

    def list_files(folder: str) -> list[Path]:
        files = sorted(Path(folder).glob(f"*{suffix}"))
        if not files:
            raise argparse.ArgumentTypeError(
                f"{folder} has no {suffix} file. Fill it with: python -m benchmarks {builder}"
            )
        return files

    parser.add_argument(
        "files", type=list_files, metavar="FOLDER", help=f"has {suffix} files, as {builder} writes"
    )


def add_output_folder(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help=purpose)


def print_table(title: str, table: pd.DataFrame, digits: int) -> None:
    """Print Markdown, which can be pasted into the docs."""
    has_levels = isinstance(table.index, pd.MultiIndex)
    if has_levels:
        table = table.reset_index()
    # As objects, counts stay whole numbers.
    text = table.astype(object).to_markdown(index=not has_levels, floatfmt=f".{digits}f")
    print(f"\n{title}\n\n{text}", flush=True)


def print_with_mean(title: str, table: pd.DataFrame, digits: int) -> None:
    """Print a table with a last row that is the mean of the others."""
    print_table(title, pd.concat([table, table.mean().to_frame("Mean").T]), digits)
