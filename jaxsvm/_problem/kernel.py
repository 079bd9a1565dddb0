"""The certificate of a kernel model, in which one β is both the model and the dual point."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsvm._backend.arrays import select_lanes
from jaxsvm._backend.choice import ops
from jaxsvm._problem.aim import Aim
from jaxsvm._problem.bounds import (
    Anchor,
    Certificate,
    DualBound,
    PrimalBound,
    balance,
    centring_shift,
    dual_mass,
)
from jaxsvm._problem.problem import KernelProblem

# Scores are taken to be anywhere within this many roundings of their typical term's size.
SCORE_ROUNDINGS = 1.5
# A score's standard error is about this share of that reach.
SPREAD_SHARE = 0.25
# The classes' hulls count as touching when βᵀKβ is within this many roundings of its terms.
HULL_ROUNDINGS = 4
# Scores computed afresh differ from the solver's, so the certificate accepts more than it aims for.
ACCEPTED_FLOORS = 3.0
# Within this share of its length from the last point, β's scores are that point's plus the change.
NEARBY = 0.1


class Objectives(NamedTuple):
    """Both objectives at one point.

    Attributes:
        primal: With each row's loss averaged over the rounding of its score.
        dual: Marked down for the chance that rounding flatters the free rows.
        squared_norm: βᵀKβ.
        blur: (lanes, n), the reach of that rounding.
        floor: About the least that the averaging leaves of primal - dual.
    """

    primal: Array
    dual: Array
    squared_norm: Array
    blur: Array
    floor: Array

    def goal(self, aim: Aim, trust: Array | float = 1.0, floors: float = 1.0) -> Array:
        """The gap at which to stop: the aim, or what rounding allows, but never above `tol`."""
        floor = jnp.nan_to_num(self.floor / jnp.abs(self.primal))
        return jnp.minimum(trust * aim.at(self.primal) + floors * floor, aim.tol)


def objectives(problem: KernelProblem, dual: Array, bias: Array, pull: Array) -> Objectives:
    """Evaluate a point of the box, given its `pull` Kβ."""
    terms = problem.features.rounding(dual) + jnp.abs(bias)[:, None] + jnp.abs(problem.y)
    blur = SCORE_ROUNDINGS * problem.eps * terms
    # Errors cancel where the loss is straight, so only the rows near a corner pay for them.
    shortfall = problem.shortfall(problem.y - bias[:, None] - pull)
    distances = (
        [shortfall] if problem.epsilon is None else [shortfall, shortfall + 2 * problem.epsilon]
    )
    corner = sum(jnp.maximum(blur - jnp.abs(d), 0) ** 2 for d in distances) / (4 * blur)
    corner = jnp.where(blur > 0, corner, 0)
    loss = ops.row_sum(problem.row_loss(jnp.maximum(shortfall, 0) + corner))
    squared_norm = ops.row_sum(dual * pull)
    at_stake = jnp.minimum(jnp.abs(dual), problem.limit() / 4)
    if problem.epsilon is not None and problem.power == 1:
        # A tube this narrow leaves no room to aim inside it.
        at_stake = jnp.where(problem.epsilon < blur, problem.limit() / 2, at_stake)
    free = problem.is_free(dual)
    # The errors of a few heavy free rows need not average out, so their spread is charged too.
    spread = (
        jnp.sqrt(ops.row_sum(jnp.where(free, dual * blur, 0) ** 2)) if problem.power == 1 else 0
    )
    return Objectives(
        squared_norm / 2 + problem.price(loss),
        dual_mass(problem, dual) - squared_norm / 2 - SPREAD_SHARE * spread,
        squared_norm,
        blur,
        1.5 * ops.row_sum(jnp.where(free, blur * at_stake, 0)) + SPREAD_SHARE * spread,
    )


def certify(
    problem: KernelProblem, dual: Array, bias: Array, best: Certificate, aim: Aim, active: Array
) -> Certificate:
    """Make a point feasible, compute its scores afresh, and keep it if its gap is the narrowest."""
    dual = balance(problem, dual, ops.exact_sum(dual))
    change, terms = dual - best.anchor.dual, ops.row_sum(dual * dual * problem.features.diagonal)
    nearby = ops.row_sum(change * change * problem.features.diagonal) < NEARBY**2 * terms
    pull, change = select_lanes(nearby, (best.anchor.pull, change), (jnp.zeros_like(dual), dual))
    pull += problem.features.product(jnp.where(active[:, None], change, 0))
    bias += centring_shift(problem, problem.y - pull - bias[:, None], dual)
    scores = pull + bias[:, None]
    found = objectives(problem, dual, bias, pull)

    above = PrimalBound(jnp.column_stack([dual, bias]), found.primal, found.squared_norm, scores)
    distance = jnp.abs(found.primal - found.dual)
    better = active & (distance <= jnp.abs(best.above.value - best.below.value))
    above, below = select_lanes(
        better, (above, DualBound(dual, found.dual)), (best.above, best.below)
    )
    loss = ops.row_sum(problem.row_loss(problem.shortfall(problem.y - scores)))
    averaging = found.primal - found.squared_norm / 2 - problem.price(loss)
    return Certificate(
        above,
        below,
        Anchor(dual, pull),
        problem.y - scores,
        dual_mass(problem, dual),
        found.goal(aim, floors=ACCEPTED_FLOORS),
        rounding_matters=jnp.fmax(found.floor, averaging) > 0.1 * aim.tol * jnp.abs(found.dual),
        overflowed=~jnp.isfinite(found.squared_norm),
        hulls_touch=found.squared_norm < HULL_ROUNDINGS * problem.eps * terms,
    )
