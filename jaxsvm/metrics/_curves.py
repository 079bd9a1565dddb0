"""ROC and precision-recall curves, and the choice of a threshold on them.

A row is predicted positive when its score is at least the threshold.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import (
    ArrayLike,
    is_traced,
    on_host,
    to_device,
    to_host,
)
from jaxsvm._backend.choice import ops, xp
from jaxsvm._inputs.checks import Validity, blank_unless, check_fraction
from jaxsvm.metrics import _counts as counts
from jaxsvm.metrics._calls import evaluate, follows_input, sweep
from jaxsvm.metrics._classification import check_beta
from jaxsvm.metrics._docs import arguments
from jaxsvm.metrics._inputs import check_not_negative
from jaxsvm.metrics._ordering import order_by, tie_starts
from jaxsvm.metrics._sums import as_floats, ratio
from jaxsvm.metrics._sweep import Ranked, Sweep, check_scores, previous, shares

Curve = TypeVar("Curve", "RocCurve", "PrCurve")

# A rate that meets its bound exactly may miss it by this many roundings, and so may two equal F
# scores each other.
BOUND_ROUNDINGS, F_ROUNDINGS = 2, 4
_described = arguments(
    false_positive_cost="What a negative row that is predicted positive costs.",
    false_negative_cost="What a positive row that is missed costs.",
    max_fpr="The highest false positive rate that is allowed.",
    min_precision="The lowest precision that is allowed.",
)


def _trim(curve: Curve) -> Curve:
    if is_traced(curve) or np.ndim(curve[-1]):
        raise ValueError("Only one concrete curve can be trimmed: index a batch, outside jit")
    size = max(int(curve[-1]), 0)
    first, second, thresholds = (to_host(values)[:size] for values in curve[:-1])
    return type(curve)(first, second, thresholds, curve[-1])


class RocCurve(NamedTuple):
    """Operating points (..., n + 1) as the threshold falls. Those past `size` repeat the last."""

    false_positive_rate: Any
    true_positive_rate: Any
    thresholds: Any
    size: Array

    def trim(self) -> "RocCurve":
        """The curve without its padding, as NumPy arrays."""
        return _trim(self)


class PrCurve(NamedTuple):
    """Operating points (..., n + 1) as the threshold falls. Those past `size` repeat the last."""

    precision: Any
    recall: Any
    thresholds: Any
    size: Array

    def trim(self) -> "PrCurve":
        """The curve without its padding, as NumPy arrays."""
        return _trim(self)


class OperatingPoint(NamedTuple):
    """A chosen threshold and its rates. All are NaN if no threshold qualifies."""

    threshold: Any
    true_positive_rate: Array
    false_positive_rate: Array
    precision: Array


class _Points(NamedTuple):
    """Totals (..., n + 1), the row whose score is each threshold, and how many are real."""

    hits: Array
    alarms: Array
    rows: Array
    size: Array

    @classmethod
    def of(cls, ranked: Ranked) -> "_Points":
        ordered, (rows, is_point) = ranked.in_order(), ranked.order
        if ordered.weight is not None:
            # A score makes a point only if one of its rows has weight.
            seen = ops.prefix_sum(ordered.weight > 0)
            is_point = is_point & (seen > ops.take_along(previous(seen), tie_starts(is_point)))
        ranks, slot = xp.arange(rows.shape[-1], dtype=np.int32), ops.prefix_sum(is_point)
        ends = ops.put_along(ranks, slot * is_point, ranks.size + 1)[..., 1:]
        ends = xp.where(ranks < slot[..., -1:], ends, ends.max(axis=-1, keepdims=True))
        hits, alarms = map(ops.after_zero, Sweep.of(ordered, ends))
        if ordered.weight is not None:
            # Rounding may leave a running total of floats a hair below the one before.
            hits, alarms = ops.running_max(hits), ops.running_max(alarms)
        rows = ops.take_along(rows, ends)
        rows = xp.broadcast_to(xp.concatenate([rows[..., :1], rows], axis=-1), hits.shape)
        return cls(hits, alarms, rows, xp.broadcast_to(slot[..., -1] + 1, hits.shape[:-1]))

    def tally(self) -> counts.Counts:
        hits, alarms = self.hits, self.alarms
        parts = hits, alarms, hits[..., -1:] - hits, alarms[..., -1:] - alarms
        return counts.Counts(*map(as_floats, parts))


def _look_up(score: Any, rows: Any, point: Any) -> Any:
    taken = ops.take_along(score, rows)
    taken = taken if jnp.issubdtype(taken.dtype, jnp.floating) else taken.astype(float)
    first = taken[..., :1]
    unreached = xp.where(first == np.inf, np.nan, np.inf)
    first = xp.where(point > 0, first, xp.where(point == 0, unreached, np.nan))
    return ops.set(taken, np.s_[..., :1], first.astype(taken.dtype))


def _thresholds(score: Any, rows: Any, point: Any) -> Any:
    """The scores of `rows`, of which the first is at this point of the curve, or at none for -1.

    Point 0 has a threshold that no score reaches. Scores on the host stay there, with every digit.
    """
    if on_host(score):
        rows, point = to_host(rows), to_host(point)
    return evaluate(_look_up, score, rows, point)


def _roc(ranked: Ranked) -> tuple[Array, Array, Array, Array]:
    hits, alarms, rows, size = _Points.of(ranked)
    return shares(alarms), shares(hits), rows, size


def _pr(ranked: Ranked) -> tuple[Array, Array, Array, Array]:
    hits, alarms, rows, size = _Points.of(ranked)
    return ops.set(ratio(hits, hits + alarms), np.s_[..., 0], 1), shares(hits), rows, size


def _curve(summary: Callable[..., Any], *given: Any) -> tuple[Any, Any, Any, Array]:
    positive, score, weights = check_scores(*given)
    *rates, rows, size = sweep(summary, Ranked(positive, weights.values, order_by(score)))
    first, second = map(to_host if on_host(positive, score, weights.values) else to_device, rates)
    return blank_unless(
        weights.valid, (first, second, _thresholds(score, rows, 0), to_device(size))
    )


@_described
@follows_input
def roc_curve(
    y: ArrayLike, score: ArrayLike, sample_weight: ArrayLike = None, *, pos_label: Any = None
) -> RocCurve:
    """A point for each distinct score, after (0, 0) at a threshold of infinity.

    Example:
        >>> curve = roc_curve([0, 1, 1], [0.25, 0.25, 0.5]).trim()
        >>> curve.true_positive_rate.tolist(), curve.thresholds.tolist()
        ([0.0, 0.5, 1.0], [inf, 0.5, 0.25])
    """
    return RocCurve(*_curve(_roc, y, score, sample_weight, pos_label))


@_described
@follows_input
def pr_curve(
    y: ArrayLike, score: ArrayLike, sample_weight: ArrayLike = None, *, pos_label: Any = None
) -> PrCurve:
    """A point for each distinct score, after one at recall 0 whose precision is 1 by convention.

    Example:
        >>> curve = pr_curve([1, 0, 1], [0.25, 0.5, 0.75]).trim()
        >>> curve.recall.tolist(), curve.precision[:3].tolist()
        ([0.0, 0.5, 0.5, 1.0], [1.0, 1.0, 0.5])
    """
    return PrCurve(*_curve(_pr, y, score, sample_weight, pos_label))


def _best_point(points: _Points, merit: Array, allowed: Array, roundings: int = 0) -> Any:
    """The highest allowed threshold of the greatest merit: its row, its number and its rates."""
    merit = xp.where(allowed, merit, -np.inf)
    best = merit.max(axis=-1, keepdims=True)
    index = xp.argmax(merit >= best * (1 - _slack(roundings, merit)), axis=-1, keepdims=True)
    tally = counts.Counts(*(ops.take_along(count, index) for count in points.tally()))
    rates = counts.recall(tally), counts.false_positive_rate(tally), counts.precision(tally)
    found = best > -np.inf
    blanked = (xp.where(found, rate, np.nan)[..., 0] for rate in rates)
    return ops.take_along(points.rows, index), xp.where(found, index, -1), *blanked


def _slack(roundings: int, values: Array) -> float:
    return roundings * float(jnp.finfo(values.dtype).eps)


def _by_f(ranked: Ranked, beta: Array) -> Any:
    points = _Points.of(ranked)
    # With a beta of 0, the point that predicts nothing has no F score.
    merit = counts.f_score(points.tally(), beta)
    return _best_point(points, merit, (points.hits[..., -1:] > 0) & (merit >= 0), F_ROUNDINGS)


def _by_cost(ranked: Ranked, alarm_cost: Array, miss_cost: Array) -> Any:
    points = _Points.of(ranked)
    _, fp, fn, _ = points.tally()
    return _best_point(points, -(alarm_cost * fp + miss_cost * fn), points.size[..., None] > 1)


def _within_bound(points: _Points, lesser: Array, greater: Array, defined: Array) -> Any:
    """The most hits under a bound on a rate. That comes as two products, as a GPU divides badly."""
    allowed = (lesser <= greater * (1 + _slack(BOUND_ROUNDINGS, greater))) & defined
    return _best_point(points, as_floats(points.hits), allowed & (points.hits[..., -1:] > 0))


def _by_fpr(ranked: Ranked, most: Array) -> Any:
    points = _Points.of(ranked)
    alarms = as_floats(points.alarms)
    return _within_bound(points, alarms, most * alarms[..., -1:], alarms[..., -1:] > 0)


def _by_precision(ranked: Ranked, least: Array) -> Any:
    points = _Points.of(ranked)
    tp, fp, _, _ = points.tally()
    return _within_bound(points, least * (tp + fp), tp, tp + fp > 0)


def _choose(
    summary: Callable[..., Any], given: tuple[Any, ...], *settings: tuple[Any, Validity]
) -> OperatingPoint:
    positive, score, weights = check_scores(*given)
    valid = weights.valid
    for _, valid_setting in settings:
        valid &= valid_setting
    ranked = Ranked(positive, weights.values, order_by(score))
    row, point, *rates = sweep(summary, ranked, *(value for value, _ in settings))
    threshold = _thresholds(score, row, point)[..., 0][()]
    return blank_unless(valid, OperatingPoint(threshold, *map(to_device, rates)))


@_described
@follows_input
def best_f_threshold(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    beta: ArrayLike = 1.0,
    pos_label: Any = None,
) -> OperatingPoint:
    """The threshold with the highest F score.

    Example:
        >>> y, score = [0, 1, 0, 1], [0.2, 0.4, 0.6, 0.8]
        >>> float(best_f_threshold(y, score).threshold)
        0.4
    """
    return _choose(_by_f, (y, score, sample_weight, pos_label), check_beta(beta))


@_described
@follows_input
def least_cost_threshold(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    false_positive_cost: ArrayLike = 1.0,
    false_negative_cost: ArrayLike = 1.0,
    pos_label: Any = None,
) -> OperatingPoint:
    """The threshold at which the errors cost least. With equal costs, the most accurate one.

    Example:
        >>> y, score = [0, 1, 0, 1], [0.2, 0.4, 0.6, 0.8]
        >>> float(least_cost_threshold(y, score, false_positive_cost=3).threshold)
        0.8
    """
    return _choose(
        _by_cost,
        (y, score, sample_weight, pos_label),
        check_not_negative("false_positive_cost", false_positive_cost),
        check_not_negative("false_negative_cost", false_negative_cost),
    )


@_described
@follows_input
def threshold_at_fpr(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    max_fpr: ArrayLike,
    pos_label: Any = None,
) -> OperatingPoint:
    """The threshold with the highest recall whose false positive rate is at most `max_fpr`.

    Example:
        >>> y, score = [0, 1, 0, 1], [0.2, 0.4, 0.6, 0.8]
        >>> float(threshold_at_fpr(y, score, max_fpr=0.5).threshold)
        0.4
    """
    bound = check_fraction("max_fpr", max_fpr, "[0, 1]")
    return _choose(_by_fpr, (y, score, sample_weight, pos_label), bound)


@_described
@follows_input
def threshold_at_precision(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    min_precision: ArrayLike,
    pos_label: Any = None,
) -> OperatingPoint:
    """The threshold with the highest recall whose precision is at least `min_precision`.

    Example:
        >>> y, score = [0, 1, 0, 1], [0.2, 0.4, 0.6, 0.8]
        >>> float(threshold_at_precision(y, score, min_precision=0.9).threshold)
        0.8
    """
    bound = check_fraction("min_precision", min_precision, "[0, 1]")
    return _choose(_by_precision, (y, score, sample_weight, pos_label), bound)
