"""Metrics of predicted labels, with each row shared among the classes by its scores.

`predicted` holds decision scores: (..., n) for two classes, positive above zero, or (..., n, k).
The formulas are the exact metrics' own, applied to a smooth confusion matrix.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, float_dtype, loses_digits
from jaxsvm._backend.choice import ops, xp
from jaxsvm._inputs.checks import Validity, as_labels
from jaxsvm._inputs.labels import as_classes
from jaxsvm.metrics import _counts as counts
from jaxsvm.metrics._calls import evaluate, finish, follows_input, specialise, sweep
from jaxsvm.metrics._classification import (
    MEANINGS,
    check_average,
    check_beta,
    check_k,
    check_kappa_weights,
    check_one_naming,
    check_two_classes,
    tabulate,
    top_k_credit,
)
from jaxsvm.metrics._docs import arguments
from jaxsvm.metrics._inputs import (
    as_values,
    check_class_scores,
    check_columns,
    check_not_nan,
    check_two_class_scores,
    has_class_axis,
    not_a_table,
)
from jaxsvm.metrics._sums import mean
from jaxsvm.soft._derivatives import with_slope_of
from jaxsvm.soft._inputs import (
    DEFAULT_TEMPERATURE,
    check_temperature,
    in_temperatures,
    make_finite,
    narrow_scores,
)

# A tie goes to the first class, so as the temperature falls the others have to lose it. They trail
# by a hundredth of an SVM's margin, which at ordinary temperatures is nearly an even split.
TIE_DEFICIT = 0.01
_described = arguments(
    **MEANINGS | {"predicted": "Decision scores: (..., n), positive above 0, or (..., n, classes)."}
)


def two_shares(chosen: Array, score: Array, temperature: Array) -> tuple[Array, Array]:
    """How much of each row goes to the positive class, and how much to the negative."""
    score = make_finite(score)
    z = in_temperatures(xp.where((score == 0) & ~chosen, score - TIE_DEFICIT, score), temperature)
    return ops.sigmoid(z), ops.sigmoid(-z)


def _of_two(
    truth: Array, chosen: Array, score: Array, weight: Array | None, temperature: Array
) -> tuple[Array, Array]:
    rows = xp.stack([truth == 0, truth == 1], axis=-2).astype(score.dtype)
    rows = rows if weight is None else rows * weight[..., None, :]
    columns = xp.stack(two_shares(chosen, score, temperature)[::-1], axis=-2)
    smooth = ops.row_sum(rows[..., :, None, :] * columns[..., None, :, :])
    return smooth, tabulate(truth, chosen, weight, 2)


def _of_many(
    truth: Array, chosen: Array, scores: Array, weight: Array | None, temperature: Array
) -> tuple[Array, Array]:
    size, scores = scores.shape[-1], make_finite(scores)
    every_class = xp.arange(size, dtype=np.int32)
    lead = scores - ops.constant(scores.max(axis=-1, keepdims=True))
    lead = xp.where((lead == 0) & (chosen[..., None] != every_class), lead - TIE_DEFICIT, lead)
    rows = (truth[..., None] == every_class).astype(scores.dtype)
    rows = rows if weight is None else rows * weight[..., None]
    columns = ops.special().softmax(in_temperatures(lead, temperature), axis=-1)
    smooth = ops.einsum("...nt,...np->...tp", rows, columns) if ops.compiled else rows.mT @ columns
    return smooth, tabulate(truth, chosen, weight, size)


def _tables(
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike,
    temperature: ArrayLike,
    classes: ArrayLike,
    pos_label: Any,
) -> tuple[tuple[Array, Array], Validity]:
    """The confusion matrices (..., k, k) of the shared rows, and of the predicted labels."""
    check_one_naming(classes, pos_label)
    y, score = as_labels("y", not_a_table("y", y)), as_values("predicted", predicted)
    dtype = float_dtype(score)
    temperature, valid = check_temperature(temperature, dtype)
    if classes is None:
        by_class = has_class_axis(y, "predicted", score)
    else:
        classes = as_classes(classes)
        by_class = classes.size != 2 or score.shape[-2:] == (*y.shape[-1:], 2)

    if by_class:
        if pos_label is not None:
            raise ValueError("pos_label is for one score a row: name the columns with classes")
        truth, weights = check_class_scores(y, "predicted", score, sample_weight, classes)
        highest, chosen = score.max(axis=-1), score.argmax(axis=-1).astype(np.int32)
        valid &= check_not_nan("predicted", highest, weights)
        if loses_digits(score, dtype):
            score = score - np.where(np.isfinite(highest), highest, 0.0)[..., None]
    else:
        not_a_table("predicted", predicted)
        truth, weights = check_two_class_scores(
            y, "predicted", score, sample_weight, pos_label, classes
        )
        valid, chosen = valid & check_not_nan("predicted", score, weights), score > 0

    with np.errstate(over="ignore"):
        score = score.astype(dtype)
    arrays = truth, chosen, score, weights.values, temperature
    tables = sweep(_of_many if by_class else _of_two, *arrays)
    return tables, weights.valid & valid


def _whole(
    smooth: Array, exact: Array, *args: Array, formula: Any, straight_through: bool
) -> Array:
    value = formula(smooth, *args)
    return with_slope_of(value, formula(exact, *args)) if straight_through else value


def _averaged(
    smooth: Array, exact: Array, *args: Array, formula: Any, average: Any, straight_through: bool
) -> Array:
    check_average(average)
    if average == "binary":
        check_two_classes(exact.shape[-1])

    # Every class gets some share of each row, so the labels say which classes occur.
    rate = partial(
        counts.averaged, formula=formula, average=average, occurs=counts.occurring(exact)
    )
    return _whole(smooth, exact, *args, formula=rate, straight_through=straight_through)


def _of_matrix(
    formula: Callable[[Array], Array],
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    straight_through: bool = False,
    classes: ArrayLike = None,
    pos_label: Any = None,
) -> Array:
    """It is taken from the smooth confusion matrix."""
    tables, valid = _tables(y, predicted, sample_weight, temperature, classes, pos_label)
    how: Any = {"formula": formula, "straight_through": bool(straight_through)}
    return finish(valid, sweep(_whole, *tables, **how))


def _rate(
    formula: Callable[[counts.Counts], Array],
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    average: str | None = "binary",
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    straight_through: bool = False,
    classes: ArrayLike = None,
    pos_label: Any = None,
) -> Array:
    """It is taken from the smooth confusion matrix."""
    tables, valid = _tables(y, predicted, sample_weight, temperature, classes, pos_label)
    how: Any = {"formula": formula, "average": average, "straight_through": bool(straight_through)}
    return finish(valid, sweep(_averaged, *tables, **how))


def _itself(matrix: Array) -> Array:
    return matrix


@_described
@follows_input
def confusion_matrix(
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    straight_through: bool = False,
    classes: ArrayLike = None,
    pos_label: Any = None,
) -> Array:
    """Each true class's weight (row), shared by the softmax of scores / temperature (column).

    Example:
        >>> print(np.asarray(confusion_matrix([0, 1, 1], [-2, -2, 2], temperature=1)).round(2))
        [[0.88 0.12]
         [1.   1.  ]]
    """
    how: Any = {"temperature": temperature, "classes": classes, "pos_label": pos_label}
    return _of_matrix(
        _itself, y, predicted, sample_weight, straight_through=straight_through, **how
    )


_EXAMPLE = "[0, 0, 0, 1, 1], [-2, -2, 2, 2, -2], temperature=1"
accuracy = _described(specialise(_of_matrix, counts.accuracy, _EXAMPLE, "0.58"))
balanced_accuracy = _described(specialise(_of_matrix, counts.balanced_accuracy, _EXAMPLE, "0.56"))
mcc = _described(specialise(_of_matrix, counts.mcc, _EXAMPLE, "0.13"))
precision = _described(specialise(_rate, counts.precision, _EXAMPLE, "0.47"))
recall = true_positive_rate = sensitivity = _described(
    specialise(_rate, counts.recall, _EXAMPLE, "0.50")
)
false_positive_rate = _described(specialise(_rate, counts.false_positive_rate, _EXAMPLE, "0.37"))
specificity = _described(specialise(_rate, counts.specificity, _EXAMPLE, "0.63"))


@_described
@follows_input
def f_score(
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    beta: ArrayLike = 1.0,
    average: str | None = "binary",
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    straight_through: bool = False,
    classes: ArrayLike = None,
    pos_label: Any = None,
) -> Array:
    """(1 + beta²) TP / ((1 + beta²) TP + beta² FN + FP), from the smooth confusion matrix.

    Example:
        >>> print(f"{f_score([0, 1, 1, 1], [-2, 2, 2, -2], temperature=1):.2f}")
        0.75
    """
    beta, usable = check_beta(beta)
    tables, valid = _tables(y, predicted, sample_weight, temperature, classes, pos_label)
    how: Any = {"average": average, "straight_through": bool(straight_through)}
    value = sweep(_averaged, *tables, beta, formula=counts.f_score, **how)
    return finish(valid & usable, value)


@_described
@follows_input
def cohen_kappa(
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    weights: str | None = None,
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    straight_through: bool = False,
    classes: ArrayLike = None,
    pos_label: Any = None,
) -> Array:
    """Cohen's agreement beyond chance, of the smooth confusion matrix.

    Example:
        >>> print(f"{cohen_kappa([0, 0, 1, 1], [-2, 2, 2, 2], temperature=1):.2f}")
        0.38
    """
    power = check_kappa_weights(weights)
    tables, valid = _tables(y, predicted, sample_weight, temperature, classes, pos_label)
    how: Any = {"formula": counts.cohen_kappa, "straight_through": bool(straight_through)}
    return finish(valid, sweep(_whole, *tables, power, **how))


def _top_k(
    index: Array,
    scores: Array,
    credit: Array,
    weight: Any,
    k: Array,
    temperature: Array,
    straight_through: bool,
) -> Array:
    scores, size = make_finite(scores), scores.shape[-1]
    is_own = index[..., None] == xp.arange(size, dtype=np.int32)
    rivals = xp.where(is_own, np.finfo(scores.dtype).min, scores)
    to_beat = xp.take(xp.sort(rivals), xp.clip(size - k, 0, size - 1), axis=-1)
    lead = xp.where(is_own, scores, 0).sum(axis=-1) - to_beat
    # In a tie the odds are those of the exact metric, which shares the last places.
    tie_odds = xp.where(lead == 0, xp.log(credit) - xp.log1p(-credit), 0).astype(lead.dtype)
    share = ops.sigmoid(in_temperatures(lead, temperature) + tie_odds)
    return mean(with_slope_of(share, credit) if straight_through else share, weight)


@_described
@follows_input
def top_k_accuracy(
    y: ArrayLike,
    scores: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    k: ArrayLike = 2,
    classes: ArrayLike = None,
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    straight_through: bool = False,
) -> Array:
    """The mean logistic function of the true class's lead over the k-th best of the others.

    Example:
        >>> print(f"{top_k_accuracy([0, 2], [[0.3, 0.6, 0.1], [0.5, 0.3, 0.2]], k=2):.2f}")
        0.57
    """
    k, valid = check_k(k)
    index, by_class, weights = check_columns(y, scores, sample_weight, classes)
    credit, scores = evaluate(top_k_credit, index, by_class, k), narrow_scores(by_class.mT, None)
    temperature, usable = check_temperature(temperature, scores.dtype)
    arrays = index, scores, credit, weights.values, k, temperature
    value = sweep(_top_k, *arrays, straight_through=bool(straight_through))
    return finish(weights.valid & valid & usable, value)
