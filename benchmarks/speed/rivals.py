"""Beside other libraries, and plain SciPy."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import skbacon
from benchmarks import Array
from benchmarks.experiments.peers import Peer, fit_scikit_learn, try_import
from benchmarks.speed.problems import Setup, make_logits, make_problem
from benchmarks.speed.timing import Results, measure, ratio_row, speedup_row
from skbacon import AngleTransformer, BaconClassifier

_SIZES = [(10_000, 10), (10_000, 100), (25_000, 1000)]


def bacon(setup: Setup) -> Results:
    for n_classes in 10, 100:
        layer, X, y = make_problem(10_000, n_classes, 256)
        angles = AngleTransformer(layer).fit_transform(X)
        ours, loop = measure(
            partial(BaconClassifier().fit, angles, y), partial(_fit_loop, angles, y)
        )
        yield speedup_row(f"BaconClassifier.fit, 10,000 × {n_classes}", ours, {"SciPy loop": loop})
    model = ours.result
    fits = loop.result
    ours, loop = measure(partial(model.predict_proba, angles), partial(_cdf_loop, fits, angles, y))
    gap = np.abs(model.predict_confidence(angles) - loop.result).max()
    yield speedup_row(
        "predict_proba, 10,000 × 100", ours, {"SciPy loop": loop}, f"c within {gap:.0e}"
    )


def temperature(setup: Setup) -> Results:
    for n_rows, n_classes in _SIZES:
        logits, y = make_logits(n_rows, n_classes)
        peers = {"scikit-learn": partial(_scikit_learn_beta, logits, y)}
        if try_import("probmetrics.calibrators"):
            peers["probmetrics"] = partial(_probmetrics_beta, logits, y)
        ours, *theirs = measure(
            partial(skbacon.TemperatureScaler().fit, logits, y), *peers.values()
        )
        gap = max(abs(peer.result * ours.result.temperature_ - 1) for peer in theirs)
        work = f"TemperatureScaler.fit, {n_rows:,} × {n_classes:,}"
        yield speedup_row(work, ours, dict(zip(peers, theirs, strict=True)), f"T within {gap:.0e}")


def logit(setup: Setup) -> Results:
    if try_import("probmetrics.calibrators"):
        logits, y = make_logits(10_000, 100)
        if setup.vectors:
            data = skbacon.load_decision_vectors(setup.vectors)
            logits = skbacon.LogitTransformer(data.output_layer).fit_transform(data.val_features)
            y = data.val_labels
        fits = skbacon.LogitCalibrator().fit, Peer("probmetrics", "logistic").fit
        ours, theirs = measure(*(partial(fit, logits, y) for fit in fits))
        work = f"LogitCalibrator.fit, {len(y):,} × {logits.shape[1]}"
        yield speedup_row(work, ours, {"probmetrics matrix": theirs})


def ece(setup: Setup) -> Results:
    torchmetrics = try_import("torchmetrics.functional.classification")
    netcal = try_import("netcal.metrics")
    for n_rows, n_classes in _SIZES:
        logits, y = make_logits(n_rows, n_classes)
        proba = softmax(logits, axis=1)
        peers = {}
        if torchmetrics:
            tensors = torch.from_numpy(proba), torch.from_numpy(y)
            peers["torchmetrics"] = partial(
                torchmetrics.multiclass_calibration_error, *tensors, n_classes
            )
        if netcal:
            peers["netcal"] = partial(netcal.ECE(15).measure, proba, y)
        if peers:
            error = partial(skbacon.expected_calibration_error, y, proba)
            ours, *theirs = measure(error, *peers.values())
            gap = max(abs(float(peer.result) - ours.result) for peer in theirs)
            costs = dict(zip(peers, theirs, strict=True))
            yield speedup_row(f"ECE, {n_rows:,} × {n_classes:,}", ours, costs, f"within {gap:.0e}")


def candidates(setup: Setup) -> Results:
    random = np.random.default_rng(0)
    for n_queries, length, kind in (100_000, 10, "one"), (100_000, 10, "any"), (1, 10**6, "any"):
        scores = random.normal(0, 2, (n_queries, length))
        noisy = scores + random.gumbel(size=scores.shape)
        is_right = noisy == noisy.max(1, keepdims=True) if kind == "one" else noisy > 3
        order = random.permutation(scores.size)
        X = pd.DataFrame({"query": order // length, "score": scores.ravel()[order]})
        y = is_right.ravel()[order]
        ours, platt = measure(
            partial(skbacon.CandidateCalibrator().fit, X, y),
            partial(LogisticRegression(C=1e4).fit, X[["score"]], y),
        )
        work = f"CandidateCalibrator.fit, {n_queries:,} × {length:,}, {kind} right"
        yield ratio_row(work, ours, "Platt scaling", platt)


PARTS = bacon, temperature, logit, ece, candidates


def _scikit_learn_beta(logits: Array, y: Array) -> float:
    return (
        fit_scikit_learn("temperature", logits, y).calibrated_classifiers_[0].calibrators[0].beta_
    )


def _probmetrics_beta(logits: Array, y: Array) -> float:
    scores = try_import("probmetrics.distributions").CategoricalLogits(torch.from_numpy(logits))
    calibrator = try_import("probmetrics.calibrators").get_calibrator("temp-scaling")
    return calibrator.fit_torch(scores, torch.from_numpy(y)).invtemp_


def _fit_loop(angles: Array, y: Array) -> list[list[Any]]:
    """The distribution and parameters of each (label, node)."""
    fits = []
    for label in range(angles.shape[1]):
        own = angles[y == label].astype(np.float64)
        families = [
            stats.lognorm if node == label else stats.cauchy for node in range(own.shape[1])
        ]
        fits.append([(family, family.fit(x)) for family, x in zip(families, own.T, strict=True)])
    return fits


def _cdf_loop(fits: list[list[Any]], angles: Array, y: Array, delta: float = 0.45) -> Array:
    shares = np.bincount(y) / len(y)
    confidence = np.empty(angles.shape)
    for node, x in enumerate(angles.T.astype(np.float64)):
        column = (row[node] for row in fits)
        mass = np.array([f.cdf(x + delta, *fit) - f.cdf(x - delta, *fit) for f, fit in column])
        confidence[:, node] = shares[node] * mass[node] / (shares @ mass)
    return confidence
