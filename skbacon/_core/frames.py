"""Data frames of any library, and which label each of their columns is named after."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from skbacon._core.arrays import Array
from skbacon._core.labels import Examples, find_columns
from skbacon._core.mislabelling import find_swap, ranks_below_chance

# Words in a column's name that do not say which class it is of.
_SCORE_WORD = (
    r"p|pr|(?:log)?prob(?:as?|s|ability|abilities)?|logits?|log|angle|scores?|risk"
    r"|pred(?:s|icted|ictions?)?|is|of|class"
)
_SCORE_AFFIX = re.compile(rf"^(?:{_SCORE_WORD})[_ ]|[_ ](?:{_SCORE_WORD})$", re.IGNORECASE)
# What makes a name that of the other class, as in p_not_lapsed, p_unpaid or one_minus_p_fraud.
_NEGATION = r"not|non|no|un|never|minus"
# Signs count as words, since they tell apart labels such as -1 and 1, or <50K and >50K.
_WORD = re.compile(r"[^\W\d_]+|\d+|[<>+#]|(?<![^\W_])-(?=\w)")
_WHOLE_NUMBER = re.compile(r"^(-?)0*(\d+)(?:[.,]0+)?$")


def as_frame(value: Any) -> pd.DataFrame | None:
    """Any library's data frame as one of pandas, and None for anything else."""
    if nw.dependencies.is_pandas_dataframe(value):  # Its names may repeat, which narwhals refuses.
        return value
    # narwhals takes long to rule out an array.
    if not isinstance(value, np.ndarray) and nw.dependencies.is_into_dataframe(value):
        frame: pd.DataFrame = nw.from_native(value, eager_only=True).to_pandas()
        return frame
    return None


def column_names(value: Any) -> list[Any] | None:
    """The names of a data frame's columns, or a series' one name."""
    if isinstance(value, np.ndarray):
        return None
    if nw.dependencies.is_into_series(value):
        return [nw.from_native(value, series_only=True).name]
    frame = as_frame(value[:0] if nw.dependencies.is_into_dataframe(value) else None)
    return None if frame is None else frame.columns.tolist()


def in_order_of(value: Any, names: Any) -> Any:
    """A data frame that has just these columns, in their order. Anything else stays as it is.

    Either side's names may have more around them, as ``p_cat`` has around ``cat``.
    """
    own = None if names is None else column_names(value)
    if own is None or own == list(names) or not len(own) == len(names) > 1:
        return value
    order = _find_order([str(name) for name in own], [str(name) for name in names])
    frame = as_frame(value)
    return value if order is None or frame is None else frame.iloc[:, order]


def frame_labels(
    X: Any, labels: Array, examples: Examples | None = None, *, is_in_order: bool = False
) -> Array | None:
    """The label of each column of the scores, if their names account for all of `labels`.

    A single column that is named after one of two labels is the second of two columns. Without
    names, the columns would be read as the sorted labels, or with `is_in_order` as `labels`.
    """
    names = column_names(X)
    if not names:
        return None
    if not is_in_order:
        labels = np.sort(pd.unique(labels))
    if labels.dtype.kind == "O":
        labels = np.array(labels.tolist())
    if len(names) == 1:
        column = named_column(names[0], labels, examples) if len(labels) == 2 else None
        return None if column is None else labels[[1 - column, column]]
    found = match_columns([str(name) for name in names], labels.astype(str).tolist())
    return None if found is None else _as_type_of(found, labels)


def named_column(
    name: Any, labels: Array, examples: Examples | None, stated: int | None = None
) -> int | None:
    """Which of two labels a single column is named after. `stated` is that of a `pos_label`."""
    if not isinstance(name, str):  # pandas numbers a column that has no name.
        return None
    texts: list[str] = labels.astype(str).tolist()
    has_codes = all(map(_is_code, texts))
    namesake = find_namesakes([name], texts)
    if namesake and labels.dtype.kind == "U":
        return texts.index(namesake[0])
    named = (
        namesake
        or find_namesakes([_without_score_word(name)], texts)
        or _mentions([name], texts, only_label=True)
    )
    if named and not has_codes:
        return texts.index(named[0])
    negated = [] if has_codes else [text for text in texts if _negates(name, text)]
    if len(negated) == 1:
        return 1 - texts.index(negated[0])

    # A label among other words is only a hint: no_show_prob may be the score of "yes", and
    # model_0 that of 1. So the examples decide between it and the default.
    hint = named or _mentions([name], texts, only_label=False)
    default = 1 if stated is None else stated
    if not hint or hint[0] == texts[default] or examples is None:
        return None
    is_default = find_columns(examples.y, labels) == default
    score = examples.scores[:, -1]
    if has_codes or stated is not None:
        is_other = (
            find_swap(score[:, None], is_default.astype(np.intp), examples.weights) is not None
        )
    else:  # Against a mere default, it is enough that they favour a word more than not.
        is_other = ranks_below_chance(score, is_default)
    return 1 - default if is_other else None


