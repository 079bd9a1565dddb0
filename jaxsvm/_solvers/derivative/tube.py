"""The extra optimality condition of a problem with a ν: Σ|β| is the mass, and the tube is free."""

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.choice import ops
from jaxsvm._problem.nu import NuProblem
from jaxsvm._solvers.derivative.conditions import Conditions, Point


def tube_moves(problem: NuProblem, free: Array, side: Array) -> Array:
    """The lanes whose tube the conditions fix: it has width, and each sign has a free row."""
    held = [(free & (side == sign)).any(axis=-1) for sign in problem.constraint.signs]
    return jnp.stack(held).all(axis=0) & (problem.tube != 0)


def solve_with_tube(
    conditions: Conditions, free: Array, side: Array, moves: Array, right: Point, mass: Array
) -> tuple[Point, Array]:
    """Solve the Jacobian, with a border for the tube in the lanes where that `moves`.

    A regression can have one more free row than a plain problem, which makes the Jacobian alone
    singular. A second round takes out the error of the ridge that then stands in.
    """
    side, zeros = free * side, Point(*map(jnp.zeros_like, right))
    by_tube = conditions.solve(free, zeros._replace(dual=side))
    response = ops.row_sum(side * by_tube.dual)

    def refine(_: int, state: tuple[Point, Array]) -> tuple[Point, Array]:
        found, widening = state
        unmet = right.dual + conditions.score_change(found) + widening[:, None] * side
        step = conditions.solve(
            free, Point(right.params - conditions.stationarity(found), free * unmet)
        )
        lack = mass + ops.row_sum(side * (found.dual + step.dual))
        more = jnp.where(moves, -lack / response, 0)
        parts = zip(found, step, by_tube, strict=True)
        return Point(
            *(old + new + more[:, None] * unit for old, new, unit in parts)
        ), widening + more

    return lax.fori_loop(0, 2, refine, (zeros, jnp.zeros_like(mass)))
