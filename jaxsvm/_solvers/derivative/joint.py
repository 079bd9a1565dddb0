"""The derivative of Crammer and Singer's model, by the implicit function theorem.

A small change leaves the same classes tied in each row. With P the penalty, and J the projection
that keeps a row's tied classes less their mean, the changes u in (w, b) and Δβ solve

    P u - Xᵀ Δβ = what keeps P w = Xᵀβ,    -J X u = what keeps the ties.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.arrays import zero_unless
from jaxsvm._backend.choice import ops
from jaxsvm._problem.joint import JointProblem
from jaxsvm._solvers.derivative.conditions import (
    Point,
    symmetric_map,
)
from jaxsvm._solvers.derivative.first_order import first_order_only
from jaxsvm._solvers.derivative.implicit import Ending
from jaxsvm._solvers.derivative.linear import POLISHING_TRUST
from jaxsvm._solvers.derivative.multipliers import settle, solve_by_multipliers
from jaxsvm._solvers.interface import Iterate
from jaxsvm._solvers.linear import smoothing
from jaxsvm._solvers.linear.joint import JointNewton, hessian_inverse

# The ties are held by this multiple of the penalty's stiffness, and refinement makes them exact.
FACTORED_STIFFNESS, CONJUGATE_STIFFNESS, CONJUGATE_TRUST = 1e4, 1e2, 1e-2


class JointOptimum(NamedTuple):
    """What has a derivative: every class's w and b, β, f, and the objective."""

    params: Array
    dual: Array
    scores: Array
    objective: Array


def _polish(solver: JointNewton, solved: JointProblem, ending: Ending) -> Point:
    """Go on from where the solver ended, until it is plain which classes tie in each row."""
    iterate, anchor, usable = ending

    def descend(iterate: Iterate, running: Array) -> tuple[smoothing.Descent, Array]:
        dual = smoothing.slope(solved, iterate)
        at_anchor = solved.penalty.gradient(iterate.params) - anchor.pull
        gradient = at_anchor - solved.features.pull(dual - anchor.dual)
        return solver.descend(solved, iterate, dual, gradient, running, POLISHING_TRUST), dual

    assert iterate is not None
    iterate = iterate._replace(residual=solved.levelled(iterate.residual))
    return settle(solved, descend, iterate, anchor.dual, usable).point


def _solve_ties(solver: JointNewton, problem: JointProblem, free: Array, right: Point) -> Point:
    """Solve the system at the top of this file by the method of multipliers."""
    features, centred, every_lane = (
        problem.features,
        partial(problem.features.centred, free.astype(problem.C.dtype)),
        problem.C > 0,
    )
    row_size = problem.penalty.dual_squared_norm(jnp.sqrt(features.typical_square))
    scale = FACTORED_STIFFNESS if solver.factored else CONJUGATE_STIFFNESS
    scale = scale / jnp.where(row_size > 0, row_size, 1)
    inverse = hessian_inverse(problem, free, scale, every_lane, factored=solver.factored)
    stiffness = scale[:, None] * problem.stiffness

    def direction(gradient: Array, running: Array) -> Array:
        return inverse(gradient, (running * CONJUGATE_TRUST).astype(gradient.dtype))[0]

    return solve_by_multipliers(
        problem, problem.penalty.factors, lambda rows: stiffness * centred(rows), direction, right
    )


def _solve(
    solver: JointNewton, problem: JointProblem, solved: JointProblem, free: Array, right: Point
) -> Point:
    """The same for the `problem`, in the coordinates in which it was `solved`."""
    features, factors = problem.features, problem.penalty.factors
    # In reverse mode each device holds a part of the right side.
    right = Point(*map(features.shared.shards.mean, right))

    def over_penalty(pull: Array) -> Array:
        return pull / jnp.where(factors > 0, factors, jnp.inf)

    # What w would do with no ties is known at once, and the rest lies in the space of the rows.
    unbound = over_penalty(right.params)
    on_bias = jnp.zeros_like(features.split(solved.penalty.factors))
    on_bias = on_bias.at[..., -1].set(
        features.split(right.params)[..., -1] * problem.constraint.intercept
    )
    rest = Point(on_bias.reshape(len(free), -1), right.dual + features.scores(unbound))
    params, dual = _solve_ties(solver, solved, free, rest)
    return Point(unbound + _lifted(solved, params), dual)


