"""The optimality conditions under the L1 penalty.

A small change leaves each zero weight at zero, and the others on their side of it. There the
penalty is linear, so the Jacobian is that of an L2 model with no penalty on those weights.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsvm._backend.choice import ops
from jaxsvm._data.scaling import FROZEN
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.l1 import L1, L1Problem
from jaxsvm._problem.linear import with_bias
from jaxsvm._solvers.derivative.conditions import Point, Polished
from jaxsvm._solvers.derivative.linear import CONJUGATE_TRUST, POLISHING_TRUST, LinearConditions
from jaxsvm._solvers.derivative.multipliers import settle, solve_by_multipliers
from jaxsvm._solvers.interface import Iterate
from jaxsvm._solvers.linear.orthant import orthant_step
from jaxsvm._solvers.linear.smoothing import Descent
from jaxsvm._solvers.linear.support import column_squares, support_system, whole_gram

# The share of its diagonal that keeps the Hessian definite, in roundings. Refinement removes it.
DAMPING_ROUNDINGS = 1


class L1Conditions(NamedTuple):
    """Each method means what it does in `Conditions`. `support` marks the nonzero weights."""

    problem: L1Problem
    support: Array

    def scores(self, point: Point, support: Array) -> Array:
        return self.score_change(point)

    def score_change(self, change: Point) -> Array:
        return self.problem.features.scores(change.params)

    def stationarity(self, point: Point) -> Array:
        return LinearConditions(self.problem).stationarity(point)

    def squared_norm(self, point: Point, scores: Array) -> Array:
        # Unlike the slope of `abs`, the penalty's own is 0 at a weight of 0.
        return 2 * ops.inner(self.problem.penalty.gradient(point.params), point.params)

    def solve(self, free: Array, right: Point) -> Point:
        problem, moving = self.problem, with_bias(self.support, True)
        scale = problem.C if problem.loss.bounded else 1 / problem.loss.ridge(problem.C)
        share, gram = jnp.where(free, problem.stiffness, 0), whole_gram(problem, free)
        damping = jnp.full_like(scale, DAMPING_ROUNDINGS * problem.eps)
        system = support_system(problem, free, gram, scale, damping, column_squares(problem))

        def direction(gradient: Array, running: Array) -> Array:
            return system.solve(moving, gradient, (running * CONJUGATE_TRUST).astype(scale.dtype))

        # In reverse mode each device holds a part of the right side.
        right = Point(*map(problem.features.shards.mean, right))
        stiffened = partial(jnp.multiply, scale[:, None] * share)
        return solve_by_multipliers(problem, 0, stiffened, direction, right)

    def polish(self, iterate: Iterate, anchor: Anchor, lanes: Array) -> Polished:
        factors = self.problem.penalty.factors
        held = L1(with_bias(jnp.where(self.support, factors, FROZEN), 0))
        problem = replace(self.problem, penalty=held)
        trust = jnp.full_like(problem.C, POLISHING_TRUST)

        def descend(iterate: Iterate, running: Array) -> tuple[Descent, Array]:
            step = orthant_step(problem, iterate, anchor, running * trust)
            return step.descent, step.proposed.base

        return settle(problem, descend, iterate, anchor.dual, lanes)
