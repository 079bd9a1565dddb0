"""A job's lanes as one flat list: every combination of a few axes.

A lane is one machine on one training set, at one kernel and one epsilon, for some values of C.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxsvm._backend.arrays import invert, namespace, pick, resized
from jaxsvm._fit.grid import Grid
from jaxsvm._fit.terms import Lanes, TrainingSets
from jaxsvm._models.multiclass import Machines


class Axes(NamedTuple):
    """Their lengths, or some lanes' places on them. The leading ones tell matrices apart."""

    kernel: Any
    machine: Any
    epsilon: Any
    stretch: Any
    training_set: Any


class Listing:
    """The lanes, among whose stretches the ascending values of C are shared out.

    Stretches that `alternate` are at similar values at the same time, and so take similar steps.

    Attributes:
        axes: Their lengths.
        kernels: Every kernel of the grid.
        paths: (stretches, steps), the values of C, and then NaN.
        rank: Each C's flat place in `paths`.
    """

    def __init__(
        self, axes: Axes, grid: Grid, machines: Machines | None, start: Any, alternate: bool
    ) -> None:
        self.axes, self._classes, self._start = axes, machines and machines.classes, start
        self.kernels, self._valid_kernels = grid.kernels()
        self._epsilons, self._valid_epsilons = grid.epsilons()
        C, count = grid.narrowed("C").ravel(), axes.stretch
        order = namespace(C).argsort(C)
        paths, self.rank = resized(C[order], C.size + -C.size % count, np.nan), invert(order)
        self.paths = paths.reshape(count, -1)
        if alternate:
            self.paths = paths.reshape(-1, count).T
            self.rank = self.rank % count * (paths.size // count) + self.rank // count

    def places(self, numbers: np.ndarray) -> Axes:
        """Where lanes lie, given their flat `numbers`, in which -1 is filling."""
        return Axes(*np.unravel_index(np.maximum(numbers, 0), self.axes))

    def lanes(self, numbers: Any, at: Axes, training: TrainingSets) -> Lanes:
        """What sets apart the lanes that have these numbers and places."""
        valid = pick(self._valid_kernels, at.kernel) & pick(self._valid_epsilons, at.epsilon)
        return Lanes(
            pick(self.paths, at.stretch),
            pick(self._epsilons, at.epsilon),
            pick(self._classes, at.machine),
            training,
            (numbers >= 0) & valid,
            pick(self._start, numbers.clip(min=0)),
        )
