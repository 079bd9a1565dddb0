"""Factor penalty + Σ weight·xxᵀ, the matrix with which every solver is preconditioned."""

from typing import NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.linear import LinearProblem, with_bias

# The diagonal grows by this many roundings, and by RETRY_GROWTH more after each failure.
JITTER_ROUNDINGS = 2
RETRY_GROWTH = 8
MOST_JITTER = 0.1
# A jitter that is carried from step to step shrinks by this factor after each success.
JITTER_DECAY = 0.8
# A Gram matrix is rebuilt once removing rows has cancelled all but 1 / MOST_WEAR of an entry.
MOST_WEAR = 16
# An accelerator's first sample has at least this many rows for each feature. Each is larger than
# the last, because a sample can miss a rare feature or a far row.
SAMPLE_PER_COLUMN, SAMPLE_GROWTH = 16, 1.5
# The curvature lent to b, in rows, when no row lies on the margin.
EMPTY_MARGIN_ROWS = 1e-3


class MarginGram(NamedTuple):
    """The Gram matrix of the rows on the margin, kept up to date as they come and go.

    Attributes:
        gram: (lanes, d + 1, d + 1).
        rows: (lanes, n), the rows that it holds.
        peak: (lanes, d + 1), its largest diagonal since it was last rebuilt.
        jitter: (lanes,), the share by which an accelerator's next factorisation grows the diagonal.
        growth: (lanes,), the size of its next sample of rows, as a multiple of the first.
    """

    gram: Array
    rows: Array
    peak: Array
    jitter: Array
    growth: Array

    @classmethod
    def empty(cls, problem: LinearProblem) -> "MarginGram":
        """The matrix of no rows."""
        lanes, size = problem.penalty.factors.shape
        return cls(
            xp.zeros((lanes, size, size), problem.C.dtype),
            xp.zeros_like(problem.weight, bool),
            xp.zeros_like(problem.penalty.factors),
            xp.full_like(problem.C, JITTER_ROUNDINGS * problem.eps),
            xp.ones_like(problem.C),
        )


def _try_factor(gram: Array, scale: Array, penalty: Array, jitter: Array) -> Array:
    """One lane's upper Cholesky factor of penalty + scale·gram, which ends in NaN if it fails."""
    diagonal = scale * abs(xp.diagonal(gram))
    extra = with_bias(penalty, xp.where(diagonal[-1] > 0, 0, scale * EMPTY_MARGIN_ROWS))
    matrix = scale * gram + xp.eye(penalty.size, dtype=gram.dtype) * (extra + jitter * diagonal)
    return ops.cholesky(matrix, between_products=True)


def factor_curvature(
    gram: Array, scale: Array, penalty: Array, active: Array, roundings: float = JITTER_ROUNDINGS
) -> Array:
    """One lane's upper Cholesky factor of penalty + scale·gram, made definite by jitter."""
    eps = xp.finfo(gram.dtype).eps
    identity = xp.eye(penalty.size, dtype=gram.dtype)

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        _, jitter, _ = state
        factor = _try_factor(gram, scale, penalty, jitter)
        return factor, jitter * RETRY_GROWTH, xp.isnan(factor[-1, -1]) & (jitter < MOST_JITTER)

    first_jitter = xp.asarray(roundings * eps, gram.dtype)
    return ops.while_loop(lambda state: state[2], attempt, (identity, first_jitter, active))[0]


def whiten(factor: Array, gradient: Array) -> Array:
    """A gradient in the coordinates in which the factored matrix is the identity."""
    return ops.solve_triangular(factor, gradient[..., None, :], transpose=True)[..., 0, :]


def unwhiten(factor: Array, step: Array) -> Array:
    """A step in those coordinates, as a step in (w, b)."""
    return ops.solve_triangular(factor, step[..., None, :], transpose=False)[..., 0, :]


def _sampled(
    problem: LinearProblem, rows: Array, kept: Array, budget: Array
) -> tuple[Array, Array]:
    """The `kept` rows that stay and up to `budget` evenly spaced new ones, and their share."""
    entering = rows & ~kept
    rank = ops.prefix_sum(entering)
    stride = xp.maximum(-(-rank[:, -1] // budget), 1)
    sample = rows & (kept | (rank % stride[:, None] == 0))
    found, wanted = (ops.row_sum(problem.stiffness * mask) for mask in (sample, rows))
    return sample, xp.where(stride > 1, found / wanted, 1)


def _factor_once(
    problem: LinearProblem, gram: Array, scale: Array, jitter: Array
) -> tuple[Array, Array]:
    """Each lane's factor, or NaN, and the jitter for its next attempt."""
    factor = ops.map_lanes(_try_factor, gram, scale, problem.penalty.factors, jitter)
    jitter = jitter * xp.where(xp.isnan(factor[:, -1, -1]), RETRY_GROWTH, JITTER_DECAY)
    return factor, xp.clip(jitter, JITTER_ROUNDINGS * problem.eps, RETRY_GROWTH * MOST_JITTER)


def factor_margin(
    problem: LinearProblem, held: MarginGram, rows: Array, scale: Array, active: Array
) -> tuple[MarginGram, Array]:
    """Bring the `active` lanes' Gram matrices to `rows`, and factor penalty + scale·gram.

    An accelerator takes two shortcuts. While many rows enter the margin, it adds only a growing
    sample of them (Byrd, Chin, Nocedal and Wu, 2012). And it tries one factorisation, so that the
    host has nothing to wait for: a lane in which that fails gets NaN, and sits out the step.
    """
    features, factors = problem.features, problem.penalty.factors
    rows = xp.where(active[:, None], rows, held.rows)
    diagonal = xp.diagonal(held.gram, axis1=1, axis2=2) + factors / scale[:, None]
    worn = (held.peak > MOST_WEAR * diagonal).any(axis=-1)
    # Rebuilding reads the rows on the margin, and updating those that changed.
    saving = ops.row_sum((2 * (held.rows & rows).astype(scale.dtype)) - held.rows)
    rebuild = active & (worn | (saving <= 0))
    kept, growth = held.rows & ~rebuild[:, None], held.growth
    if ops.wide and features.gram_block:
        first = max(features.gram_block, SAMPLE_PER_COLUMN * (factors.shape[1] - 1))
        budget = xp.minimum(first * growth, rows.shape[1]).astype(xp.int32)
        rows, share = _sampled(problem, rows, kept, budget)
        scale, growth = scale / share, xp.where(share < 1, SAMPLE_GROWTH * growth, growth)
    change = problem.stiffness * (rows.astype(scale.dtype) - kept)

    gram = features.add_gram(xp.where(rebuild[:, None, None], 0, held.gram), change)
    if ops.wide:
        factor, jitter = _factor_once(problem, gram, scale, held.jitter)
        jitter = xp.where(active, jitter, held.jitter)
    else:
        factor, jitter = ops.map_lanes(factor_curvature, gram, scale, factors, active), held.jitter
    peak = xp.where(rebuild[:, None], 0, held.peak)
    peak = xp.maximum(peak, xp.diagonal(gram, axis1=1, axis2=2))
    return MarginGram(gram, rows, peak, jitter, growth), factor
