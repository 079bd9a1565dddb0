"""Sort rows by score, from the highest down, and find the ties.

Only equal numbers tie. Scores are compared as integers at the precision in which they came, so
float64 input keeps its order. Arrays on the host are sorted by NumPy, which does it ten times
faster than XLA's CPU backend.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.arrays import namespace, on_host
from jaxsvm._backend.choice import compiled_backend, ops
from jaxsvm._backend.compiling import run
from jaxsvm._backend.host import NUMPY
from jaxsvm.metrics._sums import as_floats, to_unit_scale

# Up to this many scores, making integer keys takes longer than they save.
FEW_SCORES = 4096


class Order(NamedTuple):
    """Scores reduced to their order, which any number of weightings can then share.

    Attributes:
        rows: (..., n), the row at each rank. None if the other arrays are already in order.
        ends_tie: (..., n), whether the next rank has a lower score.
    """

    rows: Any
    ends_tie: Any

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the scores."""
        return self.ends_tie.shape


def _keys(score: Any) -> Any:
    """Signed integers that fall as the score rises, with no gap around zero."""
    library = namespace(score)
    size = max(score.dtype.itemsize, 4)
    signed, unsigned = np.dtype(f"i{size}"), np.dtype(f"u{size}")
    if score.dtype == unsigned:
        return score.view(signed) ^ np.iinfo(signed).max
    if not jnp.issubdtype(score.dtype, jnp.floating):
        return ~score.astype(signed)
    bits = library.asarray(score, f"f{size}").view(signed)
    magnitude = bits & np.iinfo(signed).max
    magnitude -= 1
    # As unsigned integers, the zeros are now the largest, and drop out of the minimum.
    magnitude -= library.maximum(magnitude.view(unsigned).min().astype(signed), 0) - 1
    # In-place operators spare NumPy an allocation each, and are ordinary ones for JAX.
    magnitude *= magnitude > 0
    magnitude *= (bits < 0).astype(np.int8) * np.int8(2) - np.int8(1)
    return magnitude


def find_ties(ordered: Any) -> Any:
    """Whether each of sorted values (..., n) is the last of its tie."""
    last = np.ones((*ordered.shape[:-1], 1), bool)
    return namespace(ordered).concatenate([ordered[..., :-1] != ordered[..., 1:], last], axis=-1)


def _sort_with_payload(keys: Array, rows: Array) -> tuple[Array, ...]:
    return tuple(lax.sort((keys, rows), num_keys=1))


@jax.jit
def _sort_as_int64(words: Array) -> Array:
    return lax.bitcast_convert_type(lax.sort(lax.bitcast_convert_type(words, np.int64)), np.int32)


def _sort_packed(keys: Array, rows: Array) -> tuple[Array, ...]:
    """XLA's CPU backend sorts one 64-bit integer four times faster than two of 32 bits."""
    words = jnp.stack([rows, keys], axis=-1)
    # The call keeps its types only while no transformation traces it again. Integers are never
    # differentiated, and `_sort_keys` takes vmap's axis itself.
    with jax.enable_x64(True):
        words = _sort_as_int64(words)
    return words[..., 1], words[..., 0]


@jax.custom_batching.custom_vmap
def _sort_keys(keys: Array) -> tuple[Array, ...]:
    """Keys in order, and the row of each."""
    rows = lax.broadcasted_iota(jnp.int32, keys.shape, keys.ndim - 1)
    if keys.dtype != np.int32:
        return _sort_with_payload(keys, rows)
    return lax.platform_dependent(keys, rows, cpu=_sort_packed, default=_sort_with_payload)


@_sort_keys.def_vmap
def _sort_keys_rule(size: int, batched: list[bool], keys: Array) -> tuple[Any, tuple[bool, ...]]:
    return _sort_keys(keys), (batched[0], batched[0])


def _order_on_device(score: Array) -> Order:
    keys, rows = _sort_keys(_keys(lax.stop_gradient(score)))
    return Order(rows, find_ties(keys))


