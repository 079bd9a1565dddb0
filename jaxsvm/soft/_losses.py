"""Losses of a ranking, each a sum over all pairs or thresholds for the price of one sort."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.arrays import ArrayLike, namespace
from jaxsvm._backend.choice import compiled_backend, ops
from jaxsvm._backend.compiling import run
from jaxsvm._inputs.checks import blank_unless, require
from jaxsvm.metrics._calls import follows_input
from jaxsvm.metrics._inputs import check_not_negative
from jaxsvm.metrics._ordering import find_ties, tie_ends, tie_starts
from jaxsvm.metrics._sweep import check_scores
from jaxsvm.soft._inputs import narrow_scores, nearest_to_zero
from jaxsvm.soft._rows import Rows, over_vectors, score_at_weight, shares


def _excesses(score: Array, weight: Array, wanted: Array) -> list[Array]:
    """Σ_j weight_j · max(0, s_j - s_i)^k for k = 0, 1, 2, down to the last `wanted` row.

    Each grows from one rank to the next by terms that are all positive, so nothing cancels.
    """
    running = ops.after_zero(ops.prefix_sum(weight))
    ranks = jnp.arange(score.size, dtype=jnp.int32)
    # A gap that no pair spans may be wide enough to overflow.
    spanned = (running[:-1] > 0) & (ranks <= jnp.where(wanted, ranks, 0).max())
    gap = jnp.where(spanned, jnp.roll(score, 1) - score, 0)
    rise = running[:-1] * gap
    linear = ops.prefix_sum(rise)
    ties = find_ties(score)
    # A pair at the hinge's corner takes the mean of the slopes on either side.
    count = (running[tie_starts(ties)] + running[tie_ends(ties) + 1]) / 2
    return [count, linear, ops.prefix_sum(gap * (2 * linear - rise))]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _violations(power: int, rows: Rows) -> Array:
    """The weighted sum of max(0, negative's score - positive's score)^power over all pairs."""
    return _violations_forward(power, rows)[0]


def _violations_forward(power: int, rows: Rows) -> tuple[Array, Rows]:
    score, positives, negatives = rows
    above = _excesses(score, negatives, positives > 0)
    below = [sums[::-1] for sums in _excesses(-score[::-1], positives[::-1], negatives[::-1] > 0)]
    slope = power * (negatives * below[power - 1] - positives * above[power - 1])
    return ops.row_sum(positives * above[power]), Rows(slope, above[power], below[power])


def _violations_backward(power: int, slopes: Rows, pull: Array) -> tuple[Rows]:
    return (Rows(*(pull * slope for slope in slopes)),)


_violations.defvjp(_violations_forward, _violations_backward)


def _hinge(power: int, positive: Array, score: Array, weight: Array, margin: Array) -> Array:
    # Far from zero, taking the margin from a score would round it away.
    score -= lax.stop_gradient(nearest_to_zero(score, weight > 0))
    score -= jnp.where(positive, margin, 0)
    score, positives, negatives = Rows.of(positive, score, weight)
    loss = _violations(power, Rows(score, shares(positives), shares(negatives)))
    return jnp.where(negatives.any(), loss, jnp.nan)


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


def _loss(summary: Callable[..., Array], option: Any, arguments: Any, *settings: Any) -> Array:
    positive, score, weights = check_scores(*arguments)
    finite = weights.holds(namespace(score).isfinite(score))
    valid = weights.valid & require(finite, "score has infinite values")
    score = narrow_scores(score, weights.values)
    arrays = (positive,), score, weights.values, *settings
    loss = run(compiled_backend(), over_vectors, *arrays, summary=summary, option=option)
    return blank_unless(valid, loss)


@follows_input
def pairwise_hinge(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    margin: ArrayLike = 1.0,
    pos_label: Any = None,
) -> Array:
    """The mean of max(0, margin - (positive's score - negative's score)) over all such pairs.

    With a margin of 1 it is at least 1 - ROC AUC. It is NaN without both classes.

    Example:
        >>> float(pairwise_hinge([0, 1, 0, 1], [0.0, 1.0, 2.0, 3.0]))
        0.5
    """
    margin, valid = check_not_negative("margin", margin)
    return blank_unless(valid, _loss(_hinge, 1, (y, score, sample_weight, pos_label), margin))


@follows_input
def pairwise_squared_hinge(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    margin: ArrayLike = 1.0,
    pos_label: Any = None,
) -> Array:
    """`pairwise_hinge` with each pair's loss squared."""
    margin, valid = check_not_negative("margin", margin)
    return blank_unless(valid, _loss(_hinge, 2, (y, score, sample_weight, pos_label), margin))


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

    FP and FN are shares of their classes, or with `rates=False` total weights. It is zero when no
    negative outscores a positive, and it grows in proportion to the scores' scale.
    """
    return _loss(_area_under_min, bool(rates), (y, score, sample_weight, pos_label))