def match_columns(names: Sequence[str], labels: Sequence[str]) -> list[str] | None:
    """The label of each of several columns, or None if the names do not say.

    `labels` are in the order that is assumed otherwise. A column of a class that they lack gets
    what its name says.
    """
    found = _match_all(names, labels)
    if found is not None or all(map(_is_code, labels)):
        return found
    pairs = _add_pairs(find_namesakes(names, labels), _mentions(names, labels, only_label=True))
    if pairs and len(names) == len(labels) == len(pairs) + 1:
        (left_over,) = set(labels) - set(pairs.values())
        return [pairs.get(column, left_over) for column in range(len(names))]
    for column, label in pairs.items():
        if labels.index(label) != column and len(names) == len(labels):
            raise ValueError(
                f"The column {names[column]!r} is named after the label {label!r}, but its place "
                f"is that of {labels[column]!r}, and only some columns are named after a label. "
                "Name each column after its label, or put them in the labels' order."
            )
    return None


def find_namesakes(names: Sequence[str], labels: Sequence[str]) -> dict[int, str]:
    """The columns whose whole name is a label, if need be in another case or spacing."""
    pairs: dict[int, str] = {}
    spellings: list[Callable[[str], str]] = [str, fold]
    for spell in spellings:
        free = _by_unique_key(set(labels) - set(pairs.values()), spell)
        keys = enumerate(map(spell, names))
        pairs = _add_pairs(pairs, {column: free[key] for column, key in keys if key in free})
        if len(pairs) == len(labels):
            break
    return pairs


def find_score_columns(names: Sequence[str], labels: Sequence[str]) -> dict[int, str]:
    """The namesakes, or else one column for each label such as ``p_cat`` or ``logit_3``."""
    namesakes = find_namesakes(names, labels)
    if namesakes:
        return namesakes
    mentions = _mentions(names, labels, only_label=True)
    return mentions if sorted(mentions.values()) == sorted(labels) and len(labels) > 1 else {}


def find_spellings(texts: list[str], known: list[str]) -> Array:
    """Each text's place in `known`, or −1. Another case or spacing counts where only one fits."""
    places = pd.Index(known, dtype="object").get_indexer(pd.Index(texts, dtype="object"))
    unknown = np.flatnonzero(places < 0)
    if len(unknown) and len(known):
        place_of = {text: place for place, text in enumerate(known)}
        folded = {key: place_of[text] for key, text in _by_unique_key(set(known), fold).items()}
        tidied = (tidy(texts[each]) for each in unknown.tolist())
        places[unknown] = [place_of.get(text, folded.get(fold(text), -1)) for text in tidied]
    return np.asarray(places)


def tidy(text: str) -> str:
    """Text without stray spaces."""
    return " ".join(text.split())


def fold(text: str) -> str:
    """Text without what differs between spellings of one name: case, spacing, and 1.0 for 1."""
    plain = tidy(unicodedata.normalize("NFC", text).casefold())
    number = _WHOLE_NUMBER.match(plain)
    return plain if number is None else number[1] + number[2]


def _match_all(names: Sequence[str], labels: Sequence[str]) -> list[str] | None:
    """The label of each column, if every label is in the name of a column of its own."""
    for stems in _stems(names):
        pairs = find_namesakes(stems, labels)
        if len(pairs) == len(labels):
            return [pairs.get(column, stem) for column, stem in enumerate(stems)]
    pairs = _add_pairs(find_namesakes(names, labels), _mentions(names, labels, only_label=True))
    if len(labels) > 1:  # One label may be among a name's words by chance.
        pairs = _add_pairs(pairs, _mentions(names, labels, only_label=False))
    if len(pairs) < len(labels):
        return None
    return [pairs.get(column, _without_score_word(name)) for column, name in enumerate(names)]


