"""Damped Newton steps on the smoothed primal of `L1Problem`, one orthant at a time.

While no weight changes sign the penalty is linear. A step solves for the weights that are not zero
and for some that want to leave zero, sets those that would cross zero to exactly zero, and solves
again for the rest (Keskar, Nocedal, Öztoprak and Wächter, 2016).
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._data.columns import is_stacked, on_columns
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.l1 import L1, CorrectedDual, L1Problem
from jaxsvm._problem.linear import with_bias
from jaxsvm._problem.penalties import L2
from jaxsvm._solvers.interface import Iterate, Proposal, Request
from jaxsvm._solvers.linear import smoothing
from jaxsvm._solvers.linear.curvature import MarginGram
from jaxsvm._solvers.linear.newton import (
    BLOCK_STEPS,
    SETTLING_STEPS,
    SMOOTHING_SHARE,
    _smoothing_gap,
)
from jaxsvm._solvers.linear.starts import LinearSolver
from jaxsvm._solvers.linear.support import (
    SupportSystem,
    column_squares,
    exact_gram,
    is_factored,
    support_system,
    whole_gram,
)

# All tuned on generated data, breast cancer, spambase, a9a and the text of Debian's packages.
# The damping is a share of the Hessian's diagonal. It falls after a step of over half its planned
# length, and rises after one of under a tenth (Levenberg, 1944; Marquardt, 1963).
FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1e-2, 1e-9, 1e2
DAMPING_FALL, DAMPING_RISE = 0.25, 10.0
# A step takes in about this many weights, this share of all, and as many as are not zero already.
FEWEST_ENTRANTS, ENTRANT_SHARE, BISECTIONS = 50, 0.005, 8
# The most systems that one step solves, if they are factored and if they are not.
FACTORED_ROUNDS, CONJUGATE_ROUNDS = 8, 3
# The first step size is at most this multiple of the one at which noise would move a weight.
FIRST_STEP_SIZE = 100.0
# It is also at most this multiple of C: a squared loss needs no smoothing, and a hinge starts with
# every row on its rounded corner.
SQUARED_STEP_SIZE, HINGE_STEP_SIZE = 100.0, 0.5


class Memory(NamedTuple):
    """`smoothing.Memory`, each lane's share of damping, and its `column_squares`."""

    margin: Any
    effort: Array
    damping: Array
    squares: Array


class Step(NamedTuple):
    """A step, and the β and Xᵀβ at which it would end if the loss were quadratic."""

    descent: smoothing.Descent
    proposed: CorrectedDual
    pull: Array


class _Round(NamedTuple):
    direction: Array
    gradient: Array
    moving: Array
    trust: Array
    done: Any


class _Block(NamedTuple):
    iterate: Iterate
    proposed: CorrectedDual
    ready: Array
    steps: Array


