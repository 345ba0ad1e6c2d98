"""The ``skbacon`` command."""

import io
import sys
from collections.abc import Sequence

from skbacon._command import arguments


def main(argv: Sequence[str] | None = None) -> None:
    """Run the ``skbacon`` command."""
    parser = arguments.make_parser()
    args = arguments.parse(parser, argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack a letter of a class's name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Imported late, so that --help and a wrong flag answer at once.
        from skbacon._command.run import run

        run(args)
    except KeyboardInterrupt:
        parser.exit(130, "skbacon: interrupted\n")
    except (ModuleNotFoundError, OSError, ValueError) as error:
        parser.exit(1, f"skbacon: error: {' '.join(str(error).split())}\n")


if __name__ == "__main__":
    main()
