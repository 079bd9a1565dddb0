"""The certificate of a linear model, whose (w, b) and dual point are improved separately."""

from dataclasses import replace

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
from jaxsvm._problem.problem import LinearProblem

# A plain Xᵀβ is taken to err by this many roundings of a typical term. Rows sorted by class
# reach it, because their partial sums grow before they cancel.
PULL_ROUNDINGS = 50
# Xᵀβ is summed exactly once its error could make up this share of the gap aimed for.
PULL_NOISE_SHARE = 0.01
# The classes' hulls count as touching when they are this many roundings of X apart.
HULL_ROUNDINGS = 4
# Once its scores' rounding could make up this share of `tol`, a regression aims this many of those
# roundings inside its tube.
TUBE_NOISE_SHARE, TUBE_CLEARANCE = 0.1, 4


def _score_rounding(problem: LinearProblem, params: Array) -> Array:
    """The typical error of the residuals, which broadcasts against (lanes, n)."""
    size = 2 * jnp.sqrt(ops.inner(problem.features.typical_square * params, params))[:, None]
    if problem.epsilon is not None:
        size += jnp.abs(problem.y) + problem.epsilon
    return problem.eps * size


def with_clearance(problem: LinearProblem, last: Certificate, active: Array) -> LinearProblem:
    """The problem to give a solver: a regression's tube is a hair narrower where rounding matters.

    At large C a row a rounding outside the tube costs more than all of ‖w‖², and no stretch of
    the model pulls it in, as one pushes a row past a margin.
    """
    if problem.epsilon is None or problem.power == 2:
        return problem
    rows = (active & last.rounding_matters)[:, None] & (problem.weight > 0)
    rounding = jnp.where(rows, _score_rounding(problem, last.above.params), 0).max()
    return replace(problem, epsilon=jnp.fmax(problem.epsilon - TUBE_CLEARANCE * rounding, 0))


def bound_from_above(
    problem: LinearProblem, params: Array, residual: Array, dual: Array
) -> PrimalBound:
    """The better of a model and its multiple that puts every unbounded row outside the margin.

    At large C a margin a hair under 1 costs more than the stretch that removes it, and under a
    hard margin it costs everything. Margins are marked down by their rounding error.
    """
    shift = centring_shift(problem, residual, dual)
    params = params.at[:, -1].add(shift)
    rounding = _score_rounding(problem, params)
    shortfall = problem.shortfall(residual - shift[:, None]) + rounding
    norm = problem.squared_norm(params)
    as_is = PrimalBound(
        params, norm / 2 + problem.price(ops.row_sum(problem.row_loss(shortfall))), norm
    )
    if problem.epsilon is not None:
        return as_is

    worst = jnp.where(jnp.abs(dual) < problem.limit(), shortfall, 0).max(axis=-1)
    worst = jnp.where((worst > 0) & (worst < 1), worst, 0)
    # A row far larger than most errs by more than they do, and room for that costs little here.
    stretch = (1 + 4 * problem.eps + rounding[:, 0]) / (1 - worst)
    remaining = problem.row_loss(stretch[:, None] * (shortfall - worst[:, None]))
    value = stretch**2 * norm / 2 + problem.price(ops.row_sum(remaining))
    stretched = PrimalBound(stretch[:, None] * params, value, stretch**2 * norm)
    return select_lanes(value < as_is.value, stretched, as_is)


def certify(
    problem: LinearProblem,
    dual: Array,
    params: Array,
    best: Certificate,
    aim: Aim,
    active: Array,
    insist: Array,
) -> Certificate:
    """Evaluate a model, make a point of the box feasible, and keep each if it is the best so far.

    Xᵀβ is summed exactly in the `active` lanes where its rounding could show in the gap, in those
    that `insist`, and in those that still look for a hard margin.
    """
    features = problem.features
    residual = problem.y - features.scores(params)
    above = bound_from_above(problem, params, residual, dual)
    above = select_lanes(active & (above.value <= best.above.value), above, best.above)
    goal = aim.at(above.value)

    dual = balance(problem, dual, best.anchor.pull[:, -1] + ops.row_sum(dual - best.anchor.dual))
    mass = dual_mass(problem, dual)
    spread = problem.dual_squared_norm(jnp.sqrt(features.mean_square)[None])
    noise = (PULL_ROUNDINGS * problem.eps) ** 2 * spread * jnp.abs(dual).max(axis=-1)
    ill_conditioned = ~(noise <= PULL_NOISE_SHARE * goal)
    exact = active & (ill_conditioned | insist | (jnp.isinf(problem.C) & jnp.isinf(above.value)))
    exact_pull, reach = features.exact_pull(dual, exact.any())
    pull = jnp.where(exact[:, None], exact_pull, features.pull(dual))
    below = DualBound(dual, mass - problem.dual_squared_norm(pull) / 2)

    rounding_matters = ill_conditioned
    if problem.epsilon is not None and problem.power == 1:
        at_stake = problem.C * ops.row_sum(problem.row_loss(_score_rounding(problem, params)))
        rounding_matters |= at_stake > TUBE_NOISE_SHARE * aim.tol * above.value

    # 2 Xᵀβ / Σα joins a point in the hull of one class to a point in the hull of the other.
    rounding = HULL_ROUNDINGS * problem.eps * reach * mass[:, None]
    return Certificate(
        above,
        select_lanes(active & (below.value > best.below.value), below, best.below),
        Anchor(dual, pull),
        residual,
        mass,
        goal,
        rounding_matters=rounding_matters,
        overflowed=~jnp.isfinite(problem.squared_norm(params)),
        hulls_touch=exact & (mass > 0) & (jnp.abs(pull) <= rounding).all(axis=-1),
    )
