"""The figures on which each of the paper's claims is judged."""

import pandas as pd

from benchmarks.study.scoring import RIVAL, SOFTMAX, TEMPERATURE, UNWEIGHTED, WEIGHTED
from benchmarks.study.tables import overall

# A metric, the method that should have less of it, and the one that should have more.
_COMPARISONS = {
    "ECE: weighted BACON under softmax": ("ece", WEIGHTED, SOFTMAX),
    "ECE: temperature under weighted BACON": ("ece", TEMPERATURE, WEIGHTED),
    "ACE: unweighted BACON under softmax": ("ace", UNWEIGHTED, SOFTMAX),
    "ACE: weighted BACON under softmax": ("ace", WEIGHTED, SOFTMAX),
    "ACE: weighted BACON under temperature": ("ace", WEIGHTED, TEMPERATURE),
    "ACE: weighted BACON under temperature with the true shares": ("ace", WEIGHTED, RIVAL),
    "ACE: weighted under unweighted BACON": ("ace", WEIGHTED, UNWEIGHTED),
}


def evidence(results: pd.DataFrame) -> pd.DataFrame:
    """A column for each network."""
    networks = results.groupby("network", sort=False)
    return pd.DataFrame({name: _of_network(rows) for name, rows in networks})


def _of_network(results: pd.DataFrame) -> dict[str, str]:
    seeds = overall(results).pivot(index="seed", columns=["metric", "method"], values="value")
    cells = {}
    for title, (metric, lower, higher) in _COMPARISONS.items():
        n_held = (seeds[metric, lower] < seeds[metric, higher]).sum()
        cells[title] = f"{n_held} of {len(seeds)} seeds"

    classes = results.dropna(subset="label").pivot(
        index=["method", "seed", "label"], columns="metric", values="value"
    )
    for name, method in ("softmax", SOFTMAX), ("weighted BACON", WEIGHTED):
        own = classes.loc[method]
        correlation = own["ace"].corr(own["network_accuracy"])
        cells[f"Correlation of class ACE and class accuracy: {name}"] = f"{correlation:+.2f}"
    counts = seeds["mce_count"].median()[[SOFTMAX, TEMPERATURE, WEIGHTED]]
    title = "Median rows in MCE's bin: softmax, temperature, weighted BACON"
    cells[title] = ", ".join(f"{count:.0f}" for count in counts)
    return cells
