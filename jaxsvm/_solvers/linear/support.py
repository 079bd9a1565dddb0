"""Newton's system on some of the weights, while the others stand still."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.arrays import zero_unless
from jaxsvm._backend.choice import ops, xp
from jaxsvm._data.columns import is_stacked
from jaxsvm._problem.l1 import L1Problem
from jaxsvm._solvers.linear.conjugate import conjugate_gradients
from jaxsvm._solvers.linear.curvature import (
    EMPTY_MARGIN_ROWS,
    MOST_WEAR,
    MarginGram,
    factor_curvature,
    unwhiten,
    whiten,
)

# A column that is zero in the sample of rows is taken to be this share of a typical one.
RARE_COLUMN = 1e-2
# A compiled program factors one of at most this many sides, each half of the last.
SIDES, LEAST_SIDE = 3, 64
# Up to this side a system is factored even if X has fewer rows.
MOST_WIDE_SIDE = 400


class SupportSystem(NamedTuple):
    """The smoothed loss's Hessian, with a share of its diagonal added as damping.

    Attributes:
        bend: The product with the Hessian alone.
        damping: (lanes, d + 1), what is added.
        diagonal: About that of the Hessian, and never zero.
        solve: From the weights that move, a gradient and a trust, to Newton's direction and the
            effort, as in `conjugate_direction`.
    """

    bend: Callable[[Array], Array]
    damping: Array
    diagonal: Array
    solve: Callable[[Array, Array, Array], Array]


def is_factored(problem: L1Problem) -> bool:
    """Whether Newton's systems are factored. Only a dense X has a budget for its Gram matrix."""
    features, side = problem.features, problem.penalty.factors.shape[1]
    return features.has_gram or (side <= MOST_WIDE_SIDE and hasattr(features, "gram_budget"))


def whole_gram(problem: L1Problem, free: Array) -> Array | None:
    """The Gram matrix of the `free` rows, if it is to be factored."""
    (lanes, side), share = problem.penalty.factors.shape, xp.where(free, problem.stiffness, 0)
    if not is_factored(problem):
        return None
    return problem.features.add_gram(xp.zeros((lanes, side, side), share.dtype), share)


def column_squares(problem: L1Problem) -> Array:
    """(lanes, d + 1), each column's typical square, and never zero."""
    features, factors = problem.features, problem.penalty.factors
    square = features.typical_square if features.has_gram else features.mean_square
    seen = (square > 0) & (factors > 0)
    logarithms = ops.row_sum(xp.where(seen, xp.log(square), 0))
    typical = xp.exp(logarithms / xp.maximum(ops.row_sum(seen.astype(square.dtype)), 1))
    return xp.where(square > 0, square, RARE_COLUMN * typical[:, None])


def exact_gram(problem: L1Problem, held: MarginGram, rows: Array) -> MarginGram:
    """Bring a Gram matrix to these `rows`, afresh if that is quicker or it has lost digits."""

    def updated(afresh: Array) -> MarginGram:
        gram, peak, kept = zero_unless(~afresh, (held.gram, held.peak, held.rows))
        gram = problem.features.add_gram(gram, problem.stiffness * (rows.astype(gram.dtype) - kept))
        peak = xp.maximum(peak, xp.diagonal(gram, axis1=1, axis2=2))
        return held._replace(gram=gram, rows=rows, peak=peak)

    quicker = 2 * (held.rows & rows).sum(axis=-1) <= held.rows.sum(axis=-1)
    found = updated(quicker)
    # No penalty hides the rounding that a large row leaves behind, even for one step.
    worn = (found.peak > MOST_WEAR * xp.diagonal(found.gram, axis1=1, axis2=2)).any(axis=-1)
    return ops.cond(worn.any(), lambda: updated(quicker | worn), lambda: found)


def _solve_lane(hessian: Array, damping: Array, moving: Array, gradient: Array) -> Array:
    def solve(listed: Array, real: Any) -> Array:
        block = ops.square_system(hessian[listed][:, listed], damping[listed], real)
        right = xp.where(real, gradient[listed], 0)
        factor = factor_curvature(block, xp.ones_like(right[0]), right * 0, xp.asarray(True))
        return -unwhiten(factor, whiten(factor, right))[None]

    sides = [moving.size >> halvings for halvings in range(SIDES - 1, 0, -1)]
    sides = [side for side in sides if side >= LEAST_SIDE] + [moving.size]
    return ops.unless_idle(moving, lambda: ops.on_rows(moving, sides, solve)[0], gradient * 0)


def _gram_product(features: Any, weight: Array, step: Array) -> Array:
    return features.pull(weight * features.scores(step))


def support_system(
    problem: L1Problem, free: Array, gram: Array | None, scale: Array, share: Array, squares: Array
) -> SupportSystem:
    """For the `free` rows, whose Gram matrix is given if the system is to be factored."""
    stiffness = xp.where(free, scale[:, None] * problem.stiffness, 0)
    diagonal = (ops.row_sum(stiffness) + scale * EMPTY_MARGIN_ROWS)[:, None] * squares
    if gram is None:
        features, damping = problem.features, share[:, None] * diagonal
        bend = partial(_gram_product, features, stiffness)
        bend = bend if is_stacked(features) else features.gram_operator(stiffness)

        def iterative(moving: Array, gradient: Array, trust: Array) -> Array:
            inverse = xp.where(moving, 1 / diagonal, 0)
            terms = lambda step: damping * step + bend(step), lambda left: inverse * left
            return conjugate_gradients(*terms, gradient, trust)[0]

        return SupportSystem(bend, damping, diagonal, iterative)

    hessian = scale[:, None, None] * gram
    diagonal = xp.maximum(diagonal, xp.diagonal(hessian, axis1=1, axis2=2))
    damping = share[:, None] * diagonal

    def factored(moving: Array, gradient: Array, trust: Array) -> Array:
        return ops.map_lanes(_solve_lane, hessian, damping, moving & (trust > 0)[:, None], gradient)

    return SupportSystem(partial(ops.einsum, "lij,lj->li", hessian), damping, diagonal, factored)
