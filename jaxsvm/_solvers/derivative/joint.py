"""The derivative of Crammer and Singer's model, by the implicit function theorem.

A small change leaves the same classes tied in each row. With P the penalty, and J the projection
that keeps a row's tied classes less their mean, the changes u in (w, b) and Δβ solve

    P u - Xᵀ Δβ = what keeps P w = Xᵀβ,    -J X u = what keeps the ties.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.arrays import zero_unless
from jaxsvm._backend.choice import ops
from jaxsvm._backend.lasting_rule import with_rule
from jaxsvm._backend.shards import WHOLE
from jaxsvm._problem.joint import JointProblem
from jaxsvm._solvers.derivative.conditions import Point, symmetric_map
from jaxsvm._solvers.derivative.first_order import first_order_only
from jaxsvm._solvers.derivative.implicit import Ending
from jaxsvm._solvers.derivative.linear import POLISHING_TRUST
from jaxsvm._solvers.derivative.multipliers import settle, solve_by_multipliers
from jaxsvm._solvers.interface import Iterate
from jaxsvm._solvers.linear import smoothing
from jaxsvm._solvers.linear.joint import JointNewton, hessian_inverse

# The ties are held by this multiple of the penalty's stiffness, and refinement makes them exact.
FACTORED_STIFFNESS, CONJUGATE_STIFFNESS, CONJUGATE_TRUST = 1e3, 1e2, 1e-2
# The curvature lent to b, as a share of the penalty's. More would slow the refinement.
LENT_SHARE = 0.01


class JointOptimum(NamedTuple):
    """What has a derivative: every class's w and b, β, f, and the objective."""

    params: Array
    dual: Array
    scores: Array
    objective: Array


class _States(NamedTuple):
    """Which lanes count; 1 where a class ties in its row; and β / (C·weight) in rows with slack."""

    usable: Array
    tied: Array
    level: Array


def _lifted(solved: JointProblem, params: Array) -> Array:
    return solved.features.lift(params) if hasattr(solved.features.shared, "lift") else params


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
    params, dual = zero_unless(usable, settle(solved, descend, iterate, anchor.dual, usable).point)
    return Point(_lifted(solved, params), dual)


def _states(problem: JointProblem, exact: Point, usable: Array) -> _States:
    features, (params, dual) = problem.features, exact
    has_slack = (problem.own & features.split(dual >= problem.limit)).any(axis=1)
    level = jnp.where(features.repeated(has_slack), dual / problem.limit, 0)
    # A row of no weight has the β that its first bit of weight would bring.
    level = jnp.where(
        problem.present, level, problem.loss_slope(problem.y - features.scores(params))
    )
    return _States(usable, problem.is_free(dual).astype(dual.dtype), zero_unless(usable, level))


def _violation(problem: JointProblem, point: Point, states: _States) -> Point:
    """What optimality holds still: stationarity, the ties, and the rest of β."""
    features, loose = (
        problem.features,
        point.dual - problem.C[:, None] * problem.weight * states.level,
    )
    rows = loose - features.centred(states.tied, features.scores(point.params) + loose)
    return Point(problem.penalty.gradient(point.params) - features.pull(point.dual), rows)


def _solve_ties(solver: JointNewton, problem: JointProblem, tied: Array, right: Point) -> Point:
    """Solve the system at the top of this file by the method of multipliers."""
    row_size = problem.penalty.dual_squared_norm(jnp.sqrt(problem.features.typical_square))
    multiple = FACTORED_STIFFNESS if solver.factored else CONJUGATE_STIFFNESS
    scale = multiple / jnp.where(row_size > 0, row_size, 1)
    inverse = hessian_inverse(
        problem,
        tied > 0,
        scale,
        scale > 0,
        factored=solver.factored,
        lent_rows=LENT_SHARE / multiple,
    )

    def stiffened(rows: Array) -> Array:
        return scale[:, None] * problem.stiffness * problem.features.centred(tied, rows)

    def direction(gradient: Array, running: Array) -> Array:
        return inverse(gradient, (running * CONJUGATE_TRUST).astype(gradient.dtype))[0]

    return solve_by_multipliers(problem, problem.penalty.factors, stiffened, direction, right)


