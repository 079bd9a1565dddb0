"""Metrics of predicted labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, float_dtype
from jaxsvm._backend.choice import ops
from jaxsvm._inputs.checks import Validity, as_scalar, choose, is_numeric, require
from jaxsvm.metrics import _counts as counts
from jaxsvm.metrics._calls import evaluate, finish, follows_input, specialise, sweep
from jaxsvm.metrics._inputs import check_labels, class_indices, positive_masks, resolve_classes
from jaxsvm.metrics._sums import bin_sums, mean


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

    `classes` is a list of labels, or a number k for 0 to k - 1. It defaults to the labels seen,
    and under a trace, where they cannot be counted, to two.

    Example:
        >>> confusion_matrix(["ham", "spam", "spam"], ["ham", "ham", "spam"]).tolist()
        [[1, 0], [1, 1]]
    """
    matrix, valid = _table(y, predicted, sample_weight, classes, pos_label)
    return finish(valid, matrix)


def _share(correct: Any, weight: Any) -> Any:
    return mean(correct.astype(float_dtype() if weight is None else weight.dtype), weight)


@follows_input
def accuracy(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The share of rows predicted right, for any number of classes."""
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
    """`classes` is as for `confusion_matrix`."""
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
    """It is NaN where its denominator is zero.

    `average` is "binary" for the positive class, None for each class, "macro" for their mean,
    "weighted" for their mean by weight in y, or "micro" to pool the counts.
    """
    check_average(average)
    matrix, valid = _table(y, predicted, sample_weight, classes, pos_label, average == "binary")
    return finish(valid, sweep(counts.averaged, matrix, formula=formula, average=average))


balanced_accuracy = specialise(_of_matrix, counts.balanced_accuracy)
mcc = specialise(_of_matrix, counts.mcc)
precision = specialise(_rate, counts.precision)
recall = true_positive_rate = sensitivity = specialise(_rate, counts.recall)
false_positive_rate = specialise(_rate, counts.false_positive_rate)
specificity = specialise(_rate, counts.specificity)


def check_beta(beta: ArrayLike) -> tuple[Any, Validity]:
    """The F score's beta, as one float."""
    beta = as_scalar("beta", beta)
    return beta.astype(float_dtype(beta)), require(beta >= 0, "beta must not be negative")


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
    """(1 + beta²) TP / ((1 + beta²) TP + beta² FN + FP). See `recall` for the other arguments."""
    check_average(average)
    beta, usable = check_beta(beta)
    matrix, valid = _table(y, predicted, sample_weight, classes, pos_label, average == "binary")
    value = sweep(counts.averaged, matrix, beta, formula=counts.f_score, average=average)
    return finish(valid & usable, value)
