"""Metrics of predicted probabilities: of the positive class (..., n), or of each (..., n, k)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import (
    ArrayLike,
    float_dtype,
    loses_digits,
    on_host,
    take_along_last,
)
from jaxsvm._backend.choice import ops, xp
from jaxsvm._inputs.checks import Validity, as_labels, as_numbers, require
from jaxsvm.metrics._calls import evaluate, finish, specialise
from jaxsvm.metrics._docs import arguments
from jaxsvm.metrics._inputs import (
    Weights,
    check_class_scores,
    check_two_class_scores,
    has_class_axis,
    not_a_table,
)
from jaxsvm.metrics._sums import mean, mean_product

# Each row's probabilities must sum to 1 within this, which bfloat16 can still meet.
SUM_TOLERANCE = 0.02
MEANINGS = {"probability": "(..., n) for the positive class, or (..., n, k) for each class."}


def check_probabilities(
    y: ArrayLike,
    probability: ArrayLike,
    sample_weight: ArrayLike,
    classes: ArrayLike,
    pos_label: Any,
) -> tuple[Any, Any, Weights, bool]:
    """Returns the truth as a mask or as class indices, and whether each class has a column."""
    y, given = as_labels("y", not_a_table("y", y)), probability
    probability = as_numbers("probability", given)
    by_class = classes is not None or has_class_axis(y, "probability", probability)
    valid: Validity = True
    if by_class:
        truth, weights = check_class_scores(y, "probability", probability, sample_weight, classes)
        total = probability @ np.ones(probability.shape[-1], float_dtype(probability))
        valid &= require(
            weights.holds(abs(total - 1) <= SUM_TOLERANCE),
            "probability has rows that do not sum to 1",
        )
        in_range = (probability >= 0).all(axis=-1)
    else:
        not_a_table("probability", given)
        truth, weights = check_two_class_scores(
            y, "probability", probability, sample_weight, pos_label
        )
        in_range = (probability >= 0) & (probability <= 1)
    valid &= require(weights.holds(in_range), "probability must lie between 0 and 1")
    return truth, probability, weights._replace(valid=weights.valid & valid), by_class


def _log_loss(truth: Any, probability: Any, by_class: bool) -> Any:
    """-log P(true class). Nothing is clipped, so a certain mistake gives infinity."""
    if not by_class:
        return -xp.log(xp.abs(~truth - probability))
    return -xp.log(take_along_last(probability, truth[..., None])[..., 0])


def _brier_score(truth: Any, probability: Any, by_class: bool) -> Any:
    """The squared error of the positive class's probability, or summed over three or more."""
    if not by_class:
        return (probability - truth) ** 2
    columns = probability.shape[-1]
    error = probability - (truth[..., None] == np.arange(columns, dtype=np.int32))
    return mean_product(error, error, None) * (1 if columns == 2 else columns)


def _each_row(truth: Any, probability: Any, weight: Any, loss: Any, by_class: bool) -> Any:
    dtype = float_dtype(probability)
    # Narrowing first would round 1 - 1e-9 to certainty.
    probability = (
        probability if loses_digits(probability, dtype) else xp.asarray(probability, dtype)
    )
    if weight is not None and ops.compiled:
        # Whatever a row without weight holds could turn a gradient into NaN.
        probability = xp.where((weight[..., None] if by_class else weight) > 0, probability, 0.5)
    return xp.asarray(loss(truth, probability, by_class), dtype)


def row_losses(loss: Callable[..., Any], *given: Any) -> tuple[Any, Weights]:
    """Check the arguments of `log_loss`, and find a loss (..., n) for each row."""
    truth, probability, weights, by_class = check_probabilities(*given)
    weight = None if on_host(probability) else weights.values
    return evaluate(_each_row, truth, probability, weight, loss=loss, by_class=by_class), weights


def _mean_loss(
    loss: Callable[..., Any],
    y: ArrayLike,
    probability: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    classes: ArrayLike = None,
    pos_label: Any = None,
) -> Array:
    """The metric is its mean over the rows."""
    losses, weights = row_losses(loss, y, probability, sample_weight, classes, pos_label)
    return finish(weights.valid, evaluate(mean, losses, weights.values))


_described, _EXAMPLE = arguments(**MEANINGS), "[0, 1, 1], [0.1, 0.8, 0.5]"
log_loss = _described(specialise(_mean_loss, _log_loss, _EXAMPLE, "0.34"))
brier_score = _described(specialise(_mean_loss, _brier_score, _EXAMPLE, "0.10"))
ROW_LOSSES: dict[Any, Any] = {log_loss: _log_loss, brier_score: _brier_score}
