"""Random splits of the rows, as fold numbers. They give the same folds inside and outside jit."""

import math
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import (
    ArrayLike,
    at_run_time,
    invert,
    is_traced,
    namespace,
    pick,
    to_device,
    to_host,
)
from jaxsvm._backend.choice import follows_arrays, ops, xp
from jaxsvm._backend.compiling import run_small, run_where_quicker
from jaxsvm._inputs.checks import as_labels, require, whole_number
from jaxsvm._inputs.keys import Key, key_words, scramble
from jaxsvm._inputs.keywords import checks_keywords
from jaxsvm._inputs.labels import to_codes

# Grouped folds balance this many classes separately. Further classes share those tallies.
BALANCED_CLASSES = 32
# Placing one group takes NumPy as long as reading this many numbers.
GROUP_CELLS = 15_000


def as_vector(name: str, values: ArrayLike) -> Any:
    """One label for each row, none of them NaN."""
    values = to_host(as_labels(name, values))
    if values.ndim != 1:
        raise ValueError(f"{name} must have shape (rows,), not {values.shape}")
    if values.dtype.kind == "f":
        require(values == values, f"{name} has NaN values")
    return values


def _deal(strata: Any, words: Any, stratify: bool, stream: int) -> Any:
    noise = scramble(at_run_time(words, strata), strata.size, stream)
    order = namespace(noise).argsort(noise)
    if stratify:
        strata = pick(strata, order)
        order = pick(order, namespace(strata).argsort(strata, stable=True))
    return invert(order)


def deal(key: Key, y: Any, stratify: bool, stream: int = 0) -> Any:
    """Each row's position after a shuffle that keeps every class together."""
    if not is_traced(y):
        y = to_codes(y)[0] if stratify else np.zeros(y.size, np.int8)
    return to_host(run_where_quicker(_deal, y, key_words(key), stratify=stratify, stream=stream))


def first_of_group(codes: Any) -> Any:
    """For each row, the first row that has the same number."""
    library = namespace(codes)
    order = library.argsort(codes, stable=True)
    return order[library.searchsorted(codes[order], codes)].astype(np.int32)


def can_keep_groups(groups: Any, members: Any) -> Any:
    """Whether each set of rows (..., n) spans two groups, as folds that keep groups whole need."""
    library = namespace(groups, members)
    last = library.where(members, groups, -1).max(axis=-1, keepdims=True)
    return ((members & (groups != last)).any(axis=-1) | ~members.any(axis=-1)).all()


def inner_folds(present: Any, key: Key, y: Any, folds: int, groups: Any, stream: int) -> Any:
    """Stratified folds of the rows that are present, whatever the classes of the others.

    Rows with the same `first_of_group` stay together, unless there is only one such group.
    """
    own = xp.arange(y.size, dtype=xp.int32)
    if groups is not None:
        led = ops.add(xp.zeros_like(own), groups, present.astype(xp.int32)) > 0
        several = can_keep_groups(groups, present)
        present, own = xp.where(several, led, present), xp.where(several, groups, own)
    position = deal(key, xp.where(present, y, xp.inf), stratify=True, stream=stream)
    return (position[own] % folds).astype(xp.int8)


def _assign_groups(
    group: Array, label: Array, weight: Any, noise: Array, folds: int, classes: int
) -> Array:
    """Give each group, largest first, to the fold that has least of the classes that it brings."""
    counts = ops.add(
        xp.zeros((noise.size, classes), xp.float32), (group, label), weight.astype(xp.float32)
    )
    order = xp.lexsort((noise, -counts.sum(axis=1)))
    totals = xp.maximum(counts.sum(axis=0), 1)

    def assign(held: Array, brought: Array) -> tuple[Array, Array]:
        crowding = (held * (brought / totals)).sum(axis=1)
        fold = xp.argmin(xp.where(crowding == crowding.min(), held.sum(axis=1), xp.inf))
        return ops.add(held, fold, brought), fold.astype(xp.int32)

    fold = ops.scan(assign, xp.zeros((folds, classes), xp.float32), counts[order])[1]
    return fold[invert(order)][group]


