"""Sums in twice the working precision, for terms that cancel almost entirely."""

import math

import jax.numpy as jnp
from jax import Array, lax

# Rows per loop step: enough to fill the vector units, and few enough to stay in cache.
MOST_ROWS_PER_STEP = 64
# Each lane keeps several arrays of a step's size, so a very wide X takes fewer rows.
MOST_CELLS_PER_STEP = 2**18
# An accelerator adds up a step's terms as it forms them, so it takes far more of both.
MOST_WIDE_ROWS, MOST_WIDE_CELLS = 4096, 2**22

Pair = tuple[Array, Array]


def add_pairs(a: Pair, b: Pair) -> Pair:
    """Add two numbers that are each a value and its rounding error, by Knuth's two-sum."""
    total = a[0] + b[0]
    taken = total - a[0]
    error = (a[0] - (total - taken)) + (b[0] - taken)
    return total, error + a[1] + b[1]


def _split(values: Array) -> Pair:
    """A head of half the digits, so that products of heads are exact, and the tail."""
    info = jnp.finfo(values.dtype)
    head = lax.reduce_precision(values, info.nexp, (info.nmant + 1) // 2 - 1)
    return head, values - head


def _terms(dual: Array, X: Array, block: Array, rows: int) -> tuple[Pair, Array]:
    """The products β·x (lanes, rows, columns) of one block of rows, and |x| where β is not zero."""
    x = lax.dynamic_slice_in_dim(X, block * rows, rows)
    beta = lax.dynamic_slice_in_dim(dual, block * rows, rows, axis=1)[..., None]
    (x_head, x_tail), (beta_head, beta_tail) = _split(x), _split(beta)
    product = x_head * beta_head, x_head * beta_tail + x_tail * beta
    return product, jnp.where(beta != 0, jnp.abs(x), 0)


def _sum_rows(terms: Pair) -> Pair:
    zero = terms[0].dtype.type(0)
    return lax.reduce(terms, (zero, zero), add_pairs, (1,))


def _rows_per_step(X: Array, most_rows: int, most_cells: int) -> int:
    return math.gcd(X.shape[0], most_rows, 1 << (most_cells // 2 // X.shape[1]).bit_length())


def wide_compensated_product(dual: Array, X: Array) -> tuple[Array, Array, Array]:
    """`compensated_product` in a fixed number of large steps, for which the host does not wait."""
    rows = _rows_per_step(X, MOST_WIDE_ROWS, MOST_WIDE_CELLS)

    def add_block(block: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        product, size = _terms(dual, X, block, rows)
        return *add_pairs(state[:2], _sum_rows(product)), jnp.maximum(state[2], size.max(axis=1))

    zeros = jnp.zeros((dual.shape[0], X.shape[1]), X.dtype)
    return lax.fori_loop(0, X.shape[0] // rows, add_block, (zeros, zeros, zeros))


def compensated_product(dual: Array, X: Array, needed: Array) -> tuple[Array, Array, Array]:
    """`Backend.exact_product`, by error-free sums and products (Ogita, Rump and Oishi, 2005)."""
    rows = _rows_per_step(X, MOST_ROWS_PER_STEP, MOST_CELLS_PER_STEP)

    def add_block(block: Array, state: tuple[Pair, Array]) -> tuple[Pair, Array]:
        product, size = _terms(dual, X, block, rows)
        return add_pairs(state[0], product), jnp.maximum(state[1], size)

    zeros = jnp.zeros((dual.shape[0], rows, X.shape[1]), X.dtype)
    blocks = jnp.where(needed, X.shape[0] // rows, 0)
    total, reach = lax.fori_loop(0, blocks, add_block, ((zeros, zeros), zeros))
    return *_sum_rows(total), reach.max(axis=1)
