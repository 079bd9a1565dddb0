"""Factorisations in compiled programs, which on a CPU hand LAPACK one matrix at a time.

Given a batch, XLA's CPU runtime shares it among its threads and blocks until they finish. Once as
many calls block as it has threads, none is left to do the work, and the process hangs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxsvm._backend.devices import default_device

# From this side on, OpenBLAS wakes threads of its own, which then spin and halve the speed of the
# products that follow. So middling matrices are factored in smaller blocks, joined by products.
THREADED_SIDE = 256
# Past this side the factorisation outweighs the products, and more blocks compile slowly.
MOST_BLOCKED_SIDE = 1024


def _one_at_a_time(function: Callable[..., Any], *matrices: Array) -> Any:
    if default_device().platform != "cpu":
        return function(*matrices)
    if matrices[0].ndim > 2:
        return lax.map(lambda one: _one_at_a_time(function, *one), matrices)
    return sequential_vmap(function)(*matrices)


def cholesky(matrix: Array) -> Array:
    """The upper factor, or NaN. LAPACK stores by columns, so the transposes are free."""
    return _one_at_a_time(lambda one: lax.linalg.cholesky(one.T, symmetrize_input=False).T, matrix)


def solve_triangular(factor: Array, right: Array, transpose: bool) -> Array:
    """See `Backend.solve_triangular`."""
    solve = partial(lax.linalg.triangular_solve, left_side=True, lower=True)
    return _one_at_a_time(
        lambda U, b: solve(U.mT, b.mT, transpose_a=not transpose).mT, factor, right
    )


def solve_symmetric(matrix: Array, right: Array) -> Array:
    """See `Backend.solve_symmetric`."""
    return lax.custom_linear_solve(
        lambda x: (matrix * x[..., None, :]).sum(axis=-1),
        right,
        lambda _, b: _one_at_a_time(jnp.linalg.solve, lax.stop_gradient(matrix), b[..., None])[
            ..., 0
        ],
        symmetric=True,
    )


def eigh(matrix: Array) -> tuple[Array, Array]:
    """See `Backend.eigh`."""
    return _one_at_a_time(lambda one: tuple(jnp.linalg.eigh(one)), matrix)


def qr(matrix: Array) -> tuple[Array, Array]:
    """The reduced QR factorisation."""
    return _one_at_a_time(lambda one: tuple(jnp.linalg.qr(one)), matrix)


def _factor_and_inverse(block: Array) -> tuple[Array, Array]:
    """U and U⁻ᵀ from one bordered factorisation: a triangular solve would wake the threads too."""
    side = block.shape[0]
    identity = jnp.eye(side, dtype=block.dtype)
    corner = identity * (jnp.finfo(block.dtype).max / 4)
    factor = cholesky(jnp.block([[block, identity], [identity, corner]]))
    return factor[:side, :side], factor[:side, side:]


def quiet_cholesky(matrix: Array) -> Array:
    """`cholesky` that leaves a CPU's cores to XLA. Its last entry is NaN if it fails."""
    side, product = matrix.shape[0], partial(jnp.einsum, precision=lax.Precision.HIGHEST)
    if default_device().platform != "cpu" or not THREADED_SIDE <= side <= MOST_BLOCKED_SIDE:
        return cholesky(matrix)
    rows = []
    size = THREADED_SIDE // 2 - 1
    while matrix.shape[0] >= THREADED_SIDE:
        factor, inverse = _factor_and_inverse(matrix[:size, :size])
        border = matrix[:size, size:]
        panel = product("ij,jk->ik", inverse, border)
        # One refinement makes the explicit inverse as accurate as a solve.
        panel += product("ij,jk->ik", inverse, border - product("ji,jk->ik", factor, panel))
        rows.append(jnp.hstack([factor, panel]))
        matrix = matrix[size:, size:] - product("ji,jk->ik", panel, panel)
    rows.append(cholesky(matrix))
    return jnp.vstack([jnp.pad(row, ((0, 0), (side - row.shape[1], 0))) for row in rows])
