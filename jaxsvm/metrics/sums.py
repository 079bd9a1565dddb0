"""Sums over rows that stay accurate in float32, however many rows there are."""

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


def mean(values: Array, weight: Array | None) -> Array:
    """The weighted mean over the last axis. Rows without weight may hold anything."""
    if weight is None:
        return row_sum(values) / values.shape[-1]
    weight, _ = to_unit_scale(weight)
    return row_sum(jnp.where(weight > 0, values, 0) * weight) / row_sum(weight)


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
    # A scatter adds one row at a time, and in floats would soon round each row away. Integers
    # carry the leading 30 bits of the total, which leaves the floats only small remainders.
    weight, unit = to_unit_scale(weight)
    tick = power_of_two_below(row_sum(weight)) / 2**29
    ticks = jnp.round(weight / tick)
    whole = counts.at[index].add(ticks.astype(jnp.int32))
    rest = jnp.zeros(bins, weight.dtype).at[index].add(weight - ticks * tick)
    return (whole.astype(weight.dtype) * tick + rest) * unit
