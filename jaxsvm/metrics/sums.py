"""Sums over rows that stay accurate in float32, however many rows there are."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.arrays import row_sum

# Up to this many bins, one masked sum for each beats a scatter.
FEW_BINS = 4


def power_of_two_below(value: Array) -> Array:
    """A unit of about the size of `value`, by which dividing is exact."""
    exponent = jnp.frexp(lax.stop_gradient(value))[1]
    limits = jnp.finfo(value.dtype)
    return jnp.ldexp(jnp.ones_like(value), jnp.clip(exponent - 1, limits.minexp, limits.maxexp - 3))


def to_unit_scale(values: Array) -> tuple[Array, Array]:
    """Values scaled to about 1 along the last axis, so that squares and sums keep their range."""
    unit = power_of_two_below(jnp.abs(values).max(axis=-1))
    return values / unit[..., None], unit


def divide(values: Array, total: Array | int) -> Array:
    """A correctly rounded quotient, so that a total over itself is exactly 1.

    XLA multiplies by the reciprocal of a divisor that it can see to be shared.
    """
    values = values.astype(jnp.result_type(values, 1.0))
    return values / jnp.where(jnp.isnan(values), values, jnp.asarray(total, values.dtype))


@jax.custom_jvp
def ratio(part: Array, whole: Array) -> Array:
    """part / whole, with no slope where that is undefined, so that a NaN left out stays out."""
    return part / whole


@ratio.defjvp
def _ratio_slope(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (part, whole), (part_change, whole_change) = primals, tangents
    # Never the square of `whole`, which may underflow.
    inverse = jnp.where(whole == 0, 0, 1 / jnp.where(whole == 0, 1, whole))
    return ratio(part, whole), (part_change - part * inverse * whole_change) * inverse


def root(square: Array) -> Array:
    """The square root, with a slope of zero at zero in place of an infinite one."""
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def mean(values: Array, weight: Array | None) -> Array:
    """The weighted mean over the last axis. Rows without weight may hold anything."""
    if weight is None:
        return divide(row_sum(values), values.shape[-1])
    weight, _ = to_unit_scale(weight)
    return divide(row_sum(jnp.where(weight > 0, values, 0) * weight), row_sum(weight))


def bin_sums(index: Array, weight: Array | None, bins: int) -> Array:
    """The total weight in each bin, for vectors. Without weights, exact integer counts."""
    if bins <= FEW_BINS:
        inside = index == jnp.arange(bins, dtype=jnp.int32)[:, None]
        if weight is None:
            return inside.sum(axis=-1, dtype=jnp.int32)
        return row_sum(jnp.where(inside, weight, 0))
    counts = jnp.zeros(bins, jnp.int32)
    if weight is None:
        return counts.at[index].add(1)
    # A scatter adds one row at a time, and in floats would soon round each row away. So integers
    # carry the leading 30 bits of the total, twice over, and floats only what is then left.
    rest, unit = to_unit_scale(weight)
    parts = []
    for _ in range(2):
        size = jnp.maximum(row_sum(jnp.abs(rest)), jnp.finfo(rest.dtype).eps)
        tick = power_of_two_below(size) / 2**29
        ticks = jnp.round(rest / tick)
        parts.append(counts.at[index].add(ticks.astype(jnp.int32)).astype(rest.dtype) * tick)
        rest -= ticks * tick
    # Without the barrier, XLA scatters the remainders straight onto the large totals.
    left = lax.optimization_barrier(jnp.zeros(bins, rest.dtype).at[index].add(rest))
    return (left + parts[1] + parts[0]) * unit
