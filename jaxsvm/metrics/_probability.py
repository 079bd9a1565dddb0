"""Metrics of predicted probabilities: of the positive class (..., n), or of each (..., n, k)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import (
    ArrayLike,
    float_dtype,
    loses_digits,
    namespace,
    on_host,
    take_along_last,
)
from jaxsvm._inputs.checks import as_labels, as_numbers, blank_unless, require
from jaxsvm.metrics._inputs import (
    Weights,
    check_class_scores,
    check_labels,
    check_shapes,
    has_class_axis,
    positive_masks,
)
from jaxsvm.metrics._plain_calls import as_result, evaluate
from jaxsvm.metrics._sums import mean, mean_product

# Each row's probabilities must sum to 1 within this, which bfloat16 can still meet.
SUM_TOLERANCE = 0.02


def _check(
    y: ArrayLike,
    probability: ArrayLike,
    sample_weight: ArrayLike,
    classes: ArrayLike,
    pos_label: Any,
) -> tuple[Any, Any, Weights, bool]:
    """Returns the truth as a mask or as class indices, and whether each class has a column."""
    y, probability = as_labels("y", y), as_numbers("probability", probability)
    by_class = classes is not None or has_class_axis(y, "probability", probability)
    if by_class:
        truth, weights = check_class_scores(y, "probability", probability, sample_weight, classes)
        total = probability @ np.ones(probability.shape[-1], float_dtype(probability))
        valid = require(
            weights.holds(abs(total - 1) <= SUM_TOLERANCE),
            "probability has rows that do not sum to 1",
        )
        in_range = (probability >= 0).all(axis=-1)
    else:
        (y,), weights = check_labels(sample_weight, y=y)
        check_shapes(y=y.shape, probability=probability.shape)
        (truth,), valid = positive_masks([y], weights, pos_label)
        in_range = (probability >= 0) & (probability <= 1)
    valid &= require(weights.holds(in_range), "probability must lie between 0 and 1")
    return truth, probability, weights._replace(valid=weights.valid & valid), by_class


def _fill_absent(probability: Any, weight: Any, by_class: bool) -> Any:
    """Replace the rows without weight, which could otherwise turn a gradient into NaN."""
    if weight is None or on_host(probability):
        return probability
    return jnp.where((weight[..., None] if by_class else weight) > 0, probability, 0.5)


def _surprise(truth: Any, probability: Any, by_class: bool) -> Any:
    """-log of the probability given to the true class."""
    xp = namespace(truth, probability)
    if not by_class:
        return -xp.log(xp.abs(~truth - probability))
    return -xp.log(take_along_last(probability, truth[..., None])[..., 0])


def _log_loss(truth: Any, probability: Any, weight: Any, by_class: bool) -> Any:
    probability = _fill_absent(probability.astype(float_dtype(probability)), weight, by_class)
    return mean(_surprise(truth, probability, by_class), weight)


def log_loss(
    y: ArrayLike,
    probability: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    classes: ArrayLike = None,
    pos_label: Any = None,
) -> Array:
    """The mean of -log P(true class). Nothing is clipped, so a certain mistake gives infinity."""
    truth, probability, weights, by_class = _check(
        y, probability, sample_weight, classes, pos_label
    )
    dtype = float_dtype(probability)
    if loses_digits(probability, dtype) and on_host(truth):
        # Narrowing first would round 1 - 1e-9 to certainty.
        surprise = evaluate(_surprise, truth, probability, by_class=by_class)
        loss = evaluate(mean, surprise.astype(dtype), weights.values)
    else:
        loss = evaluate(_log_loss, truth, probability, weights.values, by_class=by_class)
    return blank_unless(weights.valid, as_result(loss))


def _brier(truth: Any, probability: Any, weight: Any, by_class: bool) -> Any:
    probability = _fill_absent(probability.astype(float_dtype(probability)), weight, by_class)
    if not by_class:
        return mean((probability - truth) ** 2, weight)
    columns = probability.shape[-1]
    error = probability - (truth[..., None] == np.arange(columns, dtype=np.int32))
    return mean(mean_product(error, error, None), weight) * (1 if columns == 2 else columns)


def brier_score(
    y: ArrayLike,
    probability: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    classes: ArrayLike = None,
    pos_label: Any = None,
) -> Array:
    """The mean squared error of the positive class's probability, or summed over three or more."""
    truth, probability, weights, by_class = _check(
        y, probability, sample_weight, classes, pos_label
    )
    score = evaluate(_brier, truth, probability, weights.values, by_class=by_class)
    return blank_unless(weights.valid, as_result(score))
