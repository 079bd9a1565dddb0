"""Turn a solver's rough primal and dual points into bounds on the optimum."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsvm.arrays import inner, row_sum
from jaxsvm.problem import Problem

# A plain Xᵀβ is taken to err by this many roundings of a typical term. Rows sorted by class
# reach it, because their partial sums grow before they cancel.
PULL_ROUNDINGS = 50
# Xᵀβ is summed exactly once its error could make up this share of the gap aimed for.
PULL_NOISE_SHARE = 0.01
# The classes' hulls count as touching when they are this many roundings of X apart.
HULL_ROUNDINGS = 4


class PrimalBound(NamedTuple):
    """A model, whose objective bounds the optimum from above."""

    params: Array
    value: Array


class DualBound(NamedTuple):
    """A feasible dual point, whose objective bounds the optimum from below."""

    dual: Array
    value: Array


class Anchor(NamedTuple):
    """A dual point whose pull is known accurately.

    A nearby point's pull is then a product with their difference, and errs only in proportion.
    """

    dual: Array
    pull: Array


class DualCheck(NamedTuple):
    """What checking a dual point finds. `mass` is the dual objective's linear part, about Σα."""

    bound: DualBound
    anchor: Anchor
    mass: Array
    ill_conditioned: Array
    hulls_touch: Array


def _centring_shift(problem: Problem, residual: Array, dual: Array) -> Array:
    """The shift of b to the middle of its optimal interval, where it has one.

    With no free support vector the objective is flat in b. Either end of the interval is
    optimal, but can predict one class for every row.
    """
    lower, upper = problem.bounds()
    raised = dual > (lower + upper) / 2
    present = problem.weight > 0
    most = jnp.where(present & raised, residual, jnp.inf).min(axis=-1)
    least = jnp.where(present & ~raised, residual, -jnp.inf).max(axis=-1)
    slope = row_sum(jnp.where(raised == (problem.y > 0), problem.y * problem.weight, 0))
    flat = jnp.abs(slope) <= 4 * problem.eps * jnp.sqrt(problem.y.size)
    return jnp.where(flat & (least < most) & jnp.isfinite(most - least), (least + most) / 2, 0)


def bound_from_above(problem: Problem, params: Array, residual: Array, dual: Array) -> PrimalBound:
    """The better of a model and its multiple that puts every unbounded row outside the margin.

    At large C a margin a hair under 1 costs more than the stretch that removes it, and under a
    hard margin it costs everything. Margins are marked down by their rounding error.
    """
    shift = _centring_shift(problem, residual, dual)
    params = params.at[:, -1].add(shift)
    size = 2 * jnp.sqrt(inner(problem.features.typical_square * params, params))
    shortfall = problem.y * (residual - shift[:, None]) + (problem.eps * size)[:, None]

    lower, upper = problem.bounds()
    worst = jnp.where(jnp.abs(dual) < upper - lower, shortfall, 0).max(axis=-1)
    worst = jnp.where((worst > 0) & (worst < 1), worst, 0)
    stretch = (1 + 4 * problem.eps) / (1 - worst)

    half_norm = problem.squared_norm(params) / 2
    as_is = half_norm + problem.price(row_sum(problem.row_loss(shortfall)))
    remaining = problem.row_loss(stretch[:, None] * (shortfall - worst[:, None]))
    stretched = stretch**2 * half_norm + problem.price(row_sum(remaining))
    better = stretched < as_is
    return PrimalBound(
        jnp.where(better[:, None], stretch[:, None] * params, params),
        jnp.where(better, stretched, as_is),
    )


def _balance(problem: Problem, dual: Array, anchor: Anchor) -> Array:
    """Make Σβ zero without leaving the box.

    Free rows move first: that costs the dual nothing to first order, and leaves the rows at
    their bounds exact. What they cannot absorb is scaled off the heavier class.
    """
    lower, upper = problem.bounds()
    excess = anchor.pull[:, -1] + row_sum(dual - anchor.dual)
    room = jnp.minimum(dual - lower, upper - dual)
    total_room = row_sum(room)
    absorbed = jnp.clip(excess, -total_room, total_room)
    dual -= room * jnp.where(total_room > 0, absorbed / total_room, 0)[:, None]

    excess -= absorbed
    heavier = jnp.where(dual * jnp.sign(excess)[:, None] > 0, dual, 0)
    total = row_sum(heavier)
    share = jnp.where(total != 0, jnp.minimum(excess / total, 1), 0)
    return jnp.clip(dual - heavier * share[:, None], lower, upper)


def bound_from_below(
    problem: Problem, dual: Array, anchor: Anchor, *, aim: Array, insist: Array, active: Array
) -> DualCheck:
    """Make a point of the box feasible, and evaluate the dual there.

    Xᵀβ is summed exactly in the `active` lanes where its rounding could show in a gap of `aim`,
    and in those that `insist`.
    """
    features = problem.features
    dual = _balance(problem, dual, anchor)
    linear = row_sum(problem.y * dual - problem.row_ridge(dual))

    spread = problem.dual_squared_norm(jnp.sqrt(features.mean_square)[None])
    noise = (PULL_ROUNDINGS * problem.eps) ** 2 * spread * jnp.abs(dual).max(axis=-1)
    ill_conditioned = ~(noise <= PULL_NOISE_SHARE * aim)
    exact = active & (ill_conditioned | insist)
    exact_pull, reach = features.exact_pull(dual, exact.any())
    pull = jnp.where(exact[:, None], exact_pull, features.pull(dual))

    # 2 Xᵀβ / Σα joins a point in the hull of one class to a point in the hull of the other.
    rounding = HULL_ROUNDINGS * problem.eps * reach * linear[:, None]
    hulls_touch = exact & (linear > 0) & (jnp.abs(pull) <= rounding).all(axis=-1)
    value = linear - problem.dual_squared_norm(pull) / 2
    bound = DualBound(dual, value)
    return DualCheck(bound, Anchor(dual, pull), linear, ill_conditioned, hulls_touch)


def relative_gap(primal: Array, dual: Array) -> Array:
    """(primal - dual) / primal. It is at most 1, because β = 0 is always feasible."""
    # Two objectives that round to the same float prove no more than this, and a dual value above
    # the primal one measures rounding too.
    least = 2 * jnp.finfo(primal.dtype).eps
    return jnp.where(jnp.isfinite(primal), jnp.clip(jnp.abs(primal - dual) / primal, least, 1), 1)
