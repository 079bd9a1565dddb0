"""A sparse data matrix, held by rows and by columns so that both products only gather."""

from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm.arrays import exact_sum, list_in_blocks, namespace
from jaxsvm.shards import WHOLE, Whole

# The entries of a row or a column are cut into chunks of this many, which XLA adds in one loop.
CHUNK_ENTRIES = 16


class Chunks(NamedTuple):
    """The entries of every row, or of every column.

    Attributes:
        index: (CHUNK_ENTRIES, chunks), each entry's column, or its row.
        value: The same shape, with zeros as filling.
        owner: (chunks,), ascending: the row, or the column, that the chunk belongs to.
    """

    index: Any
    value: Any
    owner: Any

    @classmethod
    def of(cls, starts: Any, index: Any, value: Any, room: int) -> "Chunks":
        """From entries in order of their owner, whose own begin at `starts`."""
        xp = namespace(starts, index, value)
        rank, real, owner = list_in_blocks(starts, CHUNK_ENTRIES, room)
        index, value = (xp.append(v, xp.zeros(1, v.dtype)) for v in (index, value))
        rank = xp.where(real, rank, index.size - 1).T
        return cls(index[rank].astype(np.int32), value[rank], owner)

    def gathered(self, table: Array) -> list[Array]:
        """For each place in a chunk, value × table[index], as (chunks, lanes)."""
        return [
            value[:, None]
            * table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for index, value in zip(self.index, self.value, strict=True)
        ]

    def total(self, terms: list[Array], owners: int) -> Array:
        """Sum such terms for each owner."""
        chunks = reduce(jnp.add, terms)
        return jax.ops.segment_sum(chunks, self.owner, owners, True, mode="promise_in_bounds")

    def largest(self, values: Array, owners: int) -> Array:
        """The maximum for each owner of values shaped like the entries."""
        return jax.ops.segment_max(values.max(axis=0), self.owner, owners, True)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseRows:
    """[X - origin, 1], whose last column is not stored. `shape` counts it."""

    by_row: Chunks
    by_column: Chunks
    shape: tuple[int, int] = field(metadata={"static": True})

    @property
    def dtype(self) -> np.dtype:
        """The working precision."""
        return self.by_row.value.dtype

    @property
    def size(self) -> int:
        """The numbers that it holds."""
        return sum(leaf.size for leaf in jax.tree.leaves(self))

    def column_sums(self, values: Array) -> Array:
        """Sum values shaped like `by_column`'s entries."""
        return self.by_column.total([values.sum(axis=0)], self.shape[1])

    def _stored_weight(self, weight: Array) -> Array:
        return jnp.where(self.by_column.value != 0, weight[self.by_column.index], 0)

    def extremes(self, weight: Array) -> tuple[Array, Array]:
        """Each column's least and greatest value among the rows that have weight."""
        present, columns = self._stored_weight(weight) > 0, self.by_column
        has_zero = self.column_sums(present.astype(jnp.int32)) < (weight > 0).sum()

        def greatest(values: Array) -> Array:
            stored = columns.largest(jnp.where(present, values, -jnp.inf), self.shape[1])
            return jnp.where(has_zero, jnp.maximum(stored, 0), stored)

        return (-greatest(-columns.value)).at[-1].set(1), greatest(columns.value).at[-1].set(1)

    def moments(self, weight: Array) -> tuple[Array, Array]:
        """Each column's mean and variance."""
        share, value = self._stored_weight(weight / weight.sum()), self.by_column.value
        mean = self.column_sums(share * value)
        stored = self.column_sums(share * (value - mean[self.by_column.owner]) ** 2)
        variance = stored + jnp.maximum(1 - self.column_sums(share), 0) * mean**2
        least, most = self.extremes(weight)
        return mean, jnp.where(most > least, variance, 0)

    def divided(self, unit: Array, limit: float) -> "SparseRows":
        """Each column over its unit, with finite entries clipped to a limit."""

        def divide(chunks: Chunks, column: Array) -> Chunks:
            value = jnp.clip(chunks.value / unit[column], -limit, limit)
            return chunks._replace(value=jnp.where(jnp.isfinite(chunks.value), value, jnp.nan))

        by_row = divide(self.by_row, self.by_row.index)
        return replace(self, by_row=by_row, by_column=divide(self.by_column, self.by_column.owner))


class SparseFeatures(NamedTuple):
    """The counterpart of `DenseFeatures`, with no Gram matrix."""

    X: SparseRows
    mean_square: Array
    typical_square: Array

    @property
    def shards(self) -> Whole:
        """Sparse rows are never spread."""
        return WHOLE

    @classmethod
    def of(cls, X: SparseRows, present: Array) -> "SparseFeatures":
        """Measure the columns' sizes on the rows that are `present`."""
        squares = (
            jnp.where(present[X.by_column.index], lax.stop_gradient(X.by_column.value), 0) ** 2
        )
        mean_square = (X.column_sums(squares) / X.shape[0]).at[-1].set(1)
        return cls(X, mean_square, mean_square)

    def scores(self, params: Array) -> Array:
        """Xw + b as (lanes, n)."""
        # Without the barrier XLA would recompute its operand for every entry that gathers it.
        rows, table = self.X.by_row, lax.optimization_barrier(params.T)
        return rows.total(rows.gathered(table), self.X.shape[0]).T + params[:, -1:]

    def pull(self, dual: Array) -> Array:
        """Xᵀβ and then Σβ, as (lanes, d + 1)."""
        columns, table = self.X.by_column, lax.optimization_barrier(dual.T)
        return columns.total(columns.gathered(table), self.X.shape[1]).at[-1].set(exact_sum(dual)).T

    def exact_pull(self, dual: Array, needed: Array) -> tuple[Array, Array]:
        """`pull` with no rounding in its sums, if `needed`, and each column's reach."""
        columns, width = self.X.by_column, self.X.shape[1]

        def accumulate() -> Array:
            terms = columns.value[..., None] * dual.T[columns.index]
            # As in `exact_sum`, the leading digits then add without rounding.
            ceiling = 3 * columns.total([jnp.abs(terms).sum(axis=0)], width)[columns.owner]
            head = (terms + ceiling) - ceiling
            sums = (columns.total([part.sum(axis=0)], width) for part in (head, terms - head))
            return jnp.add(*lax.optimization_barrier(tuple(sums))).at[-1].set(exact_sum(dual)).T

        pull = lax.cond(needed, accumulate, lambda: jnp.zeros((len(dual), width), dual.dtype))
        reach = jnp.maximum(columns.largest(jnp.abs(columns.value), width), 0).at[-1].set(1)
        return pull, reach
