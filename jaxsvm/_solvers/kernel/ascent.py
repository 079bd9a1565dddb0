"""Projected ascent on the dual, in which a step for every lane is one product with K.

Step sizes are those of Barzilai and Borwein (1988), alternated as Frassoldati, Zanghirati and Zanni
(2008) do. The largest eigenvalues of K, which would keep them short, go into the projection. The
method is quick where many support vectors are free, which is where an active set is slow, and slow
where K is badly conditioned. So it hands over the lanes on which it stops gaining.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.arrays import pick, put_lanes
from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.aim import Aim
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.kernel import KernelProblem
from jaxsvm._solvers.interface import Iterate, Proposal, Request
from jaxsvm._solvers.kernel import active_set
from jaxsvm._solvers.kernel.active_set import ActiveSet
from jaxsvm._solvers.kernel.projection import BALANCE, Box, project

# Chosen on generated data, higgs, mnist_5k and the two Debian sets, with C from 0.01 to 100.
# The gap is estimated after this many steps, which on an accelerator makes the host wait.
STEPS_PER_CHECK, WIDE_STEPS_PER_CHECK = 5, 12
# After its first steps a lane has to halve its gap at the solver's pace, on average.
FIRST_STEPS = 25
# The active set's steps from a nearby C. In operations of a matrix product: reading an entry of K
# by itself, half of a step's other work on a row, and NumPy's calls for one lane's system.
ACTIVE_STEPS, READING_FLOPS, ROW_FLOPS, CALL_FLOPS = 5, 40, 1500, 1e7
# A lane that falls behind with a wider gap than this is handed over as it was before.
USEFUL_GAP = 0.03
# A lane that the certificate sends back gets this many blocks in all.
TRIES = 3
# The shorter step is taken when it is below a share of the longer, which adapts by this factor.
FIRST_SHARE, SHARE_GROWTH = 0.5, 1.1
LEAST_STEP_SIZE, MOST_STEP_SIZE = 1e-5, 1e6
# NumPy drops the lanes that have finished once only this share is left.
NARROWING = 0.7


class Memory(NamedTuple):
    """The active set's memory, and the blocks of ascent that each lane has left at this C."""

    active_set: Any
    tries: Array


class _Point(NamedTuple):
    """Where the lanes are.

    Attributes:
        dual: β.
        bias: b.
        residual: y - f.
        step_size: The next one, for a row whose curvature is 1.
        short_steps: (lanes, 2), the last two of the shorter step sizes.
        share: See FIRST_SHARE.
        length: That of the last step.
        lag: What the last projection left of the eigenvalues' multipliers, or None.
    """

    dual: Array
    bias: Array
    residual: Array
    step_size: Array
    short_steps: Array
    share: Array
    length: Array
    lag: Any


class _Run(NamedTuple):
    point: _Point
    clearance: Array
    narrowest: Array
    ready: Array
    running: Array
    steps: Array


class _Terms(NamedTuple):
    aim: Aim
    trust: Array
    steps_left: Array


def _take_steps(problem: KernelProblem, point: _Point, clearance: Array, count: Any) -> _Point:
    K, loss = problem.features, problem.loss
    offset, bend = active_set.margin_terms(problem, clearance)
    curvature = K.diagonal + bend + problem.eps
    reach = problem.present / curvature
    if loss.regression:
        box, offset = Box(-problem.limit, problem.limit, offset), xp.zeros_like(offset[:, :1])
    else:
        box, offset = Box(*problem.bounds(problem.y), None), problem.y * offset
    rounding = 4 * problem.eps * xp.sqrt(ops.inner(point.dual, point.dual))

    def step(_: Any, now: _Point) -> _Point:
        slope, stride = now.residual - offset - bend * now.dual, now.step_size[:, None] * reach
        allowed = BALANCE * reach.shape[1] ** 0.5 * now.length + rounding + problem.eps**2
        (dual, _, shift), lag = project(box, now.dual, slope, stride, allowed, K.spectrum, now.lag)
        move = dual - now.dual
        pushed = K.multiply(move)
        bent = pushed + bend * move
        if lag is not None:
            held = K.spectrum.project(move)
            bent, lag = bent - K.spectrum.expand(held), lag - held

        # Only the rows that moved count, and b takes up what they share.
        moving = reach * (move != 0)
        bent = bent - (ops.inner(moving, bent) / ops.row_sum(moving))[:, None]
        work = ops.inner(move, bent)
        long, short = (
            ops.inner(move, curvature * move) / work,
            work / ops.inner(moving * bent, bent),
        )
        bends, shorter = work > 0, short < now.share * long
        short = xp.where(bends, short, xp.inf)
        chosen = xp.where(shorter, xp.minimum(short, now.short_steps.min(axis=0)), long)
        return _Point(
            dual,
            now.bias + shift,
            now.residual - pushed - shift[:, None],
            xp.clip(xp.where(bends, chosen, 4 * now.step_size), LEAST_STEP_SIZE, MOST_STEP_SIZE),
            xp.stack([now.short_steps[1], short]),
            xp.where(shorter, now.share / SHARE_GROWTH, now.share * SHARE_GROWTH),
            xp.sqrt(ops.inner(move, move)),
            lag,
        )

    end = ops.fori_loop(0, count, step, point._replace(short_steps=point.short_steps.T))
    return end._replace(short_steps=end.short_steps.T)


