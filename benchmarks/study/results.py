"""Keep results.csv up to date, so that a run can go on from that file alone."""

from pathlib import Path

import pandas as pd

from benchmarks.study import scoring
from benchmarks.study.presets import Network
from benchmarks.study.seeds import vectors_path
from skbacon import load_decision_vectors


class Results:
    """The scored seeds of one preset. Those whose vectors are at hand are scored anew."""

    def __init__(self, path: Path, out: Path) -> None:
        self.path = path
        self.out = out
        self.table = pd.read_csv(path) if path.exists() else pd.DataFrame(columns=scoring.COLUMNS)
        self._shared: dict[Network, scoring.Shared | None] = {}
        self._scored: set[Path] = set()

    def finished(self, network: Network) -> set[int]:
        """The seeds that need no training. The held-out one is known by what it chose."""
        own = self.table[self.table["network"] == network.name]
        return set(own["seed"]) | ({0} if scoring.stored_choice(own) else set())

    def shared(self, network: Network) -> scoring.Shared | None:
        """What the held-out seed chose, if that is known yet."""
        if not self._shared.get(network):
            held_out = vectors_path(self.out, network, 0)
            self._shared[network] = (
                scoring.choose(load_decision_vectors(held_out))
                if held_out.exists()
                else scoring.stored_choice(self.table[self.table["network"] == network.name])
            )
        return self._shared[network]

    def update(self, network: Network, n_seeds: int) -> None:
        """Score the seeds that have come in, and write the file after each."""
        for seed in range(1, n_seeds):
            path = vectors_path(self.out, network, seed)
            if path.exists() and path not in self._scored and self.shared(network):
                rows = scoring.score(load_decision_vectors(path), self._shared[network])
                kept = self.table.query("network != @network.name or seed != @seed")
                self.table = pd.concat([kept, rows], ignore_index=True) if len(kept) else rows
                self.path.parent.mkdir(parents=True, exist_ok=True)
                draft = self.path.with_suffix(".tmp")
                self.table.to_csv(draft, index=False, float_format="%.6g")
                draft.replace(self.path)
                self._scored.add(path)
