"""Feature scaling as a penalty, so that folds with different scales still share X.

Dividing a feature by s and penalising w² is the same as leaving it alone and penalising s²w².
"""

import jax.numpy as jnp
from jax import Array

from jaxsvm.arrays import einsum

SCALES = (None, "standard", "minmax")
# The penalty on a feature that is constant in the training part, which holds its weight at zero.
FROZEN = 1e20
# Rows without weight are clipped to this many units, which keeps their squares finite.
MOST_UNITS = 1e12


def to_unit_range(X: Array, present: Array) -> tuple[Array, Array]:
    """Divide each column exactly, by a power of two, so that no variance under- or overflows."""
    largest = jnp.where(present[:, None], jnp.abs(X), 0).max(axis=0)
    unit = jnp.ldexp(jnp.ones_like(largest), jnp.frexp(largest)[1] - 1)
    return jnp.where(jnp.isfinite(X), jnp.clip(X / unit, -MOST_UNITS, MOST_UNITS), X), unit


def _variance(X: Array, weight: Array) -> Array:
    share = weight / weight.sum()
    deviation = X - einsum("n,nd->d", share, X)
    mean_square = einsum("n,nd->d", share, deviation * deviation)
    variance = mean_square - einsum("n,nd->d", share, deviation) ** 2
    # In a constant column the deviation is nothing but the first mean's rounding error.
    return jnp.where(variance > 1e-2 * mean_square, variance, 0)


def _half_range(X: Array, weight: Array) -> Array:
    present = weight[:, None] > 0
    return (jnp.where(present, X, -jnp.inf).max(0) - jnp.where(present, X, jnp.inf).min(0)) / 2


def scale_penalty(scale: str, X: Array, weight: Array) -> Array:
    """The square of each feature's scale (d,), learnt from the rows that have weight."""
    square = _variance(X, weight) if scale == "standard" else _half_range(X, weight) ** 2
    return jnp.where(square > 0, square, FROZEN)
