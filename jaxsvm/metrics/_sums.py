"""Sums over rows that stay accurate in float32, however many rows there are."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.arrays import float_dtype, map_leading
from jaxsvm._backend.choice import ops, xp

# Up to this many bins, one masked sum for each beats a scatter.
FEW_BINS = 4
# BLAS sums this many products over its vector lanes with an error near one rounding.
HOST_BLOCK = 1024
# Values or squares outside this range are rescaled, before float32 can lose them.
SAFE_SIZES = 1e-20, 1e20


def is_safe(size: Any) -> Any:
    """Whether a sum is far from underflow and overflow. NaN is not."""
    return (size > SAFE_SIZES[0]) & (size < SAFE_SIZES[1])


def power_of_two_below(value: Any) -> Any:
    """A unit of about the size of `value`, by which dividing is exact."""
    limits, exponent = jnp.finfo(value.dtype), xp.frexp(ops.constant(value))[1]
    exponent = xp.minimum(xp.maximum(exponent - 1, limits.minexp), limits.maxexp - 3)
    return xp.ldexp(value.dtype.type(1), exponent)


def to_unit_scale(values: Any) -> tuple[Any, Any]:
    """Values scaled to about 1 along the last axis, so that squares and sums keep their range."""
    unit = power_of_two_below(abs(values).max(axis=-1))
    return values / unit[..., None], unit


def where_present(values: Any, weight: Any) -> Any:
    """Values with zeros on the rows that have no weight, whatever those held."""
    return values if weight is None else xp.where(weight > 0, values, 0)


def as_floats(values: Any) -> Any:
    """Counts in the working precision. Floats stay as they are."""
    return values.astype(float_dtype()) if values.dtype.kind in "biu" else values


def ratio(part: Any, whole: Any) -> Any:
    """part / whole, which for a total over itself is exactly 1 on every device.

    It has no slope where it is undefined, so that a NaN that is left out stays out.
    """
    part = as_floats(part)
    whole = xp.asarray(whole, part.dtype)
    return _compiled_ratio(part, whole) if ops.compiled else part / whole


@jax.custom_jvp
def _compiled_ratio(part: Array, whole: Array) -> Array:
    # On a CPU, XLA multiplies by the reciprocal of a divisor that it can see to be shared.
    quotient = part / jnp.where(jnp.isnan(part), part, whole)
    # A GPU always does, and its reciprocal is approximate.
    return jnp.where(abs(part) == whole, jnp.round(quotient), quotient)


@_compiled_ratio.defjvp
def _ratio_slope(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (part, whole), (part_change, whole_change) = primals, tangents
    # Never the square of `whole`, which may underflow.
    inverse = jnp.where(whole == 0, 0, 1 / jnp.where(whole == 0, 1, whole))
    return _compiled_ratio(part, whole), (part_change - part * inverse * whole_change) * inverse


def root(square: Any) -> Any:
    """The square root, with a slope of zero at zero in place of an infinite one."""
    return xp.sqrt(xp.where(square == 0, 1, square)) * (square != 0)


def correlation(covariance: Any, first: Any, second: Any) -> Any:
    """A covariance over the geometric mean of two variances, which is exact if they are equal."""
    scale = xp.where(first == second, first / 2 + second / 2, root(first) * root(second))
    return xp.minimum(xp.maximum(ratio(covariance, scale), -1), 1)


def _host_sum(values: np.ndarray, factors: np.ndarray | None = None) -> Any:
    """Σ values · factors over the last axis: by BLAS within blocks, and in float64 across them."""
    rows = values.shape[-1]
    if rows <= HOST_BLOCK:
        return values.sum(axis=-1) if factors is None else np.vecdot(values, factors)
    whole = rows - rows % HOST_BLOCK

    def blocks(array: np.ndarray) -> np.ndarray:
        return array[..., :whole].reshape(*array.shape[:-1], -1, HOST_BLOCK)

    ones = np.ones(HOST_BLOCK, values.dtype)
    sums = np.vecdot(blocks(values), ones if factors is None else blocks(factors))
    rest = _host_sum(values[..., whole:], None if factors is None else factors[..., whole:])
    return (sums.sum(axis=-1, dtype=np.float64) + rest).astype(sums.dtype)


def _host_mean(values: np.ndarray, weight: np.ndarray | None) -> Any:
    if weight is None:
        return _host_sum(values) / values.shape[-1]

    def sums(values: np.ndarray, weight: np.ndarray) -> tuple[Any, Any]:
        # Both in the same order, so that a mean of ones is exactly 1.
        return _host_sum(values, weight), _host_sum(np.ones(weight.shape[-1], values.dtype), weight)

    total, count = sums(values, weight)
    if not (is_safe(abs(total)) & is_safe(count)).all():
        total, count = sums(where_present(values, weight), to_unit_scale(weight)[0])
    return total / count


def mean(values: Any, weight: Any) -> Any:
    """The weighted mean over the last axis. Rows without weight may hold anything."""
    if not ops.compiled:
        return _host_mean(values, weight)
    if weight is None:
        return ratio(ops.row_sum(values), values.shape[-1])
    weight, _ = to_unit_scale(weight)
    return ratio(ops.row_sum(where_present(values, weight) * weight), ops.row_sum(weight))


def mean_product(a: Any, b: Any, weight: Any) -> Any:
    """The weighted mean of a · b. Rows without weight add nothing to its slope either."""
    if ops.compiled:
        return mean(where_present(a, weight) * where_present(b, weight), weight)
    return _host_sum(a, b) / a.shape[-1] if weight is None else _host_mean(a * b, weight)


def bin_sums(index: Any, weight: Any, bins: int) -> Any:
    """The total weight in each bin, (..., bins). Without weights, exact integer counts."""
    if ops.compiled:
        return map_leading(lambda vectors: _scatter(*vectors, bins=bins), (index, weight))
    if weight is None and index.ndim == 1 and bins <= FEW_BINS:
        return np.array([np.count_nonzero(index == each) for each in range(bins)], np.int32)
    if weight is not None:
        index, weight = np.broadcast_arrays(index, weight)
    leading = index.shape[:-1]
    tables = math.prod(leading)
    if leading:
        index = index.reshape(tables, -1) + bins * np.arange(tables)[:, None]
    totals = np.bincount(index.ravel(), None if weight is None else weight.ravel(), tables * bins)
    return totals.reshape(*leading, bins).astype(np.int32 if weight is None else weight.dtype)


def _scatter(index: Array, weight: Array | None, *, bins: int) -> Array:
    if bins <= FEW_BINS:
        inside = index == jnp.arange(bins, dtype=jnp.int32)[:, None]
        if weight is None:
            return inside.sum(axis=-1, dtype=jnp.int32)
        return ops.row_sum(jnp.where(inside, weight, 0))
    counts = jnp.zeros(bins, jnp.int32)
    if weight is None:
        return counts.at[index].add(1)
    # A scatter adds one row at a time, and in floats would soon round each row away. So integers
    # carry the leading 30 bits of the total, twice over, and floats only what is then left.
    rest, unit = to_unit_scale(weight)
    parts = []
    for _ in range(2):
        size = jnp.maximum(ops.row_sum(jnp.abs(rest)), jnp.finfo(rest.dtype).eps)
        tick = power_of_two_below(size) / 2**29
        ticks = jnp.round(rest / tick)
        parts.append(counts.at[index].add(ticks.astype(jnp.int32)).astype(rest.dtype) * tick)
        rest -= ticks * tick
    # Without the barrier, XLA scatters the remainders straight onto the large totals.
    left = lax.optimization_barrier(jnp.zeros(bins, rest.dtype).at[index].add(rest))
    return (left + parts[1] + parts[0]) * unit