def _invert(
    solver: JointNewton, problem: JointProblem, solved: JointProblem, states: _States, right: Point
) -> Point:
    """The change in the solution that changes the `_violation` by `right`."""
    features, factors, side = problem.features, problem.penalty.factors, right.params.shape[1]

    def solve(joined: Array) -> Array:
        # In reverse mode each device holds a part of the right side.
        params, rows = jnp.split(features.shared.shards.mean(joined), [side], axis=1)
        # What w would do with no ties is known at once, and the rest lies in the space of the rows.
        unbound = params / jnp.where(factors > 0, factors, jnp.inf)
        on_bias = features.split(params)[..., -1] * problem.constraint.intercept
        on_bias = jnp.zeros_like(features.split(solved.penalty.factors)).at[..., -1].set(on_bias)
        rest = Point(on_bias.reshape(len(rows), -1), rows + features.scores(unbound))
        params, dual = _solve_ties(solver, solved, states.tied, rest)
        return zero_unless(states.usable, jnp.hstack([unbound + _lifted(solved, params), dual]))

    ties = features.centred(states.tied, right.dual)
    bound = right.dual - ties
    move = symmetric_map(solve, jnp.hstack([right.params + features.pull(bound), ties]))
    return Point(move[:, :side], move[:, side:] + bound)


def _follow(solver: JointNewton, exact: Point, inputs: Any, change_in: Callable[..., Any]) -> Any:
    """The rule for an exact solution, whose derivative is found by the same rule again."""
    problem, solved, states = ops.constant(inputs)
    exact = with_rule(partial(_follow, solver), exact, inputs)
    exact = exact if problem.features.shared.shards is WHOLE else first_order_only(exact)
    error = change_in(lambda moved: _violation(moved[0], exact, states))[1]

    def split(joined: Array) -> Point:
        return Point(*jnp.split(joined, [exact.params.shape[1]], axis=1))

    def jacobian(change: Array) -> Array:
        violation = partial(_violation, inputs[0], states=states)
        return jnp.hstack(jax.jvp(violation, (exact,), (split(change),))[1])

    def solve(_: Any, right: Array) -> Array:
        return jnp.hstack(_invert(solver, problem, solved, states, split(right)))

    def solve_transposed(_: Any, right: Array) -> Array:
        return jax.linear_transpose(partial(solve, None), right)(right)[0]

    # Only a second derivative calls `jacobian`, for the way in which it changes.
    change = lax.custom_linear_solve(jacobian, -jnp.hstack(error), solve, solve_transposed)
    return exact, split(change)


def _differentiate(
    solver: JointNewton, found: JointOptimum, inputs: Any, change_in: Callable[..., Any]
) -> Any:
    problem, solved, ending = ops.constant(inputs)
    exact = _polish(solver, solved, ending)
    states = _states(problem, exact, ending.usable)

    def optimum(inputs: Any) -> JointOptimum:
        moved = inputs[0]
        params, dual = with_rule(partial(_follow, solver), exact, (moved, solved, states))
        scores = moved.features.scores(params)
        cost = ops.row_sum(dual * ((problem.y == 1) - scores))
        objective = moved.penalty.squared_norm(params) / 2 + cost
        return JointOptimum(
            params, dual, scores, found.objective + (objective - ops.constant(objective))
        )

    polished, change = change_in(optimum)
    return ops.select(ending.usable, polished, found), zero_unless(ending.usable, change)


def with_joint_derivative(
    solver: JointNewton,
    problem: JointProblem,
    solved: JointProblem,
    found: JointOptimum,
    ending: Ending,
) -> JointOptimum:
    """`found`, as a function of the `problem`, which the solver saw as `solved`."""
    return with_rule(partial(_differentiate, solver), found, (problem, solved, ending))
