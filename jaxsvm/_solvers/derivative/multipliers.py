"""Settle and differentiate a linear model whose solver has its own kind of Newton step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.choice import ops
from jaxsvm._problem.linear import LinearProblem
from jaxsvm._solvers.derivative.conditions import Point, Polished, is_still, repeat_until_settled
from jaxsvm._solvers.derivative.linear import MOST_POLISHING_STEPS
from jaxsvm._solvers.interface import Iterate
from jaxsvm._solvers.linear import smoothing

MOST_REFINEMENTS = 50
# Refinement ends when it would change the answer by less than this multiple of √eps.
REFINED = 1.0
SCORE_ROUNDINGS = 8


class _Refinement(NamedTuple):
    found: Point
    reach: Array
    share: Array
    running: Array
    rounds: Array


def settle(
    problem: LinearProblem,
    descend: Callable[[Iterate, Array], tuple[smoothing.Descent, Array]],
    iterate: Iterate,
    dual: Array,
    lanes: Array,
) -> Polished:
    """Repeat `descend(iterate, running)`, which also gives the β that it started from."""

    def step(iterate: Iterate, _: Array, running: Array) -> tuple[Iterate, Array, Array]:
        descent, before = descend(iterate, running)
        after = smoothing.slope(problem, descent.iterate)
        settled = is_still(problem, iterate.multiplier, after) & is_still(problem, before, after)
        return smoothing.update_multiplier(problem, descent, after, running)[0], after, settled

    end = repeat_until_settled(step, iterate, dual, lanes, MOST_POLISHING_STEPS)
    # Where many rows lie on the margin, β can go on shifting among them once w has settled.
    return end._replace(running=jnp.zeros_like(lanes))


def solve_by_multipliers(
    problem: LinearProblem,
    curvature: Any,
    stiffened: Callable[[Array], Array],
    direction: Callable[[Array, Array], Array],
    right: Point,
) -> Point:
    """Solve P u - Xᵀ Δβ = right.params and -X u - R Δβ = right.dual, on the free rows.

    Args:
        problem: It gives X, and the ridge R.
        curvature: The diagonal of P.
        stiffened: The product with S, a step size on the free rows and zero on the others.
        direction: From a gradient g and the lanes that are running, about -(P + XᵀSX)⁻¹ g.
        right: The right side.
    """
    features, precision = problem.features, REFINED * problem.eps**0.5

    def largest(values: Array) -> Array:
        return abs(values).max(axis=-1)

    def refine(state: _Refinement) -> _Refinement:
        (params, dual), running = state.found, state.running
        scores = features.scores(params)
        ahead = dual - stiffened(right.dual + scores + problem.ridge * dual)
        step = direction(curvature * params - features.pull(ahead) - right.params, running)
        change = features.scores(step)
        moved = Point(params + step, ahead - stiffened(change))
        # Either part of the answer may be zero, and then changes by the rounding of the other.
        reach = jnp.maximum(state.reach, largest(scores + change))
        noise = SCORE_ROUNDINGS * problem.eps * largest(stiffened(scores))
        in_dual = (largest(moved.dual - dual) - noise) / largest(moved.dual)
        share = jnp.fmax(in_dual, largest(change) / reach)
        # The next round would change the answer by about this round's share times their ratio.
        unsettled = share * jnp.minimum(share / state.share, 1) > precision
        found = ops.select(running, moved, state.found)
        return _Refinement(found, reach, share, running & unsettled, state.rounds + 1)

    zeros, zero = Point(*map(jnp.zeros_like, right)), jnp.zeros_like(problem.C)
    return lax.while_loop(
        lambda state: state.running.any() & (state.rounds < MOST_REFINEMENTS),
        refine,
        _Refinement(zeros, zero, zero + 1, problem.C > 0, jnp.int32(0)),
    ).found
