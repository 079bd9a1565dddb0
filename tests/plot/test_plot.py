import importlib
import sys
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.text import Text
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve
from sklearn.svm import SVC

import jaxsvm
from jaxsvm import plot
from tests.reference import noisy

X, y = noisy(features=2, noise=0.5)
FOLDS = np.arange(200) % 5
SCORE = (2 * y - 1 + 1.5 * np.random.default_rng(0).normal(size=200)).round(1).astype(np.float32)
HOSTILE = np.array(["$\\no{$", "_a\x1b"])


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def results(decision, folds=FOLDS, scores=None, params=None):
    scores = np.zeros(5) if scores is None else scores
    return jaxsvm.CrossValidation({"rmse": scores}, decision, folds, None, params=params or {})


def grid_results():
    C, gamma, epsilon = np.meshgrid([100, 1, np.inf], [0.1, 2], [0, 1], indexing="ij")
    errors = np.random.default_rng(0).uniform(size=(3, 2, 2, 5)).astype(np.float32)
    errors[1, 0, 1] /= 10
    return results(None, scores=errors, params={"C": C, "gamma": gamma, "epsilon": epsilon})


def test_single_curves_and_their_operating_points_are_scikit_learns(ax):
    assert plot.roc_curve(y, SCORE, threshold=0.5, label="a", ax=ax) is ax
    curve, point = (line.get_xydata() for line in ax.lines[:2])
    expected = np.transpose(reference.roc_curve(y, SCORE, drop_intermediate=False)[:2])
    np.testing.assert_allclose(curve[: len(expected)], expected, atol=1e-6)
    recall = reference.recall_score(y, SCORE >= 0.5)
    np.testing.assert_allclose(point, [[(SCORE >= 0.5)[y == 0].mean(), recall]])
    plot.roc_curve(y, -SCORE, pos_label=0, threshold=None, label="b", ax=ax)
    auc = f"AUC {reference.roc_auc_score(y, SCORE):.3f}"
    assert legend(ax) == [f"a: {auc}", "threshold 0.5", f"b: {auc}"]

    ax = plot.pr_curve(y, SCORE, threshold=0.5)
    plt.close(ax.figure)
    assert legend(ax)[0] == f"AP {reference.average_precision_score(y, SCORE):.3f}"
    precision = reference.precision_score(y, SCORE >= 0.5)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[recall, precision]])


@pytest.mark.parametrize(
    ("draw", "area"),
    [(plot.roc_curve, reference.roc_auc_score), (plot.pr_curve, reference.average_precision_score)],
)
def test_the_mean_of_the_folds_curves_has_their_mean_area(ax, draw, area):
    weight = np.arange(200) % 3
    areas = [
        area(y[rows], SCORE[rows], sample_weight=weight[rows]) for rows in np.eye(5)[FOLDS].T > 0
    ]
    draw(y, results(SCORE), weight, ax=ax)
    assert legend(ax)[0].endswith(f"{np.mean(areas):.3f} ± {np.std(areas):.3f}")
    x, heights = ax.lines[0].get_data()
    assert np.trapezoid(heights, x) == pytest.approx(np.mean(areas), abs=1e-3)


def test_leave_one_out_is_pooled_and_failed_folds_are_left_out(ax):
    plot.roc_curve(y, SCORE, folds=np.arange(200), ax=ax)
    assert legend(ax)[0].endswith(f"{reference.roc_auc_score(y, SCORE):.3f}")
    plot.roc_curve(y, np.where(FOLDS < 4, np.nan, SCORE), folds=FOLDS, ax=ax)
    assert legend(ax)[2].endswith(f"{reference.roc_auc_score(y[4::5], SCORE[4::5]):.3f}")


