"""The command that fills a folder with data sets, one file each."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from benchmarks import cli
from benchmarks.datasets.sources import Sources, add_source_flags


def build_missing(
    command: str,
    description: str | None,
    argv: Sequence[str] | None,
    *,
    names: Collection[str],
    suffix: str,
    write: Callable[[str, Sources, Path], None],
) -> None:
    """Call ``write(name, sources, path)`` for each set that has no file yet."""
    parser = cli.make_parser(command, description)
    cli.add_output_folder(parser, "the folder to fill; files in it are kept")
    parser.add_argument(
        "--only", nargs="+", choices=names, default=list(names), help="default: all"
    )
    add_source_flags(parser)
    args = parser.parse_args(argv)

    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        path = args.out / f"{name}{suffix}"
        if not path.exists():
            print(f"Building {path}", flush=True)
            write(name, Sources(args.data, args.cache), path)
