"""One rule for the derivative of any solver's result, by the implicit function theorem.

A small change leaves each row in its state. A row at a bound has β = ±C·weight or 0, a free row
stays on the margin, Σβ stays 0, and a linear model keeps penalty·w = Xᵀβ. These equations fix the
change in the solution, whatever steps found it (Chapelle, Vapnik, Bousquet and Mukherjee, 2002).
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxsvm._backend.arrays import zero_unless
from jaxsvm._backend.choice import ops, xp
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


def row_states(problem: Problem, dual: Array, residual: Array, usable: Array) -> _States:
    """The state of each row at a solution."""
    free, size = problem.is_free(dual), xp.abs(dual)
    room = per_weight(problem, xp.minimum(size, problem.limit - size))
    clear = room > NEAR_BOUND * per_weight(problem, size).max(axis=-1, keepdims=True)
    for rows, loose in problem.constraint.intervals(problem, residual, dual):
        free &= ~(rows & (loose & ~(clear & rows).any(axis=-1))[:, None])
    level = (size > problem.limit / 2).astype(dual.dtype)
    # A row of no weight has the β that its first bit of weight would bring.
    slack = xp.maximum(problem.shortfall(residual), 0)
    level = xp.where(problem.present, level, problem.loss.slope(slack))
    side = xp.broadcast_to(problem.side(dual, residual), dual.shape)
    held = ~free & (usable & xp.isfinite(problem.C))[:, None]
    return _States(usable, free, side, xp.where(held, side * level, 0))


def _violation(conditions: Conditions, exact: Point, tube: Any, states: _States) -> tuple[Any, ...]:
    """What optimality sets to zero, any lack of mass, β and f, if model and free rows stood still.

    f is that of the `exact` β: the share of the rows at a bound is left to the caller.
    """
    problem = conditions.problem.at(tube)
    price = jnp.where(jnp.isinf(problem.C), 0, problem.C)[:, None] * problem.weight
    point = exact._replace(dual=jnp.where(states.free, exact.dual, price * states.level))
    scores = conditions.scores(exact, exact.dual != 0)
    margin = problem.y - scores - states.side * problem.loss.tube - problem.ridge * point.dual
    lack = None if tube is None else problem.mass - ops.row_sum(states.side * point.dual)
    return Point(conditions.stationarity(point), margin), lack, point.dual, scores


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


@jax.custom_jvp
def with_derivative(conditions: Conditions, found: Optimum, ending: Ending) -> Optimum:
    """`found`, as a differentiable function of the problem that it solves."""
    return found


@partial(with_derivative.defjvp, symbolic_zeros=True)
def _differentiate(given: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Optimum, Optimum]:
    conditions, found, ending = first_order_only(given)
    problem, usable = conditions.problem, ending.usable
    near = Polished(
        Point(found.params, found.dual), problem.y - found.scores, usable & False, found.tube
    )
    near = near if ending.iterate is None else conditions.polish(*ending)
    exact, residual, tube = zero_unless(usable, (*near[:2], near.tube))
    states = row_states(problem.at(tube), exact.dual, residual, usable)

    leaves, structure = jax.tree.flatten(conditions)
    # Most derivatives leave X alone, and need not multiply by its zero change.
    changes = dict(enumerate(jax.tree.leaves(tangents[0])))
    changes = {at: change for at, change in changes.items() if not isinstance(change, SymbolicZero)}

    def change_in(function: Callable[..., Any], values: tuple, changed: tuple) -> Any:
        def varied(moved: dict[int, Array], *rest: Any) -> Any:
            merged = [moved.get(at, leaf) for at, leaf in enumerate(leaves)]
            return function(jax.tree.unflatten(structure, merged), *rest, states)

        unmoved = {at: leaves[at] for at in changes}
        return jax.jvp(varied, (unmoved, *values), (changes, *changed))

    violation = change_in(lambda moved, _: _violation(moved, exact, tube, states), (), ())
    error, lack, dual, scores = violation[1]
    by_bounds = conditions.score_change(Point(jnp.zeros_like(exact.params), dual))
    error = error._replace(dual=error.dual - by_bounds)
    move, widening = _correction(conditions, states, tube, error, lack)
    scores += by_bounds + conditions.score_change(move)
    move = move._replace(dual=dual + move.dual)
    values = exact, problem.y - residual, tube
    polished, change = change_in(_summarise, values, (move, scores, widening))
    # Whatever is computed from the solution is differentiated at the value that it is given.
    polished = polished._replace(objective=found.objective)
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
        found = with_derivative(conditions, found, Ending(end.iterate, end.anchor, usable))
    return found, info._replace(objective=found.objective)
