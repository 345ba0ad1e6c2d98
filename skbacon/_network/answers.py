"""Find the tokens with which a local language model starts the answers that `outputs` names."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import numpy as np

from skbacon._core.arrays import Array
from skbacon._core.options import Options

# Tokens that start two answers may have at most this share of the answers' probability.
_MAX_AMBIGUOUS_SHARE = 0.1


class Answers(TypedDict):
    """How a model gives the answers. A fit stores it in its readout, under "answers"."""

    labels: list[Any]
    tokens: list[int]
    # A space that is a token of its own, as before a digit. It is added to every prompt.
    lead: int | None


def answer_words(options: Options, y: Array | None = None) -> dict[Any, str] | None:
    """Each label's word, if `outputs` has words. With numbers in `y`, "4" is the label 4."""
    outputs = options.outputs
    is_listed = isinstance(outputs, Mapping | list | tuple) or getattr(outputs, "ndim", 0) == 1
    if not is_listed or options.class_axis is not None:
        return None
    words = list(outputs.values() if isinstance(outputs, Mapping) else outputs)
    if not (words and all(isinstance(word, str) for word in words)):
        return None
    words = [str(word) for word in words]
    if len(words) < 2 or len({word.strip() for word in words} - {""}) < len(words):
        raise ValueError(f"outputs must be two or more distinct answers, got {outputs!r:.80}.")
    labels = list(outputs) if isinstance(outputs, Mapping) else words
    has_numbers = y is not None and y.dtype.kind in "iuf"
    if has_numbers and labels is words and all(re.fullmatch(r"\s*-?\d+", each) for each in words):
        return {int(word): word for word in words}
    return dict(zip(labels, words, strict=True))


def with_answer_tokens(options: Options, answers: Answers | None) -> Options:
    """The options with the tokens that a fit chose, in place of the answers' words."""
    if answers is None:
        return options
    outputs = dict(zip(answers["labels"], answers["tokens"], strict=True))
    return options._replace(outputs=outputs, position=options.position or "last")


def choose_answers(
    words: dict[Any, str], tokenizer: Any, next_token: Callable[[int | None], Array | None]
) -> Answers:
    """Choose for each answer the spelling that the model finds likeliest, in any case and spacing.

    ``next_token(lead)`` gives each token's mean probability after some prompts and that token.
    """
    spellings = [_spellings(word, tokenizer) for word in words.values()]
    proba = next_token(None)
    assert proba is not None
    starts = [{ids[-1] for ids in each} for each in spellings]
    lead = None
    leads = sorted({ids[0] for each in spellings for ids in each if len(ids) == 2})
    for space in leads:
        after_space = [{ids[1] for ids in each if ids[:-1] == (space,)} for each in spellings]
        # The answers cannot be likelier after the space than the space itself is.
        if lead is not None or not all(after_space) or proba[space] <= _total(proba, starts):
            continue
        later = next_token(space)
        if later is not None and proba[space] * _total(later, after_space) > _total(proba, starts):
            lead = space
            proba = later
            starts = after_space
    tokens = _likeliest_own_tokens(list(words.values()), starts, proba, tokenizer)
    return Answers(labels=list(words), tokens=tokens, lead=lead)


def _spellings(word: str, tokenizer: Any) -> set[tuple[int, ...]]:
    """The first token of each form of a word, after any token that is only a space."""
    word = word.strip()
    found = set()
    for form in {word, word.lower(), word.capitalize(), word.upper()}:
        for text in form, f" {form}":
            ids = tokenizer.encode(text, add_special_tokens=False)
            starts_with_space = len(ids) > 1 and not tokenizer.decode(ids[:1]).strip()
            found.add(tuple(ids[: 2 if starts_with_space else 1]))
        # SentencePiece adds a space to every text, though a word at a line's start has none.
        found.add((tokenizer.convert_tokens_to_ids(form),))
    return {ids for ids in found if ids and ids[-1] not in (None, tokenizer.unk_token_id)}


def _likeliest_own_tokens(
    words: list[str], starts: list[set[int]], proba: Array, tokenizer: Any
) -> list[int]:
    unknown = [word for word, tokens in zip(words, starts, strict=True) if not tokens]
    if unknown:
        raise ValueError(f"The tokenizer has no token for the answers {unknown}. Use other words.")
    counts = Counter(token for tokens in starts for token in tokens)
    shared = {token for token, count in counts.items() if count > 1}
    own = [tokens - shared for tokens in starts]
    if not all(own) or _total(proba, [shared]) > _MAX_AMBIGUOUS_SHARE * _total(proba, starts):
        token = max(shared, key=proba.__getitem__)
        alike = [word for word, tokens in zip(words, starts, strict=True) if token in tokens]
        raise ValueError(
            f"The token {tokenizer.decode([token])!r} starts the answers {alike}, so they cannot "
            "be told apart. Ask for answers that start differently, such as letters or single "
            "digits."
        )
    return [max(sorted(tokens), key=proba.__getitem__) for tokens in own]


def _total(proba: Array, starts: list[set[int]]) -> float:
    return float(np.sum(proba[list(set().union(*starts))]))
