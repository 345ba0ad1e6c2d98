"""As the rows and the classes grow."""

from functools import partial

import numpy as np
from sklearn.pipeline import make_pipeline

import skbacon
from benchmarks.speed.problems import Setup, make_problem, on_device
from benchmarks.speed.timing import Rows, measure, times
from skbacon import AngleTransformer, BaconClassifier, GeometricCalibrator


def search(setup: Setup) -> Rows:
    layer, X, y = make_problem(20_000, 100, 256)
    X, X_test, y = X[:10_000], X[10_000:], y[:10_000]
    if setup.vectors:
        data = skbacon.load_decision_vectors(setup.vectors)
        layer, y = data.output_layer, data.val_labels
        X, X_test = (each.astype(np.float32) for each in (data.val_features, data.test_features))
    model = GeometricCalibrator(layer).fit(X, y)
    predict, drifted = partial(model.predict_proba, X_test), X_test + X_test.std() / 2
    ours, product = measure(predict, lambda: (X_test @ X.T).shape)
    size = f"{len(X_test):,} × {len(layer.bias)}"
    yield times(f"GeometricCalibrator predict, {size}", ours, "Its product with X", product)
    ours, theirs = measure(
        partial(skbacon.DriftAdapter(model).fit, drifted), partial(model.predict_proba, drifted)
    )
    yield times(f"DriftAdapter.fit, {size}", ours, "One prediction", theirs, ours.result.drift_)


def imagenet(setup: Setup) -> Rows:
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
        yield times(f"{name}, 50,000 × 1,000 × 2,048", ours, "One product", product, note)


def scaling(setup: Setup) -> Rows:
    layer, X, y = make_problem(250_000, 100, 128)
    network, tenth = on_device(layer, setup.device), len(y) // 10
    models = {
        "BACON": make_pipeline(AngleTransformer(network), BaconClassifier()),
        "GeometricCalibrator": GeometricCalibrator(network),
    }
    for name, model in models.items():
        many, few = measure(partial(model.fit, X, y), partial(model.fit, X[:tenth], y[:tenth]))
        yield times(f"{name} fit, 250,000 × 100", many, "25,000 rows", few)
        # BACON's own input is the angles.
        last, inputs = (model[-1], model[0].transform(X)) if name == "BACON" else (model, X)
        costs = measure(
            partial(last.predict_proba, inputs), partial(last.predict_proba, inputs[:tenth])
        )
        working = [cost.megabytes - cost.result.nbytes / 1e6 for cost in costs]
        note = "beyond the output, {:.0f} and {:.0f} MB".format(*np.maximum(working, 0))
        yield times(f"{name} predict, 250,000 × 100", costs[0], "25,000 rows", costs[1], note)


def one_row(setup: Setup) -> Rows:
    predictions = []
    for n_classes in 1000, 100:
        layer, X, y = make_problem(20 * n_classes, n_classes, 256)
        angles = AngleTransformer(layer).fit_transform(X)
        predictions.append(partial(BaconClassifier().fit(angles, y).predict_confidence, angles[:1]))
    many, few = measure(*predictions)
    yield times("BACON, one row of 1,000 classes", many, "100 classes", few)


def dense(setup: Setup) -> Rows:
    random = np.random.default_rng(0)
    logits = random.standard_normal((100, 20, 512, 512), np.float32)
    masks = np.stack([(each + random.gumbel(size=(20, 1, 512))).argmax(0) for each in logits])
    fit = skbacon.DenseCalibrator(class_axis=1).fit
    many, few = measure(partial(fit, logits, masks), partial(fit, logits[:25], masks[:25]))
    yield times("DenseCalibrator.fit, 100 images of 512 × 512 × 20", many, "25 images", few)


PARTS = search, imagenet, scaling, one_row, dense
