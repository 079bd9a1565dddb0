"""The one loop that runs any solver, and owns the gap and the status."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.arrays import row_sum, select_lanes
from jaxsvm.certificate import (
    Anchor,
    DualBound,
    PrimalBound,
    bound_from_above,
    bound_from_below,
    relative_gap,
)
from jaxsvm.problem import Problem
from jaxsvm.solvers.aim import Aim
from jaxsvm.solvers.interface import Iterate, Request, Solver
from jaxsvm.status import FitInfo, Status

# Blocks that a lane may spend on its aim once it has met `tol`.
POLISHING_BLOCKS = 3
# A block makes progress if it narrows the gap, or raises Σα towards a large C, by this share.
PROGRESS = 0.1
# Blocks without progress before rounding is blamed, where rounding could explain the gap.
PATIENCE = 20
GAP_ROUNDINGS = 1000
# C may grow by this factor from one lane to the next before a warm start stops paying.
MOST_WARM_GROWTH = 1000.0


class Stopping(NamedTuple):
    """When to stop: the gap that counts as converged, and the most steps for a lane."""

    tol: Array
    max_steps: Array


class Solution(NamedTuple):
    """Each lane's best model (lanes, d + 1), best feasible β (lanes, n), and their proof."""

    params: Array
    dual: Array
    info: FitInfo


class Trail(NamedTuple):
    """What a batch of lanes leaves for the lanes at the next larger C.

    Attributes:
        iterate: The solver's last state.
        anchor: The last dual point checked.
        C: The C that was solved, or NaN where there is nothing to start from.
        loss_share: The loss's share of the objective.
    """

    iterate: Iterate
    anchor: Anchor
    C: Array
    loss_share: Array


class _Run(NamedTuple):
    iterate: Iterate
    anchor: Anchor
    above: PrimalBound
    below: DualBound
    steps: Array
    status: Array
    running: Array
    landmark: Array
    idle_blocks: Array
    polishing_blocks: Array


def cold_trail(problem: Problem, solver: Solver) -> Trail:
    """The trail that precedes the first lanes."""
    params, rows = jnp.zeros_like(problem.penalty), jnp.zeros_like(problem.weight)
    # The penalty should match a typical feature's curvature at first, whatever C: from a longer
    # step, separable data would be fitted with no regard for the margin.
    curvature = problem.features.mean_square[:-1] / problem.penalty[:, :-1]
    varying = curvature > 0
    typical = row_sum(jnp.where(varying, jnp.log(curvature), 0)) / row_sum(jnp.sign(curvature))
    step_size = jnp.minimum(problem.C / 2, jnp.exp(-jnp.nan_to_num(typical)))
    iterate = Iterate(params, rows + problem.y, rows, step_size, solver.init(problem))
    return Trail(iterate, Anchor(rows, params), problem.C * jnp.nan, jnp.zeros_like(problem.C))


def _start(problem: Problem, solver: Solver, trail: Trail) -> tuple[Iterate, Anchor]:
    """Start from the neighbouring C where that one converged, and from zero elsewhere."""
    ratio = problem.C / trail.C
    # α grows in step with C, unless the margin is already hard.
    growth = jnp.where(trail.loss_share > 1e-3, ratio, 1)
    step_size = trail.iterate.step_size * growth
    warm = trail.iterate._replace(
        multiplier=trail.anchor.dual * growth[:, None],
        step_size=jnp.maximum(step_size / 2, jnp.minimum(step_size, problem.C / 2)),
    )
    cold = cold_trail(problem, solver)
    usable = (ratio <= MOST_WARM_GROWTH) & (ratio >= 1)
    return select_lanes(usable, (warm, trail.anchor), (cold.iterate, cold.anchor))


def _solution_from(
    above: PrimalBound, below: DualBound, status: Array, steps: Array, tol: Array
) -> Solution:
    """Report two bounds. `status` is the reason to give where they do not meet."""
    gap = relative_gap(above.value, below.value)
    invalid = status == Status.INVALID_INPUT
    converged = (gap <= tol) & ~invalid
    status = jnp.where(converged, jnp.int32(Status.CONVERGED), status)
    dual = jnp.where((below.value > 0)[:, None], below.dual, 0)
    results = above.params, dual, above.value, gap
    blank = tuple(jnp.full_like(result, jnp.nan) for result in results)
    params, dual, objective, gap = select_lanes(invalid, blank, results)
    return Solution(params, dual, FitInfo(objective, gap, converged, status, steps))


