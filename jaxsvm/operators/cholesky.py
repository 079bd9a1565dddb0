"""A Cholesky factorisation that leaves a CPU's cores to XLA.

From a side of 256, OpenBLAS wakes threads of its own, which then spin and halve the speed of the
products that follow. So middling matrices are factored in smaller blocks, joined by products.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.arrays import einsum

THREADED_SIDE = 256
# Past this side the factorisation outweighs the products, and more blocks compile slowly.
MOST_BLOCKED_SIDE = 1024


def lower_cholesky(matrix: Array) -> Array:
    """L with LLᵀ = `matrix`, or NaN. LAPACK stores by columns, so the transpose is free."""
    return lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def _lapack(matrix: Array) -> Array:
    return lower_cholesky(matrix).T


def _factor_and_inverse(block: Array) -> tuple[Array, Array]:
    """U and U⁻ᵀ from one bordered factorisation: a triangular solve would wake the threads too."""
    side = block.shape[0]
    identity = jnp.eye(side, dtype=block.dtype)
    corner = identity * (jnp.finfo(block.dtype).max / 4)
    factor = _lapack(jnp.block([[block, identity], [identity, corner]]))
    return factor[:side, :side], factor[:side, side:]


def upper_cholesky(matrix: Array) -> Array:
    """U with UᵀU = `matrix`. Its last entry is NaN if the matrix is not positive definite."""
    side = matrix.shape[0]
    if jax.default_backend() != "cpu" or not THREADED_SIDE <= side <= MOST_BLOCKED_SIDE:
        return _lapack(matrix)
    rows = []
    size = THREADED_SIDE // 2 - 1
    while matrix.shape[0] >= THREADED_SIDE:
        factor, inverse = _factor_and_inverse(matrix[:size, :size])
        border = matrix[:size, size:]
        panel = einsum("ij,jk->ik", inverse, border)
        # One refinement makes the explicit inverse as accurate as a solve.
        panel += einsum("ij,jk->ik", inverse, border - einsum("ji,jk->ik", factor, panel))
        rows.append(jnp.hstack([factor, panel]))
        matrix = matrix[size:, size:] - einsum("ji,jk->ik", panel, panel)
    rows.append(_lapack(matrix))
    return jnp.vstack([jnp.pad(row, ((0, 0), (side - row.shape[1], 0))) for row in rows])
