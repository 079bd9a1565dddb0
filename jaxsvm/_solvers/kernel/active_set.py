"""Damped Newton steps on the dual's free support vectors, for kernels.

A step solves for the free rows, and for some of the rows that most want to leave a bound, as if
there were no box, and then clips. The clipped rows rest, and the unclipped solution's residual
names the rows to enter next. Once these sets settle the solution is exact, however badly K is
conditioned, and only the free rows' block of K is ever factored.

The damping |Δβ|² / 2σ keeps the sets from cycling. σ grows while clipping undoes little of a step,
and falls when steps stop improving. A small enough σ gives plain projected ascent.
This is a primal-dual active set method (Hintermüller, Ito and Kunisch, 2002) with a proximal term.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._data.kernel_matrix import solve_on_rows
from jaxsvm._problem.aim import Aim
from jaxsvm._problem.bounds import Anchor, relative_gap
from jaxsvm._problem.constraints import SUM_TO_ZERO, SumToZero
from jaxsvm._problem.kernel import KernelProblem, Objectives
from jaxsvm._solvers.interface import Iterate, Proposal, Request
from jaxsvm._solvers.kernel.entrants import choose_rows
from jaxsvm._solvers.kernel.tube import first_guess, widen

# Chosen on public data sets at several gammas, with C from 0.01 to 1,000.
BLOCK_STEPS = 40
# σ starts at, and stays below, these multiples of the reach of β: C, or less while β is far less.
FIRST_STEP_SIZE, MOST_STEP_SIZE, LEAST_REACH = 2.0, 30.0, 30.0
# σ grows by this factor after a step of whose gain clipping undid less than this share.
GROWTH, HARMLESS_CLIPPING = 3.0, 0.5
# After this many steps without a better dual value, a ceiling cuts σ. Records lift it again.
IDLE_STEPS, CUT, RECOVERY = 4, 0.3, 1.5
# The share of the aim that is spent on holding free rows a little outside the margin.
CLEARANCE_SHARE = 0.3
# They are also held this many times the reach of their scores' rounding from it.
BLURS = 1.1
# A large C is reached from this one, by factors of at most CLIMB. Each rung takes at least
# RUNG_STEPS, and lasts until every violator fits in the system.
FIRST_C, CLIMB, RUNG_STEPS = 1.0, 4.0, 3
# With fewer bound rows than this for each free one, C hardly shapes β, and the climb ends.
FEW_BOUND = 0.5
# A mass of this many rows is placed by a first guess. A regression's, the second, is the dearer.
FEWEST_GUESSED_ROWS = (100, 600)


class Memory(NamedTuple):
    """What the damping has learnt.

    Attributes:
        lead: (lanes, n), the residual of the last solution before it was clipped.
        C: The rung that is being solved, on the way up to the lane's own C.
        rung_steps: The steps taken on it.
        ceiling: The limit on σ.
        records: (lanes, 2), the highest dual value, and the negated narrowest gap.
        recent: The highest dual value since the last cut.
        idle_steps: The steps since that was raised.
        clock: The steps so far, which vary the choice of rows.
    """

    lead: Array
    C: Array
    rung_steps: Array
    ceiling: Array
    records: Array
    recent: Array
    idle_steps: Array
    clock: Array

    @classmethod
    def fresh(cls, C: Array, lead: Array) -> "Memory":
        """The memory at the start of a rung."""
        infinity, zero = xp.full_like(C, xp.inf), xp.zeros_like(C, xp.int32)
        return cls(lead, C, zero, infinity, -xp.stack([infinity] * 2, -1), -infinity, zero, zero)


class _Block(NamedTuple):
    dual: Array
    bias: Array
    residual: Array
    found: Objectives
    step_size: Array
    memory: Memory
    settled: Array
    ready: Array
    steps: Array
    tube: Any


def reach_of(problem: KernelProblem, dual: Array) -> Array:
    """(lanes,), about how far a β of weight 1 may have to move."""
    largest = xp.where(problem.present, abs(dual) / problem.weight, 0).max(axis=-1)
    reach = xp.maximum(largest / problem.loss.margin, LEAST_REACH)
    # A squared loss has a ridge of its own, so a small C calls for no more damping.
    return xp.minimum(problem.hardness, reach) if problem.loss.bounded else reach


def spare_clearance(trust: Array, aim: Aim, found: Objectives, dual: Array) -> tuple[Array, Array]:
    """The distance from the optimum to aim for, and the clearance (lanes, 1) that it affords."""
    allowed = trust * aim.at(found.dual) * abs(found.dual)
    spare = xp.nan_to_num(CLEARANCE_SHARE * allowed / ops.row_sum(abs(dual)), posinf=0)
    return allowed, spare[:, None]


def margin_terms(problem: KernelProblem, clearance: Array) -> tuple[Array, Array]:
    """The offset and the bend of a free row's wanted residual, side·offset + bend·β.

    A free row is aimed just outside the margin when β is small, and just inside when it is near
    its bound, because that is where an error in its score costs least.
    """
    weight = xp.where(problem.present, problem.weight, 1)
    bend = (2 * clearance if problem.loss.bounded else 0.5) / (problem.C[:, None] * weight)
    return problem.loss.clear_shortfall(clearance), bend


def with_imbalance(
    found: Objectives, dual: Array, bias: Array, constraint: SumToZero = SUM_TO_ZERO
) -> tuple[Objectives, Array]:
    """The objectives and their gap, where clipping has left Σβ off zero, which b prices."""
    excess = constraint.excess(dual)
    found = found._replace(dual=found.dual - bias * excess)
    imbalance = xp.nan_to_num(abs(excess) / ops.row_sum(abs(dual)))
    return found, relative_gap(found.primal, found.dual) + imbalance


def _adapt(
    block: _Block, value: Array, gap: Array, gain: Array, undone: Array, failed: Array
) -> tuple[Array, Memory]:
    """The next σ, after a step that ended in `block` with this dual `value`."""
    memory = block.memory
    marks = xp.stack([value, -gap], axis=-1)
    # A step that needed no clipping has gained, even if rounding hides it. It can be part of a
    # cycle too, so it does not make up for the others.
    whole = (undone == 0) & ~failed
    idle_steps = xp.where(value > memory.recent, 0, memory.idle_steps + ~whole)
    cut = failed | (idle_steps >= IDLE_STEPS)
    lift = xp.where((marks > memory.records).any(axis=-1), RECOVERY, 1)
    ceiling = xp.where(cut, CUT * block.step_size, memory.ceiling * lift)
    harmless = undone <= HARMLESS_CLIPPING * gain
    step_size = xp.minimum(xp.where(harmless, GROWTH, 1) * block.step_size, ceiling)
    return step_size, memory._replace(
        ceiling=ceiling,
        records=xp.fmax(marks, memory.records),
        recent=xp.where(cut, value, xp.fmax(value, memory.recent)),
        idle_steps=xp.where(cut, 0, idle_steps),
        rung_steps=memory.rung_steps + 1,
        clock=memory.clock + 1,
    )


def _climb(problem: KernelProblem, block: _Block, rising: Array) -> _Block:
    """Go up a rung in the `rising` lanes. Rows at their bound stay there, so β is scaled."""
    limit = replace(problem, C=block.memory.C).limit
    at_bound = (abs(block.dual) >= limit) & (limit > 0)
    bound, support = (ops.row_sum(rows.astype(limit.dtype)) for rows in (at_bound, block.dual != 0))
    pressing = bound > FEW_BOUND * (support - bound)
    C = xp.where(pressing, xp.minimum(CLIMB * block.memory.C, problem.C), problem.C)
    # Up here a bound holds nothing that rounding would not swamp.
    C = xp.where(C * problem.eps > 1, problem.C, C)
    growth = xp.where(pressing & (C * problem.eps <= 1), C / block.memory.C, 1)
    rung = replace(problem, C=C).at(block.tube)
    held = at_bound & (growth != 1)[:, None]
    dual = xp.where(held, xp.sign(block.dual) * rung.limit, block.dual * growth[:, None])
    risen = block._replace(
        dual=dual,
        bias=block.bias * growth,
        residual=problem.y - growth[:, None] * (problem.y - block.residual),
        step_size=FIRST_STEP_SIZE * reach_of(rung, dual),
        # The old residual names few entrants, so the first step only follows the path.
        memory=Memory.fresh(C, block.memory.lead)._replace(clock=block.memory.clock),
    )
    return ops.select(rising, risen, block)


def _step(
    target: KernelProblem, request: Request, block: _Block, active: Array, wary: bool
) -> _Block:
    rising = block.settled & ((block.memory.C < target.C) | (block.memory.rung_steps < 0))
    block = ops.unless_idle(rising, partial(_climb, target, block, rising), block)
    dual, bias, residual, found, step_size, memory, *_ = block
    problem: Any = ops.unless_idle(
        memory.C != target.C, partial(replace, target, C=memory.C), target
    )
    problem = problem.at(block.tube)
    K, side = problem.features, problem.side(dual, memory.lead)
    lower, upper = problem.bounds(side)
    allowed, spare = spare_clearance(request.trust, request.aim, found, dual)
    blur = found.blur if wary else 0
    offset, bend = margin_terms(problem, BLURS * blur + spare)
    if problem.loss.regression:
        # Without a tube the dual has no corner at zero, and clipping there would only hinder.
        lower, upper = (
            xp.where(offset == 0, sign * problem.limit, bound)
            for sign, bound in ((-1, lower), (1, upper))
        )
    weight = xp.where(problem.present, problem.weight, 1)
    wanted = side * offset + bend * dual

    balances = problem.constraint.balances(problem, dual, side)
    terms = {"leeway": (spare + blur) / 2, "allowed": allowed, "clock": memory.clock}
    chosen, crowded = choose_rows(
        problem, dual, memory.lead - wanted, (lower, upper), balances=balances, **terms
    )
    chosen = chosen & active[:, None]
    ridge, tube = bend + 1 / (step_size[:, None] * weight), block.tube
    if tube is None:
        solved = solve_on_rows(K, chosen, ridge, residual - wanted)
        excess = sum(excess for _, excess in balances)
    else:
        excess = problem.constraint.excess(dual)
        solved = solve_on_rows(K, chosen, ridge, residual - wanted, side=side)
        tube, far = widen(problem, dual, residual, side, solved, excess)
        plain = solved[:, 0] - (tube - block.tube)[:, None] * solved[:, 2]
        solved = xp.stack([plain, solved[:, 1]], axis=1)
    totals = ops.row_sum(solved)
    shift = (totals[:, 0] + excess) / totals[:, 1]
    moved = xp.isfinite(shift)
    shift = xp.where(moved & problem.constraint.intercept, shift, 0)
    # Rounded first, so that the residual follows the β that is really held.
    unclipped = dual + xp.where(moved[:, None], solved[:, 0] - shift[:, None] * solved[:, 1], 0)
    move = unclipped - dual
    lead = residual - K.product(move) - shift[:, None]
    clipped = xp.clip(unclipped, lower, upper)
    after = lead - K.product(clipped - unclipped)

    gain = ops.row_sum(move * (residual - lead))
    if tube is not None:
        gain = gain + (tube - block.tube) * ops.row_sum(move * side)
    undone = ops.row_sum((clipped - unclipped) * (lead - after))
    # A step that clipping undoes entirely moves only b, which can then swing for ever across the
    # narrow range in which rows would leave in opposite directions.
    # So does one for a crowd of tied rows that all want to move the same way.
    futile = ((undone != 0) | crowded) & (clipped == dual).all(axis=-1)
    back = xp.where(futile, shift / 2, 0)
    if tube is not None:
        tube = xp.where(futile, (tube + block.tube) / 2, tube)
        problem = problem.at(tube)
    shift, lead, after = shift - back, lead + back[:, None], after + back[:, None]

    found = problem.objectives(clipped, bias + shift, problem.y - (bias + shift)[:, None] - after)
    found, gap = with_imbalance(found, clipped, bias + shift, problem.constraint)
    value = found.dual
    if tube is not None:
        value, gap = (
            problem.whole_objective(value),
            gap + abs(problem.surplus(clipped)) / problem.mass,
        )
        # Until the mass is met, dual values at different tubes do not compare.
        memory = memory._replace(
            recent=xp.where(far & (tube != block.tube), -xp.inf, memory.recent)
        )
    block = _Block(
        clipped,
        bias + shift,
        after,
        found,
        step_size,
        memory._replace(lead=lead),
        settled=~crowded & (memory.rung_steps + 1 >= RUNG_STEPS),
        ready=(gap <= found.goal(request.aim, request.trust)) & (memory.C == target.C),
        steps=block.steps + 1,
        tube=tube,
    )
    step_size, memory = _adapt(block, value, gap, gain, undone, ~moved & (totals[:, 1] != 0))
    # Where w is nearly zero, a small C still needs long steps. Only unclipped ones earn them.
    reach = MOST_STEP_SIZE * reach_of(problem, clipped)
    earned = xp.minimum(xp.where(undone == 0, step_size, block.step_size), MOST_STEP_SIZE)
    step_size = xp.minimum(step_size, request.trust * xp.maximum(reach, earned))
    return block._replace(step_size=step_size, memory=memory)


def _from_first_guess(
    problem: Any, iterate: Iterate, pull: Array, active: Array
) -> tuple[Iterate, Array]:
    """The state and Kβ, with a first guess in the lanes that have much mass to place."""
    fewest = FEWEST_GUESSED_ROWS[problem.loss.regression]
    if pull.shape[-1] <= fewest:
        return iterate, pull
    cold = active & (iterate.memory.clock == 0) & (problem.mass > fewest * problem.C)

    def guess() -> tuple[Iterate, Array]:
        rung = replace(problem, C=iterate.memory.C)
        dual, found, bias, tube = first_guess(rung, cold)
        memory = iterate.memory._replace(lead=problem.y - found - bias[:, None])
        step_size = FIRST_STEP_SIZE * reach_of(rung.at(xp.maximum(abs(tube), 1)), dual)
        guessed = Iterate(bias[:, None], memory.lead, dual, step_size, memory, tube)
        return ops.select(cold, (guessed, found), (iterate, pull))

    return ops.cond(cold.any(), guess, lambda: (iterate, pull))


@dataclass(frozen=True)
class ActiveSet:
    """One factorisation and two products with a few rows of K a step. Its `params` are b alone.

    A `wary` solver holds free rows clear of their scores' rounding, which a certificate needs.
    """

    wary: bool = True
    default_max_steps: int = 20_000
    patience: int = 4

    def start(self, problem: KernelProblem) -> tuple[Iterate, Anchor]:
        """The state at β = 0."""
        zeros, bias = xp.zeros_like(problem.weight), problem.first_score[:, None]
        C = xp.minimum(problem.C, FIRST_C)
        step_size = FIRST_STEP_SIZE * reach_of(replace(problem, C=C), zeros)
        memory = Memory.fresh(C, problem.y - bias)
        iterate = Iterate(bias, problem.y - bias, zeros, step_size, memory, problem.tube)
        return iterate, Anchor(zeros, zeros)

    def resume(
        self, problem: KernelProblem, iterate: Iterate, anchor: Anchor, growth: Array
    ) -> tuple[Iterate, Anchor]:
        """Mark the last C as a rung that has settled."""
        settled = iterate.memory._replace(rung_steps=-xp.ones_like(iterate.memory.clock))
        return iterate._replace(memory=settled), anchor

    def advance(self, problem: KernelProblem, iterate: Iterate, request: Request) -> Proposal:
        """Step until every lane looks optimal, or the block ends."""
        limit = xp.minimum(request.steps_left, BLOCK_STEPS)
        dual, bias, anchor = iterate.multiplier, iterate.params[:, 0], request.anchor
        change = xp.where(limit[:, None] > 0, dual - anchor.dual, 0)
        pull = anchor.pull + problem.features.product(change)
        if iterate.tube is not None and self.wary:
            iterate, pull = _from_first_guess(problem, iterate, pull, limit > 0)
            dual, bias = iterate.multiplier, iterate.params[:, 0]
        residual = problem.y - iterate.params - pull

        def is_active(block: _Block) -> Array:
            return ~block.ready & (block.steps < limit)

        def step(block: _Block) -> _Block:
            active = is_active(block)
            stepped = _step(problem, request, block, active, self.wary)
            return stepped if active.size == 1 else ops.select(active, stepped, block)

        start = _Block(
            dual,
            bias,
            residual,
            replace(problem, C=iterate.memory.C).at(iterate.tube).objectives(dual, bias, pull),
            iterate.step_size,
            iterate.memory,
            settled=iterate.memory.rung_steps < 0,
            ready=xp.zeros_like(limit, bool),
            steps=xp.zeros_like(limit),
            tube=iterate.tube,
        )
        end = ops.while_loop(lambda block: is_active(block).any(), step, start)
        ended = Iterate(
            end.bias[:, None], end.residual, end.dual, end.step_size, end.memory, end.tube
        )
        return Proposal(ended, end.dual, end.steps)
