"""Running totals that do not drift, and merging any kind of state."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.arrays import float_dtype, pick, to_device, to_host
from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.compensated import Pair, add_pairs
from jaxsvm._inputs.checks import require
from jaxsvm.metrics._calls import finish, sweep

S = TypeVar("S")


def _merge_all(stacked: Any) -> Any:
    def merge(index: Array, merged: Any) -> Any:
        return merged.merge(pick(stacked, index))

    return ops.fori_loop(1, len(jax.tree.leaves(stacked)[0]), merge, pick(stacked, 0))


def merge_all(stacked: S) -> S:
    """Merge states that are stacked along a leading axis, as vmap leaves them.

    Args:
        stacked: A state whose every array has that axis.

    Example:
        >>> from jaxsvm.metrics import ConfusionState
        >>> state = ConfusionState.empty().update([1], [1])
        >>> stacked = jax.tree.map(lambda leaf: np.stack([leaf] * 3), state)
        >>> merge_all(stacked).matrix.tolist()
        [[0.0, 0.0], [0.0, 3.0]]
    """
    return finish(True, sweep(_merge_all, stacked))


def merge_across(state: S, axis_name: Any) -> S:
    """Merge the states along a named axis of shard_map or vmap. Every member gets the result.

    Args:
        state: This member's own.
        axis_name: The name of the axis.

    Example:
        >>> from jaxsvm.metrics import ConfusionState
        >>> def accuracy(y, predicted):
        ...     state = ConfusionState.empty().update(y, predicted)
        ...     return merge_across(state, "parts").compute("accuracy")
        >>> over_parts = jax.jit(jax.vmap(accuracy, axis_name="parts"))
        >>> over_parts(np.array([[0, 1], [1, 1]]), np.array([[0, 1], [0, 1]])).tolist()
        [0.75, 0.75]
    """
    size, own = lax.axis_size(axis_name), lax.axis_index(axis_name)

    def gather(leaf: Array) -> Array:
        # A sum with zeros is exact, and unlike all_gather is known to be the same everywhere.
        return lax.psum(jnp.zeros((size, *leaf.shape), leaf.dtype).at[own].set(leaf), axis_name)

    return merge_all(jax.tree.map(gather, state))


def zero_total(*shape: int) -> Pair:
    """A total of nothing."""
    return to_device(np.zeros(shape, float_dtype())), to_device(np.zeros(shape, float_dtype()))


def accumulate(total: Pair, more: Pair) -> Pair:
    """The sum of two totals."""
    value, error = add_pairs(total, more)
    # Folding the error back keeps it small, so that it never loses digits of its own.
    return add_pairs((value, xp.zeros_like(value)), (error, xp.zeros_like(error)))


def add_counts(total: Pair, counts: Array) -> Pair:
    """Add weights, or integers of any size. A negative count marks a bad batch."""
    dtype = total[0].dtype
    low = counts % 2**12 if jnp.issubdtype(counts.dtype, jnp.integer) else xp.zeros_like(counts)
    high = xp.where(counts < 0, np.nan, (counts - low).astype(dtype))
    return accumulate(accumulate(total, (high, 0 * high)), (low.astype(dtype), 0 * high))


def require_same(name: str, a: Any, b: Any) -> Any:
    """Require two states to have been set up alike."""
    structure: Any = jax.tree.structure(a)
    if structure != jax.tree.structure(b):
        raise ValueError(f"The states have different {name}")
    valid = True
    for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        x, y = to_host(x), to_host(y)
        valid &= require(x.shape == y.shape and (x == y).all(), f"The states have different {name}")
    return valid
