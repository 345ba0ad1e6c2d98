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
        # Imported late, so that --help and a wrong flag answer at once.
        with _never_collected() if argv is None else nullcontext():
            from skbacon._command.run import run

        run(args)
    except KeyboardInterrupt:
        parser.exit(130, "skbacon: interrupted\n")
    except (ModuleNotFoundError, OSError, ValueError) as error:
        parser.exit(1, f"skbacon: error: {' '.join(str(error).split())}\n")


@contextmanager
def _never_collected() -> Iterator[None]:
    """In a process of our own, looking for garbage among the modules is a fifth of the start."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


if __name__ == "__main__":
    main()
