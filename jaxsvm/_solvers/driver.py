"""The one loop that runs any solver, and owns the gap and the status."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.arrays import pick, select_lanes
from jaxsvm._backend.choice import ops
from jaxsvm._problem import kernel, linear
from jaxsvm._problem.aim import Aim
from jaxsvm._problem.bounds import Anchor, Certificate, DualBound, PrimalBound, relative_gap
from jaxsvm._problem.problem import LinearProblem, Problem
from jaxsvm._problem.status import FitInfo, Status
from jaxsvm._solvers.interface import Iterate, Request, Solver

# Blocks that a lane may spend on its aim once it has met `tol`.
POLISHING_BLOCKS = 3
# A block makes progress if it narrows the gap, or raises Σα towards a large C, by this share.
PROGRESS = 0.1
# Rounding can explain a gap of this many roundings, whatever the data.
GAP_ROUNDINGS = 1000
# C may change by these factors from one lane to the next before a warm start stops paying.
LEAST_WARM_GROWTH, MOST_WARM_GROWTH = 0.1, 1000.0
# A batch narrows by this factor at a time. Each width compiles the solver again, and below the
# least a product is as quick as reading X.
NARROWING, FEWEST_NARROW_LANES = 4, 3


class Stopping(NamedTuple):
    """When to stop: the gap that counts as converged, and the most steps for a lane."""

    tol: Array
    max_steps: Array


class Solution(NamedTuple):
    """Each lane's best model, best feasible β (lanes, n), and their proof."""

    model: PrimalBound
    dual: Array
    info: FitInfo


class Trail(NamedTuple):
    """What a batch of lanes leaves for the lanes at the next C.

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
    certificate: Certificate
    steps: Array
    status: Array
    running: Array
    landmark: Array
    idle_blocks: Array
    polishing_blocks: Array


def cold_trail(problem: Problem, solver: Solver) -> Trail:
    """The trail that precedes the first lanes."""
    return Trail(*solver.start(problem), problem.C * jnp.nan, jnp.zeros_like(problem.C))


def _start(problem: Problem, solver: Solver, trail: Trail) -> tuple[Iterate, Anchor]:
    """Start from the neighbouring C where that one converged, and from zero elsewhere."""
    ratio = problem.C / trail.C
    # α grows in step with C, unless the margin is already hard.
    growth = jnp.where(trail.loss_share > 1e-3, ratio, 1)
    warm = solver.resume(problem, trail.iterate, trail.anchor, growth)
    return select_lanes(
        (ratio <= MOST_WARM_GROWTH) & (ratio >= LEAST_WARM_GROWTH), warm, solver.start(problem)
    )


def _blank_certificate(problem: Problem, params: Array, anchor: Anchor) -> Certificate:
    """The certificate before any point has been checked."""
    rows, zero = jnp.zeros_like(problem.weight), jnp.zeros_like(problem.C)
    above = PrimalBound(params, zero + jnp.inf, zero)
    if not isinstance(problem, LinearProblem):
        above = above._replace(params=jnp.hstack([rows, params]), scores=rows)
    below, no = DualBound(rows, zero - jnp.inf), zero > 0
    return Certificate(above, below, anchor, rows, zero, zero, no, no, no)


def _solution_from(certificate: Certificate, status: Array, steps: Array, tol: Array) -> Solution:
    """Report two bounds. `status` is the reason to give where they do not meet."""
    above, below = certificate.above, certificate.below
    gap = relative_gap(above.value, below.value)
    invalid = status == Status.INVALID_INPUT
    converged = (gap <= tol) & ~invalid
    status = jnp.where(converged, jnp.int32(Status.CONVERGED), status)
    dual = below.dual
    if above.scores is None:
        dual = jnp.where((below.value > 0)[:, None], dual, 0)
    blank = above._replace(params=above.params * jnp.nan, value=gap * jnp.nan)
    above, dual, gap = select_lanes(
        invalid, (blank, dual * jnp.nan, blank.value), (above, dual, gap)
    )
    return Solution(above, dual, FitInfo(above.value, gap, converged, status, steps))


def _block(problem: Problem, solver: Solver, stopping: Stopping, aim: Aim, run: _Run) -> _Run:
    """A block of steps, and its certificate."""
    steps_left = jnp.where(run.running, stopping.max_steps - run.steps, 0)
    trust = 1 / (1 + run.idle_blocks.astype(problem.C.dtype)) ** 3
    request = Request(steps_left, aim, trust, run.certificate.anchor)
    terms = run.certificate, aim, run.running
    if isinstance(problem, LinearProblem):
        narrowed = linear.with_clearance(problem, run.certificate, run.running)
        iterate, dual, steps = solver.advance(narrowed, run.iterate, request)
        found = linear.certify(problem, dual, iterate.params, *terms, run.idle_blocks > 1)
    else:
        iterate, dual, steps = solver.advance(problem, run.iterate, request)
        found = kernel.certify(problem, dual, iterate.params[:, 0], *terms)

    above, below = found.above.value, found.below.value
    gap = relative_gap(above, below)
    measures = jnp.stack([above - below, 1 / jnp.abs(found.mass)], axis=-1)
    progress = (measures < (1 - PROGRESS) * run.landmark).any(axis=-1)
    idle_blocks = jnp.where(progress, 0, run.idle_blocks + 1)
    polishing_blocks = run.polishing_blocks + (gap <= stopping.tol)
    steps += run.steps

    rounding_matters = found.rounding_matters | (gap <= GAP_ROUNDINGS * problem.eps)
    stuck = found.overflowed | (rounding_matters & (idle_blocks >= solver.patience))
    inseparable = jnp.isinf(problem.C) & jnp.isinf(above) & found.hulls_touch
    status = jnp.where(stuck, jnp.int32(Status.PRECISION_LIMIT), run.status)
    status = jnp.where(inseparable, jnp.int32(Status.NOT_SEPARABLE), status)
    polished = (gap <= found.goal) | (polishing_blocks > POLISHING_BLOCKS)
    return _Run(
        iterate._replace(residual=found.residual),
        found,
        steps,
        jnp.where(run.running, status, run.status),
        run.running & ~(polished | stuck | inseparable) & (steps < stopping.max_steps),
        select_lanes(progress, jnp.fmin(measures, run.landmark), run.landmark),
        idle_blocks,
        polishing_blocks,
    )


def _run_blocks(problem: Problem, solver: Solver, stopping: Stopping, run: _Run) -> _Run:
    """Run until no lane does. An accelerator's wide batch moves its last lanes to a narrow one."""
    narrow = 0 if not ops.wide else run.running.size // NARROWING
    narrow *= narrow >= FEWEST_NARROW_LANES
    block = partial(_block, problem, solver, stopping, Aim.of(problem, stopping.tol))
    if not narrow:
        return lax.while_loop(lambda run: run.running.any(), block, run)
    run = lax.while_loop(lambda run: run.running.sum() > narrow, block, run)
    last = jnp.argsort(~run.running)[:narrow]
    ended = _run_blocks(problem.lanes(last), solver, stopping, pick(run, last))
    return jax.tree.map(lambda whole, part: whole.at[last].set(part), run, ended)


