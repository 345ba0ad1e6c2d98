"""Nothing is calibrated, and no rule is set, on the rows that a forest was trained on."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skbacon import AutoCalibrator, LogitCalibrator, LogitTransformer, SetPredictor
from skbacon._network.trees import refuse_training_rows

VALUES, CODES = make_classification(900, 5, flip_y=0.3, random_state=0)
X, Y = pd.DataFrame(VALUES, columns=list("abcde")), np.array(["no", "yes"])[CODES]


@pytest.fixture(scope="module")
def forest():
    columns = make_column_transformer((StandardScaler(), list("abcde")))
    return make_pipeline(columns, RandomForestClassifier(10, random_state=0)).fit(X[:400], Y[:400])


@pytest.mark.parametrize(
    "build",
    [
        AutoCalibrator,
        SetPredictor,
        lambda model: SetPredictor(AutoCalibrator(model)),
        lambda model: make_pipeline(LogitTransformer(model, returns="proba"), LogitCalibrator()),
    ],
)
def test_training_rows_are_refused_alone_or_among_others(forest, build):
    model = build(forest).fit(X[400:], Y[400:])
    for rows in slice(400), slice(None, None, -1):
        with pytest.raises(ValueError, match="rows that the RandomForestClassifier was trained on"):
            model.fit(X[rows], Y[rows])


@pytest.mark.parametrize("kind", [DecisionTreeClassifier, ExtraTreesClassifier])
def test_new_rows_that_fill_every_leaf_are_taken(kind):
    random = np.random.default_rng(0)
    cells = random.integers(8, size=(1500, 2))
    y = cells.sum(1) % 2
    model = kind(random_state=0).fit(cells[:100], y[:100])
    for n_rows in range(200, 1500, 100):
        refuse_training_rows(model, cells[100:n_rows], y[100:n_rows])
    with pytest.raises(ValueError, match="trained on"):
        refuse_training_rows(model.fit(VALUES, CODES), VALUES, CODES)


def test_a_pipeline_that_picks_its_columns_gets_them_in_any_order(forest):
    model = AutoCalibrator(forest).fit(X[400:], Y[400:])
    other = X[list("edcba")].assign(id=1)[:9]
    np.testing.assert_array_equal(model.predict_proba(other), model.predict_proba(X[:9]))


def test_numbers_that_stand_for_the_other_label_are_refused(forest):
    assert AutoCalibrator(forest).fit(X[400:], CODES[400:]).classes_.tolist() == [0, 1]
    with pytest.raises(ValueError, match="Pass the labels themselves"):
        AutoCalibrator(forest).fit(X[400:], (Y[400:] == "no").astype(int))


def test_the_verdict_doubts_a_model_that_never_errs(forest):
    scores = np.where(CODES, 1, -1) * (1 + np.abs(VALUES[:, 0]))
    with pytest.warns(UserWarning, match="Every calibration row is right"):
        assert "trained on" in AutoCalibrator().fit(scores, CODES).summary()
    assert "trained on" not in AutoCalibrator(forest).fit(X[400:], Y[400:]).summary()
