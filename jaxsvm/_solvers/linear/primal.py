"""Preconditioned gradient descent on the smoothed primal, through optax."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.choice import ops
from jaxsvm._problem.linear import LinearProblem
from jaxsvm._solvers.interface import Iterate, Proposal, Request
from jaxsvm._solvers.linear import smoothing
from jaxsvm._solvers.linear.curvature import unwhiten, whiten
from jaxsvm._solvers.linear.starts import LinearSolver

# Steps between refreshes of the preconditioner, the multiplier and the optimiser's state.
BLOCK_STEPS = 8
# A block that leaves more than this share of the squared gradient was too hard to sharpen further.
EASY_BLOCK = 1e-2


class _Block(NamedTuple):
    iterate: Iterate
    position: Array
    optimizer_state: Any
    first_size: Array
    size: Array
    steps: Array


def _smoothed_change(
    lane: LinearProblem, iterate: Iterate, dual: Array, gradient: Array, step: Array
) -> Array:
    """The change in one lane's smoothed primal over a step, for optimisers that search lines."""
    lane_step = step[None]
    change = lane.features.scores(lane_step)
    jump = smoothing.slope(lane, iterate._replace(residual=iterate.residual - change)) - dual
    stiffness = smoothing.curvature_scale(lane, iterate)[:, None] * lane.stiffness
    unclipped = iterate.multiplier + iterate.step_size[:, None] * lane.stiffness * iterate.residual
    overshoot = unclipped * lane.shrinkage(iterate.step_size[:, None]) - dual
    bend = jump * ((overshoot - jump / 2) / jnp.where(lane.weight > 0, stiffness, 1) - change)
    bend -= lane.loss.tube * (jnp.abs(dual + jump) - jnp.abs(dual))
    return (gradient * step).sum() + lane.penalty.squared_norm(lane_step).sum() / 2 + bend.sum()


def _unwhiten_smoothly(factor: Array, step: Array) -> Array:
    """`unwhiten`, for optimisers that differentiate along their line."""
    return lax.custom_linear_solve(
        lambda x: jnp.triu(factor) @ x,
        step,
        lambda _, right: unwhiten(factor, right),
        lambda _, right: whiten(factor, right),
    )


@dataclass(frozen=True)
class Primal(LinearSolver):
    """The optimiser chooses each direction, and a line search the length.

    The optimiser works in coordinates whitened by the Hessian at the start of the block, in which
    the first gradient has length 1, so none of its settings depends on the data's scale.

    Attributes:
        optimizer: An `optax.GradientTransformation`. None is L-BFGS (Liu and Nocedal, 1989).
    """

    optimizer: Any = None
    default_max_steps: int = 10_000

    def init_memory(self, problem: LinearProblem) -> smoothing.Memory:
        """The memory for a cold start."""
        return smoothing.init_memory(problem)

    def advance(self, problem: LinearProblem, iterate: Iterate, request: Request) -> Proposal:
        """Take one block of steps."""
        import optax  # Importing it takes longer than most fits, and only this solver needs it.

        chosen = self.optimizer or optax.lbfgs(memory_size=BLOCK_STEPS, linesearch=None)
        optimizer = optax.with_extra_args_support(chosen)
        limit = jnp.minimum(request.steps_left, BLOCK_STEPS)
        dual = smoothing.slope(problem, iterate)
        iterate, factor = smoothing.factor_hessian(problem, iterate, dual, limit > 0)

        def step(block: _Block) -> _Block:
            active = block.steps < limit
            now = block.iterate
            dual = smoothing.slope(problem, now)
            gradient = request.gradient(problem, now.params, dual)
            white = whiten(factor, gradient)
            size = jnp.linalg.norm(white, axis=-1)
            first_size = jnp.where(block.steps == 0, size, block.first_size)
            unit = jnp.where(first_size > 0, first_size, 1)[:, None]

            def propose(lane: Array, grad: Array, state: Any, position: Array) -> Any:
                def value(trial: Array) -> Array:
                    view = jax.tree.map(lambda x: x[lane][None], now._replace(memory=None))
                    move = _unwhiten_smoothly(factor[lane], trial - position) * unit[lane]
                    change = _smoothed_change(
                        problem.lanes(lane[None]), view, dual[lane][None], gradient[lane], move
                    )
                    return change / unit[lane, 0] ** 2

                zero = jnp.zeros((), grad.dtype)
                return optimizer.update(
                    grad, state, position, value=zero, grad=grad, value_fn=value
                )

            update, state = jax.vmap(propose)(
                jnp.arange(limit.size), white / unit, block.optimizer_state, block.position
            )
            update = update.astype(white.dtype)
            direction = unwhiten(factor, update) * unit
            descent = smoothing.descend(problem, now, dual, gradient, direction, active)
            length = -jnp.sign((white * update).sum(axis=-1)) * descent.length
            position = block.position + length[:, None] * update
            after = _Block(descent.iterate, position, state, first_size, size, block.steps + 1)
            frozen = ops.select(active, after[1:], block[1:])
            return _Block(descent.iterate, *frozen)

        origin = jnp.zeros_like(iterate.params)
        zero = jnp.zeros_like(problem.C)
        start = _Block(
            iterate, origin, jax.vmap(optimizer.init)(origin), zero, zero, jnp.zeros_like(limit)
        )
        end = lax.while_loop(lambda block: (block.steps < limit).any(), step, start)

        dual = smoothing.slope(problem, end.iterate)
        hard = end.size**2 > EASY_BLOCK * end.first_size**2
        memory = end.iterate.memory
        iterate = end.iterate._replace(memory=memory._replace(effort=memory.effort + hard))
        descent = smoothing.Descent(iterate, zero, end.size**2)
        iterate, _ = smoothing.update_multiplier(problem, descent, dual, limit > 0)
        return Proposal(iterate, dual, end.steps)
