"""Read a language model's log-probabilities of some answers from its replies."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skbacon._core.naming import public

# A token with its log-probability.
Shown = tuple[str, float]

# OpenAI writes -9999 for a token that it does not show, and llama.cpp the least float.
_LEAST_LOG_PROBA = -9000.0
# A token that starts two answers is left out, unless it is at least this likely.
_LIKELY = math.log(0.1)
# If none of this many replies shows any answer, the answers are wrong.
_MANY_REPLIES = 20
# Tokenizers write these for a space and a line break.
_SPACES = str.maketrans("▁ĠĊ", "  \n")
# Quotes, brackets and Markdown, which may share a token with an answer.
_OPENING = "\"'`*_([{"
_CLOSING = "\"'`*_)]}.,:;!"
# The fields that lead from a reply to its tokens. Of those that are lists, the first item counts.
_LISTS = "choices", "candidates"
_FIELDS = "logprobs", "logprobs_result", "completion_probabilities", "response", "body"


@public
def read_logprobs(replies: Iterable[Any], answers: Any) -> pd.DataFrame:
    """Turn a language model's replies into a table of its answers' log-probabilities.

    Each reply is read at the first place where the chosen token starts an answer, or else at its
    first token. There, each token that is shown counts for the one answer that it starts, in any
    case and spacing. So ``"B"`` and ``" bill"`` add up for ``"billing"``. Others are left out.

    Parameters
    ----------
    replies : iterable
        Each is a dict, its JSON text or a client's object, from OpenAI's chat, responses or
        completions API (so also vLLM and SGLang), Gemini, llama.cpp or Ollama. It may also be a
        plain ``{token: log-probability}``. Of several choices, the first is read.
    answers : sequence or dict
        The possible answers, as words or numbers, or a dict from label to word.

    Returns
    -------
    DataFrame of shape (n_replies, n_answers)
        A column for each answer, for ``input="log_proba"``. What is not shown is −inf, and so is
        the whole row of a refusal, an empty reply or None. A Series' index is kept.

    Raises
    ------
    ValueError
        With the row's number or index, if a reply is an error, has text but no log-probabilities,
        or gives at least 10% to a token that starts two answers.

    Examples
    --------
    >>> from skbacon import read_logprobs
    >>> replies = [{"B": -0.7, " bill": -1.2, "The": -2.0}, {"LOGIN": -0.1, "Billing": -3.0}]
    >>> read_logprobs(replies, ["billing", "login"]).round(2)
       billing  login
    0    -0.23   -inf
    1    -3.00   -0.1
    """
    # A client's object is iterable too.
    is_one = hasattr(replies, "model_dump")
    if isinstance(replies, str | bytes | Mapping | pd.DataFrame) or is_one:
        raise TypeError("replies must be a list or a column of replies. For one, pass [reply].")
    known = _Answers(answers)
    index = replies.index if isinstance(replies, pd.Series) else None
    rows = []
    for number, reply in enumerate(replies) if index is None else zip(index, replies, strict=True):
        try:
            rows.append(_shown_at_answer(_places(reply), known))
        except ValueError as error:
            raise ValueError(f"The reply in row {number} cannot be read: {error}") from error

    known.learn_from({token for row in rows for token, _ in row})
    table = np.full((len(rows), len(known.labels)), -np.inf)
    for number, row in enumerate(rows):
        for token, log_proba in row:
            columns = known.meant_by(token)
            if len(columns) == 1:
                table[number, columns[0]] = np.logaddexp(table[number, columns[0]], log_proba)
            elif columns and log_proba >= _LIKELY:
                raise ValueError(
                    f"In row {number if index is None else index[number]}, the likely token "
                    f"{token!r} starts the answers "
                    f"{[known.labels[column] for column in columns]}, so it cannot be counted for "
                    "one. Ask for answers that start differently, such as letters or single digits."
                )
    if len(rows) >= _MANY_REPLIES and np.isneginf(table).all():
        raise ValueError(
            f"No reply shows any of the answers {known.labels!r:.80}. Pass the words that the "
            "prompt asks for, and let the model write enough tokens to reach one."
        )
    return pd.DataFrame(table.clip(None, 0), index, known.labels)


class _Place(NamedTuple):
    """One token of a reply, and the likeliest that could have stood there."""

    chosen: Shown
    # Lazy, since only one place of a reply is read.
    alternatives: Iterable[Shown]


class _Answers:
    """Says which answers a token stands for."""

    def __init__(self, answers: Any) -> None:
        self.labels = [] if isinstance(answers, str) else list(answers)
        words = answers.values() if isinstance(answers, Mapping) else self.labels
        self.words = [_normalise(str(word)) for word in words]
        if len(self.words) < 2 or len(set(self.words) - {""}) < len(self.words):
            raise ValueError(
                "answers must be two or more words or numbers that differ in more than case and "
                f"spacing, got {answers!r:.80}."
            )
        # Some tokenizers write 10 as one token, and others as two.
        self._joins_digits = False
        # The answers that a reply went on from, to spell a longer one.
        self.continued: set[str] = set()
        self._meant: dict[str, list[int]] = {}

    def learn_from(self, tokens: set[str]) -> None:
        """Note how the model's tokenizer writes numbers."""
        self._joins_digits = any(re.fullmatch(r"\s*\d\d+", token) for token in tokens)

    def stem(self, token: str) -> str:
        """The token as answers are compared with it."""
        stem = _normalise(token)
        if any(word.startswith(stem) for word in self.words):
            return stem
        return stem.lstrip(_OPENING).rstrip(_CLOSING)

    def started_by(self, stem: str) -> list[str]:
        """The answers that begin with `stem`."""
        return [word for word in self.words if word.startswith(stem)] if stem else []

    def meant_by(self, token: str) -> list[int]:
        """The columns of the answers that a token may stand for."""
        if token not in self._meant:
            stem = self.stem(token)
            words = self.started_by(stem)
            if stem in words and stem not in self.continued:
                words = [word for word in words if self._may_begin_with(word, stem)]
            self._meant[token] = [self.words.index(word) for word in words]
        return self._meant[token]

    def _may_begin_with(self, word: str, answer: str) -> bool:
        """Whether a whole answer may be the first token of `word`: "no idea", but not "none"."""
        following = word[len(answer) :][:1]
        if following.isdigit():
            return not (self._joins_digits and answer.isdigit())
        return not following.isalpha()