def test_repeats_and_many_classes(ax):
    labels = np.arange(200) % 3
    scores = np.random.default_rng(0).normal(size=(2, 200, 3)) + np.eye(3)[labels]
    folds = np.stack([FOLDS, np.arange(200) // 40])
    cv = results(scores.astype(np.float32), folds, np.zeros(10))
    areas = [
        reference.roc_auc_score(labels[split == fold] == 2, score[split == fold, 2])
        for score, split in zip(scores, folds, strict=True)
        for fold in range(5)
    ]
    plot.roc_curve(labels, cv, ax=ax)
    assert legend(ax)[2:] == [f"2: AUC {np.mean(areas):.3f} ± {np.std(areas):.3f}"]
    plot.confusion_matrix(labels, cv, ax=ax)
    expected = reference.confusion_matrix(np.tile(labels, 2), scores.argmax(axis=-1).ravel())
    np.testing.assert_array_equal(ax.images[0].get_array(), expected)


def test_a_search_stands_for_its_best_point(ax):
    cv = results(np.stack([-SCORE, SCORE]), scores=np.zeros((2, 5)))
    search = jaxsvm.Search({}, np.int32(1), 0.0, None, cv, "rmse")
    plot.confusion_matrix(y, search, classes=[1, 0], normalize=True, ax=ax)
    expected = reference.confusion_matrix(y, SCORE > 0, labels=[1, 0], normalize="true")
    np.testing.assert_allclose(ax.images[0].get_array(), expected)
    assert [text.get_text() for text in ax.texts] == [f"{v:.2f}" for v in expected.ravel()]
    with pytest.raises(ValueError, match="hold 2 models"):
        plot.roc_curve(y, cv, ax=ax)


def test_the_heat_map_is_the_sheet_through_the_best_point(ax):
    cv = grid_results()
    plot.heat_map(cv, ax=ax)
    expected = cv.scores["rmse"][[1, 0, 2], :, 1].mean(axis=-1).T
    np.testing.assert_allclose(ax.images[0].get_array(), expected)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "100", "inf"]
    assert (ax.get_title(), ax.patches[0].get_xy()) == ("at epsilon = 1", (-0.5, -0.5))


def test_the_validation_curve_has_a_line_for_each_other_point(ax):
    cv = grid_results()
    plot.validation_curve(cv, ax=ax)
    expected = [[1, 100, 1000], cv.scores["rmse"][[1, 0, 2], 1, 0].mean(axis=-1)]
    np.testing.assert_allclose(ax.lines[2].get_data(), expected)
    assert legend(ax)[2::2] == ["gamma = 2, epsilon = 0", "best: C = 1, gamma = 0.1, epsilon = 1"]
    assert ax.get_xscale() == "log"


def test_a_boundary_and_its_margins_lie_where_the_model_puts_them(ax):
    labels = HOSTILE[y]
    model = jaxsvm.fit(X, labels, kernel="rbf")
    exact = SVC(tol=1e-6).fit(X, labels)
    plot.boundary(model, pd.DataFrame(X, columns=HOSTILE), labels, ax=ax)
    lines = [c for c in ax.collections if isinstance(c, ContourSet) and not c.filled]
    for line, level in zip(lines, [0, -1, 0, 1], strict=True):
        scores = exact.decision_function(line.get_paths()[0].vertices)
        np.testing.assert_allclose(scores, level, atol=5e-3)
    rings = ax.collections[-1].get_offsets()
    np.testing.assert_array_equal(rings, X[np.sort(exact.support_)])
    assert legend(ax)[:2] == [ax.get_xlabel(), ax.get_ylabel()] == ["$\\no{$", "_a\\x1b"]
    ax.figure.draw_without_rendering()
    with pytest.raises(ValueError, match="regressor"):
        plot.boundary(replace(model, labels=None), X, labels, ax=ax)
    with pytest.raises(ValueError, match="two features, and the model has 3"):
        plot.boundary(replace(model, origin=np.zeros((2, 3))), X, labels, ax=ax)


def test_labels_stay_text():
    first, second, third = axes = Figure().subplots(3)
    for label in HOSTILE:
        plot.roc_curve(y, SCORE, label=label, ax=first)
    plot.confusion_matrix(HOSTILE[y], HOSTILE[y], ax=second)
    cv = grid_results()
    plot.heat_map(replace(cv, scores={HOSTILE[0]: cv.scores["rmse"]}), ax=third)
    first.figure.draw_without_rendering()
    for ax in axes[:2]:
        texts = [text.get_text() for text in ax.findobj(Text)]
        assert all(any(t.startswith(shown) for t in texts) for shown in ("$\\no{$", "_a\\x1b"))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda ax: plot.roc_curve(y, SCORE[1:], ax=ax), r"shape \(200,\)"),
        (lambda ax: plot.roc_curve(y, SCORE, folds=5, ax=ax), "a fold number for each"),
        (lambda ax: plot.roc_curve(SCORE, y, ax=ax), "but the scores are for 2"),
        (lambda ax: plot.roc_curve(y, SCORE, y, ax=ax), "both in a class and outside"),
        (lambda ax: plot.pr_curve(y, SCORE, pos_label=7, ax=ax), "pos_label=7"),
        (lambda ax: plot.confusion_matrix(*[np.arange(5000)] * 2, ax=ax), "at most 1,000"),
        (lambda ax: plot.heat_map(grid_results(), y="degree", ax=ax), "y must be one of"),
        (lambda ax: plot.validation_curve(grid_results(), "r2", ax=ax), "one of 'rmse'"),
        (lambda ax: plot.validation_curve(results(SCORE), ax=ax), "no grid"),
    ],
)
def test_bad_input_is_named(ax, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(ax)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ModuleNotFoundError, match=r'matplotlib is missing.*install "\.\[plot\]"'):
        importlib.reload(plot)


def test_a_reliability_diagram_has_scikit_learns_points(ax):
    probability = 1 / (1 + np.exp(-np.float64(SCORE) - 0.01))
    plot.calibration_curve(y, probability, bins=5, label=HOSTILE[0], ax=ax)
    observed, predicted = calibration_curve(y, probability, n_bins=5)
    np.testing.assert_allclose(ax.lines[0].get_xydata().T, [predicted, observed], atol=1e-6)
    error = jaxsvm.metrics.calibration_error(y, probability, bins=5)
    assert legend(ax) == [f"{HOSTILE[0]}: ECE {error:.3f}"]
    with pytest.raises(ValueError, match="probability must have shape"):
        plot.calibration_curve(y, np.stack([probability] * 2), ax=ax)
