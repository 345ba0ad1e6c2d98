"""Seeded decision vectors to test on."""

from typing import NamedTuple

import numpy as np

from skbacon import AngleTransformer, OutputLayer

# Logits on which the best temperature is 2 / ln 3, and each row becomes [0.75, 0.25].
D = [[2, 0]] * 4, [0, 0, 0, 1]


class Problem(NamedTuple):
    layer: OutputLayer
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    @property
    def angles(self):
        return AngleTransformer(self.layer).fit_transform(self.X)

    @property
    def test_angles(self):
        return AngleTransformer(self.layer).fit_transform(self.X_test)


def make_problem(n_rows=600, n_classes=4, n_features=16, seed=0, hidden=0.0, n_test=2000):
    """Gaussian classes under an overconfident layer.

    With `hidden`, each class also has two modes in directions that the layer cannot see.
    Without it, temperature scaling is the best possible calibrator.
    """
    random = np.random.default_rng(seed)
    axes = np.linalg.qr(random.normal(size=(n_features, n_features)))[0]
    weight, unseen = axes[:n_classes], axes[n_classes:]
    modes = hidden * random.normal(size=(n_classes, len(unseen))) @ unseen / 3

    def draw(n):
        y = random.permutation(n) % n_classes
        signs = random.choice([-1, 1], (n, 1))
        return 2.2 * weight[y] + signs * modes[y] + random.normal(size=(n, n_features)), y

    return Problem(OutputLayer(5 * weight), *draw(n_rows), *draw(n_test))


def make_scores(n_rows, n_classes, seed=0, temperature=2.0):
    """Logits, and labels that are drawn from their softmax at `temperature`."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 3, (n_rows, n_classes))
    return temperature * logits, (logits + random.gumbel(size=logits.shape)).argmax(1)


def as_module(layer):
    """A torch module that applies an OutputLayer in float32."""
    import torch

    module = torch.nn.Linear(*layer.weight.shape[::-1])
    module.load_state_dict({"weight": torch.tensor(layer.weight), "bias": torch.tensor(layer.bias)})
    return module
