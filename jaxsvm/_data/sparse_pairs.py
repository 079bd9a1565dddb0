"""The inner products, or the distances, between sparse rows: what a kernel needs of them.

Each is a sum over the columns that two rows share, plus a term that each row has by itself. A
`power` of 0 stands for x·z, 1 for Σ|x - z| and 2 for Σ(x - z)².
"""

from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.xla import in_blocks
from jaxsvm._data.sparse import CHUNK_ENTRIES, SparseRows

# Rows are paired with all the others this many at a time, which bounds the working memory.
JOINED_ROWS, EXPANDED_ROWS = 16, 64
# A dense product is the quicker for a column that this share of the rows have.
COMMON_SHARE = 0.1
# Up to this many rows, all their pairs take less time than several calls of SciPy.
FEW_ROWS = 512


def _shared_term(power: int, x: Any, z: Any) -> Any:
    return abs(x - z) - abs(x) - abs(z) if power == 1 else (1 - 1.5 * power) * x * z


def _own_term(power: int, x: Any, centre: Any) -> Any:
    return abs(x) ** power if power else -x * centre


def to_csr(rows: SparseRows, chosen: Any) -> Any:
    """Some of the rows as SciPy's matrix, in time that grows with their entries alone."""
    from scipy.sparse import csr_array

    first, last = np.asarray(rows.span)[chosen].T
    starts = np.append(0, np.cumsum(last - first))
    chunks = np.repeat(first - starts[:-1], last - first) + np.arange(starts[-1])
    value, index = (np.asarray(leaf)[chunks].ravel() for leaf in (rows.value, rows.index))
    filled = value != 0
    starts = np.append(0, np.cumsum(filled))[starts * CHUNK_ENTRIES]
    return csr_array((value[filled], index[filled], starts), (len(chosen), rows.shape[1] - 1))


def first_copies(X: Any) -> np.ndarray:
    """For each row of SciPy's matrix, the first row that is equal to it."""
    seen: dict[bytes, int] = {}
    rows = (slice(*ends) for ends in zip(X.indptr[:-1], X.indptr[1:], strict=True))
    keys = (X.indices[row].tobytes() + X.data[row].tobytes() for row in rows)
    return np.array([seen.setdefault(key, number) for number, key in enumerate(keys)])


class ScipyPairs:
    """Any rows against some fixed ones, in float64. Both are taken as (x - shift) × factor."""

    def __init__(self, power: int, fixed: Any, shift: Any = None, factor: Any = None) -> None:
        self.power, self.factor = power, factor
        # A distance ignores the shift.
        self.centre = None if power or shift is None else shift.astype(float) * factor
        self.columns, uses = np.unique(fixed.indices, return_counts=True)
        self.rows, self.own = self.prepare(fixed)
        self.common = np.flatnonzero((uses > COMMON_SHARE * fixed.shape[0]) & (power != 1))
        self.dense = _shared_term(power, 1.0, self.rows[:, self.common].toarray().T)
        self.by_column = self.rows.T.tocsr()
        self.by_column.data[np.repeat(np.isin(np.arange(uses.size), self.common), uses)] = 0
        self.by_column.eliminate_zeros()

    def prepare(self, X: Any) -> tuple[Any, np.ndarray]:
        """Scaled rows on the columns that the fixed ones use, and each row's own term."""
        from scipy.sparse import csr_array

        value = X.data.astype(float) * (1 if self.factor is None else self.factor[X.indices])
        terms = _own_term(self.power, value, 0 if self.centre is None else self.centre[X.indices])
        own = np.bincount(np.repeat(np.arange(X.shape[0]), np.diff(X.indptr)), terms, X.shape[0])
        place = np.searchsorted(self.columns, X.indices)
        used = np.append(self.columns, -1)[place] == X.indices
        entries = value[used], place[used], np.append(0, np.cumsum(used))[X.indptr]
        own = own if self.centre is None else own + self.centre @ self.centre / 2
        return csr_array(entries, (X.shape[0], self.columns.size)), own

    def _joined(self, X: Any) -> np.ndarray:
        """Shared terms that are no products, from a row for each entry of X."""
        joined = self.by_column[X.indices]
        joined.data = _shared_term(self.power, X.data.repeat(np.diff(joined.indptr)), joined.data)
        owners = type(X)((np.ones(X.nnz), np.arange(X.nnz), X.indptr), (X.shape[0], X.nnz))
        return (owners @ joined).toarray()

    def against(self, X: Any, own: np.ndarray) -> np.ndarray:
        """(rows, fixed rows), for what `prepare` gave."""
        if self.power == 1:
            starts = range(0, max(len(own), 1), JOINED_ROWS)
            found = np.vstack([self._joined(X[start : start + JOINED_ROWS]) for start in starts])
        else:
            found = X[:, self.common].toarray() @ self.dense
            found += (_shared_term(self.power, 1.0, X) @ self.by_column).toarray()
        found += own[:, None]
        found += self.own
        return np.maximum(found, 0, out=found) if self.power else found

    @cached_property
    def _whole(self) -> np.ndarray:
        return self.against(self.rows, self.own)

    def among(self, power: int, few: Any, many: Any) -> np.ndarray:
        """The same between two lists of the fixed rows."""
        if self.own.size <= FEW_ROWS:
            return self._whole[few[:, None], many]
        found = self.against(self.rows[few], self.own[few])
        return found if np.array_equal(many, np.arange(self.own.size)) else found.take(many, 1)

    def squares(self) -> np.ndarray:
        """Each fixed row's product with itself, for a power of 0."""
        return (self.rows * self.rows).sum(axis=1) + 2 * self.own


