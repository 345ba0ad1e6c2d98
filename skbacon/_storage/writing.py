"""Write files so that a failure leaves the old ones as they were."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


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
    with TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        draft = Path(folder, path.name)
        yield draft
        if path.exists():
            draft.chmod(path.stat().st_mode)
        # A large ONNX model has a second file, which must be in place before the first.
        for file in sorted(Path(folder).iterdir(), key=draft.__eq__):
            file.replace(path.with_name(file.name))
