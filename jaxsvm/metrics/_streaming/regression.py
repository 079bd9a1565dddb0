"""Regression metrics, over batches."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, as_array, float_dtype, is_traced, loses_digits
from jaxsvm._backend.choice import ops
from jaxsvm._backend.float_pairs import Pair, to_pair
from jaxsvm._inputs.checks import as_scalar, blank_unless, choose
from jaxsvm.metrics._moments import (
    Deviation,
    check_values,
    explain_if_not_finite,
    host_origin,
    narrow_difference,
    residual,
)
from jaxsvm.metrics._streaming.totals import accumulate, require_same, zero_total


class _Sums(NamedTuple):
    """Weighted sums over the rows. Those of y and the prediction are about their means."""

    weight: Any
    absolute_error: Any
    squared_error: Any
    absolute_y: Any
    squared_y: Any
    squared_prediction: Any
    product: Any


@jax.jit
def _batch_moments(
    values: tuple[Array, Array], origin: Pair, error: Array, off_target: Array, weight: Array | None
) -> tuple[Pair, Array]:
    """A batch's means (..., 2) and its sums (..., 7), from y and the prediction less `origin`."""
    sides = [Deviation.of(side, weight) for side in values]
    y, predicted = (side.scaled * side.unit[..., None] for side in sides)
    terms = (
        jnp.ones_like(error),
        jnp.abs(error),
        error**2,
        jnp.abs(off_target),
        y**2,
        predicted**2,
        y * predicted,
    )
    sums = [
        ops.row_sum(t if weight is None else jnp.where(weight > 0, t, 0) * weight) for t in terms
    ]
    head, tail = (
        jnp.stack(jnp.broadcast_arrays(*(side[part] for side in sides)), -1) for part in (0, 1)
    )
    return accumulate((head, tail), origin), jnp.stack(jnp.broadcast_arrays(*sums), axis=-1)


@jax.jit
def _merge_moments(
    means: Pair, sums: Pair, other_means: Pair, other_sums: Pair
) -> tuple[Pair, Pair]:
    """Chan's update: the squares gain a term for the distance between the two means."""
    weight, other = sums[0][..., :1], other_sums[0][..., :1]
    both = (weight > 0) & (other > 0)
    distance = jnp.where(both, (other_means[0] - means[0]) + (other_means[1] - means[1]), 0)
    share = jnp.where(both, other / (weight + other), 0)
    y, predicted = distance[..., :1], distance[..., 1:]
    between = jnp.concatenate([*[0 * y] * 4, y * y, predicted * predicted, y * predicted], axis=-1)
    merged = accumulate(accumulate(sums, other_sums), (between * weight * share, 0 * between))
    moved = accumulate(means, (distance * share, 0 * distance))
    kept = (
        jnp.where(weight > 0, moved[0], other_means[0]),
        jnp.where(weight > 0, moved[1], other_means[1]),
    )
    return kept, merged


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class RegressionState:
    """Running moments, from which the regression metrics follow exactly."""

    target_mean: Array | None
    means: Pair
    sums: Pair

    @classmethod
    def empty(cls, target_mean: ArrayLike = None) -> Self:
        """A new state. RAE alone needs the mean of all of y beforehand, from an earlier pass."""
        if target_mean is not None:
            target_mean = jnp.stack(to_pair(as_scalar("target_mean", target_mean), float_dtype()))
        return cls(target_mean, zero_total(2), zero_total(len(_Sums._fields)))

    def update(self, y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Add a batch."""
        y, predicted, weights = check_values(y, predicted, sample_weight)
        dtype = self.sums[0].dtype
        values, origins = [], []
        for side in (y, predicted):
            wide = loses_digits(side, dtype)
            origin = host_origin(side, weights) if wide else np.zeros(1, dtype)
            values.append(narrow_difference(side, origin, dtype) if wide else side.astype(dtype))
            origins.append(origin)
        subtracted = to_pair(np.concatenate(np.broadcast_arrays(*origins), axis=-1), dtype)

        off_target = np.zeros(1, dtype)
        if self.target_mean is not None:
            head, tail = as_array(self.target_mean)
            off_target = residual(y, head) - tail
        error = residual(y, predicted).astype(dtype)
        means, sums = _batch_moments(tuple(values), subtracted, error, off_target, weights.values)
        explain_if_not_finite(sums, y, predicted, weights)
        sums = blank_unless(weights.valid, sums)
        return self.merge(replace(self, means=means, sums=(sums, jnp.zeros_like(sums))))

    def merge(self, other: Self) -> Self:
        """The state of both states' rows."""
        valid = require_same("values of target_mean", self.target_mean, other.target_mean)
        means, sums = _merge_moments(self.means, self.sums, other.means, other.sums)
        return replace(self, means=means, sums=blank_unless(valid, sums))

    @property
    def mean(self) -> Any:
        """The mean of y so far. Outside a trace it is a NumPy float64."""
        head, tail = (as_array(part)[..., 0] for part in self.means)
        return head if is_traced(head) else np.asarray(head, np.float64) + np.asarray(tail)

    def compute(self, metric: str) -> Array:
        """ "mae", "mse", "rmse", "rae", "r2" or "pearson". Ranks cannot be streamed."""
        if metric == "rae" and self.target_mean is None:
            raise ValueError("rae needs a second pass, from RegressionState.empty(state.mean)")
        sums = _Sums(*jnp.moveaxis(self.sums[0], -1, 0))
        results = {
            "mae": lambda: sums.absolute_error / sums.weight,
            "mse": lambda: sums.squared_error / sums.weight,
            "rmse": lambda: jnp.sqrt(sums.squared_error / sums.weight),
            "rae": lambda: sums.absolute_error / sums.absolute_y,
            "r2": lambda: 1 - sums.squared_error / sums.squared_y,
            "pearson": lambda: (
                sums.product / jnp.sqrt(sums.squared_y) / jnp.sqrt(sums.squared_prediction)
            ),
        }
        choose("metric", metric, results)
        return results[metric]()
