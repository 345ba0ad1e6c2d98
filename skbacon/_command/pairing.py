"""Find a table's score columns, and which class each is the score of."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax, ndtri

from skbacon._command.columns import NUMBER, WHOLE_NUMBER, find_label, read_labels, read_scores
from skbacon._command.tables import Table, spelt_like
from skbacon._core.arrays import Array
from skbacon._core.labels import preview
from skbacon._core.warnings import warn_caller

# Words in a column's name that do not say which class it is of.
_SCORE_WORDS = r"p|pr|(log)?prob\w*|logits?|log|scores?|risk|pred\w*|is|of|class"
# The significance level: how often uninformative scores are refused for contradicting the labels.
_LEVEL = 0.002
_VALUES_TO_RANK = 2**19


class Pairing(NamedTuple):
    """The score columns, and the classes in their order. One column is of the last of two."""

    columns: list[str]
    classes: list[str]

    @property
    def pairs(self) -> dict[str, str]:
        """The class of each column."""
        return dict(zip(self.columns, self.classes[-len(self.columns) :], strict=True))


def find_pairing(
    tables: Sequence[Table],
    label: str,
    kind: str,
    columns: Sequence[str] | None = None,
    positive: str | None = None,
    features: Collection[str] = (),
) -> Pairing:
    """Pair the labels of all the tables with the score columns of the first."""
    table = tables[0]
    label = table.find(label)
    labels = [read_labels(each, label) for each in tables]
    seen = _in_order(pd.concat(labels).unique())
    if columns is None:
        others = [name for name in table.cells.columns if name != label]
        named = _named_alike(others, seen)
        if not named:
            raise ValueError(
                f"{table.path} has no column named like a label, such as {seen[0]!r}. Name the "
                f"scores with --columns{f' {others[0]}' if len(others) == 1 else ''}."
            )
        names = [table.find(name) for name in named]
        readings = [named]
    else:
        names = [table.find(name) for name in columns]
        if len({label, *names}) <= len(names):
            raise ValueError("--columns names a column twice, or the column of labels.")
        readings = _readings(table, label, names, seen)
    if len(names) == 1 and len(seen) == 2:
        chosen = [find_label(positive, seen)] if positive else [each[names[0]] for each in readings]
        pairings = [Pairing(names, sorted(seen, key=last.__eq__)) for last in chosen]
    else:
        pairings = [Pairing(names, [each.get(name, name) for name in names]) for each in readings]
    for each, own in zip(tables, labels, strict=True):
        each.refuse(
            ~own.isin(pairings[0].classes),
            label,
            "No score column has that name. Correct the label, or name the score columns with "
            "--columns.",
        )
    if len(pairings[0].classes) < 2:
        raise ValueError(
            f"Every row has the label {seen[0]!r}. Calibration needs at least two classes."
        )
    if columns is None:
        _warn_of_skipped_columns(table, names, [label, *features])
    rows = slice(None, None, len(table.cells) * len(names) // _VALUES_TO_RANK + 1)
    scores = read_scores(table._replace(cells=table.cells.iloc[rows]), names, kind).to_numpy()
    if kind == "logits" and len(names) > 1:
        scores = log_softmax(scores, axis=1)
    swaps = [_find_swap(scores, labels[0].iloc[rows], each.classes) for each in pairings]
    if None in swaps:
        return pairings[swaps.index(None)]
    raise _contradiction(table, pairings[0], swaps[0])


def _named_alike(names: Sequence[str], seen: Sequence[str]) -> dict[str, str]:
    """The columns that are named like a label, with that label."""
    plain = [re.sub(WHOLE_NUMBER, r"\1", name) for name in names]
    found = {name: name for name in names if name in seen}
    for label in set(seen) - set(found):
        alike = spelt_like(label, plain)
        if len(alike) == 1:
            found.setdefault(names[plain.index(alike[0])], label)
    return {name: found[name] for name in names if name in found}


def _readings(table: Table, label: str, names: list[str], seen: list[str]) -> list[dict[str, str]]:
    """The pairings of columns with labels that the names allow, the likeliest first."""

    def by(fits: Callable[[str, str], object]) -> list[dict[str, str]]:
        found = _named_alike(names, seen)
        for name in set(names) - set(found):
            # Of "spam" and "not spam", a name that fits both is the longer one's.
            matches = [each for each in seen if fits(name, each)]
            longest = [each for each in matches if len(each) == max(map(len, matches))]
            if len(longest) == 1:
                found[name] = longest[0]
        n_needed = 1 if (len(names), len(seen)) == (1, 2) else len(seen)
        return [found] if len(set(found.values())) == len(found) == n_needed else []

    words = {text: _words(text) for text in (*names, *seen)}
    bare = {name: re.sub(rf" ({_SCORE_WORDS})(?= )", "", words[name]) for name in names}
    ending = by(
        lambda name, each: (
            name.rstrip(" )]").endswith(each)
            and re.search(rf"(?:^|[\W_]){re.escape(each)}\W*$", name)
        )
    )
    certain = ending or by(lambda name, each: bare[name] == words[each] and not each.isdigit())
    if certain:
        return certain
    # A label among other words is only a hint: no_show_prob may be the score of "yes".
    hinted = by(lambda name, each: words[each] in words[name])
    numbers = [str(number) for number in range(len(names))]
    if (len(names), len(seen)) == (1, 2):
        return [*hinted, {names[0]: seen[1]}]
    if set(seen) <= set(numbers) or len(seen) == len(names):
        ordered = numbers if set(seen) <= set(numbers) else seen
        return [*hinted, dict(zip(names, ordered, strict=True))]
    if hinted:
        return hinted
    labels = read_labels(table, label)
    raise table.error_at(
        labels == labels.value_counts().idxmin(),
        label,
        f"It is the rarest of {len(seen)} labels ({preview(np.array(seen))}), but --columns names "
        f"{len(names)}. Name one column for each label, in sorted order, or correct the label.",
    )


def _words(name: str) -> str:
    """In lower case, each between spaces."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFC", name))
    return " ".join(["", *re.findall(r"[^\W\d_]+|\d+|[<>]", parted.casefold()), ""])


