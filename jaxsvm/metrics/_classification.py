"""Metrics of predicted labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, float_dtype, namespace, take_along_last
from jaxsvm._backend.choice import ops, xp
from jaxsvm._inputs.checks import Validity, as_scalar, choose, is_numeric, require
from jaxsvm._inputs.labels import MOST_CLASSES
from jaxsvm.metrics import _counts as counts
from jaxsvm.metrics._calls import evaluate, finish, follows_input, specialise, sweep
from jaxsvm.metrics._docs import arguments
from jaxsvm.metrics._inputs import (
    check_columns,
    check_labels,
    class_indices,
    positive_masks,
    resolve_classes,
)
from jaxsvm.metrics._sums import bin_sums, mean, ratio

KAPPA_WEIGHTS = (None, "linear", "quadratic")
MEANINGS = {
    "predicted": "(..., n), the predicted labels.",
    "average": '"binary" for the positive class, None for each class, "macro" for their mean, '
    '"weighted" for their mean by weight in y, or "micro" to pool the counts.',
    "weights": 'None to count every error alike. For ordered classes, "linear" or "quadratic" in '
    "how many places apart they are.",
    "k": "How many guesses are allowed.",
}
_described = arguments(**MEANINGS)


def tabulate(truth: Any, predicted: Any, weight: Any, size: int) -> Any:
    """The confusion matrices (..., size, size) of class indices."""
    cells = size * size
    narrow = np.int8 if cells <= np.iinfo(np.int8).max and not ops.compiled else np.int32
    cell = truth.astype(narrow) * size + predicted.astype(narrow)
    totals = bin_sums(cell, weight, cells)
    return totals.reshape(*totals.shape[:-1], size, size)


def check_one_naming(classes: ArrayLike, pos_label: Any) -> None:
    """Refuse two ways of saying which class is positive."""
    if pos_label is not None and classes is not None:
        raise ValueError("Pass classes or pos_label, not both: the second class is the positive")


def check_average(average: Any) -> None:
    """Require one of the averages over classes."""
    if isinstance(average, str) and average == "samples":
        raise ValueError(
            "average='samples' is for rows with several labels: use the multilabel_ metrics, "
            "such as multilabel_f_score"
        )
    choose("average", average, counts.AVERAGES)


def check_two_classes(size: int) -> None:
    """Require what the average "binary" needs."""
    if size != 2:
        raise ValueError(f"There are {size} classes: choose an average other than 'binary'")


def _table(
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike,
    classes: ArrayLike = None,
    pos_label: Any = None,
    binary: bool = False,
) -> tuple[Any, Validity]:
    arrays, weights = check_labels(sample_weight, y=y, predicted=predicted)
    check_one_naming(classes, pos_label)
    if classes is not None:
        classes = resolve_classes(classes, arrays, weights)
    elif not binary and pos_label is None:
        seen = resolve_classes(None, arrays, weights)
        # One or two numbers follow the rule for two classes, as they must under a trace.
        classes = None if seen is None or (seen.size <= 2 and is_numeric(seen)) else seen
    if classes is None:
        indices, valid = positive_masks(arrays, weights, pos_label)
    else:
        indices, valid = class_indices(arrays, weights, classes)
    size = 2 if classes is None else classes.size
    if binary:
        check_two_classes(size)
    return evaluate(tabulate, *indices, weights.values, size=size), weights.valid & valid


@_described
@follows_input
def confusion_matrix(
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    classes: ArrayLike = None,
    pos_label: Any = None,
) -> Array:
    """The weight of each true class (row) and predicted class (column): [[TN, FP], [FN, TP]].

    Under a trace the labels cannot be counted, so more than two need `classes`.

    Example:
        >>> confusion_matrix(["ham", "spam", "spam"], ["ham", "ham", "spam"]).tolist()
        [[1, 0], [1, 1]]
    """
    matrix, valid = _table(y, predicted, sample_weight, classes, pos_label)
    return finish(valid, matrix)


def _share(correct: Any, weight: Any) -> Any:
    return mean(correct.astype(float_dtype() if weight is None else weight.dtype), weight)


@_described
@follows_input
def accuracy(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The share of rows predicted right, for any number of classes.

    Example:
        >>> float(accuracy(["a", "b", "c", "c"], ["a", "b", "c", "a"]))
        0.75
    """
    (y, predicted), weights = check_labels(sample_weight, y=y, predicted=predicted)
    return finish(weights.valid, evaluate(_share, y == predicted, weights.values))


def _of_matrix(
    formula: Callable[[Array], Array],
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    classes: ArrayLike = None,
) -> Array:
    matrix, valid = _table(y, predicted, sample_weight, classes)
    return finish(valid, sweep(formula, matrix))