def _lifted(solved: JointProblem, params: Array) -> Array:
    return solved.features.lift(params) if hasattr(solved.features.shared, "lift") else params


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_joint_derivative(
    solver: JointNewton,
    problem: JointProblem,
    solved: JointProblem,
    found: JointOptimum,
    ending: Ending,
) -> JointOptimum:
    """`found`, as a function of the `problem`, which the solver saw as `solved`."""
    return found


@partial(with_joint_derivative.defjvp, symbolic_zeros=True)
def _differentiate(solver: JointNewton, given: Any, tangents: Any) -> tuple[JointOptimum, ...]:
    problem, solved, found, ending = first_order_only(given)
    params, dual = zero_unless(ending.usable, _polish(solver, solved, ending))
    params = _lifted(solved, params)
    free, scores = problem.is_free(dual), problem.features.scores(params)
    residual, centred = (
        problem.y - scores,
        partial(problem.features.centred, free.astype(problem.C.dtype)),
    )
    # β / (C·weight). A row of no weight has the β that its first bit of weight would bring.
    at_limit = problem.features.split((problem.y == 1) & (dual >= problem.limit)).any(axis=1)
    level = jnp.where(problem.features.repeated(at_limit), dual / problem.limit, 0)
    level = jnp.where(problem.present, level, problem.loss_slope(residual))
    level = zero_unless(ending.usable & jnp.isfinite(problem.C), level)

    def if_still(moved: JointProblem) -> tuple[Array, ...]:
        """Stationarity, β, f and the objective, if the model and the ties' share stood still."""
        price = jnp.where(jnp.isinf(moved.C), 0, moved.C)[:, None] * moved.weight
        own_dual = dual + level * (price - lax.stop_gradient(price))
        own_scores = moved.features.scores(params)
        cost = ops.row_sum(own_dual * (problem.y - own_scores))
        stationarity = moved.penalty.gradient(params) - moved.features.pull(own_dual)
        return stationarity, own_dual, own_scores, moved.penalty.squared_norm(params) / 2 + cost

    def solve(joined: Array) -> Array:
        on_params, on_dual = jnp.split(joined, [params.shape[1]], axis=1)
        move = _solve(solver, problem, solved, free, Point(on_params, centred(on_dual)))
        return zero_unless(ending.usable, jnp.hstack(move))

    error, by_price, by_data, objective = change_of(if_still, problem, tangents[0])
    move = symmetric_map(solve, jnp.hstack([-error, by_data]))
    move = Point(*jnp.split(move, [params.shape[1]], axis=1))
    by_model = problem.features.scores(move.params)
    change = JointOptimum(move.params, by_price + move.dual, by_data + by_model, objective)
    polished = JointOptimum(params, dual, scores, found.objective)
    return ops.select(ending.usable, polished, found), zero_unless(ending.usable, change)


def change_of(function: Any, tree: Any, tangent: Any) -> Any:
    """The tangent of `function(tree)`. Most derivatives leave X alone, and skip its zero change."""
    leaves, structure = jax.tree.flatten(tree)
    changes = dict(enumerate(jax.tree.leaves(tangent)))
    changes = {
        at: one
        for at, one in changes.items()
        if not isinstance(one, jax.custom_derivatives.SymbolicZero)
    }

    def varied(moved: dict[int, Array]) -> Any:
        merged = [moved.get(at, leaf) for at, leaf in enumerate(leaves)]
        return function(jax.tree.unflatten(structure, merged))

    return jax.jvp(varied, ({at: leaves[at] for at in changes},), (changes,))[1]
