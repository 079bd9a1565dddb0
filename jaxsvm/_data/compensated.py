"""Xᵀβ in twice the working precision, for sums that cancel almost entirely."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.float_pairs import Pair, add_pairs

# Rows per loop step: enough to fill the vector units, and few enough to stay in cache.
MOST_ROWS_PER_STEP = 64


def _split(values: Array) -> Pair:
    """A head of half the digits, so that products of heads are exact, and the tail."""
    info = jnp.finfo(values.dtype)
    head = lax.reduce_precision(values, info.nexp, (info.nmant + 1) // 2 - 1)
    return head, values - head


def compensated_pull(X: Array, dual: Array, needed: Array) -> tuple[Pair, Array]:
    """Sum the rows of X times `dual` (lanes, n), if `needed`; otherwise give zeros.

    Returns the sums as pairs, and each column's largest magnitude over the rows that enter them.
    """
    rows = math.gcd(X.shape[0], MOST_ROWS_PER_STEP)

    def add_block(block: Array, state: tuple[Pair, Array]) -> tuple[Pair, Array]:
        total, reach = state
        x = lax.dynamic_slice_in_dim(X, block * rows, rows)
        beta = lax.dynamic_slice_in_dim(dual, block * rows, rows, axis=1)[..., None]
        (x_head, x_tail), (beta_head, beta_tail) = _split(x), _split(beta)
        product = x_head * beta_head, x_head * beta_tail + x_tail * beta
        return add_pairs(total, product), jnp.maximum(reach, jnp.where(beta != 0, jnp.abs(x), 0))

    def accumulate() -> tuple[Pair, Array]:
        zeros = jnp.zeros((dual.shape[0], rows, X.shape[1]), X.dtype)
        # Under vmap both branches of a cond run, so the trip count has to skip the work too.
        blocks = jnp.where(needed, X.shape[0] // rows, 0)
        total, reach = lax.fori_loop(0, blocks, add_block, ((zeros, zeros), zeros))
        zero = X.dtype.type(0)
        value, error = lax.reduce(total, (zero, zero), add_pairs, (1,))
        return (value, error), reach.max(axis=1)

    skipped = jnp.zeros((dual.shape[0], X.shape[1]), X.dtype)
    return lax.cond(needed, accumulate, lambda: ((skipped, skipped), skipped))