def _order_keys(keys: np.ndarray) -> Order:
    if keys.dtype != np.int32:
        rows = keys.argsort()
        # Following the rows is quicker than a second sort only while they stay in the cache.
        ordered = keys[rows] if keys.ndim == 1 and keys.size <= FEW_SCORES else np.sort(keys)
        return Order(rows.astype(np.int32), find_ties(ordered))
    # Sorting each key with its row in one integer is three times faster than argsort.
    packed = keys.astype(np.int64)
    packed <<= 32
    packed |= np.arange(keys.shape[-1], dtype=np.int32)
    packed.sort()
    rows = packed.astype(np.int32)
    packed >>= 32
    return Order(rows, find_ties(packed))


def order_by(score: Any) -> Order:
    """The order of scores along their last axis."""
    if namespace(score) is jnp:
        return run(compiled_backend(), _order_on_device, score)
    score = np.asarray(score)
    negate = score.dtype.kind == "f" and (score.dtype.itemsize == 8 or score.size <= FEW_SCORES)
    return _order_keys(-score if negate else _keys(score))


def pack_labels(positive: Any, score: Any) -> tuple[Any, Any]:
    """Each key with its label as the lowest bit, and whether the keys had that bit to spare."""
    packed = _keys(score)
    low, high = packed.min(), packed.max()
    middle = (low >> 1) + (high >> 1)
    fits = (high >> 1) - (low >> 1) < np.iinfo(packed.dtype).max // 2 - 2
    packed -= middle
    packed <<= 1
    packed |= positive
    return packed, fits


def _unpack_labels(packed: Any) -> tuple[Any, Any]:
    positive = (packed.astype(np.int8) & 1).astype(bool)
    packed >>= 1
    return positive, find_ties(packed)


def _gather_labels(positive: Any, score: Any) -> tuple[Any, Any]:
    order = order_by(score)
    backend = NUMPY if on_host(score) else ops
    return backend.take_along(positive, order.rows), order.ends_tie


def _sort_labels_on_device(positive: Array, score: Array) -> tuple[Array, Array]:
    packed, fits = pack_labels(positive, score)
    quick = _unpack_labels(lax.sort(packed))
    # A loop of at most one pass, because under vmap a cond would always run its slow branch.
    return lax.while_loop(
        lambda state: ~state[0], lambda _: (True, _gather_labels(positive, score)), (fits, quick)
    )[1]


def sort_labels(positive: Any, score: Any) -> tuple[Any, Order]:
    """Labels in the order of their scores: a sort of bare keys, far faster than `order_by`.

    `positive` has to broadcast to the shape of `score`.
    """
    if namespace(score) is jnp or (namespace(positive) is jnp and score.dtype.itemsize <= 4):
        labels, ends_tie = run(compiled_backend(), _sort_labels_on_device, positive, score)
    elif namespace(positive) is jnp:
        return positive, order_by(score)
    else:
        packed, fits = pack_labels(positive, score)
        if fits:
            packed.sort()
        labels, ends_tie = _unpack_labels(packed) if fits else _gather_labels(positive, score)
    return labels, Order(None, ends_tie)


def tie_ends(ends_tie: Array) -> Array:
    """For each rank (..., n), the last rank that ties with it."""
    return ops.next_set(ends_tie)


def tie_starts(ends_tie: Array) -> Array:
    """For each rank (..., n), the first rank that ties with it."""
    starts_tie = ~ops.after_zero(~ends_tie[..., :-1])
    return (ends_tie.shape[-1] - 1 - tie_ends(starts_tie[..., ::-1]))[..., ::-1]


def mid_ranks(order: Order, weight: Any) -> Array:
    """Each row's mid-rank (..., n), in which a weight repeats its row, up to a scale and a shift.

    Without weights their mean is 0.
    """
    start, end, size = tie_starts(order.ends_tie), tie_ends(order.ends_tie), order.shape[-1]
    if weight is None:
        ranks = as_floats(start - (size - 1 - end))
    else:
        running = ops.prefix_sum(ops.take_along(to_unit_scale(weight)[0], order.rows))
        ranks = ops.take_along(ops.after_zero(running), start) + ops.take_along(running, end)
    return ops.put_along(ranks, order.rows, size)
