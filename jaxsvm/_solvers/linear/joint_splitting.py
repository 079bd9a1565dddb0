"""Douglas-Rachford splitting on `JointProblem`, for as long as it is quicker than Newton's method.

The steps are those of `Dual`, with one step size, so all classes share one inverse of
penalty + step size·XᵀX. It is quick while many classes tie, which is when Newton's steps are dear.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.joint import JointProblem
from jaxsvm._solvers.interface import Iterate, Proposal, Request
from jaxsvm._solvers.linear import smoothing
from jaxsvm._solvers.linear.curvature import factor_curvature
from jaxsvm._solvers.linear.dual import JITTER_ROUNDINGS
from jaxsvm._solvers.linear.joint import JointNewton
from jaxsvm._solvers.linear.newton import _smoothing_gap

# All tuned on sentence embeddings, as episodes and whole, and on digits and letters.
ROUND_STEPS, RELAXATION = 8, 1.7
# The step size is the larger of these multiples of a tied β and of 1 / (XᵀX's mean eigenvalue).
TIED_STEP_SIZE, LEAST_STEP_SIZE = 0.5, 1.5
# It is set afresh while the gradient makes up this share of the gap. Below the smaller share it is
# too short, and grows after any round that is not quick.
LONG_SHARE, SHORT_SHARE, QUICK_ROUND, GROWTH = 0.1, 0.01, 0.1, 2.5
# Newton's method takes over once a round leaves more than this share of the gap.
SLOW_ROUND = 0.75
# Its first step size is this multiple of the last one here.
HANDOVER_GROWTH = 3.0


class Memory(NamedTuple):
    """`smoothing.Memory`, and whether splitting has so far been quick enough."""

    margin: Any
    effort: Array
    splitting: Array


class _Run(NamedTuple):
    iterate: Iterate
    dual: Array
    distance: Array
    quick: Array
    running: Array
    steps: Array


def _inverse_root(gram: Array, step_size: Array, penalty: Array, active: Array) -> Array:
    """R with RᵀR = (penalty + step size·gram)⁻¹. Products with it are quicker than solves."""
    factor = factor_curvature(gram, step_size, penalty, active, JITTER_ROUNDINGS)
    return ops.solve_triangular(factor, xp.eye(len(gram), dtype=gram.dtype), transpose=False)


def _round(
    problem: JointProblem, gram: Array, request: Request, iterate: Iterate, steps: Array
) -> Iterate:
    """Take this many `steps` in each lane, at one step size."""
    features, step_size = problem.features, iterate.step_size[:, None]
    penalty, stiffness = features.split(problem.penalty.factors)[:, 0], problem.stiffness
    root = ops.map_lanes(_inverse_root, gram, iterate.step_size, penalty, steps > 0)

    def step(index: Any, now: Iterate) -> Iterate:
        dual = problem.ascend(now.multiplier, now.residual, step_size)
        gradient = features.split(request.gradient(problem, now.params, 2 * dual - now.multiplier))
        direction = ops.einsum("lci,lij->lcj", ops.einsum("lcj,lij->lci", gradient, root), root)
        direction = -problem.centred_over_classes(direction.reshape(now.params.shape))
        change = features.scores(direction)
        level = now.multiplier + step_size * stiffness * change
        moved = now.params + direction, now.residual - change, level + RELAXATION * (dual - level)
        return Iterate(*ops.select(index < steps, moved, now[:3]), *now[3:])

    return ops.fori_loop(0, steps.max(), step, iterate)


def _suited_step_size(problem: JointProblem, dual: Array, otherwise: Array) -> Array:
    """A multiple of the typical β of a tied class, per unit of weight, if any classes tie."""
    tied = xp.where(problem.is_free(dual), problem.stiffness, 0)
    square = ops.row_sum(xp.where(tied > 0, dual * dual / tied, 0)) / ops.row_sum(tied)
    return xp.where(square > 0, TIED_STEP_SIZE * xp.sqrt(square), otherwise)


@dataclass(frozen=True)
class JointSplitting(JointNewton):
    """Needs a dense X."""

    def init_memory(self, problem: Any) -> Any:
        return Memory(*super().init_memory(problem), xp.ones_like(problem.C, bool))

    def _split(self, problem: JointProblem, iterate: Iterate, request: Request) -> _Run:
        """Go on until each lane looks optimal, or its gap falls too slowly."""
        features, active = problem.features, request.steps_left > 0
        weight = features.split(problem.stiffness)[:, 0]
        penalty = features.split(problem.penalty.factors)[:, 0]
        empty = xp.zeros(penalty.shape + penalty.shape[1:], penalty.dtype)
        gram = features.shared.add_gram(empty, weight * active[:, None])
        trace = ops.row_sum((xp.diagonal(gram, axis1=1, axis2=2) / penalty)[:, :-1])
        rank = xp.minimum(ops.row_sum(xp.sign(weight)), penalty.shape[1] - 1)
        least = xp.where(trace > 0, LEAST_STEP_SIZE * rank / trace, problem.C)

        def advance(run: _Run) -> _Run:
            steps = xp.minimum(request.steps_left - run.steps, ROUND_STEPS) * run.running
            now = _round(problem, gram, request, run.iterate, steps)
            dual = smoothing.slope(problem, now)
            distance, objective = _smoothing_gap(problem, now, dual)
            gradient = request.gradient(problem, now.params, dual)
            unbalanced = self.gradient_gap(problem, now, dual, gradient)
            distance = distance + unbalanced
            ready = distance <= request.trust * request.aim.at(objective) * objective
            quick, steps = ready | (distance <= SLOW_ROUND * run.distance), run.steps + steps
            share, left = unbalanced / distance, distance / run.distance
            growth = xp.where((share < SHORT_SHARE) & (left > QUICK_ROUND), GROWTH, 1.0)
            afresh = xp.maximum(_suited_step_size(problem, dual, now.step_size), least)
            now = now._replace(
                step_size=xp.where(share < LONG_SHARE, growth * now.step_size, afresh)
            )
            running = quick & ~ready & (steps < request.steps_left)
            return ops.select(run.running, _Run(now, dual, distance, quick, running, steps), run)

        dual, no_steps = iterate.multiplier, xp.zeros_like(request.steps_left)
        first = _suited_step_size(problem, dual, xp.minimum(iterate.step_size, problem.C / 3))
        iterate = iterate._replace(step_size=xp.maximum(first, least))
        start = _Run(iterate, dual, xp.full_like(first, xp.inf), active, active, no_steps)
        return ops.while_loop(lambda run: run.running.any(), advance, start)

    def advance(self, problem: Any, iterate: Iterate, request: Request) -> Proposal:
        """Take one block of steps, by either method."""
        splitting = iterate.memory.splitting & (request.steps_left > 0)

        def by_splitting() -> Proposal:
            own = request._replace(steps_left=xp.where(splitting, request.steps_left, 0))
            end = self._split(problem, iterate, own)
            ended = end.iterate._replace(
                multiplier=end.dual,
                step_size=HANDOVER_GROWTH * end.iterate.step_size,
                memory=iterate.memory._replace(splitting=end.quick & (request.trust == 1)),
            )
            return ops.select(splitting, Proposal(ended, end.dual, end.steps), found)

        rest = request._replace(steps_left=xp.where(splitting, 0, request.steps_left))
        unmoved = Proposal(iterate, iterate.multiplier, xp.zeros_like(request.steps_left))
        by_newton = partial(JointNewton.advance, self, problem, iterate, rest)
        found = ops.cond(rest.steps_left.any(), by_newton, lambda: unmoved)
        return ops.cond(splitting.any(), by_splitting, lambda: found)