def grouped_folds(
    key: Key, strata: Any, folds: int, groups: Any, present: Any, streams: Iterable[int]
) -> list[Any]:
    """Folds that keep groups whole, once for each stream. Only the rows `present` are balanced."""
    (group, count), folds = to_codes(groups), whole_number("folds", folds, 2)
    if group.shape != strata.shape:
        raise ValueError(f"groups has {group.size} rows, but y has {strata.size}")
    if count < folds:
        raise ValueError(f"{folds} folds need at least as many groups, but there are {count}")
    label, classes = to_codes(strata)
    terms = group, label % BALANCED_CLASSES, np.float32(1) if present is None else present
    sizes: Any = {"folds": folds, "classes": min(classes, BALANCED_CLASSES)}
    noises = (scramble(at_run_time(key_words(key), group), count, stream) for stream in streams)
    cells = GROUP_CELLS * count
    return [to_host(run_small(_assign_groups, *terms, n, cells=cells, **sizes)) for n in noises]


@checks_keywords
@follows_arrays
def kfold(
    key: Key,
    y: ArrayLike,
    folds: int = 5,
    *,
    stratify: bool = True,
    groups: ArrayLike = None,
    repeats: int | None = None,
) -> Array:
    """A fold number for each row. Folds differ by at most one row, overall and in each class.

    Args:
        key: A JAX key or an integer seed.
        y: (n,), labels of any type.
        folds: How many.
        stratify: False ignores the values of y, as suits a regression target.
        groups: (n,). Rows of one group share a fold, and the balance is then as near as a greedy
            assignment gets.
        repeats: How many independent splits to stack, as (repeats, n).

    Example:
        >>> sorted(kfold(0, ["a", "a", "a", "b", "b", "b"], 3)[:3].tolist())
        [0, 1, 2]
    """
    y, folds = as_vector("y", y), whole_number("folds", folds, 2)
    if folds > y.size:
        raise ValueError(f"{folds} folds need at least as many rows, but there are {y.size}")
    streams = range(1 if repeats is None else whole_number("repeats", repeats, 1))
    if groups is None:
        splits = [deal(key, y, stratify, stream) % folds for stream in streams]
    else:
        strata = y if stratify else namespace(y).zeros(y.size, np.int8)
        splits = grouped_folds(key, strata, folds, as_vector("groups", groups), None, streams)
    return to_device(splits[0] if repeats is None else namespace(*splits).stack(splits))


def _evenly_spaced(count: int, rows: Any) -> Any:
    """(2k + 1)·rows // (2·count) for each k, from two short tables, to avoid 64 bits."""
    side = math.isqrt(count) + 1
    steps = np.arange(side, dtype=np.int64) * 2 * rows.size
    tables = np.divmod([steps * side, steps + rows.size], 2 * count)
    whole, rest = at_run_time(np.array(tables, np.uint32), rows)
    places = whole[0, :, None] + whole[1] + (rest[0, :, None] + rest[1] >= 2 * count)
    return places.ravel()[:count].astype(np.int32)


@checks_keywords
@follows_arrays
def holdout(key: Key, y: ArrayLike, test_size: float = 0.25, *, stratify: bool = True) -> Array:
    """A mask of test rows, (n,). Each class gives its share, to within one row.

    Args:
        key: A JAX key or an integer seed.
        y: (n,), labels of any type.
        test_size: A share of the rows, or a whole number of them.
        stratify: False ignores the values of y, as suits a regression target.

    Example:
        >>> int(holdout(0, ["a"] * 4 + ["b"] * 8).sum())
        3
    """
    y = as_vector("y", y)
    count = test_size if isinstance(test_size, int | np.integer) else round(test_size * y.size)
    if not 0 < count < y.size:
        raise ValueError(f"test_size={test_size} leaves no test or no training rows of {y.size}")
    # Evenly spaced positions, so that every stretch of them, and so every class, has its share.
    position = deal(key, y, stratify)
    places = _evenly_spaced(int(count), position)
    if not is_traced(position):
        return to_device(np.bincount(places, minlength=y.size)[position] > 0)
    return jnp.zeros(y.size, bool).at[places].set(True)[position]


@checks_keywords
@follows_arrays
def leave_one_out(y: ArrayLike) -> Array:
    """A fold for each row, (n,).

    Args:
        y: (n,), of which only the length counts.

    Example:
        >>> leave_one_out(["a", "b", "a"]).tolist()
        [0, 1, 2]
    """
    return to_device(np.arange(as_vector("y", y).size, dtype=np.int32))
