"""Mid-ranks, in which a weight repeats its row."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import float_dtype, invert, map_leading, on_host, take_along_last
from jaxsvm._backend.choice import ops
from jaxsvm.metrics._ordering import Order, tie_ends, tie_starts
from jaxsvm.metrics._sums import to_unit_scale


def _of_vector(order: Order, weight: Array | None) -> Array:
    start, end = tie_starts(order.ends_tie), tie_ends(order.ends_tie)
    if weight is None:
        ranks = (start - (start.size - 1 - end)).astype(float_dtype())
    else:
        running = jnp.pad(ops.prefix_sum(to_unit_scale(weight)[0][order.rows]), (1, 0))
        ranks = running[start] + running[end + 1]
    return ranks[invert(order.rows)]


def _on_host(order: Order, weight: np.ndarray | None) -> np.ndarray:
    """Every vector at once, laid end to end: no tie runs past the end of its own."""
    rows, ends_tie = order
    size = rows.shape[-1]
    if weight is None:
        ranks = np.arange(1 - size, size, 2, dtype=float_dtype())
        ranks = ranks if rows.ndim == 1 else np.broadcast_to(ranks, rows.shape)
        before = after = ranks
    else:
        weight = take_along_last(weight, rows)
        rows, ends_tie = (np.broadcast_to(part, weight.shape) for part in order)
        share = weight / weight.sum(axis=-1, keepdims=True, dtype=np.float64)
        after = 2 * share.cumsum(axis=-1) - 1
        before = after - 2 * share
        ranks = after - share
    if not ends_tie.all():
        stops = np.flatnonzero(ends_tie) + 1
        starts = np.concatenate([[0], stops[:-1]])
        middles = (before.ravel()[starts] + after.ravel()[stops - 1]) / 2
        ranks = np.repeat(middles, stops - starts).reshape(rows.shape)
    by_row = np.empty(rows.shape, float_dtype() if weight is None else weight.dtype)
    if rows.ndim == 1:
        by_row[rows] = ranks
    else:
        np.put_along_axis(by_row, rows, ranks, axis=-1)
    return by_row


def mid_ranks(order: Order, weight: Any) -> Any:
    """Each row's mid-rank (..., n), up to a scale and a shift. Without weights their mean is 0."""
    if on_host(*order, weight):
        return _on_host(order, weight)
    return map_leading(lambda vectors: _of_vector(*vectors), (order, weight))
