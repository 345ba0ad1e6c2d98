"""Loaders, streams and lists, with and without their own labels."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    SequentialSampler,
    TensorDataset,
)

from skbacon import GeometricCalibrator, LogitTransformer, decision_vectors
from tests.problems import as_module, make_problem

LAYER, X, Y, X_TEST, _ = make_problem(200, hidden=2, n_test=20)
X = X.astype("f4")
NETWORK, DATASET = as_module(LAYER), TensorDataset(torch.tensor(X), torch.tensor(Y))


class Stream(IterableDataset):
    def __init__(self, *, shuffle, labelled):
        self.shuffle, self.labelled = shuffle, labelled

    def __iter__(self):
        for row in torch.randperm(len(Y)) if self.shuffle else range(len(Y)):
            yield DATASET[row] if self.labelled else DATASET[row][0]


@pytest.fixture(scope="module")
def expected():
    return GeometricCalibrator(NETWORK).fit(X, Y).predict_proba(X_TEST)


@pytest.mark.parametrize(
    "source",
    [
        DATASET,
        DataLoader(DATASET, batch_size=32, shuffle=True),
        DataLoader([{"input": x, "labels": y} for x, y in DATASET], batch_size=32, shuffle=True),
        {"input": X, "label": Y},
        Stream(shuffle=True, labelled=True),
    ],
    ids=["dataset", "shuffled pairs", "shuffled dicts", "dict", "shuffled stream"],
)
def test_the_labels_come_from_the_loader(source, expected):
    assert_allclose(
        GeometricCalibrator(NETWORK).fit(source).predict_proba(X_TEST), expected, atol=1e-4
    )


def test_a_loaders_targets_are_output_numbers_of_the_named_classes(expected):
    names = np.array(list("dbac"))
    model = GeometricCalibrator(NETWORK, classes=names).fit(DataLoader(DATASET, 32, shuffle=True))
    assert model.classes_.tolist() == list("abcd")
    assert_allclose(model.predict_proba(X_TEST), expected[:, np.argsort(names)], atol=1e-4)


def test_labels_must_come_from_somewhere_and_weights_need_an_order():
    with pytest.raises(ValueError, match="requires y"):
        GeometricCalibrator(NETWORK).fit(X)
    with pytest.raises(ValueError, match="shuffles"):
        GeometricCalibrator(NETWORK).fit(DataLoader(DATASET, shuffle=True), sample_weight=Y + 1)


@pytest.mark.parametrize("labelled", [False, True])
def test_a_stream_with_y_apart_is_refused_if_it_shuffles(labelled, expected):
    model = GeometricCalibrator(NETWORK, batch_size=32)
    in_order = model.fit(Stream(shuffle=False, labelled=labelled), Y + 1).predict_proba(X_TEST)
    assert_allclose(in_order, expected, atol=1e-4)
    for step in model.fit, LogitTransformer(NETWORK).fit_transform:
        with pytest.raises(ValueError, match="seems to shuffle"):
            step(Stream(shuffle=True, labelled=labelled), Y)
    with pytest.raises(ValueError, match="199 labels"):
        model.fit(Stream(shuffle=False, labelled=labelled), Y[:-1])


@pytest.mark.parametrize(
    "source",
    [
        DataLoader(
            DATASET, batch_size=None, sampler=BatchSampler(SequentialSampler(DATASET), 32, False)
        ),
        X.astype(">f4"),
        pd.DataFrame(X).astype("Float64"),
    ],
    ids=["batch sampler", "big-endian", "nullable"],
)
def test_other_forms_of_input(source):
    assert_array_equal(decision_vectors(NETWORK, source)[0], X)


def test_a_missing_value_is_named():
    frame = pd.DataFrame(X).astype("Float64")
    frame.iloc[0, 0] = pd.NA
    with pytest.raises(ValueError, match="NaN"):
        decision_vectors(NETWORK, frame)


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.EmbeddingBag(9, 4), nn.Linear(4, 2)

    def forward(self, input_ids):
        return self.head(self.words(input_ids))


@pytest.mark.parametrize("form", [lambda ids: ids.tolist(), lambda ids: ids, lambda ids: ids[None]])
def test_a_list_of_tokenizer_dicts(form):
    network, ids = Bag(), torch.randint(9, (5, 3))
    rows = [{"input_ids": form(row)} for row in ids]
    assert_allclose(LogitTransformer(network).fit_transform(rows), network(ids).detach(), atol=1e-6)
    with pytest.raises(ValueError, match="padding=True"):
        decision_vectors(network, [*rows, {"input_ids": form(ids[0, :2])}])
