"""Distances between every row of one matrix and every row of another."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.arrays import batch_max, einsum, inner

# 2x·z - ‖x‖² - ‖z‖² errs by a rounding of ‖z‖². Past a limit on that, differences are taken
# feature by feature instead. That is the slower the more features there are, so the limit grows.
NORM_PER_FEATURE, MOST_NORM = 8, 256
FEATURES_PER_PASS = 2


def lift(X: Array, weight: Array) -> Array:
    """[x, Σ weight·x², 1] for each row, so that one product gives squared distances."""
    norm = inner(X * weight, X)[:, None]
    return jnp.hstack([X, norm, jnp.ones_like(norm)])


def _norm_limit(rows: Array) -> int:
    return min(NORM_PER_FEATURE * (rows.shape[1] - 2), MOST_NORM)


def distance_rounding(rows: Array) -> Array:
    """About how many roundings of 1 the squared distances near each lifted row are off."""
    return jnp.where(rows[:, -2] < 2 * _norm_limit(rows), rows[:, -2], 0)


def _by_product(A: Array, B: Array, weight: Array) -> Array:
    return einsum("ad,bd->ab", A, jnp.hstack([2 * weight * B[:, :-2], -B[:, -1:], -B[:, -2:-1]]))


def _differences(A: Array, B: Array, feature: Any) -> Array:
    a, b = (lax.dynamic_index_in_dim(rows, feature, axis=1) for rows in (A, B))
    return a - b.T


@jax.custom_jvp
def negated_squared_distances(A: Array, B: Array, weight: Array) -> Array:
    """-Σ weight·(a - b)² for lifted rows, accurate wherever it is small."""

    def subtract(step: Array, total: Array) -> Array:
        total = jnp.where(step == 0, 0, total)
        for offset in range(min(FEATURES_PER_PASS, weight.size)):
            feature = step * FEATURES_PER_PASS + offset
            difference = _differences(A, B, jnp.minimum(feature, weight.size - 1))
            total -= weight.at[feature].get(mode="fill", fill_value=0) * difference * difference
        return total

    far = ~(B[:, -2].max() <= _norm_limit(B))
    passes = batch_max(jnp.where(far, -(-weight.size // FEATURES_PER_PASS), 0))
    return lax.fori_loop(0, passes, subtract, _by_product(A, B, weight))


@negated_squared_distances.defjvp
def _differentiate(given: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return negated_squared_distances(*given), jax.jvp(_by_product, given, tangents)[1]


def manhattan_distances(A: Array, B: Array, weight: Array) -> Array:
    """Σ weight·|a - b|, in memory that does not grow with the features."""

    def add(feature: Array, total: Array) -> Array:
        return total + weight[feature] * jnp.abs(_differences(A, B, feature))

    total = jnp.zeros((A.shape[0], B.shape[0]), A.dtype)
    return lax.fori_loop(
        0, A.shape[1], jax.checkpoint(add, prevent_cse=False), total, unroll=min(A.shape[1], 8)
    )
