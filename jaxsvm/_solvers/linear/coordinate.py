"""Coordinate ascent on the dual, for sparse X on a CPU, until Newton's method has to take over.

A sweep maximises over one β at a time, in a new order, and keeps w = Xᵀβ. b is the multiplier of
Σβ = 0, in an augmented Lagrangian. Momentum between sweeps saves most of them at large C, and rows
rest while they are far from leaving their bound. The sweep is that of Hsieh et al. (2008).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.choice import ops
from jaxsvm._backend.xla import batch_max
from jaxsvm._data import row_loops
from jaxsvm._data.sparse import SparseRows, shuffled_rows
from jaxsvm._problem.bounds import relative_gap
from jaxsvm._problem.linear import LinearProblem
from jaxsvm._problem.problem import Problem
from jaxsvm._solvers.interface import Iterate, Proposal, Request
from jaxsvm._solvers.linear import smoothing
from jaxsvm._solvers.linear.newton import Newton

# Tuned on Reuters news, and on generated word counts, tf-idf and one-hot columns.
# The penalty on (Σβ)², as a share of a typical row's squared length.
BALANCE_PENALTY = 0.02
# Momentum starts after this many sweeps, and is a half after about this many more.
PLAIN_SWEEPS, MOMENTUM_SWEEPS, MOST_MOMENTUM = 3, 18, 0.97
# A resting row's score is taken to move by up to this multiple of the others' typical change.
DRIFT = 1.5
# Newton's method takes over unless the gap halves in this many sweeps, on average.
HALVING_SWEEPS = 30
# Rows that are stored together are visited in runs, about one row long for each such count of
# entries in X. That takes more sweeps, but halves the wait for memory.
CACHED_ENTRIES, MOST_RUN = 2**18, 16
SWEEPS_PER_CHECK, BISECTIONS, ORDERS = 2, 24, 128
# It also does after three blocks that the certificate finds no better.
LEAST_TRUST = 0.02
# Newton's first step size is at most this, over a typical row's squared length.
HANDOVER_STEP_SIZE = 30.0


class Memory(NamedTuple):
    """Newton's memory, and whether sweeps have so far been quick enough."""

    newton: smoothing.Memory
    sweeping: Array


class _Rows(NamedTuple):
    """X in the scaled features, each row's curvature, and the penalty on (Σβ)²."""

    X: SparseRows
    curvature: Array
    penalty: Array


class _State(NamedTuple):
    """One lane, with its lane axis.

    Attributes:
        params: w in the scaled features, and b.
        dual: β.
        residual: y - f when each row was last visited.
        params_step: The last sweep's change in `params`, momentum included.
        dual_step: The same for β.
        clearance: How much further each row's score can move before its β would.
        streak: The sweeps since momentum last pointed the wrong way.
        steps: All sweeps.
        imbalance: What Σβ may add to the gap.
    """

    params: Array
    dual: Array
    residual: Array
    params_step: Array
    dual_step: Array
    clearance: Array
    streak: Array
    steps: Array
    imbalance: Array


