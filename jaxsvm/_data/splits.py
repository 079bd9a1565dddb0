"""Random splits of the rows, as fold numbers. They give the same folds inside and outside jit."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.arrays import ArrayLike, invert, is_traced, namespace, to_device
from jaxsvm._inputs.checks import as_labels, require, whole_number
from jaxsvm._inputs.keys import Key, scramble
from jaxsvm._inputs.labels import to_codes

# Grouped folds balance this many classes separately. Further classes share those tallies.
BALANCED_CLASSES = 32


def _vector(name: str, values: ArrayLike) -> Any:
    values = as_labels(name, values)
    if values.ndim != 1:
        raise ValueError(f"{name} must have shape (rows,), not {values.shape}")
    if values.dtype.kind == "f":
        require(values == values, f"{name} has NaN values")
    return values


def deal(key: Key, y: Any, stratify: bool, stream: int = 0) -> Any:
    """Each row's position after a shuffle that keeps every class together."""
    noise = scramble(key, y.size, stream)
    xp = namespace(noise, y) if stratify else namespace(noise)
    order = xp.argsort(noise)
    if stratify:
        strata = y if is_traced(y) else to_codes(y)[0]
        order = order[xp.argsort(xp.asarray(strata)[order], stable=True)]
    return invert(order)


@partial(jax.jit, static_argnames=("folds", "classes"))
def _assign_groups(group: Array, label: Array, noise: Array, folds: int, classes: int) -> Array:
    """Give each group, largest first, to the fold that has least of the classes that it brings."""
    counts = jnp.zeros((noise.size, classes), jnp.float32).at[group, label].add(1)
    order = jnp.lexsort((noise, -counts.sum(axis=1)))
    totals = jnp.maximum(counts.sum(axis=0), 1)

    def assign(held: Array, brought: Array) -> tuple[Array, Array]:
        crowding = (held * (brought / totals)).sum(axis=1)
        fold = jnp.argmin(jnp.where(crowding == crowding.min(), held.sum(axis=1), jnp.inf))
        return held.at[fold].add(brought), fold.astype(jnp.int32)

    fold = lax.scan(assign, jnp.zeros((folds, classes), jnp.float32), counts[order])[1]
    return fold[invert(order)][group]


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
    y, folds = _vector("y", y), whole_number("folds", folds, 2)
    if folds > y.size:
        raise ValueError(f"{folds} folds need at least as many rows, but there are {y.size}")
    streams = range(1 if repeats is None else whole_number("repeats", repeats, 1))
    if groups is None:
        splits = [deal(key, y, stratify, stream) % folds for stream in streams]
    else:
        group, count = to_codes(_vector("groups", groups))
        if group.shape != y.shape:
            raise ValueError(f"groups has {group.size} rows, but y has {y.size}")
        if count < folds:
            raise ValueError(f"{folds} folds need at least as many groups, but there are {count}")
        label, classes = to_codes(y) if stratify else (np.zeros(y.size, np.int32), 1)
        label, classes = label % BALANCED_CLASSES, min(classes, BALANCED_CLASSES)
        noises = [scramble(key, count, stream) for stream in streams]
        splits = [_assign_groups(group, label, noise, folds, classes) for noise in noises]
    return to_device(splits[0] if repeats is None else namespace(*splits).stack(splits))


def holdout(key: Key, y: ArrayLike, test_size: float = 0.25, *, stratify: bool = True) -> Array:
    """A mask of test rows, (n,). `test_size` is a share of the rows, or a whole number of them.

    Each class gives its share, to within one row.
    """
    y = _vector("y", y)
    count = test_size if isinstance(test_size, int | np.integer) else round(test_size * y.size)
    if not 0 < count < y.size:
        raise ValueError(f"test_size={test_size} leaves no test or no training rows of {y.size}")
    # Evenly spaced positions, so that every stretch of them, and so every class, has its share.
    chosen = np.zeros(y.size, bool)
    chosen[(2 * np.arange(count, dtype=np.int64) + 1) * y.size // (2 * count)] = True
    position = deal(key, y, stratify)
    return to_device(namespace(position).asarray(chosen)[position])


def leave_one_out(y: ArrayLike) -> Array:
    """A fold for each row, (n,)."""
    return to_device(np.arange(_vector("y", y).size, dtype=np.int32))
