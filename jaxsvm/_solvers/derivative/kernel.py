"""The optimality conditions of a kernel model, whose `params` are b alone.

At a large C the terms of Kβ cancel, and K is nearly singular on the free rows, which magnifies
their rounding. So the rows' states and the change in β are found in float64.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxsvm._backend.arrays import zero_unless
from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.widening import in_float64
from jaxsvm._data.kernel_matrix import KernelMatrix, solve_on_rows
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.kernel import KernelProblem
from jaxsvm._solvers.derivative.conditions import (
    Point,
    Polished,
    is_still,
    repeat_until_settled,
    symmetric_map,
)
from jaxsvm._solvers.interface import Iterate, Request
from jaxsvm._solvers.kernel.active_set import ActiveSet
from jaxsvm.kernels import Kernel

REFINEMENTS = 8
# Multiples of a kernel's usual jitter in the working precision: the first to try, its growth on
# failure, and the last. Less would magnify the rounding of the right side.
FIRST_CAUTION, CAUTION_GROWTH, MOST_CAUTION = 2e-3, 30.0, 2000.0
# The constant that is added to a kernel which may be indefinite, in its largest entries.
RAISE = 100.0
# Most problems settle within 10, and those of a very small C within 50.
MOST_POLISHING_STEPS = 200
# This lifts most of the solver's damping.
TRUST = 100.0
# Polishing ends when the margins are met to this many roundings.
MARGIN_ROUNDINGS = 4


def solve_jacobian(
    eps: float, K: KernelMatrix, free: Array, ridge: Array, right: Array, *, intercept: bool = True
) -> Array:
    """Δb and then Δβ, for a right side that is joined alike, and was rounded by `eps`."""
    roundings = eps / float(xp.finfo(right.dtype).eps)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        last, caution = state
        failed = xp.isnan(last).any(axis=(1, 2))
        terms = free & failed[:, None], ridge, -right[:, 1:], REFINEMENTS, caution * roundings
        return ops.select(failed, solve_on_rows(K, *terms), last), caution * CAUTION_GROWTH

    first = xp.asarray(FIRST_CAUTION if roundings > 1 else 1, right.dtype)
    solved, _ = ops.while_loop(
        lambda state: xp.isnan(state[0]).any() & (state[1] <= MOST_CAUTION),
        attempt,
        (xp.stack([right[:, 1:] * xp.nan] * 2, axis=1), first),
    )
    totals = ops.row_sum(solved)
    shift = (totals[:, :1] + right[:, :1]) / totals[:, 1:] * intercept
    return zero_unless(free.any(axis=-1), xp.hstack([shift, solved[:, 0] - shift * solved[:, 1]]))


@dataclass(frozen=True, eq=False)
class _Raised(Kernel):
    kernel: Kernel
    constant: Array

    def between(self, A: Array, B: Array) -> Array:
        return self.kernel.between(A, B) + self.constant


def _solve_raised(eps: float, K: KernelMatrix, free: Array, ridge: Array, right: Array) -> Array:
    """`solve_jacobian` for a K that need only be positive where Σβ = 0, as a sigmoid's often is.

    A constant added to K makes it positive everywhere, and changes only b.
    """
    if K.kernel.is_semidefinite() is True or right.dtype != jnp.float64:
        return solve_jacobian(eps, K, free, ridge, right)
    constant = RAISE * (1 + K.diagonal.max())
    raised = replace(K, kernel=_Raised(K.kernel, constant * K.unit[0]))
    return solve_jacobian(eps, raised, free, ridge, right).at[:, 0].add(-constant * right[:, 0])


def _meets_margins(eps: float, problem: KernelProblem, iterate: Iterate) -> Array:
    """Whether no row that could move is off its margin by more than its score's rounding."""
    dual, bias, residual = iterate.multiplier, iterate.params, iterate.residual
    problem = problem.at(iterate.tube)
    side = problem.side(dual, residual)
    slope = residual - side * problem.loss.tube - problem.ridge * dual
    lower, upper = problem.bounds(side)
    able = jnp.where(slope > 0, dual < upper, dual > lower)
    blur = problem.objectives(dual, bias[:, 0], problem.y - bias - residual).blur
    rounding = blur + eps * abs(problem.y - bias)
    return ~(able & (abs(slope) > MARGIN_ROUNDINGS * rounding)).any(axis=-1)


def _polish(eps: float, problem: Any, iterate: Iterate, start: Polished) -> Polished:
    dual, zero = start.point.dual, jnp.zeros_like(problem.C)
    # A β at its bound has to be so in this precision too.
    dual = jnp.where(
        abs(dual) > (1 - 2 * eps) * problem.limit, jnp.sign(dual) * problem.limit, dual
    )
    pull = problem.features.product(jnp.where(start.running[:, None], dual, 0))
    iterate = iterate._replace(multiplier=dual, residual=problem.y - iterate.params - pull)

    def step(now: Iterate, dual: Array, running: Array) -> tuple[Iterate, Array, Array]:
        anchor = Anchor(dual, problem.y - now.params - now.residual)
        request = Request(running.astype(jnp.int32), problem.aim(zero), zero + TRUST, anchor)
        moved = ActiveSet(wary=False).advance(problem, now, request)
        # At a small C the damping keeps steps short, however far they are from the optimum.
        settled = is_still(problem, dual, moved.dual) & _meets_margins(eps, problem, moved.iterate)
        if now.tube is not None:
            surplus = problem.at(moved.iterate.tube).surplus(moved.dual)
            settled &= abs(surplus) <= MARGIN_ROUNDINGS * eps * problem.mass
        return moved.iterate, moved.dual, settled

    return repeat_until_settled(step, iterate, dual, start.running, MOST_POLISHING_STEPS)


class KernelConditions(NamedTuple):
    """Each method means what it does in `Conditions`."""

    problem: KernelProblem

    def _matrix(self) -> KernelMatrix:
        """K for `in_float64`, where a stored one would be too rough."""
        K = self.problem.features
        return replace(K, kernel=K.kernel.widened(K.rows[0]), stored=None)

    def scores(self, point: Point, support: Array) -> Array:
        return self.problem.features.smooth_product(point.dual, support) + point.params

    def score_change(self, change: Point) -> Array:
        product = partial(in_float64, KernelMatrix.product, self._matrix())
        return symmetric_map(product, change.dual) + change.params

    def stationarity(self, point: Point) -> Array:
        return -ops.row_sum(point.dual)[:, None]

    def squared_norm(self, point: Point, scores: Array) -> Array:
        return ops.row_sum(point.dual * (scores - point.params))

    def solve(self, free: Array, right: Point) -> Point:
        terms = free, jnp.asarray(self.problem.ridge), jnp.hstack(right)
        intercept = self.problem.constraint.intercept
        solve = _solve_raised if intercept else partial(solve_jacobian, intercept=False)
        solved = in_float64(partial(solve, self.problem.eps), self._matrix(), *terms)
        return Point(solved[:, :1], solved[:, 1:])

    def polish(self, iterate: Iterate, anchor: Anchor, lanes: Array) -> Polished:
        # A solver that ends with the active set keeps that method's memory inside its own.
        iterate = iterate._replace(memory=getattr(iterate.memory, "active_set", iterate.memory))
        start = Polished(Point(iterate.params, anchor.dual), iterate.residual, lanes, iterate.tube)
        problem = replace(self.problem, features=self._matrix())
        return in_float64(partial(_polish, problem.eps), problem, iterate, start)
