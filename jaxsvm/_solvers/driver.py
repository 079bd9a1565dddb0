"""The one loop that runs any solver, and owns the gap and the status."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import pick, put_lanes
from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.aim import Aim
from jaxsvm._problem.bounds import Anchor, Certificate, DualBound, PrimalBound, relative_gap
from jaxsvm._problem.problem import Problem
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
# An accelerator's batch narrows by this factor at a time. Each width compiles the solver again,
# and below the least a product is as quick as reading X.
NARROWING, FEWEST_NARROW_LANES = 4, 3
# After this many times a solver's patience, more steps will not help, whatever the cause.
DESPAIR = 10


class Stopping(NamedTuple):
    """When to stop: the gap that counts as converged, and the most steps for a lane."""

    tol: Array
    max_steps: Any

    def for_solver(self, solver: Solver) -> "Stopping":
        """With the solver's own limit, if the user set none."""
        unset = self.max_steps is None
        return self._replace(max_steps=np.int32(solver.default_max_steps)) if unset else self


class Solution(NamedTuple):
    """Each lane's best model, best feasible β (lanes, n), and their proof."""

    model: PrimalBound
    dual: Array
    info: FitInfo


class WarmStart(NamedTuple):
    """What a batch of lanes leaves for the lanes at the next C.

    Attributes:
        iterate: The solver's last state.
        anchor: The last dual point checked.
        C: The C that was solved, or NaN where there is nothing to start from.
        loss_share: The loss's share of the objective.
        targets: (lanes, n), a regression's y with the far ones drawn in, or None.
    """

    iterate: Iterate
    anchor: Anchor
    C: Array
    loss_share: Array
    targets: Any


class _Run(NamedTuple):
    iterate: Iterate
    certificate: Certificate
    share: Array
    steps: Array
    status: Array
    running: Array
    landmark: Array
    idle_blocks: Array
    polishing_blocks: Array


def _start(problem: Problem, solver: Solver, last: WarmStart) -> tuple[Iterate, Anchor]:
    """Start from the neighbouring C where that one converged, and from zero elsewhere."""
    ratio = problem.C / last.C
    # α grows in step with C, unless the margin is already hard.
    growth = xp.where(last.loss_share > 1e-3, ratio, 1)
    warm = solver.resume(problem, last.iterate, last.anchor, growth)
    cold = ~((ratio <= MOST_WARM_GROWTH) & (ratio >= LEAST_WARM_GROWTH))
    return ops.unless_idle(cold, lambda: ops.select(cold, solver.start(problem), warm), warm)


def _blank_certificate(problem: Problem, anchor: Anchor) -> Certificate:
    """The certificate before any point has been checked."""
    rows, zero = xp.zeros_like(problem.weight), xp.zeros_like(problem.C)
    above, below = problem.constant_model(zero, zero + xp.inf), DualBound(rows, zero - xp.inf)
    return Certificate(above, below, anchor, rows, zero, zero, zero > 0, zero > 0, zero > 0)


def _gap(certificate: Certificate, share: Any) -> Array:
    return xp.minimum(relative_gap(certificate.above.value, certificate.below.value) / share, 1)


def _solution_from(
    problem: Problem, certificate: Certificate, share: Any, status: Array, steps: Array, tol: Array
) -> Solution:
    """Report two bounds. `status` is the reason to give where they do not meet."""
    above, below, gap = certificate.above, certificate.below, _gap(certificate, share)
    invalid = status == Status.INVALID_INPUT
    converged = (gap <= tol) & ~invalid
    status = xp.where(converged, xp.int32(Status.CONVERGED), status)
    # Zero is a better dual point than one of negative value, but a kernel's is its model too.
    dual = below.dual if above.scores is not None else below.dual * (below.value > 0)[:, None]
    found, failed = (above, dual, gap), ~converged & ~invalid

    def or_constant() -> Any:
        reached = problem.at(above.tube)
        constant = reached.constant_model(*reached.best_constant(failed.any()))
        # Rounding, or an indefinite kernel, can flatter a model with a negative ‖w‖².
        value = above.value - xp.minimum(above.squared_norm, 0)
        # Towering rows that contradict each other cost any model alike, and hide all the others.
        allowed = constant.value * (1 if problem.capped is None else 2)
        worse = failed & xp.isfinite(constant.value) & ~(value <= allowed)
        # The lower bound still holds, although a kernel's β cannot be returned with this model.
        widest = xp.maximum(gap, _gap(certificate._replace(above=constant), share))
        return ops.select(worse, (constant, xp.zeros_like(dual), widest), found)

    above, dual, gap = ops.unless_idle(failed, or_constant, found)
    blank = above._replace(params=above.params * xp.nan, value=gap * xp.nan)
    above, dual, gap = ops.select(invalid, (blank, dual * xp.nan, blank.value), (above, dual, gap))
    return Solution(above, dual, FitInfo(above.value, gap, converged, status, steps))


def unsolved(problem: Problem) -> Solution:
    """The solution of lanes that are not valid."""
    zero, nothing = xp.zeros_like(problem.C, xp.int32), problem.C * xp.nan
    above = problem.constant_model(nothing, nothing)
    info = FitInfo(nothing, nothing, zero > 0, zero + xp.int32(Status.INVALID_INPUT), zero)
    return Solution(above._replace(params=above.params * xp.nan), problem.weight * xp.nan, info)


