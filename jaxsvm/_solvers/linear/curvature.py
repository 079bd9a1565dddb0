"""Factor penalty + Σ weight·xxᵀ, the matrix with which every solver is preconditioned."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.choice import ops
from jaxsvm._problem.problem import LinearProblem

# The diagonal grows by this many roundings, and by RETRY_GROWTH more after each failure.
JITTER_ROUNDINGS = 2
RETRY_GROWTH = 8
MOST_JITTER = 0.1
# A Gram matrix is rebuilt once removing rows has cancelled all but 1 / MOST_WEAR of an entry.
MOST_WEAR = 16
# The curvature lent to b, in rows, when no row lies on the margin.
EMPTY_MARGIN_ROWS = 1e-3


class MarginGram(NamedTuple):
    """The Gram matrix of the rows on the margin, kept up to date as they come and go.

    Attributes:
        gram: (lanes, d + 1, d + 1).
        rows: (lanes, n), the rows that it holds.
        peak: (lanes, d + 1), its largest diagonal since it was last rebuilt.
    """

    gram: Array
    rows: Array
    peak: Array

    @classmethod
    def empty(cls, problem: LinearProblem) -> "MarginGram":
        """The matrix of no rows."""
        lanes, size = problem.penalty.shape
        return cls(
            jnp.zeros((lanes, size, size), problem.C.dtype),
            jnp.zeros_like(problem.weight, bool),
            jnp.zeros_like(problem.penalty),
        )


def factor_curvature(
    gram: Array, scale: Array, penalty: Array, active: Array, roundings: float = JITTER_ROUNDINGS
) -> Array:
    """One lane's upper Cholesky factor of penalty + scale·gram, made definite by jitter."""
    eps = jnp.finfo(gram.dtype).eps
    diagonal = scale * jnp.abs(jnp.diagonal(gram))
    extra = penalty.at[-1].set(jnp.where(diagonal[-1] > 0, 0, scale * EMPTY_MARGIN_ROWS))
    identity = jnp.eye(penalty.size, dtype=gram.dtype)

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, jitter, _ = state
        matrix = scale * gram + identity * (extra + jitter * diagonal)
        factor = ops.cholesky(matrix, between_products=True)
        return factor, jitter * RETRY_GROWTH, jnp.isnan(factor[-1, -1]) & (jitter < MOST_JITTER)

    first_jitter = jnp.asarray(roundings * eps)
    return lax.while_loop(lambda state: state[2], attempt, (identity, first_jitter, active))[0]


def whiten(factor: Array, gradient: Array) -> Array:
    """A gradient in the coordinates in which the factored matrix is the identity."""
    return ops.solve_triangular(factor, gradient[..., None, :], transpose=True)[..., 0, :]


def unwhiten(factor: Array, step: Array) -> Array:
    """A step in those coordinates, as a step in (w, b)."""
    return ops.solve_triangular(factor, step[..., None, :], transpose=False)[..., 0, :]


def factor_margin(
    problem: LinearProblem, held: MarginGram, rows: Array, scale: Array, active: Array
) -> tuple[MarginGram, Array]:
    """Bring the `active` lanes' Gram matrices to `rows`, and factor penalty + scale·gram."""
    rows = jnp.where(active[:, None], rows, held.rows)
    diagonal = jnp.diagonal(held.gram, axis1=1, axis2=2) + problem.penalty / scale[:, None]
    worn = (held.peak > MOST_WEAR * diagonal).any(axis=-1)
    # Rebuilding reads the rows on the margin, and updating those that changed.
    saving = ops.row_sum(jnp.where(held.rows, jnp.where(rows, 1, -1), 0).astype(scale.dtype))
    rebuild = active & (worn | (saving <= 0))
    kept = held.rows & ~rebuild[:, None]
    change = jnp.where(rows == kept, 0, jnp.where(rows, problem.weight, -problem.weight))

    def update(gram: Array, rebuild: Array, change: Array, *rest: Any) -> tuple[Array, Array]:
        gram = problem.features.add_gram(jnp.where(rebuild, 0, gram), change)
        return gram, factor_curvature(gram, *rest)

    gram, factor = ops.map_lanes(update, held.gram, rebuild, change, scale, problem.penalty, active)
    peak = jnp.where(rebuild[:, None], 0, held.peak)
    return MarginGram(gram, rows, jnp.maximum(peak, jnp.diagonal(gram, axis1=1, axis2=2))), factor
