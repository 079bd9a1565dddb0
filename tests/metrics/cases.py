"""Seeded inputs of the kinds that break metrics. All have one size, so few programs compile."""

import numpy as np
from sklearn.metrics import roc_curve

ROWS = 300


def scores(kind, random, rows=ROWS):
    normal = random.normal(size=rows)
    return {
        "plain": normal,
        "heavy ties": np.round(normal),
        "all tied": np.full(rows, 0.3),
        "infinities": np.where(np.abs(normal) > 1, normal * np.inf, normal),
        "signed zeros": np.where(np.abs(normal) < 1, normal * 0.0, normal),
        "offset": 1e6 + normal,
        "tiny": normal * 1e-42,
        "huge": normal * 1e37,
        "every scale": normal * 10.0 ** random.integers(-40, 37, rows),
        "probabilities": 1 / (1 + np.exp(-30 * normal)),
    }[kind].astype(np.float32)


SCORE_KINDS = [
    "plain",
    "heavy ties",
    "all tied",
    "infinities",
    "signed zeros",
    "offset",
    "tiny",
    "huge",
    "every scale",
    "probabilities",
]
WEIGHT_KINDS = ["none", "counts", "spread", "tiny", "huge"]


def weights(kind, random, rows=ROWS):
    if kind == "none":
        return None
    return {
        "counts": random.integers(0, 4, rows),
        "spread": random.lognormal(0, 3, rows),
        "tiny": random.random(rows) * 1e-25,
        "huge": random.random(rows) * 1e30,
    }[kind].astype(np.float32)


def wide(array):
    return None if array is None else np.asarray(array, np.float64)


def assert_close(found, expected, tolerance=1e-6):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def equal_error_rate(y, score, sample_weight=None):
    """Where scikit-learn's ROC curve crosses the falling diagonal."""
    fpr, tpr, _ = roc_curve(y, score, sample_weight=sample_weight)
    return np.interp(1, fpr + tpr, fpr)
