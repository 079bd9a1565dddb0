"""The smoothed primal that the Newton and gradient solvers both descend.

For a multiplier a and a step size σ, the augmented Lagrangian rounds the hinge's corner into a
parabola. Its slope in each row is `problem.ascend(a, y - f, σ)`, a point of the dual's box.
Moving a to that point after each rough minimisation converges to the exact, unsmoothed optimum:
this is the method of multipliers (Hestenes, 1969; Rockafellar, 1976).
"""

from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.linear import LinearProblem
from jaxsvm._solvers.interface import Iterate
from jaxsvm._solvers.linear.curvature import MarginGram, factor_margin
from jaxsvm._solvers.linear.line_search import search_in_rounds, search_in_turn

# σ grows by these factors after a minimisation that took 1, 2, and so on, factorisations. A
# larger σ needs fewer minimisations, but makes each harder. Tuned on eleven public data sets.
STEP_SIZE_GROWTH = (3.0, 1.5, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.5)
# Past this multiple of C, σ magnifies rounding and no longer speeds convergence.
MOST_STEP_SIZE = 1e4
# A minimisation is accurate enough once its decrement is within these multiples of ‖β - a‖² / σ,
# after a step of about the predicted length and after any step.
ROUGH_DECREMENT, FINE_DECREMENT = 4.0, 0.02


class Memory(NamedTuple):
    """The `MarginGram`, or None if it is unused, and the solves since the multiplier last moved."""

    margin: Any
    effort: Array


class Descent(NamedTuple):
    """A step's new state, its length as a multiple of the direction, and its initial slope."""

    iterate: Iterate
    length: Array
    decrement: Array


def init_memory(problem: LinearProblem) -> Memory:
    """The memory for a cold start."""
    margin = MarginGram.empty(problem) if problem.features.has_gram else None
    return Memory(margin, xp.zeros_like(problem.C, xp.int32))


def slope(problem: LinearProblem, iterate: Iterate) -> Array:
    """The dual point that the smoothed loss assigns to the current residuals."""
    return problem.ascend(iterate.multiplier, iterate.residual, iterate.step_size[:, None])


def curvature_scale(problem: LinearProblem, iterate: Iterate) -> Array:
    """The smoothed loss's second derivative on the margin, per unit of weight."""
    return iterate.step_size * problem.loss.shrinkage(iterate.step_size, problem.C)


def factor_hessian(
    problem: LinearProblem, iterate: Iterate, dual: Array, active: Array
) -> tuple[Iterate, Array]:
    """Factor the smoothed primal's Hessian, to which only the rows on the margin add."""
    scale = curvature_scale(problem, iterate)
    memory: Memory = iterate.memory
    margin, factor = factor_margin(problem, memory.margin, problem.is_free(dual), scale, active)
    return iterate._replace(memory=Memory(margin, memory.effort + active)), factor


def descend(
    problem: LinearProblem,
    iterate: Iterate,
    dual: Array,
    gradient: Array,
    direction: Array,
    active: Array,
) -> Descent:
    """Move the `active` lanes to the minimum of the smoothed primal along a line."""
    decrement = -ops.inner(gradient, direction)
    moving = active & (abs(decrement) > 0) & xp.isfinite(decrement)
    direction = xp.where(moving[:, None], xp.sign(decrement)[:, None] * direction, 0)
    decrement = abs(decrement)
    change = problem.features.scores(direction)
    bend = problem.penalty.squared_norm(direction)

    def moved(length: Array) -> Iterate:
        return iterate._replace(
            params=iterate.params + length[:, None] * direction,
            residual=iterate.residual - length[:, None] * change,
        )

    def gain_at(length: Array) -> Array:
        # Every term is positive, so the sum is accurate even where the slope is tiny.
        gain = ops.row_sum((dual - slope(problem, moved(length))) * change)
        return (gain + length * bend) / decrement

    search = search_in_rounds if ops.wide else search_in_turn
    length = search(gain_at, xp.ones_like(decrement), moving)
    length = xp.where(xp.isfinite(length), length, 0)
    return Descent(moved(length), length, decrement)


def update_multiplier(
    problem: LinearProblem, descent: Descent, dual: Array, wanted: Array
) -> tuple[Iterate, Array]:
    """Move the multiplier to `dual` in the `wanted` lanes whose minimisation is accurate enough.

    Returns the new state, and which lanes moved.
    """
    iterate, length, decrement = descent
    memory: Memory = iterate.memory
    jump = dual - iterate.multiplier
    travel = ops.row_sum(xp.where(problem.present, jump / iterate.step_size[:, None] * jump, 0))
    allowed = xp.where(length > 0.5, ROUGH_DECREMENT, FINE_DECREMENT) * travel
    update = wanted & (decrement * xp.maximum(length, 1) <= allowed)

    growths = xp.asarray(STEP_SIZE_GROWTH, dual.dtype)
    growth = growths[xp.clip(memory.effort - 1, 0, growths.size - 1)]
    grown = xp.minimum(iterate.step_size * growth, MOST_STEP_SIZE * problem.C)
    updated = iterate._replace(
        multiplier=xp.where(update[:, None], dual, iterate.multiplier),
        step_size=xp.where(update, grown, iterate.step_size),
        memory=memory._replace(effort=xp.where(update, 0, memory.effort)),
    )
    return updated, update
