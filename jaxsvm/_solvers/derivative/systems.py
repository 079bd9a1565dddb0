"""Solve the optimality conditions' Jacobian, which is symmetric, and may be singular.

With F the free rows, R their ridge, P the penalty and u the change in the `params`:

    linear:  P u - X_Fᵀ Δβ = g,    -X_F u - R Δβ = r
    kernel:      - Σ Δβ = g,       -u - (K_FF + R) Δβ = r

Both are factored with a little extra ridge, which refinement then takes out again. Where the free
rows depend on each other, that picks the Δβ of least norm.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.arrays import zero_unless
from jaxsvm._backend.choice import ops
from jaxsvm._problem.kernel import KernelProblem
from jaxsvm._problem.linear import LinearProblem
from jaxsvm._solvers.derivative.sharpen import Point
from jaxsvm._solvers.linear.conjugate import conjugate_direction
from jaxsvm._solvers.linear.curvature import factor_curvature, unwhiten, whiten

KERNEL_REFINEMENTS, MOST_LINEAR_REFINEMENTS = 8, 30
# Multiples of a kernel's usual jitter: the first to try, its growth on failure, and the last.
FIRST_CAUTION, CAUTION_GROWTH, MOST_CAUTION = 2.0, 30.0, 2000.0
# The extra ridge, in roundings of the features that the free rows only just pin down. Less would
# drown the penalty in rounding, and more would need more refinements.
RIDGE_ROUNDINGS = 300
# Conjugate gradients take the longer the smaller the ridge, so theirs is a share of a row's size.
CONJUGATE_RIDGE, CONJUGATE_TRUST = 1e-2, 1e-4
# Refinement ends when it changes the answer by less than this multiple of √eps.
REFINED = 0.1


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


def solve_linear(problem: LinearProblem, free: Array, right: Point) -> Point:
    """The solution for a linear model, by a Cholesky factor or by conjugate gradients."""
    features, share = problem.features, jnp.where(free, problem.weight, 0)
    ridge = jnp.zeros_like(problem.C) if problem.loss.bounded else 0.5 / problem.C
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
        return _Refinement(ops.select(state.running, moved, state.found), running, state.rounds + 1)

    start = Point(*map(jnp.zeros_like, right))
    end = lax.while_loop(
        lambda state: state.running.any() & (state.rounds < MOST_LINEAR_REFINEMENTS),
        refine,
        _Refinement(start, jnp.ones_like(problem.C, bool), jnp.int32(0)),
    )
    return end.found


def solve_kernel(problem: KernelProblem, free: Array, right: Point) -> Point:
    """The solution for a kernel, or NaN where the free rows' block is plainly indefinite."""

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        last, caution = state
        failed = jnp.isnan(last).any(axis=(1, 2))
        terms = free & failed[:, None], problem.ridge, -right.dual, KERNEL_REFINEMENTS, caution
        return ops.select(failed, problem.features.solve(*terms), last), caution * CAUTION_GROWTH

    solved, _ = lax.while_loop(
        lambda state: jnp.isnan(state[0]).any() & (state[1] <= MOST_CAUTION),
        attempt,
        (
            jnp.stack([right.dual * jnp.nan] * 2, axis=1),
            jnp.asarray(FIRST_CAUTION, problem.C.dtype),
        ),
    )
    totals = ops.row_sum(solved)
    shift = (totals[:, :1] + right.params) / totals[:, 1:]
    return zero_unless(free.any(axis=-1), Point(shift, solved[:, 0] - shift * solved[:, 1]))
