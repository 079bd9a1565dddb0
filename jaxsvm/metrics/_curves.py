"""ROC and precision-recall curves, and the choice of a threshold on them.

A row is predicted positive when its score is at least the threshold.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.arrays import ArrayLike, as_array, is_traced, namespace, take_along_last
from jaxsvm._backend.choice import ops
from jaxsvm._inputs.checks import Validity, as_scalar, check_fraction, require
from jaxsvm.metrics import _counts as counts
from jaxsvm.metrics._classification import check_beta
from jaxsvm.metrics._ordering import order_by, tie_starts
from jaxsvm.metrics._plain_calls import evaluate
from jaxsvm.metrics._sums import divide
from jaxsvm.metrics._sweep import Ranked, Sweep, check_scores, summarise

Curve = TypeVar("Curve", "RocCurve", "PrCurve")

# A rate that meets its bound exactly may miss it by this many roundings.
BOUND_ROUNDINGS = 2


def _trim(curve: Curve) -> Curve:
    if is_traced(curve) or np.ndim(curve[-1]):
        raise ValueError("Only one concrete curve can be trimmed: index a batch, outside jit")
    size = max(int(curve[-1]), 0)
    first, second, thresholds = (as_array(values)[:size] for values in curve[:-1])
    return type(curve)(first, second, thresholds, curve[-1])


class RocCurve(NamedTuple):
    """Operating points (..., n + 1) as the threshold falls. Those past `size` repeat the last."""

    false_positive_rate: Any
    true_positive_rate: Any
    thresholds: Any
    size: Array

    def trim(self) -> "RocCurve":
        """The curve without its padding, as NumPy views."""
        return _trim(self)


class PrCurve(NamedTuple):
    """Operating points (..., n + 1) as the threshold falls. Those past `size` repeat the last."""

    precision: Any
    recall: Any
    thresholds: Any
    size: Array

    def trim(self) -> "PrCurve":
        """The curve without its padding, as NumPy views."""
        return _trim(self)


class OperatingPoint(NamedTuple):
    """A chosen threshold and its rates. All are NaN if no threshold qualifies."""

    threshold: Any
    true_positive_rate: Array
    false_positive_rate: Array
    precision: Array


class _Points(NamedTuple):
    """Counts (n + 1,), the row whose score is each threshold, and the number of real points."""

    tally: counts.Counts
    rows: Array
    size: Array


def _points(ranked: Ranked) -> _Points:
    weight, is_point = ranked.in_order().weight, ranked.order.ends_tie & ranked.is_real()
    if weight is not None:
        seen = ops.prefix_sum(weight > 0)
        is_point &= seen > (seen - (weight > 0))[tie_starts(ranked.order.ends_tie)]
    ranks = jnp.arange(is_point.size, dtype=jnp.int32)
    slot = ops.prefix_sum(is_point)
    last = jnp.full(ranks.size, jnp.where(is_point, ranks, 0).max())
    ends = last.at[jnp.where(is_point, slot - 1, ranks.size)].set(ranks, mode="drop")

    def at_points(totals: Array) -> Array:
        totals = jnp.pad(totals[ends], (1, 0))
        # Rounding may leave a running total of floats a hair below the one before.
        return totals if weight is None else lax.cummax(totals)

    hits, alarms = (at_points(totals) for totals in Sweep.of(ranked))
    tally = counts.Counts(hits, alarms, hits[-1] - hits, alarms[-1] - alarms)
    rows = jnp.pad(ranked.order.rows[ends], (1, 0), mode="edge")
    return _Points(tally, rows, slot[-1] + 1)


def _thresholds(score: Any, rows: Any, unreached: Any) -> Any:
    """The scores of `rows`, or NaN for -1. The first may be a threshold that no score reaches.

    Scores on the host stay in NumPy, with every digit.
    """
    xp = namespace(score, rows)
    taken = score.take(rows) if xp is np and score.ndim == 1 else take_along_last(score, rows)
    taken = taken if jnp.issubdtype(taken.dtype, jnp.floating) else taken.astype(float)
    first = taken[..., :1]
    first = xp.where(unreached, xp.where(first == xp.inf, xp.nan, xp.inf), first)
    if xp is jnp:
        return jnp.where(rows >= 0, taken.at[..., :1].set(first), jnp.nan)
    # Concrete faults have been raised, so only a lone threshold can be missing.
    taken[..., :1] = np.where(rows[..., :1] >= 0, first, np.nan)
    return taken


def _roc(ranked: Ranked) -> tuple[Array, Array, Array, Array]:
    tally, rows, size = _points(ranked)
    tpr, fpr = Sweep(tally.tp, tally.fp).rates()
    return fpr, tpr, rows, size


def _pr(ranked: Ranked) -> tuple[Array, Array, Array, Array]:
    tally, rows, size = _points(ranked)
    return counts.precision(tally).at[0].set(1), divide(tally.tp, tally.tp[-1]), rows, size


def _curve(summary: Callable[..., Any], *arguments: Any) -> tuple[Any, Any, Any, Array]:
    positive, score, weights = check_scores(*arguments)
    ranked = Ranked(positive, weights.values, order_by(score))
    *padded, size = summarise(summary, ranked, weights.valid)
    # NumPy cuts off the padding without compiling.
    xp, points = namespace(size), score.shape[-1] + 1
    first, second, rows = (xp.asarray(values)[..., :points] for values in padded)
    return first, second, evaluate(_thresholds, score, rows, True), size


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


def pr_curve(
    y: ArrayLike, score: ArrayLike, sample_weight: ArrayLike = None, *, pos_label: Any = None
) -> PrCurve:
    """A point for each distinct score, after one at recall 0 whose precision is 1 by convention."""
    return PrCurve(*_curve(_pr, y, score, sample_weight, pos_label))


def _best_point(points: _Points, merit: Array) -> tuple[Array, ...]:
    """The highest threshold of the greatest merit, where NaN disqualifies."""
    merit = jnp.where(jnp.isnan(merit), -jnp.inf, merit)
    index = jnp.argmax(merit)
    found = merit[index] > -jnp.inf
    tally = counts.Counts(*(count[index] for count in points.tally))
    rates = counts.recall(tally), counts.false_positive_rate(tally), counts.precision(tally)
    row = jnp.where(found, points.rows[index], -1)
    return row[None], index[None], *(jnp.where(found, rate, jnp.nan) for rate in rates)


def _by_f(ranked: Ranked, beta: Array) -> tuple[Array, ...]:
    points = _points(ranked)
    merit = counts.f_score(points.tally, beta)
    return _best_point(points, jnp.where(points.tally.tp[-1] > 0, merit, jnp.nan))


def _by_cost(ranked: Ranked, alarm_cost: Array, miss_cost: Array) -> tuple[Array, ...]:
    points = _points(ranked)
    cost = alarm_cost * points.tally.fp + miss_cost * points.tally.fn
    return _best_point(points, jnp.where(points.size > 1, -cost, jnp.nan))


def _by_fpr(ranked: Ranked, most: Array) -> tuple[Array, ...]:
    points = _points(ranked)
    rate = counts.false_positive_rate(points.tally)
    allowed = rate <= most * (1 + BOUND_ROUNDINGS * jnp.finfo(rate.dtype).eps)
    return _best_point(points, jnp.where(allowed, points.tally.tp / points.tally.tp[-1], jnp.nan))


def _by_precision(ranked: Ranked, least: Array) -> tuple[Array, ...]:
    points = _points(ranked)
    rate = counts.precision(points.tally)
    allowed = rate >= least * (1 - BOUND_ROUNDINGS * jnp.finfo(rate.dtype).eps)
    return _best_point(points, jnp.where(allowed, points.tally.tp / points.tally.tp[-1], jnp.nan))


def _choose(
    summary: Callable[..., Any], arguments: tuple[Any, ...], *settings: tuple[Any, Validity]
) -> OperatingPoint:
    positive, score, weights = check_scores(*arguments)
    valid = weights.valid
    for _, valid_setting in settings:
        valid &= valid_setting
    ranked = Ranked(positive, weights.values, order_by(score))
    row, index, *rates = summarise(summary, ranked, valid, *(value for value, _ in settings))
    threshold = evaluate(_thresholds, score, as_array(row), as_array(index) == 0)
    return OperatingPoint(threshold[..., 0][()], *rates)


def best_f_threshold(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    beta: ArrayLike = 1.0,
    pos_label: Any = None,
) -> OperatingPoint:
    """The threshold with the highest F score."""
    return _choose(_by_f, (y, score, sample_weight, pos_label), check_beta(beta))


def _check_cost(name: str, cost: ArrayLike) -> tuple[Any, Validity]:
    cost = as_scalar(name, cost)
    return cost * 1.0, require(
        (cost >= 0) & (cost < np.inf), f"{name} must be finite and not negative"
    )


def least_cost_threshold(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    false_positive_cost: ArrayLike = 1.0,
    false_negative_cost: ArrayLike = 1.0,
    pos_label: Any = None,
) -> OperatingPoint:
    """The threshold at which the errors cost least. With equal costs, the most accurate one."""
    return _choose(
        _by_cost,
        (y, score, sample_weight, pos_label),
        _check_cost("false_positive_cost", false_positive_cost),
        _check_cost("false_negative_cost", false_negative_cost),
    )


def threshold_at_fpr(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    max_fpr: ArrayLike,
    pos_label: Any = None,
) -> OperatingPoint:
    """The threshold with the highest recall whose false positive rate is at most `max_fpr`."""
    bound = check_fraction("max_fpr", max_fpr, "[0, 1]")
    return _choose(_by_fpr, (y, score, sample_weight, pos_label), bound)


def threshold_at_precision(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    min_precision: ArrayLike,
    pos_label: Any = None,
) -> OperatingPoint:
    """The threshold with the highest recall whose precision is at least `min_precision`."""
    bound = check_fraction("min_precision", min_precision, "[0, 1]")
    return _choose(_by_precision, (y, score, sample_weight, pos_label), bound)