def _shown_at_answer(places: list[_Place], known: _Answers) -> list[Shown]:
    """The tokens that are shown where a reply gives its answer."""
    tokens = [place.chosen[0] for place in places]
    if "</think>" in tokens[:-1]:  # A reasoning model's thoughts name many answers.
        start = tokens.index("</think>") + 1
        return _shown_at_answer(places[start:], known)
    for number, token in enumerate(tokens):
        stem = known.stem(token)
        words = known.started_by(stem)
        if not words:
            continue
        # The text up to the next punctuation or special token tells "I cannot" from "Invoice".
        phrase = re.split(r"[.,:;!?\n<\"*`)\]]", "".join(tokens[number + 1 :]), maxsplit=1)[0]
        if token == " a" and number and phrase.strip():  # The article, and not the option A.
            continue
        text = _normalise(stem + phrase)
        if stem in words and any(word != stem and text.startswith(word) for word in words):
            known.continued.add(stem)
        if any(text.startswith(word) or word.startswith(text) for word in words):
            return _shown(places[number])
    # The first token has turned out to begin something else.
    return [each for each in _shown(places[0]) if each[0] != tokens[0]] if places else []


def _shown(place: _Place) -> list[Shown]:
    shown = list(place.alternatives)
    if all(token != place.chosen[0] for token, _ in shown):  # Sampling may choose a rare token.
        shown.append(place.chosen)
    if any(log_proba > 1e-3 for _, log_proba in shown):
        raise ValueError("it has values above 0, which are not log-probabilities. Take their logs.")
    return [each for each in shown if each[1] > _LEAST_LOG_PROBA]


def _normalise(text: str) -> str:
    return " ".join(text.translate(_SPACES).casefold().split())


def _places(reply: Any) -> list[_Place]:
    """The tokens of a reply in any format, or of the part of one that holds them."""
    if isinstance(reply, str | bytes):
        reply = _parse(reply)
    if _is_missing(reply):
        return []
    if isinstance(reply, Mapping) and all(map(_is_number_or_missing, reply.values())):
        return _likeliest_of([each for each in _pairs(reply) if each[1] > -math.inf])
    if isinstance(reply, list | tuple | np.ndarray):
        return _listed_places(list(reply))
    if _get(reply, "error"):
        raise ValueError(f"it is the error {_get(reply, 'error')!r:.80}. Ask again, or drop it.")

    for name in _LISTS:
        items = _get(reply, name)
        if items is not None:
            return _places(items[0]) if len(items) else []
    for name in _FIELDS:
        part = _get(reply, name)
        places = [] if isinstance(part, str) else _places(part)
        if places:
            return places
    places = _own_places(reply)
    if not places and _should_have_tokens(reply):
        raise ValueError(
            "it has no log-probabilities. Ask for them: logprobs=True and top_logprobs=20 in "
            'OpenAI\'s chat API, include=["message.output_text.logprobs"] in its responses API, '
            "or response_logprobs=True and logprobs=20 in Gemini's."
        )
    return places


