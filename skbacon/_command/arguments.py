"""The command's flags, and which of them go together."""

import argparse
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from skbacon import __version__
from skbacon._command import formats

# The flags that name files.
INPUTS = ("file", "test", "apply", "load")
OUTPUTS = ("out", "write", "save", "json")
# The exit status of --exit-code. An error has 1, and a wrong flag 2.
ACT = 3


def make_parser() -> argparse.ArgumentParser:
    """The parser of the ``skbacon`` command."""
    parser = argparse.ArgumentParser(
        prog="skbacon",
        description="Say which calibrator to deploy, write a report, and calibrate new rows.",
        epilog="Example: skbacon scores.csv --label y --input proba --write calibrated.csv",
    )
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help="held-out scores with labels (CSV, TSV, JSON Lines, Excel or Parquet), or decision "
        "vectors (.npz); by default, train a small CNN on digits",
    )
    parser.add_argument("--version", action="version", version=__version__)
    table = parser.add_argument_group("reading a table")
    table.add_argument("--label", metavar="COLUMN", help="the true labels; a log may lack some")
    table.add_argument(
        "--input", choices=["logits", "proba", "log_proba"], help="what the scores are"
    )
    table.add_argument(
        "--positive",
        metavar="LABEL",
        help="the class of interest, which a single score column is the score of",
    )
    table.add_argument(
        "--columns",
        nargs="+",
        metavar="NAME",
        help="the score columns (default: those named after the labels); unless each has its "
        "label, name them in the labels' sorted order",
    )
    table.add_argument(
        "--test", type=Path, metavar="FILE", help="rows to score on (default: cross-fit FILE)"
    )
    table.add_argument(
        "--groups", metavar="COLUMN", help="an id that related rows share, such as a patient's"
    )
    table.add_argument("--encoding", help="of a text file (default: Unicode, or else windows-1252)")
    table.add_argument(
        "--replies",
        metavar="COLUMN",
        help="a language model's raw replies, in place of score columns; the answers are the "
        "labels, or --columns",
    )
    table.add_argument(
        "--query", metavar="COLUMN", help="each row is a candidate, and this names its list"
    )
    subgroups = parser.add_argument_group("subgroups")
    subgroups.add_argument(
        "--by", nargs="+", metavar="COLUMN", help="audit by these; it changes no probability"
    )
    subgroups.add_argument(
        "--adjust-for", nargs="+", metavar="COLUMN", help="let these change the probabilities"
    )
    new = parser.add_argument_group("calibrating new rows")
    new.add_argument("--apply", type=Path, metavar="FILE", help="the rows; they need no labels")
    new.add_argument(
        "--adapt", action="store_true", help="adapt to drift in them, and estimate their accuracy"
    )
    new.add_argument(
        "--load", type=Path, metavar="MODEL.skops", help="use a saved model in place of FILE"
    )
    log = parser.add_argument_group(
        "monitoring the log of --apply, with --load or as --input proba"
    )
    log.add_argument("--period", metavar="COLUMN", help="the period or the time of each row")
    log.add_argument("--every", choices=["day", "week", "month"], help="group the times so")
    log.add_argument("--predicted", metavar="COLUMN", help="the decisions that were logged")
    log.add_argument(
        "--exit-code", action="store_true", help=f"exit with status {ACT} if the verdict is to act"
    )
    log.add_argument("--choose", type=int, metavar="N", help="mark N rows to label, in --write")
    outputs = parser.add_argument_group("outputs")
    outputs.add_argument(
        "--out", type=Path, metavar="REPORT.html", help="the report (FILE's default: report.html)"
    )
    outputs.add_argument(
        "--write",
        type=Path,
        metavar="OUT.csv",
        help="the rows of --apply, or else FILE's own rows cross-fitted; also .tsv, .jsonl, .gz, "
        ".xlsx or .parquet",
    )
    outputs.add_argument(
        "--save", type=Path, metavar="MODEL.skops", help="the recommended calibrator"
    )
    outputs.add_argument("--json", type=Path, metavar="FIGURES.json", help="the report's figures")
    return parser