class CompiledPairs(NamedTuple):
    """The counterpart of `ScipyPairs` in JAX, which expands a few rows at a time.

    Attributes:
        index: Each entry's column, renumbered if that makes the columns fewer.
        value: The scaled entries.
        owner: See `SparseRows`.
        own: (rows,), each row's own term.
        column: (columns,), zeros.
    """

    index: Array  # type: ignore[assignment]
    value: Array
    owner: Array
    own: Array
    column: Array

    @classmethod
    def of(cls, power: int, X: SparseRows, shift: Any, factor: Any) -> "CompiledPairs":
        """For rows that are taken as (x - shift) × factor."""
        index, value, centre = jnp.asarray(X.index), X.value, jnp.zeros(1, X.dtype)
        if shift is not None:
            value, centre = value * factor.take(index, mode="clip"), shift * factor
        terms = _own_term(power, value, centre.take(index, mode="clip")).sum(axis=1)
        own = jnp.zeros(X.shape[0], X.dtype).at[X.owner].add(terms)
        own = own if power else own + (centre * centre).sum() / 2
        if X.shape[1] > index.size:
            index = jnp.searchsorted(jnp.sort(index.ravel()), index)
        return cls(index, value, X.owner, own, jnp.zeros(min(X.shape[1], index.size), X.dtype))

    def among(self, power: int, few: Array, many: Array) -> Array:
        """(few, many), between two lists of rows."""
        size, own = min(EXPANDED_ROWS, few.size), jnp.asarray(self.own)

        def block(listed: Array) -> Array:
            slot = jnp.full(own.size, size).at[listed].set(jnp.arange(size))
            places = self.index, slot[self.owner][:, None]
            table = jnp.tile(self.column[:, None], size).at[places].add(self.value, mode="drop")
            table = lax.optimization_barrier(table)
            terms = sum(
                _shared_term(power, self.value[:, place, None], table[self.index[:, place]])
                for place in range(CHUNK_ENTRIES)
            )
            totals = jnp.zeros((own.size, size), own.dtype).at[self.owner].add(terms)
            return totals[many].T[slot[listed]]

        found = lax.map(block, in_blocks(few, size)).reshape(-1, many.size)[: few.size]
        found = found + (own[few, None] + own[many])
        return jnp.where(few[:, None] == many, 0, jnp.maximum(found, 0)) if power else found

    def squares(self) -> Array:
        """Each row's product with itself, for a power of 0."""
        return jnp.asarray(2 * self.own).at[self.owner].add((self.value**2).sum(axis=1))
