"""Factor penalty + Σ weight·xxᵀ, the matrix with which every solver is preconditioned."""

from typing import NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.linear import LinearProblem, with_bias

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
        lanes, size = problem.penalty.factors.shape
        return cls(
            xp.zeros((lanes, size, size), problem.C.dtype),
            xp.zeros_like(problem.weight, bool),
            xp.zeros_like(problem.penalty.factors),
        )


def factor_curvature(
    gram: Array, scale: Array, penalty: Array, active: Array, roundings: float = JITTER_ROUNDINGS
) -> Array:
    """One lane's upper Cholesky factor of penalty + scale·gram, made definite by jitter."""
    eps = xp.finfo(gram.dtype).eps
    diagonal = scale * abs(xp.diagonal(gram))
    extra = with_bias(penalty, xp.where(diagonal[-1] > 0, 0, scale * EMPTY_MARGIN_ROWS))
    identity = xp.eye(penalty.size, dtype=gram.dtype)

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, jitter, _ = state
        matrix = scale * gram + identity * (extra + jitter * diagonal)
        factor = ops.cholesky(matrix, between_products=True)
        return factor, jitter * RETRY_GROWTH, xp.isnan(factor[-1, -1]) & (jitter < MOST_JITTER)

    first_jitter = xp.asarray(roundings * eps, gram.dtype)
    return ops.while_loop(lambda state: state[2], attempt, (identity, first_jitter, active))[0]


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
    rows = xp.where(active[:, None], rows, held.rows)
    diagonal = xp.diagonal(held.gram, axis1=1, axis2=2) + problem.penalty.factors / scale[:, None]
    worn = (held.peak > MOST_WEAR * diagonal).any(axis=-1)
    # Rebuilding reads the rows on the margin, and updating those that changed.
    saving = ops.row_sum((2 * (held.rows & rows).astype(scale.dtype)) - held.rows)
    rebuild = active & (worn | (saving <= 0))
    kept = held.rows & ~rebuild[:, None]
    change = problem.stiffness * (rows.astype(scale.dtype) - kept)

    gram = problem.features.add_gram(xp.where(rebuild[:, None, None], 0, held.gram), change)
    factor = ops.map_lanes(factor_curvature, gram, scale, problem.penalty.factors, active)
    peak = xp.where(rebuild[:, None], 0, held.peak)
    return MarginGram(gram, rows, xp.maximum(peak, xp.diagonal(gram, axis1=1, axis2=2))), factor
