"""Intervals and tests in closed form: DeLong's for ROC AUC, and the corrected t-test."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betainc, ndtr, ndtri

from jaxsvm._backend.arrays import ArrayLike, invert, map_leading, on_host
from jaxsvm._backend.choice import ops
from jaxsvm._inputs.checks import as_numbers, blank_unless, check_fraction
from jaxsvm.metrics._inputs import check_shapes
from jaxsvm.metrics._moments import Deviation, residual
from jaxsvm.metrics._ordering import order_by, tie_starts
from jaxsvm.metrics._plain_calls import bucket
from jaxsvm.metrics._sums import mean
from jaxsvm.metrics._sweep import Ranked, Sweep, check_scores, rank, summarise


class Interval(NamedTuple):
    """An estimate with its confidence interval."""

    estimate: Array
    low: Array
    high: Array
    standard_error: Array


class Comparison(NamedTuple):
    """The first model's score less the second's, and a two-sided test that it is zero."""

    difference: Array
    standard_error: Array
    statistic: Array
    p_value: Array


def _placements(ranked: Ranked) -> Array:
    """For each rank, the share of the other class that it is rightly ordered against."""
    start = tie_starts(ranked.order.ends_tie)
    hits, alarms = (
        (totals / totals[-1] + jnp.pad(totals, (1, 0))[start] / totals[-1]) / 2
        for totals in Sweep.of(ranked)
    )
    return jnp.where(ranked.in_order().positive, 1 - alarms, hits)


def _mean_and_error(placements: Array, ranked: Ranked) -> tuple[Array, Array]:
    """The AUC that placements average to in either class, and its standard error."""
    positive, weight, _, _ = ranked
    weight = ranked.is_real().astype(placements.dtype) if weight is None else weight
    by_class = jnp.stack([jnp.where(positive, weight, 0), jnp.where(positive, 0, weight)])
    means, rows = mean(placements, by_class), ops.row_sum(by_class)
    variance = mean(jnp.square(placements - means[:, None]), by_class) / (rows - 1)
    return means[0], jnp.sqrt(jnp.where(rows > 1, variance, jnp.nan).sum())


def _delong_interval(ranked: Ranked, level: Array) -> Interval:
    ranked = ranked.in_order()
    auc, error = _mean_and_error(_placements(ranked), ranked)
    reach = -ndtri((1 - level) / 2) * error
    return Interval(auc, jnp.maximum(auc - reach, 0), jnp.minimum(auc + reach, 1), error)


def delong_interval(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    level: ArrayLike = 0.95,
    pos_label: Any = None,
) -> Interval:
    """ROC AUC with DeLong's normal interval, from one sort. Weights count as repeated rows."""
    level, valid = check_fraction("level", level, "(0, 1)")
    positive, score, weights = check_scores(y, score, sample_weight, pos_label)
    ranked = rank(positive, score, weights.values)
    return summarise(_delong_interval, ranked, weights.valid & valid, level)


def _statistic(difference: Array, error: Array) -> Array:
    """Their ratio, where two models that never differ give 0."""
    return jnp.where((difference == 0) & (error == 0), 0, difference / error)


@jax.jit
def _delong_test(first: Ranked, second: Ranked) -> Comparison:
    def by_row(ranked: Ranked) -> Array:
        return _placements(ranked)[invert(ranked.order.rows)]

    gain = map_leading(by_row, first) - map_leading(by_row, second)
    difference, error = map_leading(lambda vectors: _mean_and_error(*vectors), (gain, first))
    statistic = _statistic(difference, error)
    return Comparison(difference, error, statistic, 2 * ndtr(-jnp.abs(statistic)))


def delong_test(
    y: ArrayLike,
    first: ArrayLike,
    second: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    pos_label: Any = None,
) -> Comparison:
    """DeLong's paired test that two sets of scores for the same rows have the same ROC AUC."""
    positive, first, weights = check_scores(y, first, sample_weight, pos_label)
    _, second, other = check_scores(y, second, sample_weight, pos_label)
    check_shapes(first=first.shape, second=second.shape)
    sides = [Ranked(positive, weights.values, order_by(score)) for score in (first, second)]
    if on_host(*jax.tree.leaves(sides)):
        length = bucket(*jax.tree.leaves(sides))
        sides = [side.padded(length) for side in sides]
    return blank_unless(weights.valid & other.valid, _delong_test(*sides))


@jax.jit
def _corrected_t_test(differences: Array, test_size: Array) -> Comparison:
    splits = differences.shape[-1]
    head, tail, scaled, unit = Deviation.of(differences, None)
    variance = ops.row_sum(scaled * scaled) / (splits - 1)
    error = unit * jnp.sqrt(variance * (1 / splits + test_size / (1 - test_size)))
    statistic = _statistic(head + tail, error)
    freedom, square = splits - 1.0, statistic**2
    # Each form keeps its digits where its argument is far from 1.
    far = betainc(freedom / 2, 0.5, freedom / (freedom + square))
    near = 1 - betainc(0.5, freedom / 2, square / (freedom + square))
    return Comparison(head + tail, error, statistic, jnp.where(square > 1, far, near))


def corrected_t_test(first: ArrayLike, second: ArrayLike, *, test_size: ArrayLike) -> Comparison:
    """Nadeau and Bengio's test for two models' scores (..., splits) on the same splits.

    Overlapping training parts make the scores agree more than independent ones would, so the
    variance of their mean is taken as (1 / splits + test rows / training rows) times theirs.
    `test_size` is the share of the rows that each split holds out: 1 / k for k folds.
    """
    first, second = as_numbers("first", first), as_numbers("second", second)
    check_shapes(first=first.shape, second=second.shape)
    if first.shape[-1] < 2:
        raise ValueError("The test needs scores from at least two splits")
    test_size, valid = check_fraction("test_size", test_size, "(0, 1)")
    return blank_unless(valid, _corrected_t_test(residual(first, second), test_size))
