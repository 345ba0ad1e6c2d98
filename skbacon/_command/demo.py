"""A small network, trained on the spot, for the command to report on."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from skbacon import DecisionNetClassifier, DecisionVectors


def digits_vectors() -> DecisionVectors:
    """Train a CNN on 30% of scikit-learn's digits, and halve the rest."""
    digits = load_digits()
    X = digits.images[:, None] / 16
    y = digits.target
    X_train, X, y_train, y = train_test_split(X, y, train_size=0.3, stratify=y, random_state=0)
    X_val, X_test, y_val, y_test = train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)
    torch.manual_seed(0)
    module = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 64),
        nn.ReLU(),
        nn.Linear(64, 10),
    )
    net = DecisionNetClassifier(
        module, optimizer=torch.optim.Adam, max_epochs=25, batch_size=32, verbose=0
    ).fit(X_train, y_train)
    val = net.decision_vectors(X_val)
    test = net.decision_vectors(X_test)
    return DecisionVectors(net.output_layer_, val, y_val, test, y_test, np.arange(10).astype(str))
