"""Keep a long file's rows on disk, so that they can be read period by period."""

from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from skbacon._arrays.operations import Array
from skbacon._arrays.rows import count_rows, take_rows


class Spool:
    """Arrays or data frames, end to end, in files that start with `prefix`."""

    def __init__(self, prefix: Path) -> None:
        self._prefix, self._starts = prefix, [0]

    def append(self, X: Any) -> None:
        """Add rows at the end."""
        joblib.dump(X, f"{self._prefix}{len(self._starts) - 1}")
        self._starts.append(self._starts[-1] + count_rows(X))

    def take(self, rows: Array) -> Any:
        """The rows of these numbers."""
        order = rows.argsort(stable=True)
        by_file = np.split(rows[order], rows[order].searchsorted(self._starts[1:-1]))
        parts = [
            take_rows(joblib.load(f"{self._prefix}{file}", "r"), some - self._starts[file])
            for file, some in enumerate(by_file)
            if len(some)
        ]
        joined = pd.concat(parts) if isinstance(parts[0], pd.DataFrame) else np.concatenate(parts)
        return take_rows(joined, order.argsort(stable=True))
