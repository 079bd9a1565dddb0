"""Keep the ties of a linear optimum that puts a large share of all rows on its margin.

That happens with discrete features, or where w = 0 is best. The features on which those rows
differ then have a weight of exactly zero, but a solver leaves them a trace. It would order the
tied rows at random, and move an AUC by several points from one starting point to the next.
"""

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.linear import LinearProblem, with_bias
from jaxsvm._solvers.driver import Solution

# Rows tie if this share of them is on the margin, and this many times as many as pin down (w, b).
TIED_SHARE, TIED_PER_FEATURE = 0.05, 4
# Tied scores end far nearer than this. At a small C it falls to this share of one row's influence.
RESOLUTION, INFLUENCE_SHARE = 2.0**-10, 0.03
# Clearing the traces may raise the objective by this share, which is its own rounding.
MOST_LOSS = 2e-6


def resolution(problem: LinearProblem, dual: Array) -> Array:
    """(lanes,): a power of two of margins below which scores do not differ, or 0 if few tie."""
    free, rows = (
        ops.row_sum(mask.astype(dual.dtype)) for mask in (problem.is_free(dual), problem.present)
    )
    tied = free > xp.maximum(TIED_SHARE * rows, TIED_PER_FEATURE * problem.penalty.factors.shape[1])
    influence = problem.hardness * problem.penalty.dual_squared_norm(
        xp.sqrt(problem.features.typical_square)
    )
    finest = xp.fmin(INFLUENCE_SHARE * influence, RESOLUTION)
    step = xp.ldexp(xp.ones_like(finest), xp.frexp(finest)[1] - 1)
    return xp.where(tied, step * problem.loss.margin, 0)


def without_traces(problem: LinearProblem, solution: Solution, step: Array, tol: Array) -> Solution:
    """The solution with no weight on features that move no score by a `step`, if it is as good."""
    model, dual, info = solution

    def clear() -> Solution:
        matters = abs(model.params) * xp.sqrt(problem.features.mean_square) >= step[:, None]
        params = with_bias(model.params * matters, model.params[:, -1])
        found = problem.bound_from_above(params, problem.y - problem.features.scores(params), dual)
        loss = xp.maximum(found.value / model.value - 1, 0)
        as_good = (step > 0) & (loss <= MOST_LOSS) & (info.gap + loss <= tol)
        cleared = Solution(found, dual, info._replace(objective=found.value, gap=info.gap + loss))
        return ops.select(as_good, cleared, solution)

    return ops.cond((step > 0).any(), clear, lambda: solution)


def with_ties(scores: Array, step: Array) -> Array:
    """Scores (lanes, n) rounded to each lane's `step`, with the derivative that they had."""
    step = step[:, None]
    return scores + ops.constant(xp.where(step > 0, xp.rint(scores / step) * step - scores, 0))
