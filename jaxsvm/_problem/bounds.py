"""What every certificate is made of: a model, a feasible dual point, and the gap between them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsvm._backend.choice import ops
from jaxsvm._problem.problem import Problem


class PrimalBound(NamedTuple):
    """A model, whose objective bounds the optimum from above.

    Attributes:
        params: w, or β for a kernel, and then b.
        value: The objective.
        squared_norm: ‖w‖².
        scores: f on every row, kept for a kernel, where it is dear to compute.
    """

    params: Array
    value: Array
    squared_norm: Array
    scores: Array | None = None


class DualBound(NamedTuple):
    """A feasible dual point, whose objective bounds the optimum from below."""

    dual: Array
    value: Array


class Anchor(NamedTuple):
    """A dual point whose pull, Xᵀβ or Kβ and then Σβ, is known accurately.

    A nearby point's pull is then a product with their difference, and errs only in proportion.
    """

    dual: Array
    pull: Array


class Certificate(NamedTuple):
    """The best bounds so far, and what the latest points showed.

    Attributes:
        above: The best model.
        below: The best dual point.
        anchor: The latest dual point.
        residual: y - f for the latest model.
        mass: The latest dual objective's linear part, about Σα.
        goal: The gap at which to stop.
        rounding_matters: Whether rounding could be what keeps the gap from the goal.
        overflowed: Whether the latest model is no longer finite.
        hulls_touch: Whether the latest dual point shows that no hard margin exists.
    """

    above: PrimalBound
    below: DualBound
    anchor: Anchor
    residual: Array
    mass: Array
    goal: Array
    rounding_matters: Array
    overflowed: Array
    hulls_touch: Array


def bias_interval(
    problem: Problem, residual: Array, dual: Array, *, or_point: bool = False
) -> tuple[Array, Array]:
    """The shift of b to the middle of its optimal interval, and whether it has one.

    With no free support vector the objective is flat in b. Either end of the interval is
    optimal, but can predict one class for every row. A tube of no width can shrink the interval
    to a point, which counts if `or_point`.
    """
    present, limit = problem.weight > 0, problem.limit()
    level = jnp.where(jnp.abs(dual) > limit / 2, jnp.sign(dual), 0)
    # The shifts at which a row's loss would next bend, upwards and downwards.
    rise = residual - jnp.where(level > 0, problem.tube, -problem.tube)
    fall = residual + jnp.where(level < 0, problem.tube, -problem.tube)
    if problem.epsilon is None:
        rises = (level != 0) == (problem.y > 0)
        falls = ~rises
    else:
        rises, falls = level >= 0, level <= 0
    most = jnp.where(present & rises, rise, jnp.inf).min(axis=-1)
    least = jnp.where(present & falls, fall, -jnp.inf).max(axis=-1)
    flat = jnp.abs(ops.row_sum(level * problem.weight)) <= 4 * problem.eps * jnp.sqrt(
        problem.y.size
    )
    bounded = jnp.isfinite(most - least)
    exists = flat & bounded & (least <= most if or_point else least < most)
    return jnp.where(bounded, (least + most) / 2, 0), exists


def centring_shift(problem: Problem, residual: Array, dual: Array) -> Array:
    """The shift of `bias_interval`, or zero where b has no interval."""
    middle, exists = bias_interval(problem, residual, dual, or_point=True)
    return jnp.where(exists, middle, 0)


def balance(problem: Problem, dual: Array, excess: Array) -> Array:
    """Take the `excess`, Σβ, off a point of the box without leaving it.

    Free rows move first: that costs the dual nothing to first order, and leaves the rows at
    their bounds exact. What they cannot absorb is scaled off the heavier side.
    """
    lower, upper = problem.bounds(problem.side(dual, dual))
    room = jnp.minimum(dual - lower, upper - dual)
    total_room = ops.row_sum(room)
    absorbed = jnp.clip(excess, -total_room, total_room)
    dual -= room * jnp.where(total_room > 0, absorbed / total_room, 0)[:, None]

    excess -= absorbed
    heavier = jnp.where(dual * jnp.sign(excess)[:, None] > 0, dual, 0)
    total = ops.row_sum(heavier)
    share = jnp.where(total != 0, jnp.minimum(excess / total, 1), 0)
    return jnp.clip(dual - heavier * share[:, None], lower, upper)


def dual_mass(problem: Problem, dual: Array) -> Array:
    """The dual objective without its ½βᵀKβ."""
    return ops.row_sum(problem.y * dual - problem.row_cost(dual))


def relative_gap(primal: Array, dual: Array) -> Array:
    """(primal - dual) / primal. It is at most 1, because β = 0 is always feasible."""
    # Two objectives that round to the same float prove no more than this, and a dual value above
    # the primal one measures rounding too.
    least = 2 * jnp.finfo(primal.dtype).eps
    gap = jnp.where(primal == 0, 0, jnp.clip(jnp.abs((primal - dual) / primal), least, 1))
    return jnp.where(jnp.isfinite(primal), gap, 1)