def _inspect(problem: KernelProblem, terms: _Terms, point: _Point) -> tuple[Array, Array, Array]:
    """The gap, whether it is narrow enough, and how far from their margin to aim the free rows."""
    dual, bias, residual = point[:3]
    found = problem.objectives(dual, bias, problem.y - bias[:, None] - residual)
    found, gap = active_set.with_imbalance(found, dual, bias)
    spare = active_set.spare_clearance(terms.trust, terms.aim, found, dual)[1]
    return gap, gap <= found.goal(terms.aim, terms.trust), active_set.BLURS * found.blur + spare


def _active_set_cost(problem: KernelProblem, dual: Array) -> Array:
    """About how many steps of ascent a CPU takes in the time that the active set would need."""
    free, rows = ops.row_sum(problem.is_free(dual).astype(dual.dtype)), dual.shape[1]
    factoring, reading = free**3 / 3, READING_FLOPS * free * (free + rows)
    calls = 0 if ops.compiled else CALL_FLOPS
    return ACTIVE_STEPS * (factoring + reading + calls) / (2.0 * rows * (rows + ROW_FLOPS))


def _run_checks(problem: KernelProblem, terms: _Terms, solver: "Ascent", run: _Run) -> _Run:
    def advance(run: _Run) -> _Run:
        count = WIDE_STEPS_PER_CHECK if ops.wide else STEPS_PER_CHECK
        point = _take_steps(problem, run.point, run.clearance, count)
        gap, ready, clearance = _inspect(problem, terms, point)
        steps, narrowest = run.steps + count, xp.fmin(gap, run.narrowest)
        on_pace = narrowest <= 0.5 ** (
            (steps.astype(gap.dtype) - FIRST_STEPS) / solver.halving_steps
        )
        if solver.weighs_cost:
            on_pace = on_pace & (steps < FIRST_STEPS + _active_set_cost(problem, point.dual))
        running = ~ready & on_pace & (steps + count <= terms.steps_left)
        return ops.select(
            run.running, _Run(point, clearance, narrowest, ready, running, steps), run
        )

    fewest = 0 if ops.compiled else NARROWING * run.running.size
    run = ops.while_loop(lambda run: run.running.sum() > fewest, advance, run)
    if ops.compiled or not run.running.any():
        return run
    (last,) = run.running.nonzero()
    ended = _run_checks(problem.lanes(last), pick(terms, last), solver, pick(run, last))
    return put_lanes(run, last, ended)


def _first_point(problem: KernelProblem, iterate: Iterate, anchor: Anchor, lanes: Array) -> _Point:
    """The last point checked, which is scaled by the best factor if it was another C's."""
    (dual, pull), growth = anchor, problem.C / iterate.memory.active_set.C
    bend = ops.row_sum(problem.ridge * dual * dual)
    best = (problem.dual_gain(dual, problem.y) + bend / 2) / (ops.inner(dual, pull) + bend)
    growth = xp.where((best > 0) & (growth != 1), xp.fmin(best, growth), 1)
    cold = iterate.memory.active_set.rung_steps == 0
    dual, pull = (xp.where(cold, 0, growth)[:, None] * values for values in anchor)
    bias, one = iterate.params[:, 0] * xp.where(cold, 1, growth), xp.ones_like(growth)
    spectrum = problem.features.spectrum
    lag = spectrum and xp.zeros((one.size, spectrum.values.size), one.dtype)
    residual, short_steps = problem.y - bias[:, None] - pull, xp.stack([one * xp.inf] * 2, axis=1)
    length = xp.fmin(problem.C, 1)
    return _Point(dual, bias, residual, one, short_steps, FIRST_SHARE * one, length, lag)


