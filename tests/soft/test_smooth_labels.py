"""Smooth metrics of labels, against the softmax's definition and scikit-learn."""

from functools import cache, partial

import jax
import numpy as np
import pytest
from sklearn import metrics as sklearn

from jaxsvm import soft
from tests.metrics.cases import ROWS, assert_close, wide
from tests.soft import definitions

RANDOM = np.random.default_rng(3)
WEIGHT = np.float32(RANDOM.integers(0, 4, ROWS))


def draw(classes):
    random = np.random.default_rng(classes)
    y = random.integers(0, classes, ROWS)
    return y, np.float32(random.normal(size=(ROWS, classes)) + np.eye(classes)[y])


def as_given(columns):
    return columns[:, 1] - columns[:, 0] if columns.shape[1] == 2 else columns


@cache
def compiled(name, **options):
    def metric(y, score, weight, temperature):
        return getattr(soft, name)(y, score, weight, temperature=temperature, **options)

    return jax.jit(jax.value_and_grad(metric, (1, 2, 3)))


@pytest.mark.parametrize("classes", [2, 4])
def test_the_matrix_shares_each_row_by_a_softmax(classes):
    y, columns = draw(classes)
    found = soft.confusion_matrix(y, as_given(columns), WEIGHT, temperature=0.7)
    assert_close(found, definitions.confusion_matrix(y, wide(columns), WEIGHT, 0.7), 1e-5)


@pytest.mark.parametrize(
    ("classes", "name", "options", "exact"),
    [
        (2, "accuracy", {}, sklearn.accuracy_score),
        (2, "precision", {}, sklearn.precision_score),
        (2, "recall", {}, sklearn.recall_score),
        (2, "specificity", {}, partial(sklearn.recall_score, pos_label=0)),
        (2, "f_score", {"beta": 2}, sklearn.fbeta_score),
        (4, "balanced_accuracy", {}, sklearn.balanced_accuracy_score),
        (4, "mcc", {}, sklearn.matthews_corrcoef),
        (4, "f_score", {"average": "macro"}, sklearn.f1_score),
    ],
)
def test_the_limit_is_the_exact_metric_with_ties(classes, name, options, exact):
    y, columns = draw(classes)
    columns = np.round(columns)
    found = getattr(soft, name)(y, as_given(columns), WEIGHT, temperature=1e-4, **options)
    assert_close(found, exact(y, columns.argmax(axis=1), sample_weight=WEIGHT, **options))


@pytest.mark.parametrize("classes", [2, 4])
def test_straight_through_has_the_exact_value_and_the_smooth_slopes(classes):
    def definition(y, score, weight, temperature):
        columns = score if classes > 2 else np.stack([0 * score, score], axis=1)
        matrix = definitions.confusion_matrix(y, columns, weight, temperature)
        return np.mean(2 * np.diag(matrix) / (matrix.sum(axis=0) + matrix.sum(axis=1)))

    y, columns = draw(classes)
    arguments = y, as_given(columns), WEIGHT, np.float32(0.5)
    value, slopes = compiled("f_score", average="macro", straight_through=True)(*arguments)
    assert_close(
        value, sklearn.f1_score(y, columns.argmax(1), sample_weight=WEIGHT, average="macro")
    )
    for position, slope in enumerate(slopes, 1):
        direction = np.random.default_rng(0).normal(size=slope.shape)
        expected = definitions.slope(
            definition, [y, *map(wide, arguments[1:])], position, direction
        )
        assert np.sum(slope * direction) == pytest.approx(expected, rel=1e-3)


def test_a_class_that_never_occurs_and_rows_without_weight_leave_no_trace():
    y, columns = draw(4)
    y, columns[:, 3], columns[WEIGHT == 0] = y % 3, -5, [np.nan, np.inf, -np.inf, 0]
    expected = sklearn.recall_score(
        y, columns[:, :3].argmax(1), sample_weight=WEIGHT, average="macro"
    )
    value, slopes = compiled("recall", average="macro")(y, columns, WEIGHT, np.float32(1e-6))
    assert_close(value, expected)
    assert all(np.isfinite(slope).all() for slope in slopes)


def test_training_can_start_from_scores_of_zero():
    y, _ = draw(2)
    value, (slope, *_) = compiled("mcc")(y, np.zeros(ROWS, np.float32), WEIGHT + 1, 0.1)
    assert_close(value, 0)
    np.testing.assert_array_equal(np.sign(slope), 2 * y - 1)


def test_labels_are_named_as_for_the_exact_metrics():
    y, columns = draw(2)
    score, text = as_given(columns), np.array(["b", "a"])[y]
    expected = soft.recall(y, score, WEIGHT)
    assert_close(soft.recall(text, score, WEIGHT, pos_label="a"), expected)
    assert_close(soft.recall(text, score, WEIGHT, classes=["b", "a"]), expected)
    assert_close(soft.recall(text, columns, WEIGHT, classes=["b", "a"]), expected)
