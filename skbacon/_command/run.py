"""What the command does, once its flags are read."""

import json
import re
import shutil
import sys
import warnings
from argparse import Namespace
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from skbacon import load_calibrator
from skbacon._command import applying
from skbacon._command.arguments import ACT, INPUTS, OUTPUTS, check_paths, given_paths
from skbacon._command.served import read_served
from skbacon._storage.writing import replacing, unwinding_on_termination

# Warnings and errors name Python's parameters. These are the flags that stand for them.
_FLAGS = {
    r'input="(\w+)"': r"--input \1",
    "classes=": "--columns",
    "(the words that the prompt asks for)": r"\1 as --columns",
    "fit_predict_proba": "--write without --apply",
    "to add_labels.*": "with --load and --label.",
}


def run(args: Namespace) -> int:
    """Do the work, and return the exit status."""
    try:
        found = _run(args)
    except ValueError as error:
        raise ValueError(_with_flags(str(error))) from error
    return ACT if args.exit_code and found["action"] == "act" else 0


def _run(args: Namespace) -> dict[str, Any]:
    """Each output goes to a draft, and none replaces its file unless all succeed."""
    check_paths(args)
    paths = given_paths(args, OUTPUTS)
    with unwinding_on_termination(), ExitStack() as stack:
        drafts = {name: stack.enter_context(replacing(path)) for name, path in paths.items()}
        for name, path in given_paths(args, INPUTS).items():
            if path.is_fifo():  # An input is read more than once, which a pipe does not allow.
                copy = Path(stack.enter_context(TemporaryDirectory()), path.name)
                with path.open("rb") as pipe, copy.open("wb") as file:
                    shutil.copyfileobj(pipe, file)
                setattr(args, name, copy)
        caught = stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always", UserWarning)
        # Each mode is imported only if it is used: the plots alone take half a second.
        if args.is_log:
            from skbacon._command.log import run_log

            model = load_calibrator(args.load) if args.load else read_served(args)
            found = run_log(args, model, drafts)
        elif args.load:
            found = applying.apply(args, load_calibrator(args.load), drafts)
        else:
            from skbacon._command.fitting import run_fit

            found = run_fit(args, drafts, partial(_notes, caught=caught))
        for note in _notes(found.get("notes", []), caught):
            print(note, file=sys.stderr if note.startswith("Warning") else sys.stdout)
        if "json" in drafts:
            drafts["json"].write_text(
                json.dumps(found, indent=2, allow_nan=False), encoding="utf-8"
            )
    for path in paths.values():
        print(f"Wrote {path}")
    return found


def _notes(notes: list[str], caught: list[warnings.WarningMessage]) -> list[str]:
    """The notes, and each warning once, in the command's own terms."""
    for_users = [each for each in caught if issubclass(each.category, UserWarning)]
    messages = [_with_flags(f"Warning: {each.message}") for each in for_users]
    return list(dict.fromkeys([*notes, *messages]))


def _with_flags(message: str) -> str:
    for in_python, as_flag in _FLAGS.items():
        message = re.sub(in_python, as_flag, message)
    return message
