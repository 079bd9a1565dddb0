"""Losses of a ranking, each a sum over all pairs or thresholds for the price of one sort."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.arrays import ArrayLike, is_traced, namespace, to_host
from jaxsvm._backend.choice import compiled_backend, ops
from jaxsvm._backend.compiling import run
from jaxsvm._inputs.checks import as_labels, blank_unless, is_numeric, require
from jaxsvm._inputs.labels import distinct_labels, label_range, to_codes
from jaxsvm.metrics._calls import follows_input
from jaxsvm.metrics._docs import arguments
from jaxsvm.metrics._inputs import (
    as_values,
    check_not_nan,
    check_not_negative,
    check_rows,
    not_a_table,
)
from jaxsvm.metrics._ordering import order_by, tie_starts
from jaxsvm.metrics._sums import ratio, to_unit_scale
from jaxsvm.metrics._sweep import check_scores
from jaxsvm.soft._inputs import make_finite, narrow_scores, nearest_to_zero
from jaxsvm.soft._pairs import violations
from jaxsvm.soft._rows import Rows, over_vectors, permute, score_at_weight, shares

_of_pairs = arguments(
    y="(..., n), two classes, or numbers that grade each row's relevance.",
    score="(..., n), finite, and higher for a more relevant row.",
    margin="The lead that a pair needs to cost nothing.",
)


def _centred(score: Array, weight: Array) -> Array:
    """Far from zero, taking the margin from a score would round it away."""
    return score - lax.stop_gradient(nearest_to_zero(score, weight > 0))


def _hinge(power: int, positive: Array, score: Array, weight: Array, margin: Array) -> Array:
    score = _centred(score, weight) - jnp.where(positive, margin, 0)
    score, positives, negatives = Rows.of(positive, score, weight)
    loss = violations(power, Rows(score, shares(positives), shares(negatives)), None)
    return jnp.where(negatives.any(), loss, jnp.nan)


def _graded_hinge(power: int, y: Array, score: Array, weight: Array, margin: Array) -> Array:
    rows, ends_tie = order_by(y)
    score, weight = make_finite(_centred(score, weight))[rows], to_unit_scale(weight)[0][rows]
    grade = ops.prefix_sum(ends_tie[::-1])[::-1] - 1
    pairs = ops.row_sum(weight * ops.after_zero(ops.prefix_sum(weight))[tie_starts(ends_tie)])
    # Each row enters twice: less the margin, as the upper one of a pair, and then as the lower.
    score, none = jnp.concatenate([score - margin, score]), jnp.zeros_like(weight)
    sides = jnp.concatenate([weight, none]), jnp.concatenate([none, weight])
    order = order_by(score).rows
    entries = Rows(*(permute(values, order) for values in (score, *sides)))
    return ratio(violations(power, entries, permute(jnp.tile(grade, 2), order)), pairs)


def _hinge_of_traced(power: int, y: Array, score: Array, weight: Array, margin: Array) -> Array:
    """Two classes take a third of the time that grades do, so look at which y holds."""
    low, high = label_range(lax.stop_gradient(y), weight > 0)
    return ops.cond(
        ((y != low) & (y != high) & (weight > 0)).any(),
        lambda: _graded_hinge(power, y, score, weight, margin),
        lambda: _hinge(power, y > low, score, weight, margin),
    )


def _area_under_min(rates: bool, positive: Array, score: Array, weight: Array) -> Array:
    score, positives, negatives = Rows.of(positive, score, weight)
    if rates:
        positives, negatives = shares(positives), shares(negatives)
    # FP is the smaller above the threshold where the two cross, and FN below it. There, as much
    # weight is predicted positive as is so.
    weight, level = positives + negatives, ops.row_sum(positives)
    distance = score - score_at_weight(score, weight, level)
    above, at = (ops.row_sum(jnp.where(rows, weight, 0)) for rows in (distance > 0, distance == 0))
    share_at = jnp.clip((level - above) / at, 0, 1)
    predicted = lax.stop_gradient(jnp.where(distance == 0, share_at, distance > 0))
    errors = negatives * predicted - positives * (1 - predicted)
    area = ops.row_sum(errors * jnp.nan_to_num(distance))
    return jnp.where(at > 0, area, jnp.nan)


def _loss(summary: Callable[..., Array], option: Any, checked: Any, *settings: Any) -> Array:
    truth, score, weights = checked
    finite = weights.holds(namespace(score).isfinite(score))
    valid = weights.valid & require(finite, "score has infinite values")
    score = narrow_scores(score, weights.values)
    arrays = (truth,), score, weights.values, *settings
    loss = run(compiled_backend(), over_vectors, *arrays, summary=summary, option=option)
    return blank_unless(valid, loss)


def _pairwise(
    power: int, y: Any, score: Any, sample_weight: Any, margin: Any, pos_label: Any
) -> Array:
    margin, valid = check_not_negative("margin", margin)
    y = to_host(as_labels("y", not_a_table("y", y)))
    graded = pos_label is None and is_numeric(y) and y.dtype != bool
    if graded and (is_traced(y) or distinct_labels(y).size > 2):
        score = as_values("score", not_a_table("score", score))
        weights = check_rows(sample_weight, y=y.shape, score=score.shape)
        valid &= check_not_nan("y", y, weights) & check_not_nan("score", score, weights)
        summary = _hinge_of_traced if is_traced(y) else _graded_hinge
        # Only the order of the grades matters, and 32 bits hold that.
        grade = y if is_traced(y) else to_codes(y)[0].astype(np.int32)
        return blank_unless(valid, _loss(summary, power, (grade, score, weights), margin))
    checked = check_scores(y, score, sample_weight, pos_label)
    return blank_unless(valid, _loss(_hinge, power, checked, margin))


@_of_pairs
@follows_input
def pairwise_hinge(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    margin: ArrayLike = 1.0,
    pos_label: Any = None,
) -> Array:
    """The mean of max(0, margin - (s_i - s_j)) over the pairs of rows with y_i > y_j.

    For two classes and a margin of 1 it is at least 1 - ROC AUC. It is NaN if y is constant.

    Example:
        >>> float(pairwise_hinge([0, 1, 0, 1], [0.0, 1.0, 2.0, 3.0]))
        0.5
    """
    return _pairwise(1, y, score, sample_weight, margin, pos_label)


@_of_pairs
@follows_input
def pairwise_squared_hinge(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    margin: ArrayLike = 1.0,
    pos_label: Any = None,
) -> Array:
    """`pairwise_hinge` with each pair's loss squared.

    Example:
        >>> float(pairwise_squared_hinge([0, 1, 0, 1], [0.0, 1.0, 2.0, 3.0]))
        1.0
    """
    return _pairwise(2, y, score, sample_weight, margin, pos_label)


@arguments(rates="Whether FP and FN are shares of their classes, or else total weights.")
@follows_input
def area_under_min(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    rates: bool = True,
    pos_label: Any = None,
) -> Array:
    """The AUM of Hillman and Hocking (2023): the integral of min(FP, FN) over the threshold.

    It is zero when no negative outscores a positive, and grows in proportion to the scores' scale.

    Example:
        >>> float(area_under_min([0, 1, 0, 1], [0.0, 1.0, 2.0, 3.0]))
        0.5
    """
    return _loss(_area_under_min, bool(rates), check_scores(y, score, sample_weight, pos_label))
