import io
import warnings
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit

from skbacon import (
    AngleDisplay,
    BaconClassifier,
    ClassErrorDisplay,
    DecisionCurveDisplay,
    DenseCalibrator,
    ReliabilityDisplay,
    RiskCoverageDisplay,
    adaptive_calibration_error,
    area_under_risk_coverage,
    expected_calibration_error,
)
from skbacon._metrics.events import read_events, smooth_curve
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
    with pytest.raises(ValueError, match="node=9 is none of the classes"):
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


def rare_event(seed=0, shift=0):
    random = np.random.default_rng(seed)
    log_odds = random.normal(-4.5, 1.2, 5000)
    return random.random(5000) < expit(log_odds + shift), expit(log_odds)


@pytest.mark.parametrize("shift", [0, 0.7])
def test_the_smooth_band_holds_the_true_curve(shift):
    held, widths = [], []
    for seed in range(40):
        curve = smooth_curve(read_events(*rare_event(seed, shift)), 0.95)
        held.append(expit(logit(curve["risk"]) + shift).between(curve["low"], curve["high"]).mean())
        widths.append(np.median((curve["high"] - curve["low"]) / curve["observed"]))
    assert 0.91 < np.mean(held) < 0.99
    assert np.mean(widths) < 0.9


@pytest.mark.parametrize("kind", ["smooth", "adaptive"])
def test_a_rare_event_fills_the_plot(ax, kind):
    y, risk = rare_event()
    ReliabilityDisplay.from_predictions(y, risk, kind=kind, ax=ax)
    assert np.quantile(risk, 0.95) < ax.get_xlim()[1] < 0.25
    assert ax.get_ylim()[1] < 0.3


def test_one_risk_makes_one_point(ax):
    y = ["a"] * 10 + ["b"] * 90
    display = ReliabilityDisplay.from_predictions(
        y, [0.2] * 100, kind="smooth", pos_label="a", ax=ax
    )
    wilson = stats.binomtest(10, 100).proportion_ci(method="wilson")
    assert_allclose(display.table.iloc[0], [0.2, 0.1, *wilson])


def test_net_benefit_is_what_a_loop_counts(ax):
    (y, risk), weights = rare_event(), np.arange(5000) % 3
    risk, thresholds = risk.round(2), [0, 0.02, 0.1, 0.9]
    display = DecisionCurveDisplay.from_predictions(
        y, risk, thresholds=thresholds, sample_weight=weights, ax=ax
    )
    gains = [np.average((risk >= t) * np.where(y, 1, t / (t - 1)), 0, weights) for t in thresholds]
    assert_allclose(display.line_.get_ydata(), gains)
    DecisionCurveDisplay.from_predictions(y, risk, name="Other", ax=ax)
    assert legend(display) == ["Flag all", "Flag none", "Model", "Other"]
    with pytest.raises(ValueError, match="under 1"):
        DecisionCurveDisplay.from_predictions(y, risk, thresholds=[5])


@pytest.mark.parametrize(
    "draw",
    [
        ReliabilityDisplay.from_predictions,
        partial(ReliabilityDisplay.from_predictions, kind="adaptive"),
        partial(ReliabilityDisplay.from_predictions, kind="smooth"),
        DecisionCurveDisplay.from_predictions,
        RiskCoverageDisplay.from_predictions,
        partial(ClassErrorDisplay.from_predictions, annotate=True),
    ],
)
def test_the_legend_covers_nothing_and_names_stay_text(ax, draw):
    y, risk = rare_event()
    draw(np.where(y, AWKWARD[0], "!"), risk, name=AWKWARD[0], ax=ax)
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert ax.bbox.y1 <= box.y0 + 1e-6
    assert box.y1 <= ax.title.get_window_extent().y0


@pytest.mark.parametrize("kind", ["fixed", "smooth"])
def test_no_label_is_cut_off_at_the_reports_size(kind):
    (y, risk), figure = rare_event(), Figure((4, 4.6), layout="constrained")
    y = np.where(y, "was readmitted within thirty days of discharge", "no")
    ReliabilityDisplay.from_predictions(y, risk, kind=kind, ax=figure.subplots())
    figure.draw_without_rendering()
    assert all(figure.bbox_inches.contains(*each) for each in figure.get_tightbbox().corners())


# Predicted as a, a, b, b, c and b.
CLASS_Y = ["a", "a", "a", "b", "c", "c"]
CLASS_PROBA = [
    [0.8, 0.1, 0.1],
    [0.6, 0.3, 0.1],
    [0.3, 0.6, 0.1],
    [0.1, 0.8, 0.1],
    [0.0, 0.1, 0.9],
    [0.2, 0.7, 0.1],
]


