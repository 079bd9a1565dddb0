"""Everything that derives from a confusion matrix (..., k, k), whose rows are the true classes."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from jaxsvm._backend.choice import xp
from jaxsvm.metrics._sums import as_floats, correlation, power_of_two_below, ratio

AVERAGES = ("binary", "macro", "micro", "weighted", None)


class Counts(NamedTuple):
    """Each class against the rest, (..., k), in a unit that keeps products in range."""

    tp: Array
    fp: Array
    fn: Array
    tn: Array

    @classmethod
    def of(cls, matrix: Array) -> "Counts":
        """Read them off a matrix, never as the small difference of two large totals."""
        if matrix.dtype.kind == "f":
            matrix = matrix / power_of_two_below(matrix.max(axis=(-2, -1), keepdims=True))
        matrix = as_floats(matrix)
        other = ~xp.eye(matrix.shape[-1], dtype=bool)
        errors = matrix * other
        tp, fn = matrix.diagonal(0, -2, -1), errors.sum(axis=-1)
        tn = ((tp[..., None] + (fn[..., None] - errors)) * other).sum(axis=-2)
        return cls(tp, errors.sum(axis=-2), fn, tn)


def recall(counts: Counts) -> Array:
    """TP / (TP + FN), the share of the positive rows that are found."""
    return ratio(counts.tp, counts.tp + counts.fn)


def precision(counts: Counts) -> Array:
    """TP / (TP + FP), the share of the positive predictions that are right."""
    return ratio(counts.tp, counts.tp + counts.fp)


def false_positive_rate(counts: Counts) -> Array:
    """FP / (TN + FP), the share of the negative rows that are taken for positive."""
    return ratio(counts.fp, counts.tn + counts.fp)


def specificity(counts: Counts) -> Array:
    """TN / (TN + FP), the share of the negative rows that are recognised."""
    return ratio(counts.tn, counts.tn + counts.fp)


def jaccard(counts: Counts) -> Array:
    """TP / (TP + FP + FN), the intersection over the union."""
    return ratio(counts.tp, counts.tp + counts.fp + counts.fn)


def f_score(counts: Counts, beta: Array) -> Array:
    """The harmonic mean of precision and recall, with recall weighing beta² times as much."""
    recall_share = 1 / (1 + beta**-2.0)
    return ratio(counts.tp, counts.tp + recall_share * counts.fn + counts.fp / (1 + beta**2))


def average_classes(values: Array, weight: Array) -> Array:
    """A mean over the classes. One without weight is left out, even if its value is undefined."""
    weight = weight.astype(values.dtype)
    return ratio((xp.where(weight > 0, values, 0) * weight).sum(axis=-1), weight.sum(axis=-1))


def occurring(matrix: Array) -> Array:
    """Which classes have weight, as the truth or as a prediction."""
    return (matrix > 0).any(axis=-1) | (matrix > 0).any(axis=-2)


def averaged(
    matrix: Array,
    *args: Array,
    formula: Callable[..., Array],
    average: str | None,
    occurs: Array | None = None,
) -> Array:
    """A rate for the positive class, for each class, or averaged over those that occur."""
    counts = Counts.of(matrix)
    if average in ("binary", None):
        return formula(counts, *args)[..., 1 if average else slice(None)]
    occurs = occurring(matrix) if occurs is None else occurs
    if average == "micro":
        # A class that never occurs would add true negatives just by being listed.
        return formula(Counts(*((count * occurs).sum(axis=-1) for count in counts)), *args)
    weight = occurs if average == "macro" else counts.tp + counts.fn
    return average_classes(formula(counts, *args), weight)


def accuracy(matrix: Array) -> Array:
    """The share of the weight on the diagonal."""
    return averaged(matrix, formula=recall, average="micro")


def balanced_accuracy(matrix: Array) -> Array:
    """The mean recall of the true classes."""
    counts = Counts.of(matrix)
    return average_classes(recall(counts), counts.tp + counts.fn > 0)


def mcc(matrix: Array) -> Array:
    """Matthews' (1975) correlation of the true and the predicted class, or NaN if one is fixed."""
    tp, fp, fn, tn = Counts.of(matrix)
    true_spread = ((tp + fn) * (tn + fp)).sum(axis=-1)
    predicted_spread = ((tp + fp) * (tn + fn)).sum(axis=-1)
    covariance = (tp * tn - fp * fn).sum(axis=-1)
    return correlation(covariance, true_spread, predicted_spread)


def cohen_kappa(matrix: Array, power: Array) -> Array:
    """1 - the cost of the errors over that by chance. One costs the classes' distance^power."""
    matrix = as_floats(matrix)
    matrix = matrix / power_of_two_below(matrix.max(axis=(-2, -1), keepdims=True))
    position = xp.arange(matrix.shape[-1], dtype=matrix.dtype)
    distance = abs(position[:, None] - position)
    cost = xp.where(power == 2, distance * distance, xp.where(power == 1, distance, distance > 0))
    truth, predicted = matrix.sum(axis=-1), matrix.sum(axis=-2)
    by_chance = ((cost * predicted[..., None, :]).sum(axis=-1) * truth).sum(axis=-1)
    return 1 - ratio((cost * matrix).sum(axis=-1).sum(axis=-1) * truth.sum(axis=-1), by_chance)
