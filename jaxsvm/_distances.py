"""Distances between every row of one matrix and every row of another."""

from typing import Any

import jax
from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.lasting_rule import with_rule

# 2x·z - ‖x‖² - ‖z‖² errs by a rounding of ‖z‖². Past a limit on that, differences are taken
# feature by feature instead. That is the slower the more features there are, so the limit grows.
NORM_PER_FEATURE, MOST_NORM = 8, 256
FEATURES_PER_PASS = 2


def lift(X: Array, weight: Array) -> Array:
    """[x, Σ weight·x², 1] for each row, so that one product gives squared distances."""
    norm = ops.inner(X * weight, X)[:, None]
    return xp.hstack([X, norm, xp.ones_like(norm)])


def _norm_limit(rows: Array) -> int:
    return min(NORM_PER_FEATURE * (rows.shape[1] - 2), MOST_NORM)


def distance_rounding(rows: Array) -> Array:
    """About how many roundings of 1 the squared distances near each lifted row are off."""
    return xp.where(rows[:, -2] < 2 * _norm_limit(rows), rows[:, -2], 0)


def _by_product(A: Array, B: Array, weight: Array) -> Array:
    return ops.einsum("ad,bd->ab", A, xp.hstack([2 * weight * B[:, :-2], -B[:, -1:], -B[:, -2:-1]]))


def _differences(A: Array, B: Array, feature: Any) -> Array:
    return ops.take(A.T, feature)[:, None] - ops.take(B.T, feature)


def _by_subtraction(A: Array, B: Array, weight: Array, needed: Any, otherwise: Any) -> Array:
    def subtract(step: Array, total: Array) -> Array:
        total = xp.where(step == 0, 0, total) if ops.compiled else total
        for offset in range(min(FEATURES_PER_PASS, weight.size)):
            feature = step * FEATURES_PER_PASS + offset
            present = xp.minimum(feature, weight.size - 1)
            difference = _differences(A, B, present)
            total = total - (feature == present) * weight[present] * difference * difference
        return total

    passes = ops.batch_max(xp.where(needed, -(-weight.size // FEATURES_PER_PASS), 0))
    return ops.fori_loop(0, passes, subtract, otherwise)


def _negated_squared_distances(A: Array, B: Array, weight: Array) -> Array:
    far, found = ~(B[:, -2] <= _norm_limit(B)), _by_product(A, B, weight)
    if ops.compiled:
        return _by_subtraction(A, B, weight, far.any(), found)
    if far.any():
        # NumPy can redo the far rows alone, which are usually few.
        found[:, far] = _by_subtraction(A, B[far], weight, True, 0)
    return found


_differentiable = jax.custom_jvp(_negated_squared_distances)


def _follow(value: Array, given: Any, change_in: Any) -> tuple[Array, Array]:
    return with_rule(_follow, value, given), change_in(lambda moved: _by_product(*moved))[1]


@_differentiable.defjvp
def _differentiate(given: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    value = _negated_squared_distances(*ops.constant(given))
    return with_rule(_follow, value, given), jax.jvp(_by_product, given, tangents)[1]


def negated_squared_distances(A: Array, B: Array, weight: Array) -> Array:
    """-Σ weight·(a - b)² for lifted rows, accurate wherever it is small."""
    return (_differentiable if ops.compiled else _negated_squared_distances)(A, B, weight)


def manhattan_distances(A: Array, B: Array, weight: Array) -> Array:
    """Σ weight·|a - b|, in memory that does not grow with the features."""

    def add(feature: Array, total: Array) -> Array:
        return total + weight[feature] * xp.abs(_differences(A, B, feature))

    total = xp.zeros((A.shape[0], B.shape[0]), A.dtype)
    return ops.fori_loop(0, A.shape[1], ops.recomputed(add), total, unroll=min(A.shape[1], 8))