def _entrants(urge: Array, staying: Array) -> Array:
    """The weights with the greatest `urge` to leave zero, but not many more than are `staying`."""
    room = FEWEST_ENTRANTS + ENTRANT_SHARE * urge.shape[1] + ops.row_sum(staying.astype(urge.dtype))

    def bisect(_: Any, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = high * xp.sqrt(low / high)
        crowded = ops.row_sum((urge > middle[:, None]).astype(urge.dtype)) > room
        return xp.where(crowded, middle, low), xp.where(crowded, high, middle)

    crowded, most = ops.row_sum(xp.sign(urge)) > room, urge.max(axis=-1)
    low = ops.fori_loop(0, xp.where(crowded.any(), BISECTIONS, 0), bisect, (most * 1e-4, most))[0]
    return urge > xp.where(crowded, low, 0)[:, None]


def _direction(
    system: SupportSystem, params: Array, side: Array, first: _Round, most: int
) -> _Round:
    """A step that keeps each weight on its `side` of zero, and the gradient that it leaves."""

    def improve(last: _Round) -> _Round:
        direction = last.direction + system.solve(last.moving, last.gradient, last.trust)
        direction = xp.where(xp.isfinite(direction), direction, 0)
        crosses = side * (params + direction) < 0
        direction = xp.where(crosses, -params, direction)
        gradient = first.gradient + system.damping * direction + system.bend(direction)
        trust = xp.where(crosses.any(axis=-1), last.trust, 0)
        return _Round(direction, gradient, last.moving & ~crosses, trust, last.done + 1)

    return ops.while_loop(lambda last: last.trust.any() & (last.done < most), improve, first)


def _move(
    damped: L1Problem,
    iterate: Iterate,
    dual: Array,
    gradient: Array,
    direction: Array,
    active: Array,
) -> tuple[smoothing.Descent, Array]:
    """Search the line as far as the first weight to reach zero. Also returns the change in f."""
    params, change = iterate.params, damped.features.scores(direction)
    descends = active & (ops.inner(gradient, direction) < 0)
    found = smoothing.descend(damped, iterate, dual, gradient, direction, descends)
    reach = with_bias(
        xp.where(params * xp.sign(direction) < 0, -params / direction, xp.inf), xp.inf
    )
    # Far out a hinge is so flat that the search could stop anywhere.
    room = ops.row_sum(damped.stiffness * (1 + abs(iterate.residual)))
    longest = xp.fmin(reach.min(axis=-1), room / ops.row_sum(damped.stiffness * abs(change)))
    length = xp.where(descends, xp.minimum(found.length, longest), 0)[:, None]
    moved = iterate._replace(
        params=xp.where(reach <= length, 0, params + length * direction),
        residual=iterate.residual - length * change,
    )
    failed = ~descends & direction.any(axis=-1)
    return smoothing.Descent(moved, length[:, 0], xp.where(failed, xp.inf, found.decrement)), change


def _step(
    problem: L1Problem, iterate: Iterate, dual: Array, pull: Array, moving: Array, trust: Array
) -> Step:
    """Step with the weights that are `moving`, in the lanes that have any `trust`."""
    params, memory, factors = iterate.params, iterate.memory, problem.penalty.factors
    free, scale = problem.is_free(dual), smoothing.curvature_scale(problem, iterate)
    active, margin = trust > 0, memory.margin
    if margin is not None:
        margin = exact_gram(problem, margin, ops.select(active, free, margin.rows))
    gram = whole_gram(problem, free) if margin is None else margin.gram
    system = support_system(problem, free, gram, scale, memory.damping, memory.squares)

    side = with_bias(xp.sign(xp.where(params == 0, pull, params)), 0)
    gradient = factors * side - pull
    first = _Round(xp.zeros_like(params), gradient, moving, trust, 0)
    rounds = CONJUGATE_ROUNDS if gram is None else FACTORED_ROUNDS
    direction, left, *_ = _direction(system, params, side, first, rounds)
    damped = replace(problem, penalty=L2(system.damping))  # type: ignore[arg-type]
    descent, change = _move(damped, iterate, dual, gradient, direction, active)

    growth = xp.where(descent.length > 0.1, 1.0, DAMPING_RISE)
    growth = xp.where(descent.length > 0.5, DAMPING_FALL, growth)
    damping = xp.where(direction.any(axis=-1), memory.damping * growth, memory.damping)
    damping = xp.clip(damping, LEAST_DAMPING, MOST_DAMPING)
    memory = memory._replace(margin=margin, effort=memory.effort + active, damping=damping)
    lower, upper = problem.bounds(problem.side(dual, dual))
    correction = xp.where(free, -scale[:, None] * problem.stiffness * change, 0)
    return Step(
        descent._replace(iterate=descent.iterate._replace(memory=memory)),
        CorrectedDual(dual, xp.clip(correction, lower - dual, upper - dual)),
        factors * side - left + system.damping * direction,
    )


def orthant_step(problem: L1Problem, iterate: Iterate, anchor: Anchor, trust: Array) -> Step:
    """One step of the lanes that have any `trust`. NumPy reads only the columns that move."""
    params, memory, factors = iterate.params, iterate.memory, problem.penalty.factors
    dual, staying = smoothing.slope(problem, iterate), with_bias(params != 0, True)
    pull = anchor.pull + problem.features.pull(dual - anchor.dual)
    urge = xp.maximum(abs(pull) - factors, 0) * (~staying & (trust > 0)[:, None])
    moving = staying | _entrants(urge / xp.sqrt(memory.squares), staying)
    if ops.compiled or memory.margin is not None or is_stacked(problem.features):
        return _step(problem, iterate, dual, pull, moving, trust)

    columns = moving.any(axis=0).nonzero()[0]
    features = on_columns(problem.features, columns, problem.is_free(dual) * problem.stiffness)
    part = replace(problem, features=features, penalty=L1(factors[:, columns]))
    start = iterate._replace(
        params=params[:, columns], memory=memory._replace(squares=column_squares(part))
    )
    descent, proposed, own_pull = _step(
        part, start, dual, pull[:, columns], moving[:, columns], trust
    )
    moved = descent.iterate._replace(
        params=ops.set(params, (..., columns), descent.iterate.params),
        memory=descent.iterate.memory._replace(squares=memory.squares),
    )
    return Step(descent._replace(iterate=moved), proposed, ops.set(pull, (..., columns), own_pull))


@dataclass(frozen=True)
class Orthant(LinearSolver):
    """Each step factors the Hessian on the weights that move, or uses conjugate gradients."""

    default_max_steps: int = 1000

    def init_memory(self, problem: Any) -> Memory:
        """The memory for a cold start."""
        margin = MarginGram.empty(problem) if is_factored(problem) else None
        effort, damping = xp.zeros_like(problem.C, xp.int32), xp.full_like(problem.C, FIRST_DAMPING)
        return Memory(margin, effort, damping, column_squares(problem))

    def start(self, problem: Any) -> tuple[Iterate, Anchor]:
        """The state at w = 0, with a step size at which the first few weights leave zero."""
        zeros, rows = xp.zeros_like(problem.penalty.factors), xp.zeros_like(problem.weight)
        bias = problem.first_score
        residual = problem.y - bias[:, None]
        spread = problem.penalty.dual_norm(xp.sqrt(problem.features.mean_square))
        first = FIRST_STEP_SIZE / (spread * xp.sqrt(ops.row_sum(problem.stiffness)))
        step_size = xp.minimum(
            problem.C * (HINGE_STEP_SIZE if problem.loss.bounded else SQUARED_STEP_SIZE),
            xp.where(spread > 0, first, 1),
        )
        iterate = Iterate(
            with_bias(zeros, bias), residual, rows, step_size, self.init_memory(problem)
        )
        return iterate, Anchor(rows, zeros)

    def advance(self, problem: Any, iterate: Iterate, request: Request) -> Proposal:
        """Step until every lane looks optimal, or the block ends."""
        limit = xp.minimum(request.steps_left, BLOCK_STEPS)

        def is_active(block: _Block) -> Array:
            return ~block.ready & (block.steps < limit)

        def step(block: _Block) -> _Block:
            active = is_active(block)
            trust = xp.where(active, request.trust, 0)
            descent, proposed, pull = orthant_step(problem, block.iterate, request.anchor, trust)
            dual = smoothing.slope(problem, descent.iterate)
            gap, objective = _smoothing_gap(problem, descent.iterate, dual)
            allowed = request.trust * request.aim.at(objective) * objective
            wanted = (
                active & (gap > SMOOTHING_SHARE * allowed) & (block.steps + SETTLING_STEPS < limit)
            )
            iterate, updated = smoothing.update_multiplier(problem, descent, dual, wanted)

            shrunk = problem.dual_gain(dual, problem.y) - problem.bound_from_below(dual, pull).value
            gap = gap + abs(shrunk) + descent.decrement
            ready = xp.where(active, ~updated & (gap <= allowed), block.ready)
            return _Block(
                iterate, ops.select(active, proposed, block.proposed), ready, block.steps + active
            )

        unmoved = CorrectedDual(request.anchor.dual, xp.zeros_like(problem.weight))
        start = _Block(iterate, unmoved, xp.zeros_like(limit, bool), xp.zeros_like(limit))
        end = ops.while_loop(lambda block: is_active(block).any(), step, start)
        return Proposal(end.iterate, end.proposed, end.steps)
