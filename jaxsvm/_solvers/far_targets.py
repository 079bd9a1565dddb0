"""Solve a regression as if its far targets were nearer, which changes nothing but the rounding.

Under a loss of bounded slope, a row outside the tube pulls equally hard however far off it is. Its
distance only adds a constant to the objective, which would swamp the gap. So each target is drawn
in to a `reach`, and that grows for any row which the model then comes close to.
"""

from dataclasses import replace
from typing import NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.problem import Problem
from jaxsvm._problem.status import FitInfo, Status
from jaxsvm._solvers.driver import Solution, Stopping, WarmStart, solve, unsolved
from jaxsvm._solvers.interface import Solver

# In the targets' unit, which is about their median deviation. Few Gaussian targets lie further out.
FIRST_REACH = 8.0
GROWTH = 16.0
# A drawn-in target has to stay this share of its reach outside the tube.
CLEARANCE = 0.125


class _Round(NamedTuple):
    solution: Solution
    start: WarmStart
    running: Array


def drawn_in(problem: Problem, start: WarmStart) -> tuple[Problem, Array | float]:
    """The problem that was solved, and the constant that its objective lacks."""
    if start.reach is None:
        return problem, 0.0
    y = xp.where(abs(problem.y) > start.reach, xp.sign(problem.y) * start.reach, problem.y)
    left_out = ops.row_sum(problem.weight * (abs(problem.y) - abs(y)))
    return replace(problem, y=y), xp.where(xp.isinf(problem.C), 0, problem.C) * left_out


def cold_start(problem: Problem, solver: Solver) -> WarmStart:
    """What precedes the first C."""
    zeros, start = xp.zeros_like(problem.C), solver.start(problem)
    if not (problem.loss.regression and problem.loss.bounded):
        return WarmStart(*start, zeros * xp.nan, zeros, None)
    reach = xp.zeros_like(problem.weight) + FIRST_REACH + 2 * problem.loss.tube
    return WarmStart(*start, zeros * xp.nan, zeros, reach)


def _with_true_gap(problem: Problem, solution: Solution, start: WarmStart, tol: Array) -> Solution:
    """The gap has to hold for the targets as given too, where a far row's β is off its bound."""
    info, left_out = solution.info, drawn_in(problem, start)[1]
    beyond = xp.maximum(abs(problem.y) - start.reach, 0)
    unmet = xp.where(beyond > 0, beyond * (problem.limit - abs(solution.dual)), 0)
    true_gap = (info.gap * info.objective + ops.row_sum(unmet)) / (info.objective + left_out)
    gap = xp.where(true_gap > info.gap, xp.minimum(true_gap, 1), info.gap)
    lost = info.converged & (gap > tol)
    status = xp.where(lost, xp.int32(Status.PRECISION_LIMIT), info.status)
    info = FitInfo(info.objective, gap, info.converged & ~lost, status, info.steps)
    return solution._replace(info=info)


def solve_near(
    problem: Problem, solver: Solver, stopping: Stopping, valid: Array, start: WarmStart
) -> tuple[Solution, WarmStart]:
    """`solve` for the problem of `drawn_in`, whose solution is that of the `problem`."""
    if start.reach is None:
        return solve(problem, solver, stopping, valid, start)

    def solve_round(last: _Round) -> _Round:
        near, spent = drawn_in(problem, last.start)[0], last.solution.info.steps
        limits = stopping._replace(max_steps=stopping.max_steps - spent)
        solution, start = solve(near, solver, limits, last.running, last.start)
        info, residual = solution.info, start.iterate.residual
        outside = xp.sign(near.y) * residual - problem.loss.tube
        close = problem.present & (near.y != problem.y) & (outside < CLEARANCE * start.reach)
        wanted = last.running & close.any(axis=-1) & (info.status != Status.NOT_SEPARABLE)
        again = wanted & (spent + info.steps < stopping.max_steps)

        # Out of steps, the solution is that of the wrong targets.
        unproved = info._replace(
            gap=xp.ones_like(info.gap),
            converged=xp.zeros_like(wanted),
            status=xp.full_like(info.status, Status.STEP_LIMIT),
        )
        info = ops.select(wanted, unproved, info)._replace(steps=spent + info.steps)
        further = GROWTH * xp.maximum(start.reach, abs(near.y - residual))
        start = start._replace(reach=xp.where(close & again[:, None], further, start.reach))
        moved = drawn_in(problem, start)[0].y - near.y
        start = start._replace(iterate=start.iterate._replace(residual=residual + moved))
        found = solution._replace(info=info), start
        return _Round(*ops.select(last.running, found, last[:2]), again)

    # A start of zeros, from which a fit begins cold, has no reach yet.
    start = start._replace(reach=xp.maximum(start.reach, cold_start(problem, solver).reach))
    first = _Round(unsolved(problem), start, valid)
    solution, start, _ = ops.while_loop(lambda last: last.running.any(), solve_round, first)
    return _with_true_gap(problem, solution, start, stopping.tol), start
