"""The paper's figures, and the sensitivity to wrong class shares."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import ConfusionMatrixDisplay

from benchmarks.study.data import AIRPLANE, CAT, DOG
from benchmarks.study.scoring import BINNING, CLASSES, PAPERS_METHODS, Seed
from benchmarks.study.tables import margin, overall
from skbacon import AngleDisplay, BaconClassifier, LogitTransformer, ReliabilityDisplay

_COLOURS = {method: f"C{index}" for index, method in enumerate(PAPERS_METHODS)}


def example_figures(examples: Mapping[str, Seed]) -> Iterator[tuple[str, str, Figure]]:
    """Each figure of one seed a network, after its file name and its caption."""
    yield "confusion", "Validation confusion matrices (Fig. 1)", _confusion(examples)
    yield "angles", "Angles at one node, by label (Fig. 3)", _angles(examples)
    yield ("reliability", "Fixed bins (Figs. 5, 8 and 9)", _reliability(examples, "fixed"))
    yield ("adaptive", "Adaptive bins of one class (Fig. 12)", _reliability(examples, "adaptive"))


def result_figures(results: pd.DataFrame) -> Iterator[tuple[str, str, Figure]]:
    """The same for the figures that need only results.csv."""
    papers = results[results["method"].isin(PAPERS_METHODS)]
    yield ("seeds", "ECE and ACE of each seed (Figs. 6, 7, 10 and 11)", _seeds(overall(papers)))
    yield "mce", "MCE against its bin's count (Fig. 14)", _mce(overall(papers))
    yield "classes", "Class error against class accuracy (Fig. 15)", _classes(papers)
    yield "methods", "ACE of every method", _methods(overall(results))
    yield "shares", "Sensitivity to wrong class shares", _sensitivity(results)


def _grid(
    n_rows: int, n_columns: int, size: tuple[float, float] = (5, 3.6), **options: Any
) -> tuple[Figure, Any]:
    figure = Figure((size[0] * n_columns, size[1] * n_rows), layout="constrained")
    return figure, figure.subplots(n_rows, n_columns, squeeze=False, **options)


def _text(name: str) -> str:
    """A class name, which comes from a folder's name, as plain text."""
    return name.replace("$", r"\$")


def _confusion(examples: Mapping[str, Seed]) -> Figure:
    figure, axes = _grid(1, len(examples), (5.5, 5.2))
    for ax, (name, seed) in zip(axes.flat, examples.items(), strict=True):
        data = seed.data
        ConfusionMatrixDisplay.from_predictions(
            data.val_labels,
            LogitTransformer(data.output_layer).fit_transform(data.val_features).argmax(1),
            labels=CLASSES,
            display_labels=list(map(_text, data.class_names)),
            xticks_rotation="vertical",
            values_format="d",
            cmap="Blues",
            colorbar=False,
            ax=ax,
        )
        ax.set(title=name, aspect="auto")
    return figure


def _angles(examples: Mapping[str, Seed]) -> Figure:
    figure, axes = _grid(1, len(examples))
    for ax, (name, seed) in zip(axes.flat, examples.items(), strict=True):
        names = seed.data.class_names
        y = names[seed.data.val_labels]
        bacon = BaconClassifier(classes=names).fit(seed.val_angles, y)
        AngleDisplay.from_estimator(
            bacon, seed.val_angles, y, node=names[DOG], other=names[AIRPLANE], ax=ax
        )
        ax.set_title(f"{name}. {ax.get_title()}")
    return figure


def _reliability(examples: Mapping[str, Seed], kind: str) -> Figure:
    figure, axes = _grid(len(examples), len(PAPERS_METHODS), (3.6, 4))
    for row, (name, seed) in zip(axes, examples.items(), strict=True):
        names = seed.data.class_names
        options = BINNING | {"labels": names, "kind": kind}
        options |= {"y_pred": names[seed.predicted]} if kind == "fixed" else {"show": names[CAT]}
        for ax, (method, confidence) in zip(row, seed.papers_methods().items(), strict=True):
            y = names[seed.data.test_labels]
            ReliabilityDisplay.from_predictions(y, confidence, name=method, ax=ax, **options)
        row[0].set_ylabel(f"{name}\nAccuracy")
    return figure