def solve(
    problem: Problem, solver: Solver, stopping: Stopping, valid: Array, trail: Trail
) -> tuple[Solution, Trail]:
    """Alternate blocks of steps with certificates until every `valid` lane has a status."""
    iterate, anchor = _start(problem, solver, trail)
    infinity, zero = jnp.full_like(problem.C, jnp.inf), jnp.zeros_like(problem.C, jnp.int32)
    start = _Run(
        iterate,
        _blank_certificate(problem, iterate.params, anchor),
        steps=zero,
        status=jnp.where(valid, jnp.int32(Status.STEP_LIMIT), jnp.int32(Status.INVALID_INPUT)),
        running=valid,
        landmark=jnp.stack([infinity, infinity], axis=-1),
        idle_blocks=zero,
        polishing_blocks=zero,
    )
    end = _run_blocks(problem, solver, stopping, start)

    solution = _solution_from(end.certificate, end.status, end.steps, stopping.tol)
    loss_share = 1 - solution.model.squared_norm / (2 * solution.model.value)
    solved = jnp.where(solution.info.converged, problem.C, jnp.nan)
    return solution, Trail(end.iterate, end.certificate.anchor, solved, loss_share)


def recertify(problem: LinearProblem, params: Array, solution: Solution, tol: Array) -> Solution:
    """Prove afresh a solution that was found in other coordinates, and is `params` in these."""
    _, dual, info = solution
    nothing = Anchor(jnp.zeros_like(dual), jnp.zeros_like(params))
    valid = info.status != Status.INVALID_INPUT
    blank, aim = _blank_certificate(problem, params, nothing), Aim.of(problem, tol)
    found = linear.certify(problem, dual, params, blank, aim, valid, ~valid)
    status = jnp.where(info.converged, jnp.int32(Status.PRECISION_LIMIT), info.status)
    return _solution_from(found, status, info.steps, tol)
