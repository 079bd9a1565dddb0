"""A sparse data matrix, held row by row in chunks of one size."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.choice import ops
from jaxsvm._backend.shards import WHOLE, Whole
from jaxsvm._data import row_loops

# A row's entries are cut into chunks of this many, which XLA handles without a loop.
CHUNK_ENTRIES = 8

_UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def shuffled_rows(rows: int) -> np.ndarray:
    """The order of storage. Over rows sorted by class, sums would grow before they cancelled."""
    return np.random.default_rng(0).permutation(rows).astype(np.int32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SparseRows:
    """[X - origin, 1], whose last column is not stored. `shape` counts it.

    Attributes:
        index: (chunks, CHUNK_ENTRIES), each entry's column.
        value: The same shape, with zeros as filling.
        owner: (chunks,), the row that each chunk belongs to.
        span: (rows, 2), each row's first chunk, and the one after its last.
    """

    index: Array
    value: Array
    owner: Array
    span: Array
    shape: tuple[int, int] = field(metadata={"static": True})

    @property
    def dtype(self) -> Any:
        """The working precision."""
        return self.value.dtype

    @property
    def size(self) -> int:
        """The numbers that it holds."""
        return sum(leaf.size for leaf in jax.tree.leaves(self))

    def times(self, table: Array) -> Array:
        """The stored entries' product with a (columns, lanes) matrix."""
        # Without the barrier XLA would recompute its operand for every entry that gathers it.
        table = lax.optimization_barrier(table)
        terms = (
            self.value[:, place, None] * table.at[self.index[:, place]].get(**_UNCHECKED)
            for place in range(CHUNK_ENTRIES)
        )
        totals = jnp.zeros((self.shape[0], table.shape[1]), table.dtype)
        return totals.at[self.owner].add(reduce(jnp.add, terms), **_UNCHECKED)

    def at_entries(self, values: Array) -> Array:
        """Values (rows, ...) in a shape that broadcasts against the entries."""
        return lax.optimization_barrier(values).at[self.owner].get(**_UNCHECKED)[:, None]

    def column_sums(self, terms: Array) -> Array:
        """Sum terms that are shaped like the entries, with any further axes."""
        totals = jnp.zeros((self.shape[1], *terms.shape[2:]), terms.dtype)
        return totals.at[self.index.ravel()].add(terms.reshape(-1, *terms.shape[2:]), **_UNCHECKED)

    def exact_column_sums(self, terms: Array) -> Array:
        """The same, with the leading digits added without rounding, as in `exact_sum`."""
        ceiling = 3 * self.column_sums(jnp.abs(lax.stop_gradient(terms)))[self.index]
        head = (terms + ceiling) - ceiling
        sums = self.column_sums(head), self.column_sums(terms - head)
        return jnp.add(*lax.optimization_barrier(sums))

    def column_maxima(self, terms: Array) -> Array:
        """The largest of each column's terms."""
        return jnp.full(self.shape[1], -jnp.inf, terms.dtype).at[self.index].max(terms)

    def _stored_weight(self, weight: Array) -> Array:
        return jnp.where(self.value != 0, self.at_entries(weight), 0)

    def extremes(self, weight: Array) -> tuple[Array, Array]:
        """Each column's least and greatest value among the rows that have weight."""
        present = self._stored_weight(weight) > 0
        has_zero = self.column_sums(present.astype(jnp.int32)) < (weight > 0).sum()

        def greatest(values: Array) -> Array:
            stored = self.column_maxima(jnp.where(present, values, -jnp.inf))
            return jnp.where(has_zero, jnp.maximum(stored, 0), stored)

        return (-greatest(-self.value)).at[-1].set(1), greatest(self.value).at[-1].set(1)

    def moments(self, weight: Array) -> tuple[Array, Array]:
        """Each column's mean and variance."""
        stored, total = self._stored_weight(weight), weight.sum()
        sums = self.exact_column_sums(jnp.stack([stored * self.value, stored], axis=-1))
        mean, filled = sums.T / total
        scatter = self.exact_column_sums(stored * (self.value - mean[self.index]) ** 2)
        least, most = self.extremes(weight)
        variance = scatter / total + jnp.maximum(1 - filled, 0) * mean**2
        return mean, jnp.where(most > least, variance, 0)

    def divided(self, unit: Array, limit: float) -> "SparseRows":
        """Each column over its unit, with finite entries clipped to a limit."""
        value = jnp.clip(self.value / unit[self.index], -limit, limit)
        return replace(self, value=jnp.where(jnp.isfinite(self.value), value, jnp.nan))

    @property
    def entries(self) -> row_loops.Entries:
        """The matrix as the loops over its rows take it."""
        return row_loops.Entries(self.index, self.value, self.span)


class SparseFeatures(NamedTuple):
    """The counterpart of `DenseFeatures`, with no Gram matrix."""

    X: SparseRows
    mean_square: Array
    typical_square: Array

    @property
    def shards(self) -> Whole:
        """Sparse rows are never spread."""
        return WHOLE

    @property
    def has_gram(self) -> bool:
        """Newton's systems are left to conjugate gradients."""
        return False

    def lanes(self, index: Array) -> "SparseFeatures":
        """The features of the listed lanes, which are the same."""
        return self

    @classmethod
    def of(cls, X: SparseRows, present: Array) -> "SparseFeatures":
        """Measure the columns' sizes on the rows that are `present`."""
        squares = jnp.where(X.at_entries(present), lax.stop_gradient(X.value), 0) ** 2
        mean_square = (X.column_sums(squares) / X.shape[0]).at[-1].set(1)[None]
        return cls(X, mean_square, mean_square)

    def scores(self, params: Array) -> Array:
        """Xw + b as (lanes, n)."""
        return self.X.times(params.T).T + params[:, -1:]

    def _pull(self, dual: Array, column_sums: Callable[[Array], Array]) -> Array:
        terms = self.X.value[..., None] * self.X.at_entries(dual.T)
        return column_sums(terms).at[-1].set(ops.exact_sum(dual)).T

    def pull(self, dual: Array) -> Array:
        """Xᵀβ and then Σβ, as (lanes, d + 1)."""
        return self._pull(dual, self.X.column_sums)

    def exact_pull(self, dual: Array, needed: Array) -> tuple[Array, Array]:
        """`pull` with no rounding in its sums, and each column's reach, if `needed`."""

        def accumulate() -> tuple[Array, Array]:
            reach = jnp.maximum(self.X.column_maxima(jnp.abs(self.X.value)), 0).at[-1].set(1)
            return self._pull(dual, self.X.exact_column_sums), reach[None]

        skipped = jnp.zeros((len(dual), self.X.shape[1]), dual.dtype)
        return lax.cond(needed.any(), accumulate, lambda: (skipped, skipped[:1]))

    def gram_operator(self, weight: Array) -> Callable[[Array], Array]:
        """The product with Σ weight·xxᵀ. A CPU reads only the rows that have weight."""
        if ops.wide:
            return lambda params: self.pull(weight * self.scores(params))
        stored_order = shuffled_rows(self.X.shape[0])
        ranks, count = ops.map_lanes(ops.list_rows, weight[:, stored_order] != 0)
        terms = jnp.asarray(stored_order)[ranks], count, weight

        def multiply(params: Array) -> Array:
            lane = partial(row_loops.gram_product, self.X.entries)
            product, factors = ops.map_lanes(lane, *terms, params)
            return product.at[:, -1].set(ops.row_sum(factors))

        return multiply
