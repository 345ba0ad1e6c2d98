"""Write files so that a failure leaves the old ones as they were, and no draft behind."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

# By default these end a process at once, with no cleanup. Windows has no SIGHUP.
_TERMINATING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft's path, and rename the draft to `path` if the block succeeds.

    Enter it before the work, so that a path that cannot be written is refused at once.
    """
    path = Path(path).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist. Create it first.")
    if path.exists() and not path.is_file():
        raise IsADirectoryError(f"{path} is a folder or a device. Name a file.")
    folder = path.with_name(f".draft-{secrets.token_hex(8)}")
    with unwinding_on_termination():
        try:
            folder.mkdir(_folder_mode(path))
            draft = folder / path.name
            yield draft
            if path.exists():
                draft.chmod(path.stat().st_mode)
            # A large ONNX model has a second file, which must be in place before the first.
            for file in sorted(folder.iterdir(), key=draft.__eq__):
                file.replace(path.with_name(file.name))
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """Let the block clean up after SIGTERM, as after Ctrl-C, before that signal ends the process.

    A program's own handler is left alone.
    """
    received: list[int] = []

    def unwind(number: int, frame: FrameType | None) -> None:
        if not received:  # A second signal must not interrupt the cleanup.
            received.append(number)
            raise SystemExit(128 + number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    unhandled = [each for each in _TERMINATING if signal.getsignal(each) == signal.SIG_DFL]
    taken = unhandled if is_main_thread else []
    for number in taken:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


def _folder_mode(path: Path) -> int:
    """Open the draft's folder to those who may read the file that it replaces.

    On Windows, a file would keep the owner-only access of a folder from `tempfile`.
    """
    if not path.exists():
        return 0o777
    may_read = path.stat().st_mode & 0o044
    may_enter = may_read >> 2
    return 0o700 | may_read | may_enter