def _find_order(own: list[str], wanted: list[str]) -> list[int] | None:
    """For each of `wanted`, the place of the same column in `own`."""
    for labels in wanted, [_without_score_word(name) for name in wanted]:
        found = _match_all(own, labels)
        if found is not None:
            return [found.index(label) for label in labels]
    found = _match_all(wanted, own)
    return None if found is None else [own.index(label) for label in found]


def _stems(names: Sequence[str]) -> Iterator[Sequence[str]]:
    """The names; then without each prefix and suffix that all share; then without score words."""
    yield names
    starts = _shared_cuts(names)
    ends = _shared_cuts([name[::-1] for name in names])
    for start, end in product(starts, ends):
        if 0 < start + end < min(map(len, names)):
            yield [name[start : len(name) - end] for name in names]
    yield [_without_score_word(name) for name in names]


def _without_score_word(name: str) -> str:
    return _SCORE_AFFIX.sub("", name)


def _shared_cuts(names: Sequence[str]) -> list[int]:
    """The lengths of the prefixes that all names share and that split no number, longest first."""
    # What the first and the last in sorted order share, all share.
    first = min(names)
    last = max(names)
    shared = [n for n in range(len(first), 0, -1) if first[:n] == last[:n]]
    cuts = [n for n in shared if not any(name[n - 1 : n + 1].isdigit() for name in names)]
    return [*cuts, 0]


def _mentions(names: Sequence[str], labels: Sequence[str], *, only_label: bool) -> dict[int, str]:
    """The label that is among each name's words. With `only_label`, the rest are score words."""
    by_words = _by_unique_key(set(labels), _words)
    found = {}
    for column, words in enumerate(map(_words, names)):
        mentioned = {}
        for start, stop in combinations(range(len(words) + 1), 2):
            others = words[:start] + words[stop:]
            if words[start:stop] in by_words and (not only_label or _are_score_words(others)):
                mentioned[by_words[words[start:stop]]] = stop - start
        # Of "spam" and "not spam", a name that has both is the longer one's.
        longest = [label for label, size in mentioned.items() if size == max(mentioned.values())]
        if len(longest) == 1:
            found[column] = longest[0]
    return found


def _negates(name: str, label: str) -> bool:
    """Whether the name has the label after a word such as "not"."""
    own = re.escape(" ".join(_words(label)))
    pattern = rf"\b(?:{_NEGATION}) ?(?:(?:{_SCORE_WORD}) )*{own}\b"
    return bool(own) and re.search(pattern, " ".join(_words(name))) is not None


def _add_pairs(pairs: dict[int, str], candidates: dict[int, str]) -> dict[int, str]:
    """Add the candidates whose column is still free, and whose label no other column has."""
    new = {column: label for column, label in candidates.items() if column not in pairs}
    counts = Counter([*pairs.values(), *new.values()])
    return pairs | {column: label for column, label in new.items() if counts[label] == 1}


def _by_unique_key(labels: set[str], key: Callable[[str], Any]) -> dict[Any, str]:
    """The labels by their keys, without those that share one."""
    keys = {label: key(label) for label in labels}
    counts = Counter(keys.values())
    return {own: label for label, own in keys.items() if counts[own] == 1}


def _words(text: str) -> tuple[str, ...]:
    """The words and numbers of snake case, camel case or plain text, in lower case."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return tuple(_WORD.findall(fold(parted)))


def _are_score_words(words: Sequence[str]) -> bool:
    return all(re.fullmatch(_SCORE_WORD, word) for word in words)


def _is_code(label: str) -> bool:
    """Whether it is a number or a truth value, which a name may have for other reasons."""
    return label in ("False", "True") or _WHOLE_NUMBER.match(label) is not None


def _as_type_of(found: list[str], labels: Array) -> Array | None:
    """The columns' labels in the type of the others, or None if one cannot have it."""
    if labels.dtype.kind in "iuf":
        numbers = pd.to_numeric(pd.Series(found).map(_without_score_word), errors="coerce")
        return None if numbers.hasnans else numbers.to_numpy()
    if labels.dtype.kind == "b":
        return np.array(found) == "True" if set(found) == {"False", "True"} else None
    return np.array(found) if labels.dtype.kind == "U" else None
