"""Intervals and tests in closed form: DeLong's for ROC AUC, and the corrected t-test."""

from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.arrays import ArrayLike, to_host
from jaxsvm._backend.choice import ops, xp
from jaxsvm._inputs.checks import as_numbers, check_fraction
from jaxsvm.metrics._calls import evaluate, finish, follows_input, sweep
from jaxsvm.metrics._docs import arguments
from jaxsvm.metrics._inputs import check_shapes, not_a_table
from jaxsvm.metrics._moments import Deviation, residual
from jaxsvm.metrics._ordering import order_by, tie_starts
from jaxsvm.metrics._sums import mean
from jaxsvm.metrics._sweep import Ranked, Sweep, check_scores, previous, rank, shares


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
        (share + ops.take_along(previous(share), start)) / 2
        for share in map(shares, Sweep.of(ranked))
    )
    return xp.where(ranked.in_order().positive, 1 - alarms, hits)


def _mean_and_error(placements: Array, ranked: Ranked) -> tuple[Array, Array]:
    """The AUC that placements average to in either class, and its standard error."""
    weight = placements.dtype.type(1) if ranked.weight is None else ranked.weight
    by_class = xp.stack([weight * ranked.positive, weight * ~ranked.positive], axis=-2)
    means, rows = mean(placements[..., None, :], by_class), ops.row_sum(by_class)
    variance = mean(xp.square(placements[..., None, :] - means[..., None]), by_class) / (rows - 1)
    return means[..., 0], xp.sqrt(xp.where(rows > 1, variance, xp.nan).sum(axis=-1))


def _delong_interval(ranked: Ranked, level: Array) -> Interval:
    ranked = ranked.in_order()
    auc, error = _mean_and_error(_placements(ranked), ranked)
    reach = -ops.special().ndtri((1 - level) / 2) * error
    return Interval(auc, xp.maximum(auc - reach, 0), xp.minimum(auc + reach, 1), error)


@arguments()
@follows_input
def delong_interval(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    level: ArrayLike = 0.95,
    pos_label: Any = None,
) -> Interval:
    """ROC AUC with the normal interval of DeLong et al. (1988). Weights repeat their rows.

    Example:
        >>> interval = delong_interval([0, 0, 1, 0, 1, 1], [1, 2, 3, 4, 5, 6])
        >>> print(f"{interval.estimate:.2f}, from {interval.low:.2f} to {interval.high:.2f}")
        0.89, from 0.58 to 1.00
    """
    level, valid = check_fraction("level", level, "(0, 1)")
    positive, score, weights = check_scores(y, score, sample_weight, pos_label)
    ranked = rank(positive, score, weights.values)
    return finish(weights.valid & valid, sweep(_delong_interval, ranked, level))


def _statistic(difference: Array, error: Array) -> Array:
    """Their ratio, where two models that never differ give 0."""
    return xp.where((difference == 0) & (error == 0), 0, difference / error)


def _delong_test(first: Ranked, second: Ranked) -> Comparison:
    def by_row(ranked: Ranked) -> Array:
        return ops.put_along(_placements(ranked), ranked.order.rows, ranked.order.shape[-1])

    difference, error = _mean_and_error(by_row(first) - by_row(second), first)
    statistic = _statistic(difference, error)
    return Comparison(difference, error, statistic, 2 * ops.special().ndtr(-xp.abs(statistic)))


@arguments(first="(..., n), one model's scores.", second="(..., n), the other's.")
@follows_input
def delong_test(
    y: ArrayLike,
    first: ArrayLike,
    second: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    pos_label: Any = None,
) -> Comparison:
    """DeLong's paired test that two sets of scores for the same rows have the same ROC AUC.

    Example:
        >>> test = delong_test([0, 0, 0, 1, 1, 1], [1, 2, 3, 4, 5, 6], [1, 2, 4, 3, 5, 6])
        >>> print(f"{test.difference:.2f}, p = {test.p_value:.2f}")
        0.11, p = 0.48
    """
    positive, first, weights = check_scores(y, first, sample_weight, pos_label)
    _, second, other = check_scores(y, second, sample_weight, pos_label)
    check_shapes(first=first.shape, second=second.shape)
    sides = [Ranked(positive, weights.values, order_by(score)) for score in (first, second)]
    return finish(weights.valid & other.valid, sweep(_delong_test, *sides))


def _corrected_t_test(differences: Array, test_size: Array) -> Comparison:
    splits = differences.shape[-1]
    head, tail, scaled, unit = Deviation.of(differences, None)
    variance = ops.row_sum(scaled * scaled) / (splits - 1)
    error = unit * xp.sqrt(variance * (1 / splits + test_size / (1 - test_size)))
    statistic = _statistic(head + tail, error)
    freedom, square, betainc = splits - 1.0, statistic**2, ops.special().betainc
    # Each form keeps its digits where its argument is far from 1.
    far = betainc(freedom / 2, 0.5, freedom / (freedom + square))
    near = 1 - betainc(0.5, freedom / 2, square / (freedom + square))
    return Comparison(head + tail, error, statistic, xp.where(square > 1, far, near))


@follows_input
def corrected_t_test(first: ArrayLike, second: ArrayLike, *, test_size: ArrayLike) -> Comparison:
    """Nadeau and Bengio's (2003) test of two models' scores on the same splits.

    Overlapping training rows make the scores agree more than independent ones would, so the
    variance of their mean is taken as (1 / splits + test rows / training rows) times theirs.

    Args:
        first: (..., splits), one model's score on each split.
        second: (..., splits), the other's.
        test_size: The share of the rows that each split holds out: 1 / k for k folds.

    Example:
        >>> test = corrected_t_test([0.9, 0.8, 0.9], [0.7, 0.7, 0.6], test_size=1 / 3)
        >>> print(f"{test.difference:.2f}, p = {test.p_value:.2f}")
        0.20, p = 0.16
    """
    first = to_host(as_numbers("first", not_a_table("first", first)))
    second = to_host(as_numbers("second", not_a_table("second", second)))
    check_shapes(first=first.shape, second=second.shape)
    if first.shape[-1] < 2:
        raise ValueError("The test needs scores from at least two splits")
    test_size, valid = check_fraction("test_size", test_size, "(0, 1)")
    return finish(valid, evaluate(_corrected_t_test, residual(first, second), test_size))