def solve(
    problem: Problem, solver: Solver, stopping: Stopping, valid: Array, trail: Trail
) -> tuple[Solution, Trail]:
    """Alternate blocks of steps with certificates until every `valid` lane has a status."""
    aim = Aim.of(problem, stopping.tol)

    def block(run: _Run) -> _Run:
        steps_left = jnp.where(run.running, stopping.max_steps - run.steps, 0)
        trust = 1 / (1 + run.idle_blocks.astype(problem.C.dtype)) ** 3
        request = Request(steps_left, aim, trust, run.anchor)
        iterate, dual, steps = solver.advance(problem, run.iterate, request)
        iterate = iterate._replace(residual=problem.y - problem.features.scores(iterate.params))
        above = bound_from_above(problem, iterate.params, iterate.residual, dual)
        goal = aim.at(jnp.fmin(above.value, run.above.value))
        unseparated = jnp.isinf(problem.C) & jnp.isinf(above.value) & jnp.isinf(run.above.value)
        insist = unseparated | (run.idle_blocks > 1)
        check = bound_from_below(
            problem, dual, run.anchor, aim=goal, insist=insist, active=run.running
        )
        above = select_lanes(run.running & (above.value <= run.above.value), above, run.above)
        improved = run.running & (check.bound.value > run.below.value)
        below = select_lanes(improved, check.bound, run.below)

        gap, distance = relative_gap(above.value, below.value), above.value - below.value
        measures = jnp.stack([distance, 1 / jnp.abs(check.mass)], axis=-1)
        progress = (measures < (1 - PROGRESS) * run.landmark).any(axis=-1)
        idle_blocks = jnp.where(progress, 0, run.idle_blocks + 1)
        polishing_blocks = run.polishing_blocks + (gap <= stopping.tol)
        steps += run.steps

        rounding_matters = check.ill_conditioned | (gap <= GAP_ROUNDINGS * problem.eps)
        overflowed = ~jnp.isfinite(problem.squared_norm(iterate.params))
        stuck = overflowed | (rounding_matters & (idle_blocks >= PATIENCE))
        inseparable = unseparated & check.hulls_touch
        status = jnp.where(stuck, jnp.int32(Status.PRECISION_LIMIT), run.status)
        status = jnp.where(inseparable, jnp.int32(Status.NOT_SEPARABLE), status)
        finished = (gap <= goal) | (polishing_blocks > POLISHING_BLOCKS) | stuck | inseparable
        return _Run(
            iterate,
            check.anchor,
            above,
            below,
            steps,
            jnp.where(run.running, status, run.status),
            run.running & ~finished & (steps < stopping.max_steps),
            select_lanes(progress, jnp.fmin(measures, run.landmark), run.landmark),
            idle_blocks,
            polishing_blocks,
        )

    iterate, anchor = _start(problem, solver, trail)
    infinity, zero = jnp.full_like(problem.C, jnp.inf), jnp.zeros_like(problem.C, jnp.int32)
    start = _Run(
        iterate,
        anchor,
        PrimalBound(iterate.params, infinity),
        DualBound(jnp.zeros_like(anchor.dual), -infinity),
        steps=zero,
        status=jnp.where(valid, jnp.int32(Status.STEP_LIMIT), jnp.int32(Status.INVALID_INPUT)),
        running=valid,
        landmark=jnp.stack([infinity, infinity], axis=-1),
        idle_blocks=zero,
        polishing_blocks=zero,
    )
    end = lax.while_loop(lambda run: run.running.any(), block, start)

    solution = _solution_from(end.above, end.below, end.status, end.steps, stopping.tol)
    loss_share = 1 - problem.squared_norm(end.above.params) / (2 * end.above.value)
    solved = jnp.where(solution.info.converged, problem.C, jnp.nan)
    return solution, Trail(end.iterate, end.anchor, solved, loss_share)


def recertify(problem: Problem, solution: Solution, tol: Array) -> Solution:
    """Prove afresh a solution that was found for an equivalent problem in other coordinates."""
    params, dual, info = solution
    residual = problem.y - problem.features.scores(params)
    above = bound_from_above(problem, params, residual, dual)
    nothing = Anchor(jnp.zeros_like(dual), jnp.zeros_like(params))
    valid = info.status != Status.INVALID_INPUT
    check = bound_from_below(problem, dual, nothing, aim=tol, insist=~valid, active=valid)
    status = jnp.where(info.converged, jnp.int32(Status.PRECISION_LIMIT), info.status)
    return _solution_from(above, check.bound, status, info.steps, tol)