def _order(X: SparseRows, step: Array) -> Array:
    """Every row, at strides that change with the step. That is as good as a shuffle."""

    def scrambled(count: int) -> Array:
        random = np.random.default_rng(0)
        drawn = random.integers(1, 2**31 // (count + 1), 512)
        strides = np.resize(drawn[np.gcd(drawn, count) == 1], ORDERS)
        stride, start = jnp.asarray([strides, drawn[-ORDERS:]], jnp.int32)[:, step % ORDERS]
        return (start + jnp.arange(count, dtype=jnp.int32) * stride) % count

    rows, run = X.shape[0], min(1 << (X.value.size // CACHED_ENTRIES // 2).bit_length(), MOST_RUN)
    places = (run * scrambled(rows // run)[:, None] + scrambled(run) + 7 * step) % rows
    return jnp.asarray(shuffled_rows(rows))[places.ravel()]


def _balancing_shift(problem: Problem, rows: _Rows, dual: Array, residual: Array) -> Array:
    """The shift of b after which a step of every row would give Σβ = 0, if few rows are free.

    Free rows answer a change in b at once. Without them it could take the penalty many sweeps.
    """
    if not problem.constraint.intercept:
        return jnp.zeros_like(problem.C)
    step_size = 1 / (rows.curvature * jnp.where(problem.present, problem.weight, 1))
    needed = ops.row_sum(problem.is_free(dual).astype(dual.dtype)) * BALANCE_PENALTY < 1

    def bisect(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle, reach = bracket
        excess = ops.row_sum(problem.ascend(dual, residual - middle[:, None], step_size))
        return middle + jnp.sign(excess) * reach, reach / 2

    reach = jnp.where(problem.present, jnp.abs(residual), 0).max(axis=-1)
    bisections = jnp.where(needed[0], BISECTIONS, 0)
    return lax.fori_loop(0, bisections, bisect, (jnp.zeros_like(reach), reach))[0]


def _sweep(problem: LinearProblem, rows: _Rows, state: _State) -> _State:
    momentum = jnp.maximum(state.streak - PLAIN_SWEEPS, 0)
    momentum = jnp.minimum(momentum / (momentum + MOMENTUM_SWEEPS), MOST_MOMENTUM)
    ahead = state.params + momentum * state.params_step
    # This may leave the box, but every row that it moves is visited and clipped.
    dual_ahead = state.dual + momentum * state.dual_step
    visited = (problem.present) & ((state.clearance <= 0) | (state.dual_step != 0))
    side = problem.side(state.dual, state.residual)
    lower, upper = problem.bounds(side)
    rule = row_loops.Rule(
        jnp.where(visited, 1 / (rows.curvature + problem.ridge), 0),
        problem.y - side * problem.loss.tube - problem.ridge * dual_ahead,
        lower - dual_ahead,
        upper - dual_ahead,
    )
    order, start = _order(rows.X, state.steps), (ahead[0], state.params[0, -1])
    lane_rule = jax.tree.map(jnp.ravel, rule)
    w, b, scores = row_loops.sweep(rows.X.entries, order, lane_rule, *start, rows.penalty)
    w, residual = w[None], jnp.where(visited, problem.y - scores, state.residual)
    dual = jnp.clip(dual_ahead + rule.slope * (rule.target - scores), lower, upper)

    excess, change, dual_step = ops.row_sum(dual), dual - dual_ahead, dual - state.dual
    left = residual - change * rows.curvature
    shift = rows.penalty * excess + _balancing_shift(problem, rows, dual, left)
    drift = jnp.sqrt(
        ops.row_sum((residual - state.residual) ** 2) / ops.row_sum(jnp.sign(rule.slope))
    )
    outward = jnp.where(problem.is_free(dual), 0, jnp.abs(problem.shortfall(residual)))
    onward = ops.row_sum(change * dual_step * rows.curvature) >= 0
    return _State(
        w.at[:, -1].set(b + shift),
        dual,
        residual,
        w - state.params,
        dual_step,
        jnp.where(visited, outward, state.clearance) - jnp.nan_to_num(DRIFT * drift + abs(shift)),
        jnp.where(onward[0], state.streak + 1, 0),
        state.steps + 1,
        jnp.abs(shift * excess) + rows.penalty / BALANCE_PENALTY * excess**2 / 2,
    )


def _first_state(problem: LinearProblem, iterate: Iterate, request: Request, unit: Array) -> _State:
    """The best multiple of the last dual point, which may have been another C's."""
    dual, pull = request.anchor
    bend = ops.row_sum(problem.ridge * dual * dual)
    best = (problem.dual_gain(dual, problem.y) + bend / 2) / (
        problem.penalty.dual_squared_norm(pull) + bend
    )
    most = jnp.where(dual != 0, problem.limit / jnp.abs(dual), jnp.inf).min(axis=-1)
    growth = jnp.minimum(jnp.where(best > 0, best, 1), most)
    growth = jnp.where(jnp.isfinite(growth), growth, 1)[:, None]
    params = (growth * pull / unit).at[:, -1].set(iterate.params[:, -1])
    rows, zero = jnp.zeros_like(dual), jnp.zeros_like(problem.C)
    at_rest = jnp.zeros_like(params), rows, rows, zero[0], jnp.int32(0), zero
    return _State(params, growth * dual, iterate.residual, *at_rest)


def _sweep_lane(problem: LinearProblem, iterate: Iterate, request: Request) -> Proposal:
    """Sweep one lane until it looks optimal, or the gap falls too slowly."""
    unit = jnp.sqrt(problem.penalty.factors).at[:, -1].set(1)
    X = problem.features.X
    X = replace(X, value=X.value / lax.optimization_barrier(unit[0])[X.index])
    squares = replace(X, value=X.value**2).times(jnp.ones_like(unit).T).T
    typical = (ops.row_sum(squares * problem.weight) / ops.row_sum(problem.weight))[0]
    typical = jnp.where(typical > 0, typical, 1)
    if problem.constraint.intercept:
        rows = _Rows(X, squares + BALANCE_PENALTY * typical, BALANCE_PENALTY * typical)
    else:
        # An empty row needs some curvature, or its step would be infinite.
        rows = _Rows(X, jnp.maximum(squares, problem.eps * typical), jnp.zeros_like(typical))
    limit = request.steps_left[0]

    def sweep_and_check(run: tuple[_State, Array, Array]) -> tuple[_State, Array, Array]:
        state, narrowest, _ = run
        sweeps = jnp.minimum(limit - state.steps, SWEEPS_PER_CHECK)
        state = lax.fori_loop(0, sweeps, lambda _, state: _sweep(problem, rows, state), state)
        above = problem.bound_from_above(state.params / unit, state.residual, state.dual).value
        # In this form the stale residuals of resting rows cancel from the gap.
        w = state.params[:, :-1]
        below = ops.inner(w, w) / 2 + problem.dual_gain(state.dual, state.residual)
        gap = relative_gap(above, below) + state.imbalance / above
        return state, jnp.fmin(gap, narrowest), gap <= request.trust * request.aim.at(above)

    def is_quick(state: _State, narrowest: Array) -> Array:
        return narrowest <= 0.5 ** (state.steps / HALVING_SWEEPS - 1)

    first = _first_state(problem, iterate, request, unit)
    end, narrowest, ready = lax.while_loop(
        lambda run: (~run[2] & is_quick(*run[:2]))[0] & (run[0].steps < limit),
        sweep_and_check,
        (first, jnp.ones_like(problem.C), jnp.zeros_like(problem.C, bool)),
    )
    ended = iterate._replace(
        params=end.params / unit,
        multiplier=end.dual,
        step_size=jnp.minimum(iterate.step_size, HANDOVER_STEP_SIZE / typical),
        memory=iterate.memory._replace(sweeping=ready | is_quick(end, narrowest)),
    )
    return Proposal(ended, end.dual, end.steps[None])


@dataclass(frozen=True)
class Coordinate(Newton):
    """A step is a sweep over the rows, or a Newton step once sweeps have proved slow."""

    default_max_steps: int = 2000

    def init_memory(self, problem: LinearProblem) -> Any:
        """The memory for a cold start."""
        return Memory(smoothing.init_memory(problem), jnp.ones_like(problem.C, bool))

    def advance(self, problem: LinearProblem, iterate: Iterate, request: Request) -> Proposal:
        """Take one block of steps, on a single lane."""
        sweeping = iterate.memory.sweeping & (request.trust > LEAST_TRUST)

        def by_newton(request: Request) -> Proposal:
            proposal = Newton.advance(
                self, problem, iterate._replace(memory=iterate.memory.newton), request
            )
            memory = Memory(proposal.iterate.memory, sweeping)
            return proposal._replace(iterate=proposal.iterate._replace(memory=memory))

        def only_if(taken: Array, method: Any, otherwise: Proposal) -> Proposal:
            own = request._replace(steps_left=jnp.where(taken, request.steps_left, 0))
            proposal = lax.cond(batch_max(taken[0]), method, lambda _: otherwise, own)
            return ops.select(taken, proposal, otherwise)

        unmoved = Proposal(iterate, iterate.multiplier, jnp.zeros_like(request.steps_left))
        swept = only_if(sweeping, partial(_sweep_lane, problem, iterate), unmoved)
        return only_if(~sweeping, by_newton, swept)