@pytest.mark.parametrize(
    ("options", "accuracy", "error"),
    [
        ({}, [2 / 3, 1, 1 / 2], [1 - 0.7, 0.7 - 1 / 3, 1 - 0.9]),
        ({"metric": "ace"}, [2 / 3, 1, 1 / 2], [(3 - 2) / 5, (2.6 - 1) / 6, (2 - 1.4) / 6]),
        ({"sample_weight": [1, 1, 2, 1, 3, 1]}, [1 / 2, 1, 3 / 4], [0.3, (2.7 - 1) / 4, 0.1]),
        ({"y_pred": list("aabbcc")}, [2 / 3, 1, 1], [0.3, 0.7 - 1 / 2, 1 - 0.5]),
        ({"y_pred": list("aabbcc"), "metric": "ace"}, [2 / 3, 1, 1], [0.2, 1.6 / 6, 0.1]),
    ],
)
def test_class_errors_match_worked_values(ax, options, accuracy, error):
    display = ClassErrorDisplay.from_predictions(CLASS_Y, CLASS_PROBA, n_bins=1, ax=ax, **options)
    assert display.table.index.tolist() == ["a", "b", "c"]
    assert_allclose(display.points_.get_xydata(), np.c_[accuracy, error])
    line, ends = stats.linregress(accuracy, error), np.array([min(accuracy), 1])
    assert_allclose(display.trend_.get_xydata(), np.c_[ends, line.intercept + line.slope * ends])


def test_methods_share_the_class_plot(ax):
    draw = partial(ClassErrorDisplay.from_predictions, CLASS_Y, CLASS_PROBA, n_bins=1, ax=ax)
    first = draw(name="One", metric="ace")
    second = draw(name="Two", y_pred=list("aabbcc"))
    assert legend(second) == ["One: mean ACE 0.189", "Two: mean ECE 0.333"]
    assert first.points_.get_marker() != second.points_.get_marker()
    assert first.points_.get_color() != second.points_.get_color() == second.trend_.get_color()
    assert ax.get_ylim()[0] <= 0 < 0.5 < ax.get_ylim()[1]


@pytest.mark.parametrize(
    ("y", "options", "left_out"),
    [
        (list("aaaacc"), {}, ["b"]),
        (list("aaaacc"), {"metric": "ace"}, ["b"]),
        (CLASS_Y, {"sample_weight": [1, 1, 1, 0, 1, 1]}, ["b"]),
        (CLASS_Y, {"y_pred": list("aabbbb")}, ["c"]),
        (CLASS_Y, {"metric": "ace", "threshold": 0.85}, ["a", "b"]),
    ],
)
def test_a_class_without_rows_or_error_has_no_point(ax, y, options, left_out):
    display = ClassErrorDisplay.from_predictions(
        y, CLASS_PROBA, labels=list("abc"), ax=ax, **options
    )
    assert display.left_out == left_out
    assert np.isfinite(display.points_.get_xydata()).all()
    assert legend(display)[0].endswith(f", {3 - len(left_out)} of 3 classes")
    assert display.trend_ is None


def test_equal_class_accuracies_have_no_trend(ax):
    display = ClassErrorDisplay.from_predictions([0, 1, 2], np.eye(3), ax=ax)
    assert display.points_.get_xydata().tolist() == [[1, 0]] * 3
    assert display.trend_ is None


def test_the_class_plot_refuses_what_it_cannot_draw():
    with pytest.raises(ValueError, match="metric"):
        ClassErrorDisplay.from_predictions(CLASS_Y, CLASS_PROBA, metric="mce")
    with pytest.raises(ValueError, match="No class has both rows of its own and an ECE"):
        ClassErrorDisplay.from_predictions([0, 0], [0.9, 0.8], labels=[0, 1])


def test_the_class_plot_takes_label_sets_and_tokens(ax):
    draw = partial(ClassErrorDisplay.from_predictions, n_bins=1, ax=ax)
    tags = draw([[1, 1], [0, 1]], [[0.9, 0.8], [0.3, 0.4]], labels=["z", "a"])
    assert tags.table.index.tolist() == ["z", "a"]
    assert_allclose(tags.table, [[1, 0.2], [0.5, 0.2]])
    tokens = draw([[0, 0, 0, 1, 2, 2, -100]], [[*CLASS_PROBA, [1, 0, 0]]], ignore_index=-100)
    assert_allclose(tokens.table, draw(CLASS_Y, CLASS_PROBA).table)


def test_the_class_plot_takes_the_papers_confidences(problem, ax):
    model = BaconClassifier(classes=AWKWARD).fit(problem.angles, AWKWARD[problem.y])
    X, y = problem.test_angles, AWKWARD[problem.y_test]
    display = ClassErrorDisplay.from_estimator(
        model, X, y, response_method="predict_confidence", annotate=True, ax=ax
    )
    confidence = model.predict_confidence(X)
    expected = expected_calibration_error(y, confidence, one_vs_rest=True, per_class=True)
    assert display.table["error"].to_dict() == expected.to_dict()
    ax.figure.savefig(io.BytesIO())
    texts = [text.get_text() for text in ax.texts]
    assert texts == [r"\$\broken{\$", "<b>", " _hidden", "x" * 31 + "…"]