def _panels(results: pd.DataFrame) -> tuple[Figure, list[tuple[Any, pd.DataFrame]]]:
    """ECE above ACE, with a column for each network."""
    networks = results["network"].unique()
    figure, axes = _grid(2, len(networks))
    panels = []
    for row, metric in zip(axes, ["ece", "ace"], strict=True):
        for ax, network in zip(row, networks, strict=True):
            ax.set(title=network, ylabel=metric.upper())
            panels.append(
                (ax, results[(results["network"] == network) & (results["metric"] == metric)])
            )
    return figure, panels


def _legend(figure: Figure) -> Figure:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=4, frameon=False)
    return figure


def _seeds(results: pd.DataFrame) -> Figure:
    figure, panels = _panels(results)
    for ax, rows in panels:
        for method, own in rows.groupby("method", sort=False):
            ax.plot(own["seed"], own["value"], ".", color=_COLOURS[method], label=method)
            mean = own["value"].mean()
            reach = margin(own["value"])
            ax.axhspan(mean - reach, mean + reach, color=_COLOURS[method], alpha=0.25)
        ax.set(xlabel="Seed", ylim=(0, None))
    return _legend(figure)


def _mce(results: pd.DataFrame) -> Figure:
    wide = results.pivot(index=["network", "method", "seed"], columns="metric", values="value")
    networks = results["network"].unique()
    figure, axes = _grid(1, len(networks))
    for ax, network in zip(axes.flat, networks, strict=True):
        for method, colour in _COLOURS.items():
            own = wide.loc[network, method]
            ax.scatter(own["mce_count"], own["mce"], s=12, color=colour, label=method)
        ax.set(title=network, xscale="log", xlabel="Rows in the bin that sets MCE", ylabel="MCE")
    return _legend(figure)


def _classes(results: pd.DataFrame) -> Figure:
    index = ["method", "network", "label", "seed"]
    wide = results.dropna(subset="label").pivot(index=index, columns="metric", values="value")
    figure, axes = _grid(1, 2, (5, 4))
    for ax, metric in zip(axes.flat, ["ece", "ace"], strict=True):
        for method, colour in _COLOURS.items():
            own = wide.loc[method].dropna()
            ax.scatter(own["network_accuracy"], own[metric], s=4, color=colour, alpha=0.25)
            means = own.groupby(["network", "label"]).mean()
            ax.scatter(
                means["network_accuracy"],
                means[metric],
                color=colour,
                edgecolor="white",
                label=method,
                zorder=3,
            )
        ax.set(xlabel="Class accuracy", ylabel=f"Class {metric.upper()}", ylim=(0, None))
    return _legend(figure)


def _methods(results: pd.DataFrame) -> Figure:
    networks = results[results["metric"] == "ace"].groupby("network", sort=False)
    figure, axes = _grid(1, len(networks), (4.5 + 2 / len(networks), 3.8), sharex=True, sharey=True)
    for ax, (network, rows) in zip(axes.flat, networks, strict=True):
        values = rows.groupby("method", sort=False)["value"]
        means = values.mean()
        colours = ["0.65" if method in PAPERS_METHODS else "C0" for method in means.index]
        ax.barh(means.index, means, xerr=values.agg(margin), color=colours)
        ax.set(title=network, xlabel="ACE (lower is better)")
    axes[0, 0].invert_yaxis()
    axes[0, 0].locator_params(axis="x", nbins=4)
    return figure


def _sensitivity(results: pd.DataFrame) -> Figure:
    figure, panels = _panels(results.dropna(subset="tilt"))
    for ax, rows in panels:
        for method, own in rows.groupby("method", sort=False):
            values = own.groupby("tilt")["value"]
            label = method.replace("true shares", "same shares")
            ax.errorbar(
                values.mean().index, values.mean(), values.agg(margin), fmt="o-", label=label
            )
        ax.set(xlabel="Power of the true shares (0: uniform, 1: true)", ylim=(0, None))
    return _legend(figure)
