"""Distances between every row of one matrix and every row of another."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.arrays import batch_max, einsum, inner

# 2x·z - ‖x‖² - ‖z‖² errs by a rounding of ‖z‖². Past this, the differences are taken one by one.
MOST_SQUARED_NORM = 256


def lift(X: Array) -> Array:
    """[x, ‖x‖², 1] for each row, so that one product gives squared distances."""
    norm = inner(X, X)[:, None]
    return jnp.hstack([X, norm, jnp.ones_like(norm)])


def _by_product(A: Array, B: Array) -> Array:
    return einsum("ad,bd->ab", A, jnp.hstack([2 * B[:, :-2], -B[:, -1:], -B[:, -2:-1]]))


def _differences(A: Array, B: Array, feature: Any) -> Array:
    a, b = (lax.dynamic_index_in_dim(rows, feature, axis=1) for rows in (A, B))
    return a - b.T


@jax.custom_jvp
def negated_squared_distances(A: Array, B: Array) -> Array:
    """-‖a - b‖² for lifted rows, accurate wherever it is small."""

    def subtract(feature: Array, total: Array) -> Array:
        return jnp.where(feature == 0, 0, total) - _differences(A, B, feature) ** 2

    far = B[:, -2].max() > MOST_SQUARED_NORM
    features = batch_max(jnp.where(far, A.shape[1] - 2, 0))
    return lax.fori_loop(0, features, subtract, _by_product(A, B))


@negated_squared_distances.defjvp
def _differentiate(rows: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return negated_squared_distances(*rows), jax.jvp(_by_product, rows, tangents)[1]


def manhattan_distances(A: Array, B: Array) -> Array:
    """Σ |a - b|, in memory that does not grow with the features."""
    add: Callable[..., Array] = jax.checkpoint(
        lambda feature, total: total + jnp.abs(_differences(A, B, feature)), prevent_cse=False
    )
    total = jnp.zeros((A.shape[0], B.shape[0]), A.dtype)
    return lax.fori_loop(0, A.shape[1], add, total, unroll=min(A.shape[1], 8))
