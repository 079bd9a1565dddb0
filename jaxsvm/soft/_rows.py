"""One vector of labelled scores in descending order, and how to map a summary over many."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.arrays import even_groups, map_leading
from jaxsvm._backend.choice import ops
from jaxsvm.metrics._ordering import order_by
from jaxsvm.metrics._sums import to_unit_scale
from jaxsvm.soft._derivatives import in_both_modes
from jaxsvm.soft._inputs import make_finite

T = TypeVar("T")


class Rows(NamedTuple):
    """Rows (n,) from the highest score down.

    Attributes:
        score: Finite scores.
        positives: The weight of each positive row, and zero on the others.
        negatives: The same for the negative rows.
    """

    score: Array
    positives: Array
    negatives: Array

    @classmethod
    def of(cls, positive: Array, score: Array, weight: Array) -> "Rows":
        """Sort vectors."""
        score = make_finite(score)
        rows = order_by(score).rows
        positive, score, weight = (permute(values, rows) for values in (positive, score, weight))
        return cls(score, jnp.where(positive, weight, 0), jnp.where(positive, 0, weight))


def permute(values: Array, rows: Array) -> Array:
    """values[rows], for a permutation."""
    return values.at[rows].get(mode="promise_in_bounds", unique_indices=True)


def shares(weight: Array) -> Array:
    """Weights that sum to 1, or NaN if there are none."""
    weight, _ = to_unit_scale(weight)
    return weight / ops.row_sum(weight)


def score_at_weight(score: Array, weight: Array, level: Array) -> Array:
    """The score, from the highest down, at which the running weight reaches a level."""
    running = jnp.where(weight > 0, ops.prefix_sum(weight), 0)
    return lax.stop_gradient(score[jnp.argmax(running >= jnp.minimum(level, running.max()))])


def map_rows(function: Callable[..., T], most: int, *vectors: Array) -> T:
    """Apply a function to each row of vectors, with at most so many rows in memory at once."""
    size = vectors[0].size
    blocks, rows = even_groups(size, most)
    if blocks == 1:
        return jax.vmap(function)(*vectors)
    # Padding, where `lax.map` would compile the function again for a last short block.
    padded = [jnp.pad(v, (0, blocks * rows - size), "edge").reshape(blocks, rows) for v in vectors]
    results = lax.map(lambda block: jax.vmap(function)(*block), padded)
    return jax.tree.map(lambda result: result.ravel()[:size], results)


def over_vectors(
    truth: tuple[Any, ...],
    score: Array,
    weight: Array | None,
    *settings: Array,
    summary: Callable[..., Array],
    option: Any,
) -> Array:
    """Map `summary(option, *truth, score, weight, *settings)` over the leading axes.

    The weight and the settings reach it in the scores' type.
    """
    weight = jnp.ones(score.shape[-1], score.dtype) if weight is None else weight
    function = in_both_modes(partial(summary, option))

    def of_vectors(vectors: tuple[Array, ...]) -> Array:
        *truth, score, weight = vectors
        # Inside shard_map, a custom derivative needs its arguments to vary over the same devices.
        zero = sum(jnp.zeros_like(part.ravel()[0], score.dtype) for part in (*vectors, *settings))
        return function(
            *truth, *(zero + number.astype(score.dtype) for number in (score, weight, *settings))
        )

    return map_leading(of_vectors, (*truth, score, weight))
