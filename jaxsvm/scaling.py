"""Feature scaling, learnt from the rows that have weight.

Dividing a feature by s and penalising w² is the same as leaving it alone and penalising s²w², so
linear models on folds with different scales still share X.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm.arrays import einsum

SCALES = (None, "standard", "minmax")
# The squared scale of a feature that is constant in the training part, which takes it out.
FROZEN = 1e20
# Rows without weight are clipped to this many units, which keeps their squares finite.
MOST_UNITS = 1e12


class Scaling(NamedTuple):
    """A scaled feature is (x / unit - centre) / √square. Each field is (..., d)."""

    centre: Array
    square: Array
    unit: Array


def to_unit_range(X: Array, present: Array) -> tuple[Array, Array]:
    """Divide each column exactly, by a power of two, so that no variance under- or overflows."""
    largest = jnp.where(present[:, None], jnp.abs(X), 0).max(axis=0)
    unit = jnp.ldexp(jnp.ones_like(largest), jnp.frexp(largest)[1] - 1)
    return jnp.where(jnp.isfinite(X), jnp.clip(X / unit, -MOST_UNITS, MOST_UNITS), X), unit


def _moments(X: Array, weight: Array) -> tuple[Array, Array]:
    share = weight / weight.sum()
    mean = einsum("n,nd->d", share, X)
    deviation = X - mean
    mean_square = einsum("n,nd->d", share, deviation * deviation)
    variance = mean_square - einsum("n,nd->d", share, deviation) ** 2
    # In a constant column the deviation is nothing but the first mean's rounding error.
    return mean, jnp.where(variance > 1e-2 * mean_square, variance, 0)


def _range(X: Array, weight: Array) -> tuple[Array, Array]:
    present = weight[:, None] > 0
    most, least = jnp.where(present, X, -jnp.inf).max(0), jnp.where(present, X, jnp.inf).min(0)
    return (most + least) / 2, ((most - least) / 2) ** 2


def learn_scaling(scale: str, X: Array, unit: Array, weight: Array) -> Scaling:
    """The scaling of rows that have been divided by `unit`."""
    centre, square = (_moments if scale == "standard" else _range)(X, weight)
    return Scaling(centre, jnp.where(square > 0, square, FROZEN), unit)


@partial(jax.jit, static_argnames="scale")
def default_gamma(X: Array, weight: Array, origin: Array, scale: str | None) -> Array:
    """1 / (features × the variance of all scaled entries), from [X - origin, 1]."""
    X, unit = to_unit_range(X[:, :-1], weight > 0)
    mean, variance = _moments(X, weight)
    if scale is None:
        mean, variance = mean * unit + (origin[0] - origin[0, 0]), variance * unit**2
    else:
        centre, square, _ = learn_scaling(scale, X, unit, weight)
        mean, variance = (mean - centre) / jnp.sqrt(square), variance / square
    total = (variance + (mean - mean.mean()) ** 2).sum()
    return jnp.where(total == 0, 1, 1 / total)
