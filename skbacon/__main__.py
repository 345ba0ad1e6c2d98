"""The ``skbacon`` command."""

import gc
import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from skbacon._command import arguments


def main(argv: Sequence[str] | None = None) -> None:
    """Run the ``skbacon`` command."""
    parser = arguments.make_parser()
    args = arguments.parse(parser, argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack a letter of a class's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Imported late, so that --help and a wrong flag answer at once. A caller that passes
        # `argv` owns the process, so its garbage collector is left alone.
        with _without_garbage_collection() if argv is None else nullcontext():
            from skbacon._command.run import run

        status = run(args)
    except KeyboardInterrupt:
        parser.exit(130, "skbacon: interrupted\n")
    except (ModuleNotFoundError, OSError, ValueError) as error:
        parser.exit(1, f"skbacon: error: {' '.join(str(error).split())}\n")
    if status:
        parser.exit(status)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Hide what is imported here from the collector, whose scans take a fifth of the start-up."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


if __name__ == "__main__":
    main()
