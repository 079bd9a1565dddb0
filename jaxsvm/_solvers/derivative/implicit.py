"""One rule for the derivative of any solver's result, by the implicit function theorem.

A small change leaves each row in its state. A row at a bound has β = ±C·weight or 0, a free row
stays on the margin, Σβ stays 0, and a linear model keeps penalty·w = Xᵀβ. These equations fix the
change in the solution, whatever steps found it (Chapelle, Vapnik, Bousquet and Mukherjee, 2002).
The rule is written in terms of the solution and these equations, so it has derivatives of its own.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxsvm._backend.arrays import zero_unless
from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.lasting_rule import with_rule
from jaxsvm._backend.shards import WHOLE
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.problem import Problem
from jaxsvm._problem.status import FitInfo, has_model
from jaxsvm._solvers.derivative.conditions import (
    Conditions,
    Point,
    Polished,
    per_weight,
    symmetric_map,
)
from jaxsvm._solvers.derivative.first_order import first_order_only
from jaxsvm._solvers.derivative.tube import solve_with_tube, tube_moves
from jaxsvm._solvers.driver import Solution, WarmStart
from jaxsvm._solvers.interface import Iterate

# Free rows that are all within this share of a bound may only be holding the rounding of Σβ.
NEAR_BOUND = 1e-3


class Optimum(NamedTuple):
    """What has a derivative: w and b, or b alone for a kernel; β; f; ‖w‖²; objective; any tube."""

    params: Array
    dual: Array
    scores: Array
    squared_norm: Array
    objective: Array
    tube: Any = None


class Ending(NamedTuple):
    """Where the solver stopped, or None if that is near enough, and which lanes have a model."""

    iterate: Iterate | None
    anchor: Anchor
    usable: Array


class _States(NamedTuple):
    """Which lanes count, which rows are free, each one's sign, and else its β / (C·weight)."""

    usable: Array
    free: Array
    side: Array
    level: Array


def _first_level(problem: Problem, residual: Array, side: Array) -> Array:
    """β / (C·weight) of a row of no weight, which its first bit of weight would bring."""
    return side * problem.loss.slope(xp.maximum(problem.shortfall(residual), 0))


def row_states(problem: Problem, dual: Array, residual: Array, usable: Array) -> _States:
    """The state of each row at a solution."""
    free, size = problem.is_free(dual), xp.abs(dual)
    room = per_weight(problem, xp.minimum(size, problem.limit - size))
    clear = room > NEAR_BOUND * per_weight(problem, size).max(axis=-1, keepdims=True)
    for rows, loose in problem.constraint.intervals(problem, residual, dual):
        free &= ~(rows & (loose & ~(clear & rows).any(axis=-1))[:, None])
    level = (size > problem.limit / 2).astype(dual.dtype)
    side = xp.broadcast_to(problem.side(dual, residual), dual.shape)
    level = xp.where(problem.present, side * level, _first_level(problem, residual, side))
    held = ~free & (usable & xp.isfinite(problem.C))[:, None]
    return _States(usable, free, side, xp.where(held, level, 0))


class _Unknowns(NamedTuple):
    """A solution, or a change in one, or what each of its conditions leaves unmet."""

    point: Point
    scores: Array
    tube: Any


def _violation(conditions: Conditions, at: _Unknowns, states: _States) -> _Unknowns:
    """What optimality sets to zero, while each row keeps its state."""
    problem, (point, scores, tube) = conditions.problem.at(at.tube), at
    residual, finite = problem.y - scores, jnp.isfinite(problem.C) & states.usable
    level = jnp.where(problem.present, states.level, _first_level(problem, residual, states.side))
    price = jnp.where(finite, problem.C, 0)[:, None] * problem.weight
    margin = residual - states.side * problem.loss.tube - problem.ridge * point.dual
    rows = jnp.where(states.free, margin, point.dual - price * level)
    lack = None if tube is None else problem.mass - ops.row_sum(states.side * point.dual)
    support = states.free | (states.level != 0)
    unmet = scores - conditions.scores(point, support)
    return _Unknowns(Point(conditions.stationarity(point), rows), unmet, lack)


def _correction(
    conditions: Conditions, states: _States, tube: Any, error: Point, lack: Any
) -> tuple[Point, Any]:
    """The move of the model, the free rows and any tube that makes up for these changes."""
    # With no free row, no condition holds b.
    held = jnp.ones_like(error.params, bool).at[:, -1].set(states.free.any(axis=-1))

    def split(joined: Array) -> Point:
        return Point(*jnp.split(joined, [held.shape[1]], axis=1))

    def solve(right: Array) -> Array:
        right = jnp.where(jnp.hstack([held, states.free]), -right, 0)
        return zero_unless(states.usable, jnp.hstack(conditions.solve(states.free, split(right))))

    if tube is None:
        return split(symmetric_map(solve, jnp.hstack(error))), None

    moves = tube_moves(conditions.problem.at(tube), states.free, states.side)
    terms = conditions, states.free, states.side, moves

    def solve_bordered(right: Array) -> Array:
        right = jnp.where(jnp.column_stack([held, states.free, moves]), -right, 0)
        move, widening = solve_with_tube(*terms, split(right[:, :-1]), right[:, -1])
        return zero_unless(states.usable, jnp.column_stack([*move, widening]))

    found = symmetric_map(solve_bordered, jnp.column_stack([*error, lack]))
    return split(found[:, :-1]), found[:, -1]