def _in_groups(
    problem: KernelProblem, last: Proposal, request: Request, needed: Array, width: int
) -> Proposal:
    """A block of the active set for the `needed` lanes, which takes `width` of them at a time."""

    def advance(state: tuple[Proposal, Array]) -> tuple[Proposal, Array]:
        whole, waiting = state
        size = min(width, waiting.size if ops.compiled else waiting.sum())
        lanes = xp.argsort(~waiting, stable=True)[:size]
        before, own = pick((whole, request), lanes)
        own = own._replace(steps_left=xp.where(waiting[lanes], own.steps_left, 0))
        after = ActiveSet().advance(problem.lanes(lanes), before.iterate, own)
        after = ops.select(waiting[lanes], after, before)
        return put_lanes(whole, lanes, after), ops.set(waiting, lanes, False)

    return ops.while_loop(lambda state: state[1].any(), advance, (last, needed))[0]


@dataclass(frozen=True)
class Ascent:
    """Its `params` are b alone.

    Attributes:
        halving_steps: The pace that a lane has to keep.
        finishing_width: The most lanes that the active set takes at once. At zero it takes none,
            and lanes that fall behind end at the step limit.
        weighs_cost: Whether a lane is also handed over once the active set would have been done.
    """

    halving_steps: float
    finishing_width: int
    weighs_cost: bool = False
    default_max_steps: int = 20_000
    patience: int = 4

    def start(self, problem: KernelProblem) -> tuple[Iterate, Anchor]:
        """The state at β = 0."""
        iterate, anchor = ActiveSet().start(problem)
        tries = xp.full_like(problem.C, TRIES, xp.int32)
        return iterate._replace(memory=Memory(iterate.memory, tries)), anchor

    def resume(
        self, problem: KernelProblem, iterate: Iterate, anchor: Anchor, growth: Array
    ) -> tuple[Iterate, Anchor]:
        """A larger C is no easier, so a lane that fell behind stays with the active set."""
        memory, tries = iterate.memory
        # A negative count marks such a lane.
        tries = xp.where(tries < 0, tries, TRIES)
        iterate, anchor = ActiveSet().resume(
            problem, iterate._replace(memory=memory), anchor, growth
        )
        return iterate._replace(memory=Memory(iterate.memory, tries)), anchor

    def _ascend(
        self, problem: KernelProblem, iterate: Iterate, request: Request, lanes: Array
    ) -> Proposal:
        terms = _Terms(request.aim, request.trust, request.steps_left)
        point = _first_point(problem, iterate, request.anchor, lanes)
        gap, ready, clearance = _inspect(problem, terms, point)
        steps = xp.zeros_like(terms.steps_left)
        # Once no bound is in force, a larger C has the same solution.
        ready = ready & (iterate.memory.tries == TRIES)
        first = _Run(point, clearance, xp.where(ready, gap, 1), ready, lanes & ~ready, steps)
        (dual, bias, residual, *_), _, gap, ready, _, steps = _run_checks(
            problem, terms, self, first
        )
        memory = active_set.Memory.fresh(problem.C, residual)._replace(rung_steps=steps + 1)
        step_size = active_set.FIRST_STEP_SIZE * active_set.reach_of(problem, dual)
        reached = Iterate(bias[:, None], residual, dual, step_size, memory)
        useful = lanes & (gap <= USEFUL_GAP) & xp.isfinite(ops.row_sum(residual))
        ended = ops.select(useful, reached, iterate._replace(memory=iterate.memory.active_set))
        tries = xp.where(lanes, xp.where(ready, iterate.memory.tries - 1, -1), iterate.memory.tries)
        ended = ended._replace(memory=Memory(ended.memory, tries))
        return Proposal(ended, ended.multiplier, steps)

    def advance(self, problem: KernelProblem, iterate: Iterate, request: Request) -> Proposal:
        """Ascend until each lane looks optimal or falls behind. The active set takes the others."""
        enough = request.steps_left >= WIDE_STEPS_PER_CHECK
        ascending = enough & (iterate.memory.tries > 0)
        unmoved = Proposal(iterate, iterate.multiplier, xp.zeros_like(request.steps_left))
        ascend = partial(self._ascend, problem, iterate, request, ascending)
        iterate, dual, steps = ops.unless_idle(ascending, ascend, unmoved)
        memory, tries = iterate.memory
        left = request.steps_left - steps
        needed = (left > 0) & (~ascending | (tries < 0))
        if not self.finishing_width:
            return Proposal(iterate, dual, xp.where(needed, request.steps_left, steps))
        unmoved = Proposal(iterate._replace(memory=memory), dual, xp.zeros_like(steps))
        terms = request._replace(steps_left=left), needed, self.finishing_width
        iterate, dual, more = _in_groups(problem, unmoved, *terms)
        return Proposal(iterate._replace(memory=Memory(iterate.memory, tries)), dual, steps + more)
