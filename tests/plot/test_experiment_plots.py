"""The pictures of learning curves, permutation tests and searches over several kernels."""

import numpy as np
import pytest
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure

import jaxsvm
from jaxsvm import plot
from tests.reference import noisy

X, y = noisy(60, 4)


@pytest.fixture
def ax():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_learning_curve_has_two_lines_for_each_point(ax):
    curve = jaxsvm.learning_curve(X, y, [0.1, 1], sizes=[40, 10, 20])
    plot.learning_curve(curve, "roc_auc", ax=ax)
    assert legend(ax) == [
        "test (C = 0.1)",
        "training (C = 0.1)",
        "test (C = 1)",
        "training (C = 1)",
    ]
    for line, scores in zip(ax.lines[2:], (curve.test_scores, curve.train_scores), strict=True):
        np.testing.assert_array_equal(line.get_xdata(), [10, 20, 40])
        means = np.asarray(scores["roc_auc"])[1].mean(axis=-1)
        np.testing.assert_allclose(line.get_ydata(), means[[1, 2, 0]])


def test_a_permutation_test_counts_every_shuffle(ax):
    test = jaxsvm.permutation_test(X, y, permutations=19)
    plot.permutation_test(test, ax=ax)
    assert ax.patches[0].get_data().values.sum() == 19
    assert ax.lines[0].get_xdata()[0] == test.score
    assert legend(ax)[1].endswith("p = 0.05")


def test_a_validation_curve_has_a_line_for_each_kernel(ax):
    kernels = ["linear", jaxsvm.kernels.RBF([0.1, 1])]
    plot.validation_curve(jaxsvm.grid_search(X, y, [0.1, 1, 10], kernel=kernels), ax=ax)
    assert [len(line.get_xdata()) for line in ax.lines] == [3, 3, 3, 1]
    assert legend(ax)[0] == "kernel = linear"


def test_a_kernel_without_the_parameter_is_not_drawn_against_it(ax):
    search = jaxsvm.grid_search(X, y, [0.1, 1], kernel=["linear", jaxsvm.kernels.RBF([0.1, 1])])
    plot.validation_curve(search, x="gamma", ax=ax)
    assert np.nanmax(np.concatenate([line.get_xdata() for line in ax.lines])) == 1
    means = np.asarray(search.cv.mean("accuracy"))
    cells = plot.heat_map(search, y="kernel", ax=Figure().subplots()).images[0].get_array()
    np.testing.assert_allclose(cells, [means[:2], means[2:].reshape(2, 2).max(axis=1)])


def test_nu_takes_the_axis_of_C(ax):
    search = jaxsvm.grid_search(X, y, nu=[0.4, 0.5], kernel=jaxsvm.kernels.RBF([0.1, 1]))
    assert plot.validation_curve(search, ax=ax).get_xlabel() == "nu"
    assert plot.heat_map(search, ax=Figure().subplots()).get_xlabel() == "nu"


@pytest.mark.parametrize("labels", [None, np.arange(60) % 2, np.array(["odd", "usual"] * 30)])
def test_a_one_class_boundary_shows_every_row_and_no_margin(ax, labels):
    plot.boundary(jaxsvm.fit_one_class(X[:, :2], 0.2), X[:, :2], labels, ax=ax)
    dots = [one for one in ax.collections if isinstance(one, PathCollection)]
    assert sum(len(one.get_offsets()) for one in dots[:2]) == 60
    assert "margin" not in legend(ax)


def test_a_table_of_labels_is_refused_by_name():
    Y = X[:, :2] > 0
    with pytest.raises(ValueError, match="one column of y"):
        plot.roc_curve(Y, X[:, :2])
    with pytest.raises(ValueError, match="one column of y"):
        plot.boundary(jaxsvm.fit(X[:, :2], Y), X[:, :2], Y)
