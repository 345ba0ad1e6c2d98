"""Replies in every format give the log-probabilities of the answers."""

import json
from math import log
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skbacon import read_logprobs

ANSWERS = ["billing", "login", "refund"]
# The reply "Topic: Billing". At each place, the chosen token comes first.
PLACES = [
    {"Topic": 0.6, "login": 0.3},
    {":": 1.0},
    {" B": 0.5, "billing": 0.2, " LOG": 0.1, " The": 0.1},
    {"illing": 0.9, "ug": 0.1},
]


def entries(places=PLACES):
    tops = [[{"token": key, "logprob": log(p)} for key, p in each.items()] for each in places]
    return [top[0] | {"top_logprobs": top} for top in tops]


def chat(places=PLACES):
    message = {"content": "".join(next(iter(each)) for each in places), "refusal": None}
    return {"choices": [{"message": message, "logprobs": {"content": entries(places)}}]}


def completion():
    logprobs = {
        "tokens": [each["token"] for each in entries()],
        "token_logprobs": [each["logprob"] for each in entries()],
        "top_logprobs": [{key: log(p) for key, p in each.items()} for each in PLACES],
    }
    return {"choices": [{"text": "Topic: Billing", "logprobs": logprobs}]}


def response(text):
    return {
        "error": None,
        "output": [{"type": "reasoning"}, {"type": "message", "content": [text]}],
    }


def gemini(result, chosen, top, value):
    tops = [[{"token": key, value: log(p)} for key, p in each.items()] for each in PLACES]
    del tops[1][0][value]
    found = {chosen: [each[0] for each in tops], top: [{"candidates": each} for each in tops]}
    return {"candidates": [{"content": {"parts": [{"text": "Topic: Billing"}]}, result: found}]}


def llama_cpp():
    tops = [[{"token": key, "prob": p} for key, p in each.items()] for each in PLACES]
    places = [top[0] | {"top_probs": top} for top in tops]
    return {"content": "Topic: Billing", "completion_probabilities": places}


def as_object(reply):
    return json.loads(json.dumps(reply), object_hook=lambda fields: SimpleNamespace(**fields))


def proba(replies, answers=ANSWERS):
    return np.exp(read_logprobs(replies, answers).to_numpy())


