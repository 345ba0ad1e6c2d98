"""As the rows and the classes grow."""

from functools import partial

import numpy as np
from sklearn.pipeline import make_pipeline

import skbacon
from benchmarks.speed.problems import Setup, make_problem, on_device
from benchmarks.speed.timing import Results, measure, ratio_row
from skbacon import AngleTransformer, BaconClassifier, GeometricCalibrator


def search(setup: Setup) -> Results:
    layer, X, y = make_problem(20_000, 100, 256)
    X, X_test = np.split(X, 2)
    y = y[: len(X)]
    if setup.vectors:
        data = skbacon.load_decision_vectors(setup.vectors)
        layer = data.output_layer
        X = data.val_features.astype(np.float32)
        y = data.val_labels
        X_test = data.test_features.astype(np.float32)
    model = GeometricCalibrator(layer).fit(X, y)
    drifted = X_test + X_test.std() / 2
    ours, product = measure(partial(model.predict_proba, X_test), lambda: (X_test @ X.T).shape)
    size = f"{len(X_test):,} × {len(layer.bias)}"
    yield ratio_row(f"GeometricCalibrator predict, {size}", ours, "Its product with X", product)
    ours, theirs = measure(
        partial(skbacon.DriftAdapter(model).fit, drifted), partial(model.predict_proba, drifted)
    )
    yield ratio_row(f"DriftAdapter.fit, {size}", ours, "One prediction", theirs, ours.result.drift_)


def auto(setup: Setup) -> Results:
    layer, X, y = make_problem(5000, 10, 64)
    logits = X @ layer.weight.T
    cases = {
        "one score, 5,000 rows": (None, skbacon.LogitCalibrator(), logits[:, 0], y == 0),
        "scores, 200 × 10": (None, skbacon.LogitCalibrator(), logits[:200], y[:200]),
        "scores, 5,000 × 10": (None, skbacon.LogitCalibrator(), logits, y),
        "decision vectors, 1,000 × 10": (layer, GeometricCalibrator(layer), X[:1000], y[:1000]),
        "decision vectors, 5,000 × 10": (layer, GeometricCalibrator(layer), X, y),
    }
    for name, (network, slowest, *rows) in cases.items():
        ours, theirs = measure(
            partial(skbacon.AutoCalibrator(network).fit, *rows), partial(slowest.fit, *rows)
        )
        yield ratio_row(f"AutoCalibrator.fit on {name}", ours, type(slowest).__name__, theirs)


def imagenet(setup: Setup) -> Results:
    layer, X, y = make_problem(50_000, 1000, 2048)
    network = on_device(layer, setup.device)
    models = {
        "Angles, BACON fit and predict": make_pipeline(
            AngleTransformer(network), BaconClassifier()
        ),
        "GeometricCalibrator fit and predict": GeometricCalibrator(network),
    }
    for name, model in models.items():
        ours, product = measure(
            lambda model=model: model.fit(X, y).predict_proba(X).shape,
            lambda: (X @ layer.weight.T).shape,
            rounds=3,
        )
        note = f"with X, {1 + ours.megabytes * 1e6 / X.nbytes:.1f}× X's memory"
        yield ratio_row(f"{name}, 50,000 × 1,000 × 2,048", ours, "One product", product, note)


def scaling(setup: Setup) -> Results:
    layer, X, y = make_problem(250_000, 100, 128)
    network = on_device(layer, setup.device)
    tenth = len(y) // 10
    models = {
        "BACON": make_pipeline(AngleTransformer(network), BaconClassifier()),
        "GeometricCalibrator": GeometricCalibrator(network),
    }
    for name, model in models.items():
        many, few = measure(partial(model.fit, X, y), partial(model.fit, X[:tenth], y[:tenth]))
        yield ratio_row(f"{name} fit, 250,000 × 100", many, "25,000 rows", few)
        # BACON's own input is the angles.
        last = model[-1] if name == "BACON" else model
        inputs = model[0].transform(X) if name == "BACON" else X
        costs = measure(
            partial(last.predict_proba, inputs), partial(last.predict_proba, inputs[:tenth])
        )
        working = [cost.megabytes - cost.result.nbytes / 1e6 for cost in costs]
        note = "beyond the output, {:.0f} and {:.0f} MB".format(*np.maximum(working, 0))
        yield ratio_row(f"{name} predict, 250,000 × 100", costs[0], "25,000 rows", costs[1], note)


def one_row(setup: Setup) -> Results:
    predictions = []
    for n_classes in 1000, 100:
        layer, X, y = make_problem(20 * n_classes, n_classes, 256)
        angles = AngleTransformer(layer).fit_transform(X)
        predictions.append(partial(BaconClassifier().fit(angles, y).predict_confidence, angles[:1]))
    many, few = measure(*predictions)
    yield ratio_row("BACON, one row of 1,000 classes", many, "100 classes", few)


def dense(setup: Setup) -> Results:
    random = np.random.default_rng(0)
    logits = random.standard_normal((100, 20, 512, 512), np.float32)
    masks = np.stack([(each + random.gumbel(size=(20, 1, 512))).argmax(0) for each in logits])
    fit = skbacon.DenseCalibrator(class_axis=1).fit
    many, few = measure(partial(fit, logits, masks), partial(fit, logits[:25], masks[:25]))
    yield ratio_row("DenseCalibrator.fit, 100 images of 512 × 512 × 20", many, "25 images", few)


PARTS = search, auto, imagenet, scaling, one_row, dense
