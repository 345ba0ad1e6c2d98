"""What earlier releases stored still opens, with the same results."""

import gzip
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from sklearn.base import clone

import skbacon
from benchmarks.study.presets import PRESETS
from benchmarks.study.tables import make_tables
from skbacon.__main__ import main
from tests.fixtures.make import as_input, biased_problem

FIXTURES = Path(__file__).parents[1] / "fixtures"
MODELS = sorted([*FIXTURES.glob("*/*.pkl.gz"), *FIXTURES.glob("*/*.skops.gz")])

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def load(path):
    if path.name.startswith("other-") and Version(sklearn.__version__) < Version("1.8"):
        pytest.skip(
            "It holds a later scikit-learn's LogisticRegression, which this one cannot run."
        )
    content = gzip.decompress(path.read_bytes())
    if ".pkl" in path.suffixes:
        return pickle.loads(content)
    return skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))


def assert_same_results(model, inputs, results):
    assert results
    for method, expected in results.items():
        found = getattr(model, method)(as_input(inputs))
        if method in ("predict", "accept", "predict_set"):
            assert_array_equal(found, expected)
        else:
            assert_allclose(found, expected, atol=1e-4, rtol=0)


def named_in(content):
    """The modules of skbacon that a pickle names."""
    texts = (argument for _, argument, _ in pickletools.genops(content))
    return {text for text in texts if isinstance(text, str) and text.startswith("skbacon")}


def test_this_release_has_a_fixture_of_every_estimator():
    loaded = [load(path)[0] for path in (FIXTURES / skbacon.__version__).glob("*.pkl.gz")]
    content = pickle.dumps(loaded, protocol=4)
    texts = {text for _, text, _ in pickletools.genops(content) if isinstance(text, str)}
    public = {name: getattr(skbacon, name) for name in skbacon.__all__}
    assert {name for name, each in public.items() if hasattr(each, "fit")} <= texts


def test_every_public_name_is_stored_under_skbacon_itself():
    for name in skbacon.__all__:
        assert named_in(pickle.dumps(getattr(skbacon, name))) == {"skbacon"}, name


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("_core.layer", "OutputLayer"),
        ("_io.vectors", "DecisionVectors"),
        ("_metrics.errors", "maximum_calibration_error"),
        ("_metrics.response", "predict_confidence"),
        ("_metrics.risk", "area_under_risk_coverage"),
        ("_metrics.significance", "CalibrationTestResult"),
        ("_metrics.smooth", "smooth_calibration_error"),
    ],
)
def test_old_paths_that_no_fixture_names(module, name):
    assert pickle.loads(f"cskbacon.{module}\n{name}\n.".encode()) is getattr(skbacon, name)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_models_predict_the_same_and_can_be_stored_again(path):
    model, inputs, results = load(path)
    again = pickle.dumps(model)
    assert named_in(again) <= {"skbacon", "skbacon._stored"}
    for each in model, pickle.loads(again):
        assert_same_results(each, inputs, results)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*/*.saved.gz")), ids=lambda path: path.name)
def test_saved_calibrators_predict_the_same(path, tmp_path):
    (tmp_path / "model").write_bytes(gzip.decompress(path.read_bytes()))
    _, inputs, results = load(path.with_name(path.name.replace("saved", "pkl")))
    assert_same_results(skbacon.load_calibrator(tmp_path / "model"), inputs, results)


@pytest.mark.parametrize("name", ["stream-window", "stream-scores"])
def test_a_stored_adapter_goes_on_with_its_stream(name):
    adapter, inputs, _ = load(FIXTURES / f"0.2.0/{name}.pkl.gz")
    assert adapter.partial_fit(inputs[:1]).n_samples_seen_ == 481
    assert adapter.drift_ == "inputs"
    layer, X, _, _ = biased_problem(960)
    seen = X[1::2] + np.arange(8, dtype="f4")
    if name == "stream-scores":
        seen = skbacon.LogitTransformer(layer).fit_transform(X[1::2]) / 2 + [6, 0, -3]
    fresh = clone(adapter).fit(np.r_[seen, inputs[:1]])
    assert_allclose(adapter.predict_proba(inputs), fresh.predict_proba(inputs), atol=1e-3)


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("*/command")), ids=lambda f: f.parent.name)
def test_the_commands_saved_model_writes_the_same_rows(folder, tmp_path):
    flags = "--load", folder / "model.skops", "--apply", folder / "new.csv"
    main([*map(str, flags), "--write", str(tmp_path / "out.csv")])
    written, expected = (pd.read_csv(each / "out.csv") for each in (tmp_path, folder))
    expected = expected.assign(**pd.read_csv(folder / "new.csv").add_suffix("_raw"))
    pd.testing.assert_frame_equal(written, expected, check_like=True, atol=1e-4, rtol=0)


def test_a_stored_search_still_scores():
    model, inputs, results = load(FIXTURES / "0.1.0/search.pkl.gz")
    expected = skbacon.expected_calibration_error(results["predict"], results["predict_proba"])
    assert model.score(inputs, results["predict"]) == pytest.approx(-expected, abs=1e-4)


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("*/vectors.npz")), ids=lambda path: path.parent.name
)
def test_decision_vectors(path):
    data = skbacon.load_decision_vectors(path)
    with np.load(path) as stored:
        for key in ("val_features", "val_labels", "test_features", "test_labels", "class_names"):
            assert_array_equal(getattr(data, key), stored[key])
        assert data.output_layer == skbacon.OutputLayer(stored["weight"], stored["bias"])
    assert data.settings == {"seed": 0}


def test_the_studys_results_give_the_tables_that_they_gave():
    results = pd.read_csv(FIXTURES / "0.1.0/results.csv.gz")
    printed = (FIXTURES / "0.1.0/tables.md").read_text(encoding="utf-8")
    tables = make_tables(PRESETS["smoke"], results)
    for title in "Table 2: ECE", "Table 3: ACE", "Every method on ResNet-18":
        assert tables[title].to_markdown() in printed