FORMATS = {
    "chat": chat(),
    "chat client": as_object(chat()),
    "json": json.dumps(chat()),
    "batch": {"error": None, "response": {"status_code": 200, "body": chat()}},
    "choice": chat()["choices"][0],
    "places": entries(),
    "alternatives": entries()[2]["top_logprobs"],
    "completions": completion(),
    "responses": response({"type": "output_text", "text": "Topic", "logprobs": entries()}),
    "gemini": gemini("logprobsResult", "chosenCandidates", "topCandidates", "logProbability"),
    "gemini client": as_object(
        gemini("logprobs_result", "chosen_candidates", "top_candidates", "log_probability")
    ),
    "llama.cpp": llama_cpp(),
    "ollama": {"response": "Topic: Billing", "logprobs": entries()},
    "plain": {"ĠB": log(0.5), "▁billing": log(0.2), '"log': log(0.1), "refund": -9999, "error": -3},
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format(name):
    table = read_logprobs([FORMATS[name]], ANSWERS)
    assert table.columns.tolist() == ANSWERS
    assert_allclose(table, [[log(0.7), log(0.1), -np.inf]])


def test_replies_that_were_stored_in_parquet_keep_their_index(tmp_path):
    pd.DataFrame({"reply": [chat(), None]}, index=[7, 3]).to_parquet(tmp_path / "log")
    table = read_logprobs(pd.read_parquet(tmp_path / "log")["reply"], ANSWERS)
    assert table.index.tolist() == [7, 3]
    assert_allclose(np.exp(table), [[0.7, 0.1, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ([{"Sorry": 0.6, "login": 0.3}, {".": 0.5, "refund": 0.4}], [0, 0.3, 0]),
        ([{"Re": 0.9}, {"ading": 1}, {" it": 1}, {" log": 0.8, " b": 0.1}], [0.1, 0.8, 0]),
        ([{"B": 0.8, "login": 0.1}, {"ased": 1}, {" on": 1}], [0, 0.1, 0]),
        ([{"login": 0.9}, {"</think>": 1}, {"refund": 0.6}], [0, 0, 0.6]),
        ([{"Ref": 0.6}, {"<|im_end|>": 1}], [0, 0, 0.6]),
    ],
)
def test_the_place_that_is_read(places, expected):
    assert_allclose(proba([chat(places)]), [expected])


def test_an_article_is_not_an_option():
    reply = chat([{"Hmm": 1}, {" a": 0.9}, {" guess": 1}, {":": 1}, {" b": 0.7, " a": 0.2}])
    assert_allclose(proba([reply], ["A", "B"]), [[0.2, 0.7]])


def test_a_sampled_token_that_is_not_among_the_top_counts_once():
    place = {"token": "refund", "logprob": log(0.01), "top_logprobs": entries([{"login": 0.9}])}
    assert_allclose(proba([[place]]), [[0, 0.9, 0.01]])


def test_ratings_and_labels_of_their_own():
    judged = chat([{"Rating": 1}, {" ": 1}, {"4": 0.6, "5": 0.3, "45": 0.1}, {"/": 1}, {"5": 1}])
    table = read_logprobs([judged], range(1, 6))
    assert table.columns.tolist() == [1, 2, 3, 4, 5]
    assert_allclose(np.exp(table), [[0, 0, 0, 0.6, 0.3]])
    table = read_logprobs([{"Yes": -0.5}], {True: "yes", False: "no"})
    assert table.to_dict("list") == {True: [-0.5], False: [-np.inf]}


@pytest.mark.parametrize(
    ("reply", "answers", "expected"),
    [
        ({"No": log(0.6), "Not": log(0.3)}, ["no", "not sure"], [0.6, 0.3]),
        ({"1": log(0.6), "10": log(0.3)}, [1, 10], [0.6, 0.3]),
        ({"refund": log(0.9), "ref": log(0.02)}, ["refund", "refill"], [0.9, 0]),
    ],
)
def test_answers_that_start_alike(reply, answers, expected):
    assert_allclose(proba([reply], answers), [expected])


@pytest.mark.parametrize(
    ("reply", "answers"),
    [
        ({"ref": -0.5}, ["refund", "refill"]),
        ({"no": -0.5}, ["no", "no idea"]),
        ({"1": -0.5, "9": -2}, range(1, 11)),
        (chat([{"A": 0.9}, {"B": 0.9}]), ["A", "AB"]),
    ],
)
def test_a_likely_token_that_starts_two_answers_is_refused(reply, answers):
    with pytest.raises(ValueError, match=r"row 1, the likely token .* starts the answers"):
        read_logprobs([None, reply], answers)


@pytest.mark.parametrize(
    "reply",
    [
        {},
        np.nan,
        {"choices": []},
        {"choices": [{"message": {"content": ""}, "logprobs": None}]},
        {"choices": [{"message": {"content": None}, "logprobs": {"refusal": entries()}}]},
        response({"type": "refusal", "refusal": "No."}),
        {"candidates": [{"finishReason": "SAFETY"}]},
        {"promptFeedback": {"blockReason": "SAFETY"}},
    ],
)
def test_a_refusal_or_an_empty_reply_shows_nothing(reply):
    assert not proba([reply]).any()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"choices": [{"message": {"content": "login"}, "logprobs": None}]}, "top_logprobs"),
        (response({"type": "output_text", "text": "login", "logprobs": []}), "include"),
        ({"candidates": [{"content": {"parts": [{"text": "login"}]}}]}, "response_logprobs"),
        ({"content": [{"type": "text", "text": "login"}]}, "no log-probabilities"),
        ({"message": {"content": "login"}, "logprobs": {"content": None}}, "top_logprobs"),
        ({"answer": "login"}, "no log-probabilities"),
        ({"error": {"message": "Rate limit"}}, "Rate limit"),
        ("login", "only text"),
        ({"login": 0.9}, "above 0"),
        ({"tokens": ["a"], "token_logprobs": [None]}, "echo"),
    ],
)
def test_an_error_names_the_row(reply, cause):
    with pytest.raises(ValueError, match=f"row 1 .*{cause}"):
        read_logprobs([chat(), reply], ANSWERS)


def test_wrong_arguments():
    with pytest.raises(TypeError, match=r"\[reply\]"):
        read_logprobs(chat(), ANSWERS)
    with pytest.raises(ValueError, match="differ in more than case"):
        read_logprobs([], ["yes", " Yes"])
    with pytest.raises(ValueError, match="No reply shows"):
        read_logprobs([chat()] * 20, ["yes", "no"])
