"""One rule for the derivative of any solver's result, by the implicit function theorem.

A small change leaves each row in its state. A row at a bound has β = ±C·weight or 0, a free row
stays on the margin, Σβ stays 0, and a linear model keeps penalty·w = Xᵀβ. These equations fix the
change in the solution, whatever steps found it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxsvm._backend.arrays import zero_unless
from jaxsvm._backend.choice import ops
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.linear import LinearProblem
from jaxsvm._problem.problem import Problem
from jaxsvm._problem.status import FitInfo, has_model
from jaxsvm._solvers.derivative.first_order import first_order_only
from jaxsvm._solvers.derivative.sharpen import Point, sharpen
from jaxsvm._solvers.derivative.systems import solve_kernel, solve_linear
from jaxsvm._solvers.driver import Solution, WarmStart
from jaxsvm._solvers.interface import Iterate

# Free rows that are all within this share of a bound may only be holding the rounding of Σβ.
NEAR_BOUND = 1e-3


class Optimum(NamedTuple):
    """What has a derivative: w and b, or b alone for a kernel; β; f; ‖w‖²; and the objective."""

    params: Array
    dual: Array
    scores: Array
    squared_norm: Array
    objective: Array


class Ending(NamedTuple):
    """Where the solver stopped, or None if that is sharp enough, and which lanes have a model."""

    iterate: Iterate | None
    anchor: Anchor
    usable: Array


class _States(NamedTuple):
    """Which lanes count, which rows are free, each one's sign, and else its β / (C·weight)."""

    usable: Array
    free: Array
    side: Array
    level: Array


def _row_states(problem: Problem, dual: Array, residual: Array, usable: Array) -> _States:
    free, size = problem.is_free(dual), jnp.abs(dual)
    room = jnp.minimum(size, problem.limit - size)
    pinned = (room > NEAR_BOUND * size.max(axis=-1, keepdims=True)).any(axis=-1)
    free &= (pinned | ~problem.constraint.bias_interval(problem, residual, dual)[1])[:, None]
    level = (size > problem.limit / 2).astype(dual.dtype)
    # A row of no weight has the β that its first bit of weight would bring.
    slack = jnp.maximum(problem.shortfall(residual), 0)
    level = jnp.where(problem.present, level, problem.loss.slope(slack))
    side = jnp.broadcast_to(problem.side(dual, residual), dual.shape)
    held = ~free & (usable & jnp.isfinite(problem.C))[:, None]
    return _States(usable, free, side, jnp.where(held, side * level, 0))


def _solve(problem: Problem, free: Array, right: Point) -> Point:
    if isinstance(problem, LinearProblem):
        return solve_linear(problem, free, right)
    # The backward pass would otherwise keep the matrix of every piece.
    return solve_kernel(replace(problem, features=problem.features.unstored()), free, right)


def _scores(problem: Problem, point: Point, columns: Array) -> Array:
    if isinstance(problem, LinearProblem):
        return problem.features.scores(point.params)
    return problem.features.smooth_product(point.dual, columns) + point.params


def _conditions(problem: Problem, exact: Point, states: _States) -> tuple[Point, Array, Array]:
    """What optimality sets to zero, with β and f, if the model and the free rows stood still."""
    price = jnp.where(jnp.isinf(problem.C), 0, problem.C)[:, None] * problem.weight
    dual = jnp.where(states.free, exact.dual, price * states.level)
    scores = _scores(problem, exact._replace(dual=dual), states.free | (states.level != 0))
    if isinstance(problem, LinearProblem):
        balance = problem.penalty.gradient(exact.params) - problem.features.pull(dual)
    else:
        balance = -ops.row_sum(dual)[:, None]
    margin = problem.y - scores - states.side * problem.loss.tube - problem.ridge * dual
    return Point(balance, margin), dual, scores


def _restore(problem: Problem, states: _States, upset: Point) -> Point:
    """The move of the model and of the free rows that makes up for a change in the conditions."""
    # With no free row, no condition holds b.
    held = jnp.ones_like(upset.params, bool).at[:, -1].set(states.free.any(axis=-1))

    def split(joined: Array) -> Point:
        return Point(*jnp.split(joined, [held.shape[1]], axis=1))

    def solve(_: Any, right: Array) -> Array:
        right = jnp.where(jnp.hstack([held, states.free]), -right, 0)
        return zero_unless(states.usable, jnp.hstack(_solve(problem, states.free, split(right))))

    # This tells JAX that `solve` is linear and its own transpose. The product is never called.
    return split(lax.custom_linear_solve(lambda x: x, jnp.hstack(upset), solve, symmetric=True))


def _summarise(problem: Problem, point: Point, scores: Array, states: _States) -> Optimum:
    if isinstance(problem, LinearProblem):
        norm = problem.penalty.squared_norm(point.params)
    else:
        norm = ops.row_sum(point.dual * (scores - point.params))
    middle, _ = problem.constraint.bias_interval(
        problem, problem.y - scores, lax.stop_gradient(point.dual)
    )
    shift = jnp.where(states.free.any(axis=-1), 0, middle)
    scores += shift[:, None]
    # At the optimum, each row's loss is |β| times its slack over the power.
    cost = (
        ops.row_sum(point.dual * (problem.y - scores - states.side * problem.loss.tube))
        / problem.loss.degree
    )
    return Optimum(point.params.at[:, -1].add(shift), point.dual, scores, norm, norm / 2 + cost)


@jax.custom_jvp
def with_derivative(problem: Problem, found: Optimum, ending: Ending) -> Optimum:
    """`found`, as a differentiable function of the problem that it solves."""
    return found


@partial(with_derivative.defjvp, symbolic_zeros=True)
def _differentiate(given: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Optimum, Optimum]:
    problem, found, (iterate, anchor, usable) = first_order_only(given)
    near = Point(found.params, found.dual), problem.y - found.scores
    near = near if iterate is None else sharpen(problem, iterate, anchor, usable)
    exact, residual = zero_unless(usable, near)
    states = _row_states(problem, exact.dual, residual, usable)

    leaves, structure = jax.tree.flatten(problem)
    # Most derivatives leave X alone, and need not multiply by its zero change.
    changes = dict(enumerate(jax.tree.leaves(tangents[0])))
    changes = {at: change for at, change in changes.items() if not isinstance(change, SymbolicZero)}

    def change_in(function: Callable[..., Any], values: tuple, changed: tuple) -> Any:
        def varied(moved: dict[int, Array], *rest: Any) -> Any:
            merged = [moved.get(at, leaf) for at, leaf in enumerate(leaves)]
            return function(jax.tree.unflatten(structure, merged), *rest, states)

        unmoved = {at: leaves[at] for at in changes}
        return jax.jvp(varied, (unmoved, *values), (changes, *changed))[1]

    upset, dual, scores = change_in(lambda moved, _: _conditions(moved, exact, states), (), ())
    move = _restore(problem, states, upset)
    scores += _scores(problem, move, states.free)
    move = move._replace(dual=dual + move.dual)
    change = change_in(_summarise, (exact, problem.y - residual), (move, scores))
    return found, zero_unless(usable, change)


def differentiable(
    problem: Problem, solution: Solution, params: Array, scores: Array, end: WarmStart
) -> tuple[Optimum, FitInfo]:
    """A solution and its proof, as functions of the problem, whatever steps found them."""
    model, dual, info = solution
    found = Optimum(params, dual, scores, model.squared_norm, info.objective)
    if ops.compiled:
        usable = has_model(info)
        found = with_derivative(problem, found, Ending(end.iterate, end.anchor, usable))
    return found, info._replace(objective=found.objective)
