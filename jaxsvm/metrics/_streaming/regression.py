"""Regression metrics, over batches."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import (
    ArrayLike,
    float_dtype,
    is_traced,
    namespace,
    to_device,
    to_host,
)
from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.compensated import Pair
from jaxsvm._backend.float_pairs import to_pair
from jaxsvm._inputs.checks import as_scalar, blank_unless, choose
from jaxsvm.metrics._calls import evaluate, finish, follows_input, sweep
from jaxsvm.metrics._moments import (
    Deviation,
    check_values,
    explain_if_not_finite,
    residual,
    shifted,
)
from jaxsvm.metrics._regression import described, explained
from jaxsvm.metrics._streaming.totals import accumulate, require_same, zero_total
from jaxsvm.metrics._sums import correlation, power_of_two_below, ratio, root, where_present

METRICS = "mae", "mse", "rmse", "rae", "r2", "pearson"


def _terms(error: Any, off_target: Any, y: Any, predicted: Any) -> list[Any]:
    """What is summed over the rows, with weights. y and the prediction are about their means."""
    squares = error * error, y * y, predicted * predicted, y * predicted
    return [xp.ones_like(error), abs(error), abs(off_target), *squares]


def _stack(parts: Any) -> Array:
    return xp.stack(xp.broadcast_arrays(*parts), axis=-1)


def _terms_of(values: Array) -> Array:
    """`_terms` of four values along the last axis."""
    return _stack(_terms(*xp.moveaxis(values, -1, 0)))


def _unit(size: Array) -> Array:
    """A power of two near a size. That of 0 is the smallest, so that it never prevails."""
    return power_of_two_below(xp.maximum(size, jnp.finfo(size.dtype).tiny))


class _Moments(NamedTuple):
    """The means (..., 2) of y and the prediction, and the sums (..., 7) of `_terms`.

    The four arguments of the terms are in `units` (..., 4), which keep their squares in range.
    """

    means: Pair
    sums: Pair
    units: Array

    def sums_in(self, units: Array) -> Pair:
        scale = _terms_of(self.units / units)
        return self.sums[0] * scale, self.sums[1] * scale


def _of_batch(
    y: Array, predicted: Array, error: Array, off_target: Array, weight: Any, *origin: Array
) -> _Moments:
    """The moments of one batch, from y and the prediction less the pair `origin`."""
    sides = Deviation.of(y, weight), Deviation.of(predicted, weight)
    values = [where_present(v, weight) for v in (error, off_target)]
    values += [side.scaled * side.unit[..., None] for side in sides]
    units = [_unit(abs(v).max(axis=-1)) for v in values]
    terms = _terms(*(v / unit[..., None] for v, unit in zip(values, units, strict=True)))
    sums = _stack(ops.row_sum(term if weight is None else term * weight) for term in terms)
    mean = _stack(side.head for side in sides), _stack(side.tail for side in sides)
    return _Moments(accumulate(mean, origin), (sums, xp.zeros_like(sums)), _stack(units))  # type: ignore[arg-type]


def _merge(a: _Moments, b: _Moments) -> _Moments:
    """The update of Chan et al. (1979): the squares gain a term for the distance of the means."""
    weight, other = a.sums[0][..., :1], b.sums[0][..., :1]
    both = (weight > 0) & (other > 0)
    distance = xp.where(both, (b.means[0] - a.means[0]) + (b.means[1] - a.means[1]), 0)
    share = xp.where(both, other / (weight + other), 0)
    apart = xp.concatenate([xp.zeros_like(distance), distance], axis=-1)
    units = xp.maximum(xp.maximum(a.units, b.units), _unit(abs(apart)))
    between = ops.set(_terms_of(apart / units), np.s_[..., 0], 0) * (weight * share)
    sums = accumulate(accumulate(a.sums_in(units), b.sums_in(units)), (between, 0 * between))
    head, tail = accumulate(a.means, (distance * share, 0 * distance))
    means = xp.where(weight > 0, head, b.means[0]), xp.where(weight > 0, tail, b.means[1])
    return _Moments(means, sums, units)


def _compute(sums: Array, units: Array, metric: str) -> Array:
    weight, absolute, off_target, squared, of_y, of_predicted, product = xp.moveaxis(sums, -1, 0)
    unit, off_unit, y_unit, _ = xp.moveaxis(units, -1, 0)
    results = {
        "mae": lambda: ratio(absolute, weight) * unit,
        "mse": lambda: ratio(squared, weight) * unit * unit,
        "rmse": lambda: root(ratio(squared, weight)) * unit,
        "rae": lambda: ratio(absolute * (unit / off_unit), off_target),
        "r2": lambda: explained(squared * (unit / y_unit) ** 2, of_y),
        "pearson": lambda: correlation(product, of_y, of_predicted),
    }
    return results[metric]()


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class RegressionState:
    """Running moments, from which the regression metrics follow exactly.

    Example:
        >>> state = RegressionState.empty().update([1, 2], [2, 2]).update([3, 4], [3, 6])
        >>> float(state.compute("mse"))
        1.25
    """

    target_mean: Array | None
    moments: _Moments

    @classmethod
    def empty(cls, target_mean: ArrayLike = None) -> Self:
        """A new state. RAE alone needs the mean of all of y beforehand, from an earlier pass."""
        if target_mean is not None:
            pair = to_pair(to_host(as_scalar("target_mean", target_mean)), float_dtype())
            target_mean = to_device(namespace(*pair).stack(pair))
        units = to_device(np.full(4, np.finfo(float_dtype()).tiny))
        return cls(target_mean, _Moments(zero_total(2), zero_total(7), units))

    @described
    @follows_input
    def update(self, y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """The state with a batch added."""
        y, predicted, weights = check_values(y, predicted, sample_weight)
        dtype = self.moments.units.dtype
        sides, origins = zip(shifted(y, weights), shifted(predicted, weights), strict=True)
        origin = to_pair(np.concatenate(np.broadcast_arrays(*origins), axis=-1), dtype)
        off_target = np.zeros(1, dtype)
        if self.target_mean is not None:
            head, tail = to_host(self.target_mean)
            off_target = residual(y, head) - tail
        values = (v.astype(dtype) for v in (*sides, residual(y, predicted), off_target))
        batch = sweep(_of_batch, *values, weights.values, *origin)
        explain_if_not_finite(batch.sums[0], y, predicted, weights)
        return self.merge(replace(self, moments=blank_unless(weights.valid, batch)))

    def merge(self, other: Self) -> Self:
        """The state of both states' rows."""
        valid = require_same("values of target_mean", self.target_mean, other.target_mean)
        return replace(self, moments=finish(valid, sweep(_merge, self.moments, other.moments)))

    @property
    def mean(self) -> Any:
        """The mean of y so far. Outside a trace it is a NumPy float64."""
        head, tail = (to_host(part)[..., 0] for part in self.moments.means)
        return head if is_traced(head) else np.asarray(head, np.float64) + np.asarray(tail)

    def compute(self, metric: str) -> Array:
        """ "mae", "mse", "rmse", "rae", "r2" or "pearson". Ranks cannot be streamed."""
        if metric == "rae" and self.target_mean is None:
            raise ValueError("rae needs a second pass, from RegressionState.empty(state.mean)")
        choose("metric", metric, METRICS)
        _, (sums, _), units = self.moments
        return finish(True, evaluate(_compute, sums, units, metric=metric))
