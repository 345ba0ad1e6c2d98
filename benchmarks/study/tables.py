"""Tables 2 and 3 beside the paper's figures, and what goes beyond them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from benchmarks.study.presets import Preset
from benchmarks.study.scoring import PAPERS_METHODS, SOFTMAX

# As printed in the paper, in the order of PAPERS_METHODS.
_PAPER = {
    ("ece", "ResNet-18"): ["0.0774 ± 0.001", "0.023 ± 0.001", "0.028 ± 0.001", "0.027 ± 0.001"],
    ("ece", "EfficientNet-B0"): [
        "0.0204 ± 0.0008",
        "0.0053 ± 0.0005",
        "0.0469 ± 0.0007",
        "0.0474 ± 0.0007",
    ],
    ("ace", "ResNet-18"): ["0.051 ± 0.001", "0.0138 ± 0.005", "0.0103 ± 0.0003", "0.0080 ± 0.0003"],
    ("ace", "EfficientNet-B0"): [
        "0.025 ± 0.001",
        "0.0130 ± 0.0006",
        "0.0208 ± 0.0006",
        "0.0193 ± 0.0005",
    ],
}
_PAPER_ACCURACY = {"ResNet-18": "85%", "EfficientNet-B0": "95%"}


def overall(results: pd.DataFrame) -> pd.DataFrame:
    """The rows about a whole test set, under shares that are not wrong on purpose."""
    return results[results["tilt"].isna() & results["label"].isna()]


def margin(values: pd.Series) -> float:
    """The paper's interval: twice the standard error over seeds."""
    return 2 * values.std() / np.sqrt(len(values))


def as_markdown(tables: Mapping[str, pd.DataFrame]) -> str:
    """The tables under their titles."""
    return "\n\n".join(f"### {title}\n\n{table.to_markdown()}" for title, table in tables.items())


def make_tables(preset: Preset, results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each table, by its title."""
    groups = overall(results).groupby(["network", "metric", "method"], sort=False)["value"]
    cells = groups.agg(_cell).sort_index()
    networks = [each for each in preset.networks if each.name in set(results["network"])]
    tables = {}
    for title, metric in ("Table 2: ECE", "ece"), ("Table 3: ACE", "ace"):
        rows = {}
        for network in networks:
            accuracy = groups.mean()[network.name, "accuracy", SOFTMAX]
            rows[network.name] = [f"{accuracy:.1%}", *cells[network.name, metric][PAPERS_METHODS]]
            theirs = network.counterpart
            rows[f"The paper's {theirs}"] = [_PAPER_ACCURACY[theirs], *_PAPER[metric, theirs]]
        tables[title] = pd.DataFrame(rows, ["Accuracy", *PAPERS_METHODS]).T.rename_axis("Network")
    headings = {"ece": "ECE", "ace": "ACE", "log_loss": "Log loss", "accuracy": "Accuracy"}
    for network in networks:
        methods = results.loc[results["network"] == network.name, "method"].unique()
        table = cells[network.name].unstack("metric").loc[methods, list(headings)]
        table = table.rename(columns=headings).rename_axis(index="Method", columns=None)
        tables[f"Every method on {network.name}"] = table.fillna("–")
    chosen = overall(results).groupby(["network", "metric"], sort=False)["value"].first().unstack()
    chosen = chosen.reindex(columns=["delta", "temperature"]).round(3).rename_axis("Network")
    chosen.columns = ["δ (degrees)", "Temperature"]
    chosen["Seeds scored"] = results.groupby("network")["seed"].nunique()
    return tables | {"Chosen on the held-out seed": chosen}


def _cell(values: pd.Series) -> str:
    return f"{values.mean():.4f}" + (f" ± {margin(values):.4f}" if len(values) > 1 else "")
