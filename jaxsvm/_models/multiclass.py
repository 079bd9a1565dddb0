"""Many classes as two-sided machines: which rows each one sees, and how their scores combine."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import fill_groups, invert, is_traced, namespace
from jaxsvm._backend.xla import padded_rows

STRATEGIES = ("one_vs_one", "one_vs_rest")
# The negative class of a machine that sets one class against all the others.
REST = -1
# Pairs are padded to the rows of the largest. Those this many times smaller get a program of their
# own, if the largest has enough rows for that to repay compiling it.
SIZE_RATIO, SMALL_PAIR = 4, 4096


class Machines(NamedTuple):
    """Machines of one size. One that sets a class against itself only fills a group up.

    Attributes:
        positive: Each one's positive class.
        negative: Its negative class, or REST.
        rows: (machines, size), its rows and then -1s, or None if it looks at all of them.
    """

    positive: Any
    negative: Any
    rows: Any

    def in_groups(self, size: int) -> "Machines":
        """The same machines, as (groups, size, ...)."""
        positive, negative, rows = jax.tree.map(partial(fill_groups, size=size), self)
        real = np.arange(positive.size).reshape(-1, size) < self.positive.size
        return Machines(positive, np.where(real, negative, positive), rows)

    def members(self, index: Array) -> tuple[Array | None, Array]:
        """For one machine: the rows to gather, if any, and which of those are its own."""
        if self.rows is not None:
            return jnp.where(self.rows >= 0, self.rows, self.rows[0]), self.rows >= 0
        return None, (index == self.positive) | (index == self.negative) | (self.negative == REST)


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


class Scheme(NamedTuple):
    """All of a job's machines.

    Attributes:
        groups: The machines, by size.
        order: Each machine's place when the groups are joined.
        dual_source: Where each entry of `dual_coef` lies when the groups' duals are joined flat.
    """

    groups: list[Machines]
    order: np.ndarray
    dual_source: Any

    def join(self, leaves: Sequence[Any], axis: int) -> Any:
        """Join the groups' results along their machine axis."""
        xp = namespace(*leaves)
        return xp.take(xp.concatenate(leaves, axis=axis), self.order, axis=axis)

    def join_duals(self, duals: Sequence[Any]) -> Any:
        """Duals (..., machines, size) as (..., classes, n), or for pairs (..., classes - 1, n)."""
        xp = namespace(*duals, self.dual_source)
        flat = [dual.reshape(*dual.shape[:-2], -1) for dual in duals]
        return xp.take(xp.concatenate(flat, axis=-1), self.dual_source, axis=-1)


def _pair_groups(sizes: np.ndarray) -> list[np.ndarray]:
    left, groups = np.arange(sizes.size), []
    while left.size:
        largest = sizes[left].max()
        small = (sizes[left] * SIZE_RATIO <= largest) & (largest > SMALL_PAIR)
        groups.append(left[~small])
        left = left[small]
    return groups


def make_scheme(strategy: str, index: Any, classes: int, *, gather: bool = True) -> Scheme:
    """The machines for rows of these classes (n,). Pairs `gather` their rows, if known."""
    positive, negative = machine_classes(strategy, classes)
    n, xp = index.size, namespace(index) if is_traced(index) else np
    everything, every_row = np.arange(positive.size), np.arange(n, dtype=np.int32)
    if strategy == "one_vs_rest":
        source = positive[:, None] * padded_rows(n) + every_row
        return Scheme([Machines(positive, negative, None)], everything, source)

    index = xp.asarray(index)
    slot = np.arange(classes - 1, dtype=np.int32)[:, None]
    rival = slot + (slot >= index)
    machine = xp.asarray(_pair_numbers(classes))[index, rival]
    if is_traced(index) or not gather:
        source = machine * padded_rows(n) + every_row
        return Scheme([Machines(positive, negative, None)], everything, source)

    counts, by_class = np.bincount(index, minlength=classes), np.argsort(index, kind="stable")
    starts, sizes = np.cumsum(counts) - counts, counts[positive] + counts[negative]
    chosen, groups = _pair_groups(sizes), []
    for group in chosen:
        low, high = negative[group, None], positive[group, None]
        place = np.arange(padded_rows(int(sizes[group].max())))
        rank = place + np.where(place < counts[low], starts[low], starts[high] - counts[low])
        rows = np.where(place < sizes[group, None], by_class[np.minimum(rank, n - 1)], -1)
        groups.append(Machines(positive[group], negative[group], rows.astype(np.int32)))
    order = invert(np.concatenate(chosen))
    widths = np.concatenate([np.full(len(g.rows), g.rows.shape[1]) for g in groups])
    place = invert(by_class) - starts[index] + np.where(rival < index, counts[rival], 0)
    return Scheme(groups, order, (np.cumsum(widths) - widths)[order][machine] + place)


def join_class_sums(sums: Array) -> Array:
    """Pairs' scores (lanes, pairs, n) from each class's sums, (classes, lanes, slots, n)."""
    positive, negative = machine_classes("one_vs_one", sums.shape[0])
    return jnp.swapaxes(sums[negative, :, positive - 1] + sums[positive, :, negative], 0, 1)


def as_duels(scores: Array, classes: int) -> Array:
    """Pairs' scores (..., pairs, n) as (..., classes, classes, n), signed for the first class."""
    side = np.sign(np.arange(classes)[:, None] - np.arange(classes)).astype(scores.dtype)
    return scores[..., _pair_numbers(classes), :] * side[..., None]


def count_votes(scores: Array, classes: int) -> Array:
    """Each class's votes (..., classes, n), plus under a third of a vote for its summed scores."""
    duels = as_duels(scores, classes)
    # A score of exactly zero goes to the smaller label, as it does for two classes.
    wins = jnp.where(np.tri(classes, dtype=bool)[..., None], duels > 0, duels >= 0)
    total = duels.sum(axis=-2)
    return wins.sum(axis=-2, dtype=total.dtype) + total / (3 * (jnp.abs(total) + 1))
