"""Solve a regression as if its far targets were nearer, which changes nothing but the rounding.

Under a loss of bounded slope, a row outside the tube pulls equally hard however far off it is. Its
distance only adds a constant to the objective, which would swamp the gap. So each target is drawn
in to a window around its score, and moved out again if the model then comes close to it.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.problem import Problem
from jaxsvm._problem.status import FitInfo, Status
from jaxsvm._solvers.driver import Solution, Stopping, WarmStart, solve, unsolved
from jaxsvm._solvers.interface import Solver

# In the targets' unit, which is about their median deviation. Few Gaussian targets lie further out.
FIRST_WINDOW = 8.0
# The window shrinks by this factor for as long as all the scores fit in it. They hardly vary at a
# small C, or where most targets are equal and the outliers have set the unit.
SHRINKAGE, LEAST_WINDOW = 128.0, 1e-15
GROWTH = 16.0
# A drawn-in target has to stay this share of the narrowest window so far outside the tube.
CLEARANCE = 0.125


class _Round(NamedTuple):
    solution: Solution
    end: WarmStart
    start: WarmStart
    window: Array
    narrowest: Array
    running: Array


def drawn_in(problem: Problem, start: WarmStart) -> tuple[Problem, Array | float]:
    """The problem that was solved, and the constant that its objective lacks."""
    if start.targets is None:
        return problem, 0.0
    y = xp.where(start.targets == problem.y, problem.y, start.targets)
    left_out = ops.row_sum(problem.weight * xp.sign(problem.y - y) * (problem.y - y))
    return replace(problem, y=y), xp.where(xp.isinf(problem.C), 0, problem.C) * left_out


def cold_start(problem: Problem, solver: Solver) -> WarmStart:
    """What precedes the first C."""
    zeros, draws_in = xp.zeros_like(problem.C), problem.loss.regression and problem.loss.bounded
    targets = xp.zeros_like(problem.weight) if draws_in else None
    return WarmStart(*solver.start(problem), zeros * xp.nan, zeros, targets)


def _moved(
    problem: Problem, start: WarmStart, scores: Array, window: Array, rows: Any
) -> WarmStart:
    """The start, with the targets of some `rows` drawn in to a window around their scores."""
    reach = window[:, None] + 2 * problem.at(start.iterate.tube).loss.tube
    targets = xp.where(rows, xp.clip(problem.y, scores - reach, scores + reach), start.targets)
    residual = start.iterate.residual + (targets - start.targets)
    return start._replace(iterate=start.iterate._replace(residual=residual), targets=targets)


def _with_true_gap(problem: Problem, solution: Solution, start: WarmStart, tol: Array) -> Solution:
    """The gap has to hold for the targets as given too, where a far row's β is off its bound."""
    info, left_out = solution.info, drawn_in(problem, start)[1]
    beyond = abs(problem.y - start.targets)
    unmet = xp.where(beyond > 0, beyond * (problem.limit - abs(solution.dual)), 0)
    true_gap = (info.gap * info.objective + ops.row_sum(unmet)) / (info.objective + left_out)
    gap = xp.where(true_gap > info.gap, xp.minimum(true_gap, 1), info.gap)
    lost = info.converged & (gap > tol)
    status = xp.where(lost, xp.int32(Status.PRECISION_LIMIT), info.status)
    info = FitInfo(info.objective, gap, info.converged & ~lost, status, info.steps)
    return solution._replace(info=info)


def _solve_round(problem: Problem, solver: Solver, stopping: Stopping, last: _Round) -> _Round:
    near, spent = drawn_in(problem, last.start)[0], last.solution.info.steps
    limits = stopping._replace(max_steps=stopping.max_steps - spent)
    solution, end = solve(near, solver, limits, last.running, last.start)
    info, residual = solution.info._replace(steps=spent + solution.info.steps), end.iterate.residual
    scores, has_steps = near.y - residual, info.steps < stopping.max_steps

    tube = problem.at(end.iterate.tube).loss.tube
    outside = xp.sign(problem.y - near.y) * residual - tube
    clearance = CLEARANCE * last.narrowest[:, None]
    close = problem.present & (near.y != problem.y) & (outside < clearance)
    widen = close.any(axis=-1) & (info.status != Status.NOT_SEPARABLE)
    most, least = (
        xp.where(problem.present, side, -xp.inf).max(axis=-1) for side in (scores, -scores)
    )
    spread = most + least + tube[:, 0]
    shrunk = last.narrowest / SHRINKAGE
    narrow = ~widen & info.converged & (spread > 0) & (spread < shrunk) & (shrunk > LEAST_WINDOW)
    again = last.running & (widen | narrow) & has_steps
    window = xp.where(widen, GROWTH * last.window, shrunk)
    narrowest = xp.minimum(last.narrowest, window)
    start = _moved(problem, end, scores, window, again[:, None] & (close | narrow[:, None]))

    # Out of steps, the solution is that of the wrong targets.
    unproved = info._replace(
        gap=xp.ones_like(info.gap),
        converged=xp.zeros_like(widen),
        status=xp.full_like(info.status, Status.STEP_LIMIT),
    )
    solution = solution._replace(info=ops.select(widen, unproved, info))
    # A narrow window only refines a solution, so it must not cost one its proof.
    stands = (last.solution.info.converged & ~solution.info.converged) | ~last.running
    return _Round(*ops.select(stands, last[:2], (solution, end)), start, window, narrowest, again)


def solve_near(
    problem: Problem, solver: Solver, stopping: Stopping, valid: Array, start: WarmStart
) -> tuple[Solution, WarmStart]:
    """`solve` for the problem of `drawn_in`, whose solution is that of the `problem`."""
    if start.targets is None:
        return solve(problem, solver, stopping, valid, start)
    scores = xp.where((start.C > 0)[:, None], start.targets - start.iterate.residual, 0)
    tube = ops.select(start.C > 0, start.iterate.tube, problem.tube)
    start = start._replace(iterate=start.iterate._replace(tube=tube))
    window = xp.full_like(problem.C, FIRST_WINDOW)
    start = _moved(problem, start, scores, window, True)
    first = _Round(unsolved(problem), start, start, window, window, valid)
    solve_round = partial(_solve_round, problem, solver, stopping)
    solution, start, *_ = ops.while_loop(lambda last: last.running.any(), solve_round, first)
    return _with_true_gap(problem, solution, start, stopping.tol), start
