"""The pictures of learning curves, permutation tests and searches over several kernels."""

import numpy as np
import pytest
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
    assert legend(ax)[0].startswith("kernel = linear")