def _undo(conditions: Conditions, states: _States, tube: Any, error: _Unknowns) -> _Unknowns:
    """The change in the solution that cancels a change in the `_violation`."""
    (params, rows), scores, lack = error
    bound = Point(jnp.zeros_like(params), jnp.where(states.free, 0, -rows))
    scores = conditions.score_change(bound) - scores
    _, pressure = jax.jvp(conditions.stationarity, (jax.tree.map(jnp.zeros_like, bound),), (bound,))
    lack = None if tube is None else lack - ops.row_sum(states.side * bound.dual)
    move, tube = _correction(
        conditions, states, tube, Point(params + pressure, rows - scores), lack
    )
    scores += conditions.score_change(move)
    return _Unknowns(move._replace(dual=bound.dual + move.dual), scores, tube)


def _follow(exact: _Unknowns, inputs: Any, change_in: Callable[..., Any]) -> tuple[Any, Any]:
    """The rule for an exact solution, whose derivative is found by the same rule again."""
    fixed, states, tube = ops.constant((*inputs, exact.tube))
    exact = with_rule(_follow, exact, inputs)
    if getattr(fixed.problem.features, "shards", WHOLE) is not WHOLE:
        # In reverse mode each device holds a part of a change, which only `solve` allows for.
        exact = first_order_only(exact)
    error, split = ravel_pytree(change_in(lambda moved: _violation(moved[0], exact, states))[1])

    def jacobian(change: Array) -> Array:
        violation = partial(_violation, inputs[0], states=states)
        return ravel_pytree(jax.jvp(violation, (exact,), (split(change),))[1])[0]

    def solve(_: Any, right: Array) -> Array:
        return ravel_pytree(_undo(fixed, states, tube, split(-right)))[0]

    def solve_transposed(_: Any, right: Array) -> Array:
        return jax.linear_transpose(partial(solve, None), right)(right)[0]

    # Only a second derivative calls `jacobian`, for the way in which it changes.
    return exact, split(lax.custom_linear_solve(jacobian, -error, solve, solve_transposed))


def _summarise(
    conditions: Conditions, point: Point, scores: Array, tube: Any, states: _States
) -> Optimum:
    problem, norm = conditions.problem.at(tube), conditions.squared_norm(point, scores)
    residual, dual = problem.y - scores, lax.stop_gradient(point.dual)
    problem, shift = problem.middle(residual, dual, states.free)
    scores += shift[:, None]
    # At the optimum, each row's loss is |β| times its slack over the power.
    cost = (
        ops.row_sum(point.dual * (problem.y - scores - states.side * problem.loss.tube))
        / problem.loss.degree
    )
    cost = cost if tube is None else cost + problem.rent
    params = point.params.at[:, -1].add(shift)
    return Optimum(params, point.dual, scores, norm, norm / 2 + cost, problem.tube)


def _differentiate(found: Optimum, inputs: Any, change_in: Callable[..., Any]) -> tuple[Any, Any]:
    """Polish a solver's result until each row's state is plain, and follow that solution."""
    conditions, ending = ops.constant(inputs)
    problem, usable = conditions.problem, ending.usable
    near = Polished(
        Point(found.params, found.dual), problem.y - found.scores, usable & False, found.tube
    )
    near = near if ending.iterate is None else conditions.polish(*ending)
    point, residual, tube = zero_unless(usable, (*near[:2], near.tube))
    states = row_states(problem.at(tube), point.dual, residual, usable)
    exact = _Unknowns(point, problem.y - residual, tube)

    def optimum(inputs: Any) -> Optimum:
        moved = inputs[0]
        return _summarise(moved, *with_rule(_follow, exact, (moved, states)), states)

    polished, change = change_in(optimum)
    # Whatever is computed from the solution is differentiated at the value that it is given.
    drift = polished.objective - ops.constant(polished.objective)
    polished = polished._replace(objective=found.objective + drift)
    doubt = jnp.where(near.running, jnp.nan, 1).astype(residual.dtype)
    change = jax.tree.map(lambda leaf: (leaf.T * doubt).T, zero_unless(usable, change))
    return ops.select(usable & ~near.running, polished, found), change


def differentiable(
    conditions: Conditions, solution: Solution, params: Array, scores: Array, end: WarmStart
) -> tuple[Optimum, FitInfo]:
    """A solution and its proof, as functions of the problem, whatever steps found them."""
    model, dual, info = solution
    found = Optimum(params, dual, scores, model.squared_norm, info.objective, model.tube)
    if ops.compiled:
        usable = has_model(info)
        found = with_rule(
            _differentiate, found, (conditions, Ending(end.iterate, end.anchor, usable))
        )
    return found, info._replace(objective=found.objective)
