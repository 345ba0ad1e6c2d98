"""Networks that bring their own autocast. They run on CUDA where there is one."""

import copy
import os
import pickle
from unittest import mock

import accelerate
import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from torch import nn

from skbacon import LogitTransformer, TemperatureScaler, decision_vectors, to_torch
from tests.networks import bert, draw_labels, tokens

IS_CPU = not torch.cuda.is_available()


@pytest.fixture(autouse=True)
def _forget_accelerates_settings():
    with mock.patch.dict(os.environ):
        yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)


def prepared(network):
    return accelerate.Accelerator(mixed_precision="bf16", cpu=IS_CPU).prepare(network)


@pytest.mark.parametrize(
    ("n_outputs", "end"),
    [(1, nn.Identity()), (1, nn.Sigmoid()), (3, nn.Identity()), (3, nn.Softmax(1))],
)
def test_every_single_row_of_a_prepared_network(n_outputs, end):
    network = nn.Sequential(nn.Linear(8, 64), nn.LayerNorm(64), nn.Linear(64, n_outputs), end)
    network[2].weight.data *= 20
    X = torch.randn(150, 8)
    expected = LogitTransformer(network).fit_transform(X)
    found = LogitTransformer(prepared(network), batch_size=1).fit_transform(X)
    assert_allclose(found, expected, atol=0.02 * abs(expected).max())


def test_a_head_that_does_not_give_the_output_is_still_refused():
    network = nn.Sequential(nn.Linear(8, 64), nn.Linear(64, 3), nn.LeakyReLU(0.5))
    with pytest.raises(ValueError, match="No linear layer"):
        decision_vectors(prepared(network), torch.randn(50, 8))


def test_a_prepared_network_is_pickled_and_exported():
    plain = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3))
    network = prepared(copy.deepcopy(plain))
    X = torch.randn(100, 8).to(network[0].weight.device)
    model = make_pipeline(LogitTransformer(network), TemperatureScaler())
    model.fit(X[10:], draw_labels(network(X[10:]).cpu()))
    expected = model.predict_proba(X[:10])
    assert_allclose(to_torch(model)(X[:10]).cpu(), expected, atol=1e-3)
    # accelerate's autocast is not pickled with a module, which then runs in float32.
    loaded = pickle.loads(pickle.dumps(model))
    model.set_params(logittransformer__network=plain)
    assert_allclose(loaded.predict_proba(X[:10]), model.predict_proba(X[:10]), atol=1e-4)


def test_a_model_from_a_trainer(tmp_path):
    X = tokens(8)
    rows = [{key: X[key][row] for key in X} | {"labels": row % 3} for row in range(8)]
    network = bert()
    plain = copy.deepcopy(network)
    options = {"max_steps": 1, "learning_rate": 0, "save_strategy": "no", "report_to": []}
    arguments = transformers.TrainingArguments(tmp_path, bf16=True, use_cpu=IS_CPU, **options)
    transformers.Trainer(network, arguments, train_dataset=rows).train()
    found, expected = (LogitTransformer(each).fit_transform(X) for each in (network, plain))
    assert not np.array_equal(found, expected)
    assert_allclose(found, expected, atol=0.1 * abs(expected).max())