def _block(problem: Problem, solver: Solver, stopping: Stopping, aim: Aim, run: _Run) -> _Run:
    """A block of steps, and its certificate."""
    steps_left = xp.where(run.running, stopping.max_steps - run.steps, 0)
    trust = 1 / (1 + run.idle_blocks.astype(problem.C.dtype)) ** 3
    aim, last = aim._replace(tol=aim.tol * run.share), run.certificate
    request = Request(steps_left, aim, trust, last.anchor)
    cleared = problem.with_clearance(last, run.running)
    iterate, dual, steps = solver.advance(cleared, run.iterate, request)
    reached = problem.at(iterate.tube)
    found = reached.certify(iterate.params, dual, last, aim, run.running, run.idle_blocks > 1)

    above, below = found.above.value, found.below.value
    share = xp.where(run.running, reached.ordinary_share(found.residual, above), run.share)
    gap = _gap(found, share)
    measures = xp.stack([above - below, 1 / abs(found.mass)], axis=-1)
    progress = (measures < (1 - PROGRESS) * run.landmark).any(axis=-1)
    idle_blocks = xp.where(progress, 0, run.idle_blocks + 1)
    polishing_blocks = run.polishing_blocks + (gap <= stopping.tol)
    steps = steps + run.steps

    rounding_matters = found.rounding_matters | (gap * share <= GAP_ROUNDINGS * problem.eps)
    patience = xp.where(rounding_matters, solver.patience, DESPAIR * solver.patience)
    touching = problem.needs_margin & xp.isinf(above) & found.hulls_touch
    stuck = found.overflowed | touching | (idle_blocks >= patience)
    status = xp.where(stuck, xp.int32(Status.PRECISION_LIMIT), run.status)
    status = xp.where(touching, xp.int32(Status.NOT_SEPARABLE), status)
    polished = ((gap * share <= found.goal) & (gap <= stopping.tol)) | (
        polishing_blocks > POLISHING_BLOCKS
    )
    return _Run(
        iterate._replace(residual=found.residual),
        found,
        share,
        steps,
        xp.where(run.running, status, run.status),
        run.running & ~(polished | stuck) & (steps < stopping.max_steps),
        xp.where(progress[:, None], xp.fmin(measures, run.landmark), run.landmark),
        idle_blocks,
        polishing_blocks,
    )


def _run_blocks(problem: Problem, solver: Solver, stopping: Stopping, aim: Aim, run: _Run) -> _Run:
    """Run until no lane does. Where idle lanes cost time, the last move to a narrower batch."""
    narrow: Any = run.running.size // NARROWING if ops.wide else 0
    narrow = narrow * (narrow >= FEWEST_NARROW_LANES) if ops.compiled else run.running.size - 1
    block = partial(_block, problem, solver, stopping, aim)
    run = ops.while_loop(lambda run: run.running.sum() > narrow, block, run)
    narrow = narrow if ops.compiled else run.running.sum()
    if not narrow:
        return run
    last = xp.sort(xp.argsort(~run.running)[:narrow])
    limits = stopping._replace(max_steps=stopping.max_steps[last])
    ended = _run_blocks(problem.lanes(last), solver, limits, pick(aim, last), pick(run, last))
    return put_lanes(run, last, ended)


def solve(
    problem: Problem, solver: Solver, stopping: Stopping, valid: Array, last: WarmStart
) -> tuple[Solution, WarmStart]:
    """Alternate blocks of steps with certificates until every `valid` lane has a status."""
    iterate, anchor = _start(problem, solver, last)
    infinity, zero = xp.full_like(problem.C, xp.inf), xp.zeros_like(problem.C, xp.int32)
    start = _Run(
        iterate,
        _blank_certificate(problem, anchor),
        share=xp.ones_like(problem.C),
        steps=zero,
        status=xp.where(valid, xp.int32(Status.STEP_LIMIT), xp.int32(Status.INVALID_INPUT)),
        running=valid,
        landmark=xp.stack([infinity, infinity], axis=-1),
        idle_blocks=zero,
        polishing_blocks=zero,
    )
    limits = stopping._replace(max_steps=stopping.max_steps + zero)
    end = _run_blocks(problem, solver, limits, problem.aim(stopping.tol), start)
    found, touching = end.certificate, end.status == Status.NOT_SEPARABLE
    proved = ops.unless_idle(touching, partial(problem.proves_inseparable, found.anchor.dual), True)
    status = xp.where(touching & ~xp.asarray(proved), xp.int32(Status.PRECISION_LIMIT), end.status)
    solution = _solution_from(problem, found, end.share, status, end.steps, stopping.tol)
    loss_share = 1 - solution.model.squared_norm / (2 * solution.model.value)
    solved = xp.where(solution.info.converged, problem.C, xp.nan)
    return solution, WarmStart(end.iterate, found.anchor, solved, loss_share, last.targets)


def recertify(problem: Problem, params: Array, solution: Solution, stopping: Stopping) -> Solution:
    """Prove afresh a solution that was found in other coordinates, and is `params` in these."""
    (_, dual, info), problem = solution, problem.at(solution.model.tube)
    blank = _blank_certificate(problem, Anchor(xp.zeros_like(dual), xp.zeros_like(params)))
    valid = info.status != Status.INVALID_INPUT
    found = problem.certify(params, dual, blank, problem.aim(stopping.tol), valid, ~valid)
    share = problem.ordinary_share(found.residual, found.above.value)
    # A failure that the first proof found stands.
    found = found._replace(below=found.below._replace(value=found.below.value * (info.gap < 1)))
    status = xp.where(info.converged, xp.int32(Status.PRECISION_LIMIT), info.status)
    return _solution_from(problem, found, share, status, info.steps, stopping.tol)
