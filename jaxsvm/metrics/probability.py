"""Metrics of predicted probabilities: of the positive class (..., n), or of each (..., n, k)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm.arrays import ArrayLike, float_dtype, loses_digits, namespace, row_sum, take_along_last
from jaxsvm.checks import as_labels, as_numbers, blank_unless, require
from jaxsvm.metrics.inputs import (
    Weights,
    check_class_scores,
    check_labels,
    check_shapes,
    has_class_axis,
    positive_masks,
)
from jaxsvm.metrics.sums import mean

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


def _surprise(truth: Any, probability: Any, by_class: bool) -> Any:
    """-log of the probability given to the true class."""
    xp = namespace(truth, probability)
    if not by_class:
        return -xp.log(xp.abs(~truth - probability))
    return -xp.log(take_along_last(probability, truth[..., None])[..., 0])


@jax.jit(static_argnums=2)
def _log_loss(truth: Array, probability: Array, by_class: bool, weight: Array | None) -> Array:
    return mean(_surprise(truth, probability.astype(float_dtype(probability)), by_class), weight)


_mean = jax.jit(mean)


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
    if loses_digits(probability, dtype) and namespace(truth) is np:
        # Narrowing first would round 1 - 1e-9 to certainty.
        with np.errstate(divide="ignore", invalid="ignore"):
            loss = _mean(_surprise(truth, probability, by_class).astype(dtype), weights.values)
    else:
        loss = _log_loss(truth, probability, by_class, weights.values)
    return blank_unless(weights.valid, loss)


@jax.jit(static_argnums=2)
def _brier(truth: Array, probability: Array, by_class: bool, weight: Array | None) -> Array:
    probability = probability.astype(float_dtype(probability))
    if not by_class:
        return mean(jnp.square(probability - truth), weight)
    columns = probability.shape[-1]
    squares = row_sum(jnp.square(probability - (truth[..., None] == jnp.arange(columns))))
    return mean(squares, weight) / (2 if columns == 2 else 1)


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
    return blank_unless(weights.valid, _brier(truth, probability, by_class, weights.values))
