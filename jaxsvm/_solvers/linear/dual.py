"""Preconditioned projected ascent on the dual, by Douglas-Rachford splitting.

Each step ascends and projects onto the box, then corrects for the curvature XXᵀ and for Σβ = 0
with one factored solve. Over-relaxation accelerates it, and each row has its own step size:
long where β is free, so that its margin reaches 1 quickly, and short where β rests on a bound,
so that it stops disturbing the rest. See Lions and Mercier (1979), Eckstein and Bertsekas (1992).
"""

from dataclasses import dataclass
from functools import partial

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.linear import LinearProblem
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
        return xp.ones_like(problem.weight)

    def advance(self, problem: LinearProblem, iterate: Iterate, request: Request) -> Proposal:
        """Take one block of steps, and adapt the step sizes."""
        limit = xp.minimum(request.steps_left, BLOCK_STEPS)
        step_size = iterate.step_size[:, None] * iterate.memory
        stiffness = step_size * problem.stiffness

        factors, active = problem.penalty.factors, limit > 0
        empty = xp.zeros(factors.shape + factors.shape[1:], factors.dtype)
        gram = problem.features.add_gram(
            empty, active[:, None] * iterate.memory * problem.stiffness
        )
        factor_lane = partial(factor_curvature, roundings=JITTER_ROUNDINGS)
        factor = ops.map_lanes(factor_lane, gram, iterate.step_size, factors, active)

        def step(index: Array, state: tuple[Iterate, Array]) -> tuple[Iterate, Array]:
            now, lead = state
            active = (index < limit)[:, None]
            dual = problem.ascend(now.multiplier, now.residual, step_size)
            gradient = request.gradient(problem, now.params, 2 * dual - now.multiplier)
            direction = xp.where(active, -unwhiten(factor, whiten(factor, gradient)), 0)
            change = problem.features.scores(direction)
            level = now.multiplier + stiffness * change
            relaxation = xp.where(index < RELAXED_STEPS, RELAXATION, 1).astype(dual.dtype)
            now = now._replace(
                params=now.params + direction,
                residual=now.residual - change,
                multiplier=xp.where(active, level + relaxation * (dual - level), now.multiplier),
            )
            return now, lead + xp.where(active, xp.where(problem.is_free(dual), 1, -1), 0)

        iterate, lead = ops.fori_loop(0, limit.max(), step, (iterate, xp.zeros_like(step_size)))
        dual = problem.ascend(iterate.multiplier, iterate.residual, step_size)

        present = problem.present
        wanted = step_size * ADAPTATION ** (lead / BLOCK_STEPS)
        largest = xp.where(present, abs(dual) / problem.stiffness, 0).max(axis=-1)
        ceiling = xp.where(largest > 0, MOST_STEP_SIZE * largest, xp.inf)
        if not problem.loss.bounded:
            # The best step size for a quadratic loss is its curvature.
            ceiling = xp.minimum(ceiling, 2 * problem.C)
        longest = xp.minimum(xp.where(present, wanted, 0).max(axis=-1), ceiling)
        shares = xp.clip(wanted / longest[:, None], 1 / MOST_RATIO, 1)
        return Proposal(iterate._replace(step_size=longest, memory=shares), dual, limit)
