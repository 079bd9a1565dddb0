"""The optimality conditions under the L1 penalty.

A small change leaves each zero weight at zero, and the others on their side of it. There the
penalty is linear, so the Jacobian is that of an L2 model with no penalty on those weights.
"""

from dataclasses import fields, replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsvm._data.scaling import FROZEN
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.l1 import L1, L1Problem
from jaxsvm._problem.linear import LinearProblem, with_bias
from jaxsvm._problem.penalties import L2
from jaxsvm._solvers.derivative.conditions import Point, Polished, is_still, repeat_until_settled
from jaxsvm._solvers.derivative.linear import (
    MOST_POLISHING_STEPS,
    POLISHING_TRUST,
    LinearConditions,
)
from jaxsvm._solvers.interface import Iterate
from jaxsvm._solvers.linear import smoothing
from jaxsvm._solvers.linear.orthant import orthant_step
from jaxsvm._solvers.linear.support import column_squares

# The L2 factor that stands for no penalty, as a share of the curvature that one row gives.
VANISHING = 1e-7


class L1Conditions(NamedTuple):
    """Each method means what it does in `Conditions`. `support` marks the nonzero weights."""

    problem: L1Problem
    support: Array

    scores = LinearConditions.scores
    score_change = LinearConditions.score_change
    stationarity = LinearConditions.stationarity
    squared_norm = LinearConditions.squared_norm

    def solve(self, free: Array, right: Point) -> Point:
        problem, moving = self.problem, with_bias(self.support, True)
        curvature = problem.C[:, None] * column_squares(problem)
        penalty = L2(with_bias(curvature * jnp.where(moving, VANISHING, FROZEN), 0))
        terms = {field.name: getattr(problem, field.name) for field in fields(problem)}
        conditions = LinearConditions(LinearProblem(**terms | {"penalty": penalty}))
        found = conditions.solve(free, right._replace(params=jnp.where(moving, right.params, 0)))
        return found._replace(params=jnp.where(moving, found.params, 0))

    def polish(self, iterate: Iterate, anchor: Anchor, lanes: Array) -> Polished:
        factors = self.problem.penalty.factors
        held = L1(with_bias(jnp.where(self.support, factors, FROZEN), 0))
        problem, trust = (
            replace(self.problem, penalty=held),
            lanes * jnp.asarray(POLISHING_TRUST, factors.dtype),
        )

        def step(iterate: Iterate, _: Array, running: Array) -> tuple[Iterate, Array, Array]:
            descent, (before, _), _ = orthant_step(problem, iterate, anchor, running, trust)
            after = smoothing.slope(problem, descent.iterate)
            settled = is_still(problem, iterate.multiplier, after) & is_still(
                problem, before, after
            )
            return smoothing.update_multiplier(problem, descent, after, running)[0], after, settled

        end = repeat_until_settled(step, iterate, anchor.dual, lanes, MOST_POLISHING_STEPS)
        return end._replace(running=jnp.zeros_like(lanes))