def _rate(
    formula: Callable[[counts.Counts], Array],
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    average: str | None = "binary",
    classes: ArrayLike = None,
    pos_label: Any = None,
) -> Array:
    """It is NaN where its denominator is zero."""
    check_average(average)
    matrix, valid = _table(y, predicted, sample_weight, classes, pos_label, average == "binary")
    return finish(valid, sweep(counts.averaged, matrix, formula=formula, average=average))


_EXAMPLE = "[0, 0, 0, 1, 1], [0, 0, 1, 1, 0]"
balanced_accuracy = _described(specialise(_of_matrix, counts.balanced_accuracy, _EXAMPLE, "0.58"))
mcc = _described(specialise(_of_matrix, counts.mcc, _EXAMPLE, "0.17"))
precision = _described(specialise(_rate, counts.precision, _EXAMPLE, "0.50"))
recall = true_positive_rate = sensitivity = _described(
    specialise(_rate, counts.recall, _EXAMPLE, "0.50")
)
false_positive_rate = _described(specialise(_rate, counts.false_positive_rate, _EXAMPLE, "0.33"))
specificity = _described(specialise(_rate, counts.specificity, _EXAMPLE, "0.67"))


def check_beta(beta: ArrayLike) -> tuple[Any, Validity]:
    """The F score's beta, as one float."""
    beta = as_scalar("beta", beta)
    return beta.astype(float_dtype(beta)), require(beta >= 0, "beta must not be negative")


@_described
@follows_input
def f_score(
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    beta: ArrayLike = 1.0,
    average: str | None = "binary",
    classes: ArrayLike = None,
    pos_label: Any = None,
) -> Array:
    """(1 + beta²) TP / ((1 + beta²) TP + beta² FN + FP). By default it is F1.

    Example:
        >>> print(f"{f_score([0, 1, 1, 1], [0, 1, 1, 0]):.2f}")
        0.80
    """
    check_average(average)
    beta, usable = check_beta(beta)
    matrix, valid = _table(y, predicted, sample_weight, classes, pos_label, average == "binary")
    value = sweep(counts.averaged, matrix, beta, formula=counts.f_score, average=average)
    return finish(valid & usable, value)


def check_kappa_weights(weights: str | None) -> Any:
    """The power of the distance between two classes that confusing them costs."""
    choose("weights", weights, KAPPA_WEIGHTS)
    return np.int32(KAPPA_WEIGHTS.index(weights))


@_described
@follows_input
def cohen_kappa(
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    weights: str | None = None,
    classes: ArrayLike = None,
) -> Array:
    """Cohen's (1960) agreement beyond chance: 1 if it is perfect, and 0 at chance.

    It is NaN if both sides hold one and the same class.

    Example:
        >>> float(cohen_kappa([0, 0, 1, 1], [0, 1, 1, 1]))
        0.5
    """
    power = check_kappa_weights(weights)
    matrix, valid = _table(y, predicted, sample_weight, classes)
    return finish(valid, sweep(counts.cohen_kappa, matrix, power))


def top_k_credit(index: Array, by_class: Array, k: Array) -> Array:
    """The chance (..., n) that the true class is among the k best, if ties fall at random."""
    own = take_along_last(by_class.mT, index[..., None]).mT
    above, tied = (
        rivals.sum(axis=-2, dtype=np.int32) for rivals in (by_class > own, by_class == own)
    )
    return ratio(xp.clip(k - above, 0, tied), xp.maximum(tied, 1))


def check_k(k: ArrayLike) -> tuple[Any, Validity]:
    """How many guesses top-k accuracy allows."""
    k = as_scalar("k", k)
    valid = require((k >= 1) & (k % 1 == 0), lambda: f"k must be a whole number from 1 up, not {k}")
    return namespace(k).minimum(k.astype(float_dtype()), MOST_CLASSES).astype(np.int32), valid


@_described
@follows_input
def top_k_accuracy(
    y: ArrayLike,
    scores: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    k: ArrayLike = 2,
    classes: ArrayLike = None,
) -> Array:
    """The share of the rows whose true class is among the k with the highest scores.

    Classes that tie for the last places share them equally.

    Example:
        >>> float(top_k_accuracy([0, 2], [[0.3, 0.6, 0.1], [0.5, 0.3, 0.2]], k=2))
        0.5
    """
    k, valid = check_k(k)
    index, by_class, weights = check_columns(y, scores, sample_weight, classes)
    credit = evaluate(top_k_credit, index, by_class, k)
    return finish(weights.valid & valid, evaluate(mean, credit, weights.values))
