"""The optimality conditions of a linear model, whose `params` are w and b."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.choice import ops
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.linear import LinearProblem
from jaxsvm._solvers.derivative.conditions import Point, Polished, is_still, repeat_until_settled
from jaxsvm._solvers.interface import Iterate
from jaxsvm._solvers.linear import smoothing
from jaxsvm._solvers.linear.conjugate import conjugate_direction
from jaxsvm._solvers.linear.curvature import factor_curvature, unwhiten, whiten
from jaxsvm._solvers.linear.newton import Newton
from jaxsvm._solvers.linear.tube import NuNewton

MOST_REFINEMENTS = 30
# The extra ridge, in roundings of the features that the free rows only just pin down. Less would
# drown the penalty in rounding, and more would need more refinements.
RIDGE_ROUNDINGS = 300
# Conjugate gradients take the longer the smaller the ridge, so theirs is a share of a row's size.
CONJUGATE_RIDGE, CONJUGATE_TRUST = 1e-2, 1e-4
# Refinement ends when it changes the answer by less than this multiple of √eps.
REFINED = 0.1
# Most problems settle within 10.
MOST_POLISHING_STEPS = 60
# Polishing ends when the margins are met to this many roundings.
MARGIN_ROUNDINGS = 16
# It asks conjugate gradients for more accuracy than a solver does.
POLISHING_TRUST = 1e-2


class _Refinement(NamedTuple):
    found: Point
    running: Array
    rounds: Array


# The inverse of P + stiffness·Σ share·xxᵀ, and that stiffness.
_Inverse = tuple[Callable[[Array], Array], Array]


def _factored(problem: LinearProblem, share: Array, ridge: Array) -> _Inverse:
    features, size = problem.features, problem.penalty.factors.shape[1]

    def factor_lane(gram: Array, share: Array, ridge: Array, penalty: Array) -> tuple[Array, Array]:
        # The k largest features are pinned by k free rows, so the k-th sets the system's scale.
        curvature = jnp.diagonal(gram)[:-1] / penalty[:-1]
        varying = curvature > problem.eps**2 * curvature.max()
        pinned = jnp.minimum((share > 0).sum() - 1, varying.sum())
        scale = jnp.sort(curvature)[-jnp.maximum(pinned, 1)]
        extra = RIDGE_ROUNDINGS * problem.eps * jnp.where(scale > 0, scale, 1)
        stiffness = 1 / jnp.where(ridge > 0, ridge, extra)
        return factor_curvature(gram, stiffness, penalty, jnp.asarray(True)), stiffness

    gram = features.add_gram(jnp.zeros((len(share), size, size), share.dtype), share)
    factor, stiffness = ops.map_lanes(factor_lane, gram, share, ridge, problem.penalty.factors)
    return lambda gradient: unwhiten(factor, whiten(factor, gradient)), stiffness


def _unfactored(problem: LinearProblem, share: Array, ridge: Array) -> _Inverse:
    row_size = problem.penalty.dual_squared_norm(jnp.sqrt(problem.features.mean_square))
    stiffness = 1 / jnp.where(ridge > 0, ridge, CONJUGATE_RIDGE * row_size)
    trust = jnp.full_like(stiffness, CONJUGATE_TRUST)
    return lambda g: conjugate_direction(problem, share > 0, stiffness, -g, trust)[0], stiffness


def _newton_step(
    problem: LinearProblem, anchor: Anchor, iterate: Iterate, _: Array, running: Array
) -> tuple[Iterate, Array, Array]:
    newton, problem = Newton() if iterate.tube is None else NuNewton(), problem.at(iterate.tube)
    dual = smoothing.slope(problem, iterate)
    at_anchor = problem.penalty.gradient(iterate.params) - anchor.pull
    terms = dual, at_anchor - problem.features.pull(dual - anchor.dual)
    descent = newton.descend(problem, iterate, *terms, running, POLISHING_TRUST)
    problem = problem.at(descent.iterate.tube)
    after = smoothing.slope(problem, descent.iterate)
    stride = (iterate.step_size * problem.loss.margin)[:, None] * problem.weight
    unmet = jnp.abs(after - iterate.multiplier) > MARGIN_ROUNDINGS * problem.eps * stride
    settled = is_still(problem, iterate.multiplier, after) & ~unmet.any(axis=-1)
    settled &= (problem.is_free(dual) == problem.is_free(after)).all(axis=-1)
    return newton.update_multiplier(problem, descent, after, running)[0], after, settled


class LinearConditions(NamedTuple):
    """Each method means what it does in `Conditions`."""

    problem: LinearProblem

    def scores(self, point: Point, support: Array) -> Array:
        return self.problem.features.scores(point.params)

    def score_change(self, change: Point) -> Array:
        return self.problem.features.scores(change.params)

    def stationarity(self, point: Point) -> Array:
        return self.problem.penalty.gradient(point.params) - self.problem.features.pull(point.dual)

    def squared_norm(self, point: Point, scores: Array) -> Array:
        return self.problem.penalty.squared_norm(point.params)

    def solve(self, free: Array, right: Point) -> Point:
        problem = self.problem
        features, share = problem.features, jnp.where(free, problem.weight, 0)
        ridge = jnp.zeros_like(problem.C) + problem.loss.ridge(problem.C)
        invert, stiffness = (_factored if features.has_gram else _unfactored)(problem, share, ridge)
        stiffness = stiffness[:, None] * share
        # In reverse mode each device holds a part of the right side.
        right = Point(*map(features.shards.mean, right))

        def refine(state: _Refinement) -> _Refinement:
            params, dual = state.found
            unmet = right.dual + features.scores(params) + problem.ridge * dual
            step = invert(
                right.params
                - problem.penalty.gradient(params)
                + features.pull(dual - stiffness * unmet)
            )
            moved = Point(params + step, dual - stiffness * (unmet + features.scores(step)))
            change = jnp.abs(moved.dual - dual).max(axis=-1) / jnp.abs(moved.dual).max(axis=-1)
            running = state.running & ((change > REFINED * problem.eps**0.5) | (state.rounds == 0))
            return _Refinement(
                ops.select(state.running, moved, state.found), running, state.rounds + 1
            )

        start = Point(*map(jnp.zeros_like, right))
        end = lax.while_loop(
            lambda state: state.running.any() & (state.rounds < MOST_REFINEMENTS),
            refine,
            _Refinement(start, jnp.ones_like(problem.C, bool), jnp.int32(0)),
        )
        return end.found

    def polish(self, iterate: Iterate, anchor: Anchor, lanes: Array) -> Polished:
        if not isinstance(iterate.memory, smoothing.Memory):
            memory = smoothing.init_memory(self.problem)
            iterate = iterate._replace(multiplier=anchor.dual, memory=memory)
        step = partial(_newton_step, self.problem, anchor)
        end = repeat_until_settled(step, iterate, anchor.dual, lanes, MOST_POLISHING_STEPS)
        # Where many rows lie on the margin, β can go on shifting among them once w has settled.
        return end._replace(running=jnp.zeros_like(lanes))
