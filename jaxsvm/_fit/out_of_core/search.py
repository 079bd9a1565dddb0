"""Alternate passes with steps, until every lane has a status."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxsvm._fit.out_of_core.passes import Digest, Rows, Terms, take_pass
from jaxsvm._fit.out_of_core.reduced import absolute_gap, best_constant, stand_ins, step
from jaxsvm._fit.out_of_core.sample import sample_size
from jaxsvm._problem.aim import Aim
from jaxsvm._problem.linear import LinearProblem
from jaxsvm._problem.status import Status
from jaxsvm._solvers.driver import POLISHING_BLOCKS, PROGRESS

# The shares of the gap aimed for that a step's own gap, and a bound's, may take.
STEP_SHARE, BOUND_SHARE = 0.01, 0.1
# A pass that brings no progress doubles the sample, up to this many times.
MOST_DOUBLINGS = 2
# After this many such passes in a row, more will not help.
PATIENCE = 8


class Lane:
    """The search for one machine at one C.

    Attributes:
        next: The model to measure next.
        constant: The best model with w = 0, going by the first sample.
        blur: See `Digest`.
        params: The best model that was measured.
        objective: Its objective.
        relative: The same, less a constant.
        ordinary: The part of it that the gap is measured against.
        excess: A bound on how far it is above the optimum.
    """

    def __init__(self, C: float, terms: Terms, sample: Rows, stands_for: Any) -> None:
        """Start from the solution on a `sample`, in which each row `stands_for` this many."""
        self.C, self.terms, self.params = C, terms, np.zeros_like(terms.factors)
        price = C * (np.minimum(sample.weight, terms.weight_cap) * stands_for).sum()
        sample = sample._replace(weight=sample.weight * stands_for)
        self.next, self.constant = (
            step(sample, terms, C, self.params, None),
            best_constant(sample, terms),
        )
        # Even if every row ties, this hides a quarter of the gap that counts as converged.
        self.blur = terms.loss.bounded * 2 * terms.tol * min(self.next.objective / price, 1)
        self.objective = self.relative = self.ordinary = self.excess = np.inf
        self.passes = self.idle = self.doublings = self.polishing = 0

    @property
    def gap(self) -> float:
        """The relative gap."""
        return min(self.excess / self.ordinary, 1) if self.ordinary else 0.0

    @property
    def status(self) -> Status:
        """The status, if the search ended now."""
        failure = Status.PRECISION_LIMIT if self.idle >= PATIENCE else Status.STEP_LIMIT
        return Status.CONVERGED if self.gap <= self.terms.tol else failure

    def digest(self, params: np.ndarray, blur: float) -> Digest:
        """An empty digest for a model."""
        size = sample_size(params.size - 1) << self.doublings
        return Digest(params, self.terms.machine, blur, size)

    def keep_if_better(self, digest: Digest) -> float:
        """Consider a measured model. Returns how far it is above the best."""
        penalty = self.terms.factors @ digest.params**2 / 2
        objective, relative, ordinary, _ = penalty + self.C * digest.losses
        if relative <= self.relative:
            self.excess -= self.relative - relative if self.excess < np.inf else 0
            self.params, self.objective = digest.params, objective
            self.relative, self.ordinary = relative, ordinary
        return relative - self.relative

    def advance(self, digest: Digest, *, last: bool) -> bool:
        """Learn from a pass. Returns whether another is wanted."""
        terms, tol, before = self.terms, self.terms.tol, (self.excess, self.relative)
        behind, hidden = self.keep_if_better(digest), self.C * digest.losses[3]
        size: Any = min(terms.rows / LinearProblem.full_size_rows, 1)
        aim = Aim(tol, size, self.next.constant_objective).at(self.next.objective)
        allowed = np.fmin(aim, tol) * self.ordinary
        self.next = step(
            stand_ins(digest, terms), terms, self.C, digest.params, STEP_SHARE * allowed
        )
        # A bound is dearer than a step, and proves nothing while a step still gains much.
        if last or self.idle or not self.next.gain > max(tol * self.ordinary, hidden):
            excess = absolute_gap(digest, terms, self.C, BOUND_SHARE * allowed)
            self.excess = np.fmin(self.excess, abs(excess - behind))
            if hidden > max(excess, allowed) / 2:
                self.blur *= max(allowed / hidden / 4, 0.1)
        progress = self.excess < (1 - PROGRESS) * before[0] or before[1] - self.relative > allowed
        if not progress and self.gap > tol:
            # Many copies of a row make a sharp corner, which a sample misjudges.
            self.blur *= np.nan_to_num(np.sqrt(tol * self.ordinary / 4 / abs(hidden))).clip(1, 10)
        self.passes, self.idle = self.passes + 1, 0 if progress else self.idle + 1
        self.doublings = min(self.doublings + (not progress), MOST_DOUBLINGS)
        self.polishing += self.gap <= tol
        polished = self.excess <= allowed or self.polishing > POLISHING_BLOCKS
        return not polished and self.idle < PATIENCE


def search(batches: Callable[[], Iterable[Rows]], lanes: list[Lane], passes: int) -> None:
    """Advance all the lanes, which share each pass."""
    running, terms = lanes, lanes[0].terms
    for count in range(1, passes + 1):
        digests = [lane.digest(lane.next.params, lane.blur) for lane in running]
        take_pass(batches(), terms, digests, count)
        running = [lane for lane in running if lane.advance(digests.pop(0), last=count == passes)]
        if not running:
            break
    if unproved := [lane for lane in lanes if lane.status != Status.CONVERGED]:
        digests = [lane.digest(lane.constant, 0.0) for lane in unproved]
        take_pass(batches(), terms, digests, 0)
        for lane, digest in zip(unproved, digests, strict=True):
            lane.keep_if_better(digest)
