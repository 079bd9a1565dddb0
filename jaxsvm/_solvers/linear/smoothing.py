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

# A line search ends when this share of the slope is left. Looser searches cost more steps than
# they save.
SLOPE_LEFT = 0.15
INTERPOLATIONS, MOST_TRIALS = 6, 40
MOST_EXTRAPOLATION = 10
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


class _Search(NamedTuple):
    length: Array
    short: Array
    short_gain: Array
    long: Array
    long_gain: Array
    done: Array
    trials: Array


def _next_trial(search: _Search, gain: Array) -> _Search:
    """Bracket the length at which the slope has gained all of its initial size (gain = 1).

    Lengths span ten orders of magnitude, so the interpolation is in logarithms.
    """
    over = ~(gain <= 1)
    short = xp.where(over, search.short, search.length)
    short_gain = xp.where(over, search.short_gain, gain)
    long = xp.where(over, search.length, search.long)
    long_gain = xp.where(over, gain, search.long_gain)

    share = xp.where(short_gain > 0, -xp.log(short_gain) / xp.log(long_gain / short_gain), 0.5)
    # Where the slope is nearly a step function interpolation crawls, so it gives way to bisection,
    # and the search for a bracket to ever longer strides.
    share = xp.where(search.trials < INTERPOLATIONS, xp.clip(share, 0.1, 0.9), 0.5)
    between = short * (long / short) ** share
    stride = xp.minimum(1 + search.trials**2, MOST_EXTRAPOLATION).astype(gain.dtype)
    shrunk, grown = xp.clip(gain, stride, 1e6), xp.clip(gain, 1 / MOST_EXTRAPOLATION, 1 / stride)
    proportional = search.length / xp.where(over, shrunk, grown)
    length = xp.where((short > 0) & xp.isfinite(long), between, proportional)
    done = search.done | (abs(gain - 1) <= SLOPE_LEFT) | xp.isnan(gain)
    length = xp.where(done, search.length, length)
    return _Search(length, short, short_gain, long, long_gain, done, search.trials + 1)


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

    def try_length(search: _Search) -> _Search:
        # Every term is positive, so the sum is accurate even where the slope is tiny.
        gain = ops.row_sum((dual - slope(problem, moved(search.length))) * change)
        return _next_trial(search, (gain + search.length * bend) / decrement)

    zero = xp.zeros_like(decrement)
    search = ops.while_loop(
        lambda search: ~search.done.all() & (search.trials < MOST_TRIALS),
        try_length,
        _Search(zero + 1, zero, zero, zero + xp.inf, zero + xp.inf, ~moving, xp.int32(0)),
    )
    length = xp.where(search.done, search.length, search.short)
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
