import io
import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

from skbacon import (
    AngleDisplay,
    BaconClassifier,
    DenseCalibrator,
    ReliabilityDisplay,
    RiskCoverageDisplay,
    adaptive_calibration_error,
    area_under_risk_coverage,
)
from tests.problems import make_problem, make_scores

AWKWARD = np.array([r"$\broken{$", "_hidden", "<b>", "x" * 200])


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(display):
    return [text.get_text() for text in display.ax_.get_legend().get_texts()]


def test_fixed_bins_show_accuracy_and_counts(ax):
    display = ReliabilityDisplay.from_predictions([1, 1, 0], [0.95, 0.65, 0.65], n_bins=10, ax=ax)
    assert [bar.get_height() for bar in ax.patches] == [0.5, 1]
    assert [bar.get_height() for bar in display.count_ax_.patches] == [2, 1]
    assert_allclose(ax.collections[0].get_segments()[1], [[0.95, 0.025], [0.95, 1]])


@pytest.mark.parametrize(("n_classes", "n_entries"), [(2, 3), (10, 11), (100, 5)])
def test_adaptive_bins_stay_legible(ax, n_classes, n_entries):
    problem = make_problem(10 * n_classes, n_classes, 110)
    model = BaconClassifier().fit(problem.angles, problem.y)
    X, y = problem.test_angles, problem.y_test
    display = ReliabilityDisplay.from_estimator(model, X, y, kind="adaptive", ax=ax)
    assert len(legend(display)) == n_entries
    assert ax.get_title() == f"ACE {adaptive_calibration_error(y, model.predict_proba(X)):.3f}"


def test_class_names_stay_text(problem):
    X, y = problem.angles, AWKWARD[problem.y]
    model = BaconClassifier(classes=AWKWARD).fit(X, y)
    figure = Figure()
    left, right = figure.subplots(1, 2)
    options = {"kind": "adaptive", "show": AWKWARD[:2], "response_method": "predict_confidence"}
    display = ReliabilityDisplay.from_estimator(model, X, y, name=AWKWARD[0], ax=left, **options)
    AngleDisplay.from_estimator(model, X, y, node=AWKWARD[0], other=AWKWARD[3], ax=right)
    figure.savefig(io.BytesIO())
    assert legend(display)[1:] == [r"\$\broken{\$", " _hidden"]


def test_the_curves_are_the_fitted_densities(problem, ax):
    model = BaconClassifier().fit(problem.angles, problem.y)
    display = AngleDisplay.from_estimator(model, problem.angles, problem.y, node=2, other=1, ax=ax)
    assert_allclose(display.samples["Label 1"], problem.angles[problem.y == 1, 2])
    x, heights = ax.lines[1].get_data()
    assert_allclose(
        heights, stats.cauchy.pdf(x, model.cauchy_loc_[1, 2], model.cauchy_scale_[1, 2])
    )


def test_kernel_density_curves_have_unit_area(problem, ax):
    model = BaconClassifier(density="kde", delta=1).fit(problem.angles, problem.y)
    AngleDisplay.from_estimator(model, problem.angles, problem.y, ax=ax)
    areas = [np.trapezoid(*line.get_data()[::-1]) for line in ax.lines]
    assert areas == pytest.approx([1, 1], abs=0.01)


def test_bad_choices(problem):
    with pytest.raises(ValueError, match="node has unknown labels"):
        AngleDisplay.from_predictions(problem.y, problem.angles, node=9)
    with pytest.raises(ValueError, match="adaptive"):
        ReliabilityDisplay.from_predictions([0, 1], [0.2, 0.7], show=1)


def test_equal_angles_still_make_a_bar(ax):
    AngleDisplay.from_predictions([0, 0, 1], np.full((3, 2), 90, "f4"), ax=ax)
    assert sum(bar.get_height() * bar.get_width() for bar in ax.patches) == pytest.approx(2)


def test_the_band_is_where_calibrated_bins_would_lie(ax):
    display = ReliabilityDisplay.from_predictions([1] * 20 + [0] * 20, [0.75] * 40, ax=ax)
    heights = ax.collections[-1].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx(
        np.divide(stats.binom.interval(0.95, 40, 0.75), 40)
    )
    expected = stats.binom(40, 0.75).expect(lambda right: abs(right / 40 - 0.75))
    assert f"If calibrated: ECE {expected:.3f}" in legend(display)


def test_risk_against_coverage(ax):
    y, proba = [1, 0, 1, 0], [0.9, 0.8, 0.8, 0.4]
    display = RiskCoverageDisplay.from_predictions(y, proba, name=AWKWARD[0], ax=ax)
    assert_allclose(display.line_.get_xydata(), [[0.25, 0], [0.75, 1 / 3], [1, 0.25]])
    assert legend(display) == [rf"\$\broken{{\$: area {area_under_risk_coverage(y, proba):.4f}"]


def test_displays_take_tokens_from_an_estimator(ax):
    logits, y = make_scores(600, 3)
    logits, y = (
        logits.reshape(30, 20, 3),
        np.where(np.arange(600) % 20 < 15, y, -100).reshape(30, 20),
    )
    model = DenseCalibrator().fit(logits[:15], y[:15])
    assert (
        ReliabilityDisplay.from_estimator(model, logits[15:], y[15:], ax=ax).table["count"].sum()
        == 225
    )
    assert len(RiskCoverageDisplay.from_estimator(model, logits[15:], y[15:], ax=ax).risk) == 225


def test_names_in_other_scripts_give_one_warning():
    figure, names = Figure(), np.array(["猫と犬", "กขค", "ཀཁག"])
    with warnings.catch_warnings(record=True, action="always") as caught:
        ReliabilityDisplay.from_predictions(
            names, np.eye(3), labels=names, kind="adaptive", ax=figure.subplots()
        )
        figure.savefig(io.BytesIO())
    assert [str(each.message)[:26] for each in caught] == ["Some names have characters"]