def _own_places(part: Any) -> list[_Place]:
    """The tokens in the forms that only one API has."""
    if _get(part, "chosen_candidates") is not None:
        return _gemini_places(part)
    if _get(part, "token_logprobs") is not None:
        return _completion_places(part)
    if _get(part, "output") is not None:  # The responses API puts reasoning before the message.
        messages = (item for item in _get(part, "output") if _get(item, "type") == "message")
        texts = (text for message in messages for text in _items(message, "content"))
        return [place for text in texts for place in _places(text)]
    entries = _items(part, "content")
    return [_chat_place(each) for each in entries if _get(each, "token") is not None]


def _listed_places(entries: list[Any]) -> list[_Place]:
    """A list has either the places of a reply, or the alternatives at one place."""
    if not entries:
        return []
    if isinstance(entries[0], Mapping) and not isinstance(entries[0].get("token"), str):
        return [place for each in entries for place in _places(each)]
    if any(_has(entries[0], name) for name in ("top_logprobs", "top_probs")):
        return [_chat_place(each) for each in entries]
    return _likeliest_of(list(_pairs(entries)))


def _likeliest_of(shown: list[Shown]) -> list[_Place]:
    return [_Place(max(shown, key=lambda each: each[1]), shown)] if shown else []


def _chat_place(entry: Any) -> _Place:
    return _Place(_pair(entry), _pairs(_items(entry, "top_logprobs") or _items(entry, "top_probs")))


def _completion_places(logprobs: Any) -> list[_Place]:
    chosen = _items(logprobs, "token_logprobs")
    if chosen and chosen[0] is None:
        raise ValueError("it starts with the prompt's tokens. Ask without echo=True.")
    tops = _items(logprobs, "top_logprobs") or [()] * len(chosen)
    columns = zip(_items(logprobs, "tokens"), chosen, tops, strict=True)
    return [_Place(_pair((token, value)), _pairs(top)) for token, value, top in columns]


def _gemini_places(result: Any) -> list[_Place]:
    def pair(entry: Any) -> Shown:
        # Protocol buffers leave out a field that is 0 or empty.
        return _get(entry, "token") or "", _get(entry, "log_probability") or 0.0

    chosen = _items(result, "chosen_candidates")
    tops = _items(result, "top_candidates") or [None] * len(chosen)
    columns = zip(chosen, tops, strict=True)
    return [_Place(pair(entry), map(pair, _items(top, "candidates"))) for entry, top in columns]


def _pairs(entries: Any) -> Iterator[Shown]:
    if entries is not None:
        yield from map(_pair, entries.items() if isinstance(entries, Mapping) else entries)


def _pair(entry: Any) -> Shown:
    if isinstance(entry, list | tuple) and len(entry) == 2:
        token, value = entry
    else:
        token = _get(entry, "token")
        value = _get(entry, "logprob")
        if value is None and _get(entry, "prob"):  # llama.cpp, with post_sampling_probs.
            value = math.log(_get(entry, "prob"))
    if token is None or not _is_number_or_missing(value):
        raise ValueError(f"{entry!r:.80} is not a token with its log-probability.")
    # JSON has no infinity, and null is written for it.
    return str(token), -math.inf if _is_missing(value) else float(value)


def _should_have_tokens(part: Any) -> bool:
    """False for a refusal, a blocked prompt and an empty text, which rightly have none."""
    holders = [part, _get(part, "message"), *_items(part, "content")]
    holders += _items(_get(part, "content"), "parts")
    texts = (_get(each, name) for each in holders for name in ("text", "content", "response"))
    if any(isinstance(text, str) and text.strip() for text in texts):
        return True
    signs = *_FIELDS, "message", "content", "text", "refusal", "output", "finish_reason"
    return not any(_has(part, name) for name in (*signs, "prompt_feedback", "top_candidates"))


def _parse(text: str | bytes) -> Any:
    try:
        parsed = json.loads(text) if text.strip() else None
    except ValueError:
        parsed = text
    if not isinstance(parsed, dict | list | None):
        raise ValueError(
            f"{text!r:.60} is only text, and no JSON object. Pass the whole reply with its "
            "logprobs, and store it with json.dumps or model_dump_json, not with str."
        )
    return parsed


def _get(part: Any, name: str) -> Any:
    """A dict's item or an object's attribute, or None. Gemini's JSON has it in camel case."""
    if not isinstance(part, Mapping):
        return getattr(part, name, None)
    return part[name] if name in part else part.get(_camel_case(name))


def _has(part: Any, name: str) -> bool:
    if isinstance(part, Mapping):
        return name in part or _camel_case(name) in part
    return hasattr(part, name)


def _items(part: Any, name: str) -> list[Any]:
    value = _get(part, name)
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else []


@cache
def _camel_case(name: str) -> str:
    return re.sub(r"_(\w)", lambda match: match[1].upper(), name)


def _is_missing(value: Any) -> bool:
    return value is None or value is pd.NA or (isinstance(value, Real) and math.isnan(value))


def _is_number_or_missing(value: Any) -> bool:
    return isinstance(value, Real) or _is_missing(value)
