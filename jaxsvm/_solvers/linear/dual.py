"""Preconditioned projected ascent on the dual, by Douglas-Rachford splitting.

Each step ascends and projects onto the box, then corrects for the curvature XXᵀ and for Σβ = 0
with one factored solve. Over-relaxation accelerates it, and each row has its own step size:
long where β is free, so that its margin reaches 1 quickly, and short where β rests on a bound,
so that it stops disturbing the rest.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.choice import ops
from jaxsvm._problem.problem import LinearProblem
from jaxsvm._solvers.interface import Iterate, Proposal, Request
from jaxsvm._solvers.linear.curvature import factor_curvature, unwhiten, whiten
from jaxsvm._solvers.linear.starts import LinearSolver

# All tuned on eleven raw and scaled public data sets, with C from 0.01 to 1,000.
BLOCK_STEPS = 20
# Relaxed steps overshoot, so the block ends with plain ones, which settle the dual point.
RELAXATION, RELAXED_STEPS = 1.6, 12
# The factor by which a block that a row spent wholly free, or wholly bound, changes its step size.
ADAPTATION = 5.0
# Step sizes stay below this multiple of the largest α, and within this ratio of each other.
MOST_STEP_SIZE = 100.0
MOST_RATIO = 1e7
# With no line search, a matrix that rounding has made too small would send the steps astray.
JITTER_ROUNDINGS = 8


@dataclass(frozen=True)
class Dual(LinearSolver):
    """Two products with X a step. Its memory is each row's share of the longest step size."""

    default_max_steps: int = 10_000

    def init_memory(self, problem: LinearProblem) -> Array:
        """The memory for a cold start."""
        return jnp.ones_like(problem.weight)

    def advance(self, problem: LinearProblem, iterate: Iterate, request: Request) -> Proposal:
        """Take one block of steps, and adapt the step sizes."""
        limit = jnp.minimum(request.steps_left, BLOCK_STEPS)
        step_size = iterate.step_size[:, None] * iterate.memory
        stiffness = step_size * problem.weight

        def factor_lane(share: Array, scale: Array, penalty: Array, active: Array) -> Array:
            empty = jnp.zeros((penalty.size, penalty.size), penalty.dtype)
            gram = problem.features.add_gram(empty, jnp.where(active, share, 0))
            return factor_curvature(gram, scale, penalty, active, JITTER_ROUNDINGS)

        shares = iterate.memory * problem.weight
        factor = ops.map_lanes(factor_lane, shares, iterate.step_size, problem.penalty, limit > 0)

        def step(index: Array, state: tuple[Iterate, Array]) -> tuple[Iterate, Array]:
            now, lead = state
            active = (index < limit)[:, None]
            dual = problem.ascend(now.multiplier, now.residual, step_size)
            gradient = request.gradient(problem, now.params, 2 * dual - now.multiplier)
            direction = jnp.where(active, -unwhiten(factor, whiten(factor, gradient)), 0)
            change = problem.features.scores(direction)
            level = now.multiplier + stiffness * change
            relaxation = jnp.where(index < RELAXED_STEPS, RELAXATION, 1).astype(dual.dtype)
            now = now._replace(
                params=now.params + direction,
                residual=now.residual - change,
                multiplier=jnp.where(active, level + relaxation * (dual - level), now.multiplier),
            )
            return now, lead + jnp.where(active, jnp.where(problem.is_free(dual), 1, -1), 0)

        iterate, lead = lax.fori_loop(0, limit.max(), step, (iterate, jnp.zeros_like(step_size)))
        dual = problem.ascend(iterate.multiplier, iterate.residual, step_size)

        present = problem.weight > 0
        wanted = step_size * ADAPTATION ** (lead / BLOCK_STEPS)
        largest = jnp.where(present, jnp.abs(dual) / problem.weight, 0).max(axis=-1)
        ceiling = jnp.where(largest > 0, MOST_STEP_SIZE * largest, jnp.inf)
        if problem.power == 2:
            # The best step size for a quadratic loss is its curvature.
            ceiling = jnp.minimum(ceiling, 2 * problem.C)
        longest = jnp.minimum(jnp.where(present, wanted, 0).max(axis=-1), ceiling)
        shares = jnp.clip(wanted / longest[:, None], 1 / MOST_RATIO, 1)
        return Proposal(iterate._replace(step_size=longest, memory=shares), dual, limit)