def _find_swap(scores: Array, labels: "pd.Series[str]", classes: list[str]) -> Any:
    """Two classes whose rows rank each other's columns above their own, beyond chance.

    With two classes, this is the Mann-Whitney test of an AUC below one half.
    """
    ranks = pd.DataFrame(np.c_[-scores, scores] if scores.shape[1] == 1 else scores).rank()
    ranks = ((ranks - ranks.mean()) / ranks.std()).fillna(0)
    groups = ranks.groupby(pd.Index(classes).get_indexer(pd.Index(labels)))
    present = groups.size().index
    counts = groups.size().to_numpy()
    means = groups.mean()[present].to_numpy()
    excess = means - means.diagonal()
    z = (excess + excess.T) / (2 * np.sqrt(1 / counts + 1 / counts[:, None]))
    if z.max() <= -ndtri(_LEVEL / max(len(z) * (len(z) - 1) / 2, 1)):
        return None
    return [classes[present[at]] for at in divmod(z.argmax(), len(z))]


def _contradiction(table: Table, pairing: Pairing, swap: list[str]) -> ValueError:
    name, own = next(pair for pair in pairing.pairs.items() if pair[1] in swap)
    other = swap[swap[0] == own]
    cure = (
        f"If it is the score of {other!r}, say so with --positive."
        if len(pairing.columns) == 1
        else "Name each score column like its label, or list --columns in the labels' sorted order."
    )
    return ValueError(
        f"{table.path}: column {name!r} is taken for the score of {own!r}, but the labels "
        f"contradict that: it favours the rows of {other!r}. {cure}"
    )


def _in_order(labels: Any) -> list[str]:
    """Sorted, as numbers if they all are."""
    labels = sorted(map(str, labels))
    numbers = pd.to_numeric(pd.Series(labels, labels), errors="coerce")
    return list(labels if numbers.hasnans else numbers.sort_values(kind="stable").index)


def _warn_of_skipped_columns(table: Table, names: list[str], others: list[str]) -> None:
    """A class that no row has leaves a column of fractions beside the score columns."""
    header = list(table.cells.columns)
    first = table._replace(cells=table.cells.head(100))
    places = [header.index(name) for name in names]
    for name in header[max(min(places) - 1, 0) : max(places) + 2]:
        if name not in (*others, *names) and header.count(name) == 1:
            cells = first.text(name)
            if cells.str.fullmatch(NUMBER).all() and cells.str.contains(r"[.,]").any():
                warn_caller(
                    f"The column {name!r} has numbers, but no row has that label, so it is not "
                    "taken for a class. If it is one, name all the score columns with --columns."
                )