def parse(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """Read the flags, add `is_table` and `is_log`, and refuse flags that contradict each other."""
    args = parser.parse_args(argv)

    def given(*names: str) -> list[str]:
        flags = (name for name in names if getattr(args, name))
        return ["FILE" if name == "file" else f"--{name.replace('_', '-')}" for name in flags]

    is_named_as_table = args.file is not None and formats.is_named_as_table(args.file)
    args.is_table = is_named_as_table or bool(
        args.file and args.label and args.file.suffix.lower() != ".npz"
    )
    only_figures = given("json", "write", "adapt") == ["--json"]
    for_logs = given("period", "choose", "every", "predicted", "exit_code")
    is_served = bool(args.apply and given("input", "replies") and not given("file", "load"))
    args.is_log = is_served or bool(
        args.load and (for_logs or given("label", "out") or only_figures)
    )
    if args.replies and args.input not in (None, "log_proba"):
        parser.error(f"--replies gives log-probabilities: leave out --input {args.input}")
    if args.query and given("replies", "adjust_for", "adapt"):
        parser.error(f"--query does not go with {given('replies', 'adjust_for', 'adapt')[0]}")
    if args.every and not args.period:
        parser.error("--every needs the rows' times, as --period COLUMN")
    if args.choose is not None and not (args.choose > 0 and args.write):
        parser.error("--choose needs a number of rows above 0, and --write OUT.csv to mark them in")
    if args.load:
        wrong = given("file", "input", "columns", "test", "save", "by", "adjust_for", "groups")
        if wrong:
            parser.error(f"--load fits nothing, so it does not go with {wrong[0]}")
        if not (args.apply and (args.write or args.adapt or args.is_log)):
            parser.error("--load needs --apply FILE, and --write, --adapt, --label or --out")
        return args
    if is_served:
        wrong = given("replies", "test", "save", "by", "adjust_for", "groups", "adapt")
        if args.input != "proba":
            wrong.append(f"--input {args.input}")
        if args.write and not args.choose:
            wrong.append("--write without --choose")
        if wrong:
            parser.error(f"{wrong[0]} needs a model: pass FILE to fit one, or --load MODEL.skops")
        if not given("columns", "label", "period"):
            parser.error("a log of probabilities needs --label, --period or --columns")
        return args
    if for_logs:
        parser.error(
            f"{for_logs[0]} is for a log: pass --apply LOG.csv, with --load MODEL.skops or "
            "--input proba"
        )
    args.out = args.out or Path("report.html")
    args.input = args.input or ("log_proba" if args.replies else None)
    if args.is_table and not (args.label and args.input):
        parser.error(
            "a table needs --label COLUMN, and --input logits or --input proba (or log_proba)"
        )
    for_tables = given("replies", "query", "label", "input", "columns", "test", "positive")
    for_tables += given("by", "adjust_for", "groups")
    if not args.is_table and for_tables:
        parser.error(f"{for_tables[0]} is for a table of scores, given as FILE")
    if args.apply and not (args.write or args.adapt):
        parser.error("--apply needs --write OUT.csv, or --adapt")
    if args.adapt and not (args.apply or args.save):
        parser.error(
            "--adapt needs the new rows as --apply FILE, or --save for a model that can adapt later"
        )
    if args.adapt and args.adjust_for:
        parser.error("a model with --adjust-for cannot adapt to drift: leave it or --adapt out")
    if args.write and not (args.is_table or args.apply):
        parser.error("--write needs a table of scores, or --apply FILE")
    return args


def given_paths(args: argparse.Namespace, flags: Sequence[str]) -> dict[str, Path]:
    """The path of each of these flags that was given."""
    return {flag: getattr(args, flag) for flag in flags if getattr(args, flag)}


def check_paths(args: argparse.Namespace) -> None:
    """Refuse a missing input, and an output that would replace an input or another output."""
    paths = given_paths(args, [*INPUTS, *OUTPUTS])
    if args.write:
        formats.find_format(args.write, to_write=True)
    for name in INPUTS:
        if name in paths:
            paths[name].stat()
    for (first, one), (second, other) in combinations(paths.items(), 2):
        is_same = (
            one.samefile(other)
            if one.exists() and other.exists()
            else one.resolve() == other.resolve()
        )
        if is_same and second in OUTPUTS:
            raise ValueError(f"--{second} would overwrite {one}. Choose another name.")
        if is_same and (first, second) == ("file", "test"):
            raise ValueError(
                "--test must be other rows than FILE's. Leave it out to cross-fit them."
            )
