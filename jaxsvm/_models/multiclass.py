"""Many classes as two-sided machines: which rows each one sees, and how their scores combine."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import invert, namespace
from jaxsvm._backend.choice import xp

STRATEGIES = ("one_vs_one", "one_vs_rest")
# The negative class of a machine that sets one class against all the others.
REST = -1
# Pairs are padded to the rows of the largest. Those this many times smaller get a program of their
# own, if the largest has enough rows for that to repay compiling it, or they would need too much
# filling.
SIZE_RATIO, SMALL_PAIR, MOST_FILLING = 4, 4096, 2**23
# Pairs of up to this many rows can share their steps, so this many of them also get a group.
SHORT_PAIR, MANY_PAIRS = 512, 40


class Machines(NamedTuple):
    """Machines of one size.

    Attributes:
        classes: (machines, 2), each one's positive class, and its negative one or REST.
        rows: (machines, size), its rows and then -1s, or None if it looks at all of them.
    """

    classes: np.ndarray
    rows: Any


def machine_classes(strategy: str, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The positive and the negative class of each machine. Pairs run (0, 1), (0, 2), ..."""
    if strategy == "one_vs_rest":
        return np.arange(classes, dtype=np.int32), np.full(classes, REST, np.int32)
    negative, positive = np.triu_indices(classes, 1)
    return positive.astype(np.int32), negative.astype(np.int32)


def _pair_numbers(classes: int) -> np.ndarray:
    """(classes, classes): the machine that sets any two against each other."""
    numbers = np.zeros((classes, classes), np.int32)
    numbers[np.triu_indices(classes, 1)] = np.arange(classes * (classes - 1) // 2)
    return numbers + numbers.T


class MachinePlan(NamedTuple):
    """All of a job's machines.

    Attributes:
        groups: The machines, by size, or [None] if there is only one.
        order: Each machine's place when the groups are joined.
        dual_source: Where each entry of `dual_coef` lies when the groups' duals are joined flat.
            Against the rest they are in order already, and it only lists the rows.
    """

    groups: list[Any]
    order: Any
    dual_source: Any

    def join(self, leaves: Sequence[Any], axis: int) -> Any:
        """Join the groups' results along their machine axis, which a single machine drops."""
        library = namespace(*leaves)
        if len(leaves) == 1 and self.order.ndim:
            return leaves[0]
        return library.take(library.concatenate(leaves, axis=axis), self.order, axis=axis)

    def join_duals(self, duals: Sequence[Any]) -> Any:
        """Duals (..., machines, size) as (..., classes, n), or for pairs (..., classes - 1, n)."""
        if self.dual_source.ndim == 1 and self.order.ndim:
            return duals[0][..., : self.dual_source.size]
        library, flat = namespace(*duals, self.dual_source), []
        for group, dual in zip(self.groups, duals, strict=True):
            rows = self.dual_source if group is None or group.rows is None else group.rows
            flat.append(dual[..., : rows.shape[-1]].reshape(*dual.shape[:-2], -1))
        return library.take(library.concatenate(flat, axis=-1), self.dual_source, axis=-1)


class ClassMembers(NamedTuple):
    """Each class's number of rows, all rows in order of class, and where each class starts."""

    counts: np.ndarray
    rows: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, index: np.ndarray, classes: int) -> "ClassMembers":
        """For each row's class (n,)."""
        counts = np.bincount(index, minlength=classes).astype(np.int32)
        rows = np.argsort(index, kind="stable").astype(np.int32)
        return cls(counts, rows, np.cumsum(counts, dtype=np.int32) - counts)

    def of_pairs(self, sides: np.ndarray) -> np.ndarray:
        """(pairs, size): the negative class's rows, then the positive one's, and then -1s."""
        (counts, rows, starts), (high, low) = self, sides.T[..., None]
        sizes = counts[low] + counts[high]
        place = np.arange(sizes.max(), dtype=np.int32)
        rank = place + np.where(place < counts[low], starts[low], starts[high] - counts[low])
        return np.where(place < sizes, rows.take(rank, mode="clip"), -1)


def _pair_groups(sizes: np.ndarray) -> list[np.ndarray]:
    left, groups = np.arange(sizes.size), []
    while left.size:
        largest = sizes[left].max()
        small = sizes[left] * SIZE_RATIO <= largest
        small &= largest > SMALL_PAIR or small.sum() * largest > MOST_FILLING
        short = sizes[left] <= SHORT_PAIR
        if largest > SHORT_PAIR and short.sum() >= MANY_PAIRS and not small.any():
            small = short
        groups.append(left[~small])
        left = left[small]
    return groups


def plan_machines(strategy: str | None, index: Any, classes: int, *, gather: bool) -> MachinePlan:
    """The machines for rows of these classes (n,). Pairs `gather` their rows, if known."""
    n, every_row = index.size, np.arange(index.size, dtype=np.int32)
    if strategy is None:
        return MachinePlan([None], np.int32(0), every_row)
    positive, negative = machine_classes(strategy, classes)
    sides, everything = np.column_stack([positive, negative]), np.arange(positive.size)
    if strategy == "one_vs_rest":
        return MachinePlan([Machines(sides, None)], everything, every_row)

    slot = np.arange(classes - 1, dtype=np.int32)[:, None]
    rival = slot + (slot >= index)
    machine = namespace(index).asarray(_pair_numbers(classes))[index, rival]
    if not gather:
        return MachinePlan([Machines(sides, None)], everything, machine * n + every_row)

    members = ClassMembers.of(index, classes)
    counts, by_class, starts = members
    chosen = _pair_groups(counts[positive] + counts[negative])
    groups = [Machines(sides[group], members.of_pairs(sides[group])) for group in chosen]
    order = invert(np.concatenate(chosen))
    widths = np.concatenate([np.full(len(g.rows), g.rows.shape[1]) for g in groups])
    place = invert(by_class) - starts[index] + np.where(rival < index, counts[rival], 0)
    return MachinePlan(groups, order, (np.cumsum(widths) - widths)[order][machine] + place)


def join_class_sums(sums: Array) -> Array:
    """Pairs' scores (lanes, pairs, n) from each class's sums, (classes, lanes, slots, n)."""
    positive, negative = machine_classes("one_vs_one", sums.shape[0])
    return xp.swapaxes(sums[negative, :, positive - 1] + sums[positive, :, negative], 0, 1)


def as_duels(scores: Array, classes: int) -> Array:
    """Pairs' scores (..., pairs, n) as (..., classes, classes, n), signed for the first class."""
    side = np.sign(np.arange(classes)[:, None] - np.arange(classes)).astype(scores.dtype)
    return scores[..., _pair_numbers(classes), :] * side[..., None]


def count_votes(scores: Array, classes: int) -> Array:
    """Each class's votes (..., classes, n), plus under a third of a vote for its summed scores."""
    duels = as_duels(scores, classes)
    # A score of exactly zero goes to the smaller label, as it does for two classes.
    wins = xp.where(np.tri(classes, dtype=bool)[..., None], duels > 0, duels >= 0)
    total = duels.sum(axis=-2)
    return wins.sum(axis=-2, dtype=total.dtype) + total / (3 * (abs(total) + 1))
