"""Observed over expected events in the subgroups that an audit found."""

import textwrap
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from skbacon._core.arrays import Array
from skbacon._core.naming import public
from skbacon._metrics.audit.findings import ALPHA, audit_subgroups
from skbacon._metrics.scorers import respond
from skbacon._plots.drawing import plain, resolve_axes, warn_of_missing_glyphs

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Intervals are cut off at this ratio and its inverse, or a wide one would crowd the others.
_MAX_RATIO = 8.0
# A subgroup's name takes at most this many lines of this many characters.
_LINES = 3
_WIDTH = 30


@public
class SubgroupDisplay:
    """Observed over expected events in the worst subgroups, each with its interval.

    Make one with `from_estimator` or `from_predictions`, or from a table that you already have.
    Subgroups that fail the audit are filled and red. The intervals allow for the search.

    Parameters
    ----------
    table : DataFrame
        From :func:`audit_subgroups`.
    name : str, default=None
        The model's name, for the title.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The plot.
    figure_ : matplotlib Figure
        The figure that holds it.

    Examples
    --------
    >>> from skbacon import SubgroupDisplay
    >>> y = [1] * 40 + [0] * 60 + [1] * 10 + [0] * 90
    >>> rows = {"site": ["north"] * 100 + ["south"] * 100}
    >>> SubgroupDisplay.from_predictions(y, [0.1] * 200, rows).table["subgroup"][0]
    'site = north'
    """

    def __init__(self, table: pd.DataFrame, *, name: str | None = None) -> None:
        self.table = table
        self.name = name

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: ArrayLike, features: Any = None, **options: Any
    ) -> Self:
        """Audit a fitted classifier, and plot what is found.

        Parameters
        ----------
        estimator : estimator
            A fitted classifier.
        X : array-like
            Its input: rows that it was not fitted on.
        y : array-like
            Their labels.
        features : DataFrame, default=None
            The columns to search. By default, those of `X`.
        **options : dict
            Passed on to `from_predictions`.

        Returns
        -------
        SubgroupDisplay
            The plot.
        """
        proba, defaults = respond(estimator, X, y, "predict_proba")
        features = X if features is None else features
        return cls.from_predictions(y, proba, features, **defaults | options)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_proba: ArrayLike,
        features: Any,
        *,
        name: str | None = None,
        ax: "Axes | None" = None,
        **audit_options: Any,
    ) -> Self:
        """Audit probabilities, and plot what is found.

        Parameters
        ----------
        y_true : array-like
            The true labels.
        y_proba : array-like
            Probabilities, as :func:`audit_subgroups` takes them.
        features : DataFrame
            The columns to search.
        name : str, default=None
            The model's name, for the title.
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.
        **audit_options : dict
            As in :func:`audit_subgroups`, such as ``pos_label`` and ``max_findings``.

        Returns
        -------
        SubgroupDisplay
            The plot.
        """
        table = audit_subgroups(y_true, y_proba, features, **audit_options)
        return cls(table, name=name).plot(ax=ax)

    def plot(self, *, ax: "Axes | None" = None) -> Self:
        """Draw a line for each subgroup, with the worst at the top.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, in a new figure.

        Returns
        -------
        self
            The plot.
        """
        table = self.table
        places = np.arange(len(table))
        self.ax_ = ax = resolve_axes(ax, size=(5.6, 1.3 + 0.52 * max(len(table), 1)))
        self.figure_ = ax.figure
        ratios = table[["ratio", "ratio_low", "ratio_high"]].to_numpy(float)
        ratio, low, high = ratios.clip(1 / _MAX_RATIO, _MAX_RATIO).T
        fails = (table["p_value"] <= ALPHA).to_numpy(bool)
        colors = np.where(fails, "tab:red", "dimgray")
        ax.axvline(1, color="black", linewidth=0.8)
        ax.hlines(places, low, high, colors=colors.tolist())
        # A triangle points to a ratio that is off the scale.
        markers = np.select([ratios[:, 0] < ratio, ratios[:, 0] > ratio], ["<", ">"], "o")
        for place, row in enumerate(table.to_dict("records")):
            fill = colors[place] if fails[place] else "white"
            ax.plot(ratio[place], place, markers[place], color=colors[place], markerfacecolor=fill)
            event = f"{plain(row['label'])}: " if "label" in row else ""
            ax.annotate(
                f"{event}{row['observed']:,} observed, {row['expected']:,.1f} expected",
                (0.02, place - 0.18),
                xycoords=ax.get_yaxis_transform(),
                fontsize="x-small",
                bbox={"facecolor": ax.get_facecolor(), "edgecolor": "none", "pad": 0.5},
            )
        limit = 1.15 * np.max([*high, *1 / low, 2])
        ticks = [2.0**power for power in range(-3, 4) if 1 / limit < 2.0**power < limit]
        ax.set(xscale="log", xlim=(1 / limit, limit), ylim=(max(len(table), 1) - 0.6, -0.6))
        ax.set_xticks(ticks, [f"{tick:g}" if tick >= 1 else f"1/{1 / tick:g}" for tick in ticks])
        ax.set_yticks(places, map(_wrapped, table["subgroup"]), fontsize="small")
        ax.set_xlabel("Observed over expected")
        ax.minorticks_off()
        verdict = _verdict(fails)
        title = verdict if self.name is None else f"{plain(self.name)}: {verdict.lower()}"
        ax.set_title(title, wrap=True)
        warn_of_missing_glyphs(ax)
        return self


def _verdict(fails: Array) -> str:
    if not len(fails):
        return "Too few rows to audit"
    if fails.sum() > 1:
        return f"{fails.sum()} subgroups fail"
    return "1 subgroup fails" if fails.any() else "No subgroup fails"


def _wrapped(text: str) -> str:
    """A subgroup's name on a few lines, with each condition on its own if the two are long."""
    first, joint, second = text.partition(" and ")
    if len(text) <= _WIDTH:
        return plain(text)
    lines = _shortened(first, _LINES - 1 if second else _LINES)
    lines += _shortened(joint.lstrip() + second, _LINES - len(lines))
    return "\n".join(map(plain, lines))


def _shortened(text: str, n_lines: int) -> list[str]:
    """At most `n_lines` lines. The middle is cut, since a condition ends in its value."""
    lines = textwrap.wrap(text, _WIDTH, break_on_hyphens=False)
    if len(lines) <= n_lines:
        return lines
    return [
        *lines[: n_lines - 1],
        f"{lines[n_lines - 1][: _WIDTH // 2]}…{text[-_WIDTH // 2 + 1 :]}",
    ]
