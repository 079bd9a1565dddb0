"""Calls on concrete arrays take another route than traced ones, and compile nothing for it."""

from functools import partial

import jax
import numpy as np
import pytest

from jaxsvm import metrics
from jaxsvm.metrics._registry import BY_NAME
from tests.metrics.cases import ROWS, assert_close

FUNCTIONS = {name: (metric.function, metric.takes) for name, metric in BY_NAME.items()} | {
    "confusion_matrix": (metrics.confusion_matrix, "labels"),
    "roc_curve": (metrics.roc_curve, "scores"),
    "delong_test": (lambda y, score, w: metrics.delong_test(y, score, -score, w), "scores"),
    "one_vs_rest_auc": (metrics.one_vs_rest_auc, "columns"),
}


def arguments(takes, rows, weighted, leading=()):
    random = np.random.default_rng(rows)
    y, share = random.random(rows) < 0.4, np.float32(random.integers(1, 99, (*leading, rows)) / 100)
    weight = np.float32(random.integers(0, 3, (*leading, rows))) if weighted else None
    given = {"labels": share > 0.5, "columns": np.stack([1 - share, share], axis=-1)}
    return np.float32(y) if takes == "values" else y, given.get(takes, share), weight


# One metric for each route.
@pytest.mark.parametrize(
    "name",
    [
        "accuracy",
        "mcc",
        "confusion_matrix",
        "log_loss",
        "brier_score",
        "mae",
        "rmse",
        "rae",
        "pearson",
        "spearman",
        "pr_auc",
        "one_vs_rest_auc",
        "roc_curve",
        "delong_test",
    ],
)
def test_a_new_length_compiles_nothing(name, compilations):
    function, takes = FUNCTIONS[name]
    weighted = name in ("pr_auc", "mcc", "rae", "spearman", "log_loss")
    function(*arguments(takes, ROWS, weighted))
    compilations.clear()
    function(*arguments(takes, ROWS + 7, weighted))
    assert not compilations


def test_numpy_and_jax_agree_on_a_batch():
    names = "mcc", "log_loss", "brier_score", "rmse", "rae", "r2", "spearman"
    inputs = {name: arguments(FUNCTIONS[name][1], 2500, True, (2,)) for name in names}

    def everything(inputs):
        return [FUNCTIONS[name][0](*inputs[name]) for name in names]

    plain = everything(inputs)
    assert all(isinstance(result, jax.Array) for result in plain)
    assert_close(plain, jax.jit(everything)(inputs))


def test_wide_probabilities_keep_their_digits_beside_traced_weights():
    loss = jax.jit(partial(metrics.log_loss, [False, True], [1 - 1e-9, 1e-9]))(np.ones(2))
    assert_close(loss, -np.log(1e-9))


def test_rows_without_weight_and_a_perfect_fit_leave_finite_slopes():
    y, weight = np.float32([0, 1, 1, 0, 1]), np.float32([1, 2, 1, 1, 0])
    perfect = np.where(weight > 0, y, np.nan)

    def slopes(predicted, names):
        return [jax.grad(partial(getattr(metrics, n), y))(predicted, weight) for n in names]

    errors = "mae", "mse", "rmse", "rae", "r2", "pearson", "brier_score"
    *flat, surprise = jax.jit(partial(slopes, names=(*errors, "log_loss")))(perfect)
    assert_close(flat, np.zeros((len(errors), y.size)))
    assert_close(surprise, weight * (1 - 2 * y) / weight.sum())
