"""A perfect result is exactly 1, even where division is approximate."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxsvm import metrics, soft
from tests.metrics.cases import ROWS
from tests.thorough import thorough

# Every share of positives, so that every count is a divisor.
Y = np.arange(ROWS) >= np.arange(1, ROWS)[:, None]
SCORE = np.arange(ROWS, dtype=np.float32)


def perfect(y, score, weight):
    values = y * score
    labels = "accuracy", "balanced_accuracy", "precision", "recall", "specificity", "f_score", "mcc"
    areas = "roc_auc", "pr_auc", "partial_auc"
    states = metrics.AucState.empty(SCORE + 0.5), metrics.RegressionState.empty()
    return {
        **{name: getattr(metrics, name)(y, y, weight) for name in labels},
        **{name: getattr(metrics, name)(y, score, weight) for name in areas},
        "r2": metrics.r2(values, values, weight),
        "pearson": -metrics.pearson(values, -values, weight),
        "spearman": metrics.spearman(values, values, weight),
        "delong": metrics.delong_interval(y, score, weight).estimate,
        "roc_curve": metrics.roc_curve(y, score, weight).false_positive_rate[:, -1],
        "pr_curve": metrics.pr_curve(y, score, weight).precision[:, 1],
        "best_f": metrics.best_f_threshold(y, score, weight).precision,
        "at_precision": metrics.threshold_at_precision(y, score, weight, min_precision=1)[1],
        "binned": states[0].update(y, score, weight).compute().estimate,
        "streamed": states[1].update(values, values, weight).compute("pearson"),
        "straight_through": soft.mcc(y, y - 0.5, weight, straight_through=True),
    }


@pytest.mark.parametrize("call", [perfect, jax.jit(perfect)], ids=["plain", "jit"])
@pytest.mark.parametrize("weighted", [False, True])
def test_perfect_results(call, weighted):
    weight = np.random.default_rng(0).uniform(0.1, 3, ROWS).astype(np.float32) if weighted else None
    assert not [name for name, values in call(Y, SCORE, weight).items() if (values != 1).any()]


def test_bounds_that_are_met_and_ties_in_f():
    negatives = np.arange(4, ROWS // 2, 4)[:, None]
    # A quarter of the negatives come first, then the one positive, then the rest.
    y, weight = np.arange(ROWS) == negatives // 4, np.arange(ROWS) <= negatives
    at_fpr = jax.jit(lambda *rows: metrics.threshold_at_fpr(*rows, max_fpr=0.25))
    assert (at_fpr(y, -SCORE, weight).true_positive_rate == 1).all()
    # F is 2 / 3 at the first row and at the last.
    weights = np.arange(1, ROWS)[:, None] * np.float32([1, 2, 1])
    point = jax.jit(metrics.best_f_threshold)(np.array([1, 0, 1]), -SCORE[:3], weights)
    assert (point.threshold == 0).all()


@thorough
def test_the_same_with_the_division_of_a_gpu():
    script = f"""
import jax, numpy, pytest, tests.gpu_division
tests.gpu_division.pytest_configure()
counts = numpy.arange(1.0, 99)
assert (jax.jit(jax.lax.div)(counts, counts) < 1).any()
raise SystemExit(pytest.main([{__file__!r}, "-k", "jit or ties", "-p", "no:cacheprovider"]))
"""
    settings = {"JAX_PLATFORMS": "cpu", "JAXSVM_BACKEND": "accelerator"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)
