"""Semismooth Newton steps on the smoothed primal (Qi and Sun, 1993; Yan and Li, 2020)."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.linear import LinearProblem
from jaxsvm._solvers.interface import Iterate, Proposal, Request
from jaxsvm._solvers.linear import smoothing
from jaxsvm._solvers.linear.conjugate import conjugate_direction
from jaxsvm._solvers.linear.curvature import unwhiten, whiten
from jaxsvm._solvers.linear.starts import LinearSolver

# A certificate costs about one step, so it is asked for only when the solver's own estimate of
# the gap is met, or after this many steps.
BLOCK_STEPS = 12
# A block's last steps leave the multiplier alone, so that the dual point checked has settled.
SETTLING_STEPS = 2
# The share of the aim that the smoothing may take up. The rest is for the gradient.
SMOOTHING_SHARE = 0.7


class _Block(NamedTuple):
    iterate: Iterate
    dual: Array
    gradient: Array
    ready: Array
    steps: Array


def _smoothing_gap(problem: LinearProblem, iterate: Iterate, dual: Array) -> tuple[Array, Array]:
    """Estimates of the gap that would remain at a zero gradient, and of the objective."""
    norm = problem.penalty.squared_norm(iterate.params)
    loss = problem.total_loss(iterate.residual)
    linear = problem.dual_gain(dual, iterate.residual)
    cost = problem.price(loss)
    if problem.loss.stretches:
        # Stretching (w, b) removes a small slack at a price of Σα, which may be far below C.
        cost = xp.minimum(
            cost, (norm + linear) * loss ** (1 / problem.loss.degree) / problem.loss.margin
        )
    return abs(cost - linear), norm / 2 + cost


def newton_direction(
    problem: LinearProblem,
    iterate: Iterate,
    dual: Array,
    gradient: Array,
    active: Array,
    trust: Array | float,
) -> tuple[Iterate, Array]:
    """The state with its memory brought up to date, and the `active` lanes' direction."""
    memory = iterate.memory
    if memory.margin is not None:
        iterate, factor = smoothing.factor_hessian(problem, iterate, dual, active)
        return iterate, -unwhiten(factor, whiten(factor, gradient))
    free, scale = problem.is_free(dual), smoothing.curvature_scale(problem, iterate)
    direction, effort = conjugate_direction(
        problem, free, scale, gradient, (active * trust).astype(dual.dtype)
    )
    return iterate._replace(memory=memory._replace(effort=memory.effort + effort)), direction


def _gradient_gap(problem: LinearProblem, iterate: Iterate, dual: Array, gradient: Array) -> Array:
    """An estimate of what the gradient adds to the gap, once the free rows have balanced Σβ."""
    if iterate.memory.margin is None:
        totals = problem.features.pull(problem.is_free(dual) * problem.stiffness)
    else:
        totals = iterate.memory.margin.gram[:, -1]
    free_weight = xp.maximum(totals[:, -1], problem.eps)
    shift = gradient[:, -1] / free_weight
    imbalance = gradient[:, -1] * shift / smoothing.curvature_scale(problem, iterate)
    return problem.penalty.dual_squared_norm(gradient - shift[:, None] * totals) / 2 + imbalance


@dataclass(frozen=True)
class Newton(LinearSolver):
    """Few steps, each with a Cholesky factorisation, or on sparse X with conjugate gradients."""

    default_max_steps: int = 1000

    # The share of the aim that the steps work towards.
    aim_share: ClassVar[float] = 1

    direction = staticmethod(newton_direction)
    gradient_gap = staticmethod(_gradient_gap)
    update_multiplier = staticmethod(smoothing.update_multiplier)

    def init_memory(self, problem: LinearProblem) -> smoothing.Memory:
        """The memory for a cold start."""
        return smoothing.init_memory(problem)

    def descend(
        self,
        problem: Any,
        iterate: Iterate,
        dual: Array,
        gradient: Array,
        active: Array,
        trust: Any,
    ) -> smoothing.Descent:
        """A Newton step and its line search, in the `active` lanes."""
        iterate, direction = self.direction(problem, iterate, dual, gradient, active, trust)
        return smoothing.descend(problem, iterate, dual, gradient, direction, active)

    def advance(self, problem: LinearProblem, iterate: Iterate, request: Request) -> Proposal:
        """Step until every lane looks optimal, or the block ends."""
        limit = xp.minimum(request.steps_left, BLOCK_STEPS)

        def is_active(block: _Block) -> Array:
            return ~block.ready & (block.steps < limit)

        def step(block: _Block) -> _Block:
            active = is_active(block)
            descent = self.descend(
                problem.at(block.iterate.tube), *block[:3], active, request.trust
            )
            reached = problem.at(descent.iterate.tube)
            dual = smoothing.slope(reached, descent.iterate)
            gap, objective = _smoothing_gap(reached, descent.iterate, dual)
            allowed = request.trust * request.aim.at(objective) * objective * self.aim_share
            too_smooth = gap > SMOOTHING_SHARE * allowed
            wanted = active & too_smooth & (block.steps + SETTLING_STEPS < limit)
            iterate, updated = self.update_multiplier(reached, descent, dual, wanted)

            dual = smoothing.slope(reached, iterate)
            gradient = request.gradient(problem, iterate.params, dual)
            gap = gap + self.gradient_gap(reached, iterate, dual, gradient)
            ready = xp.where(active, ~updated & (gap <= allowed), block.ready)
            return _Block(iterate, dual, gradient, ready, block.steps + active)

        dual = smoothing.slope(problem.at(iterate.tube), iterate)
        gradient = request.gradient(problem, iterate.params, dual)
        start = _Block(iterate, dual, gradient, xp.zeros_like(limit, bool), xp.zeros_like(limit))
        end = ops.while_loop(lambda block: is_active(block).any(), step, start)
        return Proposal(end.iterate, end.dual, end.steps)
