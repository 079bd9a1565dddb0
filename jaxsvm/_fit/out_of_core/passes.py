"""What one batch adds to a pass: a minibatch step, or its share of the objectives and Hessian.

Both descend the smoothed primal whose multiplier is zero, so that nothing is kept for each row.
The hinge's corner is then rounded over a `width` of the residual.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm._backend.choice import ops
from jaxsvm._data.dense import DenseFeatures
from jaxsvm._problem.linear import LinearProblem
from jaxsvm._problem.losses import LOSSES
from jaxsvm._problem.penalties import L2

# The smoothed primal is also measured at these shares of the way back to the previous point.
RETREATS = (0.0, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 0.998, 0.9999, 1.0)
# The width for minibatch steps, whose noise a sharper corner would only add to.
MINIBATCH_WIDTH = 0.1

# Gives each batch as ([X - origin, 1], y, weight), padded, with its total weight.
Pass = Callable[[], Iterator[tuple[tuple[Any, ...], float]]]


class Terms(NamedTuple):
    """C (lanes,), the penalty on each feature (d + 1,), and epsilon or None."""

    C: Any
    penalty: Any
    epsilon: Any


class Totals(NamedTuple):
    """Sums over rows, for each lane. Those of β come as (2, ...), for its two signs.

    Attributes:
        loss: Σ weight·slack^power.
        smoothed: (lanes, RETREATS), the smoothed loss, times C.
        pull: Xᵀβ and then Σβ.
        mass: y·β - ε‖β‖₁.
        ridge: The dual's ridge.
        hessian: That of the smoothed loss.
    """

    loss: Any
    smoothed: Any
    pull: Any
    mass: Any
    ridge: Any
    hessian: Any


def _problem(batch: tuple[Array, ...], terms: Terms, power: int) -> LinearProblem:
    X, y, weight = batch
    lanes, sizes = terms.C.size, jnp.ones_like(terms.penalty)[None]
    weight, penalty = (jnp.tile(values, (lanes, 1)) for values in (weight, terms.penalty))
    features = DenseFeatures(X, sizes, sizes)
    kinds = [kind for kind in LOSSES.values() if kind.degree == power]
    loss = kinds[0]() if terms.epsilon is None else kinds[1](jnp.full((lanes, 1), terms.epsilon))
    return LinearProblem(features, y[None], weight, terms.C, loss, L2(penalty))


def _slope(problem: LinearProblem, residual: Array, width: Array) -> tuple[Array, Array]:
    """β, and the shift of the residual that centres the rounding on the corner."""
    step_size = (problem.C / width)[:, None]
    shift = problem.side(residual, residual) * width[:, None] / 2 * (problem.loss.bounded)
    if problem.loss.regression:
        shift = jnp.clip(shift, -problem.loss.tube, problem.loss.tube)
    return problem.ascend(jnp.zeros_like(residual), residual + shift, step_size), shift


@partial(jax.jit, static_argnames=("power", "optimizer"))
def minibatch_step(
    batch: tuple[Array, ...],
    terms: Terms,
    whitening: Array,
    share: Array,
    rate: Array,
    state: Any,
    power: int,
    optimizer: Any,
) -> Any:
    """One optax step in whitened coordinates, on a batch that holds a `share` of all weight.

    `whitening` (lanes, d + 1, d + 1) maps a position to (w, b), and `rate` scales the update.
    """
    position, optimizer_state = state
    problem = _problem(batch, terms, power)
    params = ops.einsum("lij,lj->li", whitening, position)
    width = jnp.full_like(terms.C, MINIBATCH_WIDTH)
    dual, _ = _slope(problem, problem.y - problem.features.scores(params), width)
    gradient = problem.penalty.gradient(params) - problem.features.pull(dual) / share
    size = terms.C * ops.row_sum(problem.weight) / share
    gradient = ops.einsum("lij,li->lj", whitening, gradient) / size[:, None]
    update, optimizer_state = jax.vmap(optimizer.update)(gradient, optimizer_state, position)
    return position + rate * update, optimizer_state


@partial(jax.jit, static_argnames="power")
def batch_totals(
    batch: tuple[Array, ...], terms: Terms, params: Array, previous: Array, width: Array, power: int
) -> Totals:
    """A batch's share of everything that a Newton step and a certificate need."""
    problem = _problem(batch, terms, power)
    features, step_size = problem.features, terms.C / width
    residual, back = problem.y - features.scores(params), features.scores(params - previous)

    def smoothed(retreat: Array) -> Array:
        moved = residual + retreat * back
        dual, shift = _slope(problem, moved, width)
        damping = jnp.where(dual != 0, dual**2 / (2 * step_size[:, None] * problem.weight), 0)
        return ops.row_sum(
            dual * (moved + shift)
            - (0 * dual + problem.loss.dual_cost(dual, problem.ridge))
            - damping
        )

    dual, _ = _slope(problem, residual, width)
    sides = jnp.stack([jnp.maximum(dual, 0), jnp.minimum(dual, 0)])
    tube = ops.row_sum(problem.loss.tube * jnp.abs(sides))
    stiffness = step_size[:, None] * problem.shrinkage(step_size[:, None]) * problem.weight
    empty = jnp.zeros(params.shape + params.shape[1:], params.dtype)
    return Totals(
        problem.total_loss(residual),
        jax.lax.map(smoothed, jnp.asarray(RETREATS, params.dtype)).T,
        jax.vmap(features.pull)(sides),
        ops.row_sum(problem.y * sides) - tube,
        ops.row_sum(0 * sides + problem.loss.dual_cost(sides, problem.ridge)) - tube,
        features.add_gram(empty, stiffness * problem.is_free(dual)),
    )
