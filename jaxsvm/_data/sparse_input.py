"""A user's sparse X, from SciPy or JAX, as the solvers' `SparseRows`, as dense, or as scores."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsvm._backend.arrays import aligned_zeros, invert, is_traced, to_host
from jaxsvm._backend.memory import require_room
from jaxsvm._backend.xla import padded_rows
from jaxsvm._data.sparse import CHUNK_ENTRIES, SparseRows, shuffled_rows

# A factored Hessian beats conjugate gradients up to this many features, or above this density.
FEW_FEATURES, HIGH_DENSITY = 512, 0.25
# Below this density, sweeps reach one C sooner whatever the features. A grid still prefers factors.
LOW_DENSITY = 0.04
# A dense copy is small up to this many cells, or while it takes no more than the sparse forms do.
SMALL_CELLS, CELLS_PER_ENTRY = 2**26, 4


def is_sparse(X: Any) -> bool:
    """Whether X is one of SciPy's or JAX's sparse matrices."""
    return hasattr(X, "todense")


def as_sparse(X: Any) -> Any:
    """X as SciPy's CSR with its duplicates summed, or as such a BCOO if it is traced."""
    from scipy.sparse import csr_array

    if not hasattr(X, "tocsr"):
        X = X.to_bcoo() if hasattr(X, "to_bcoo") else X
        if X.n_batch or X.n_dense:
            raise ValueError("A BCOO matrix must have no batch or dense axes")
        if is_traced(X):
            return X.sum_duplicates(nse=X.nse)
        index = np.asarray(X.indices)
        real = (index < X.shape).all(axis=1)
        X = csr_array((np.asarray(X.data)[real], tuple(index[real].T)), X.shape)
    X = csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def is_better_dense(X: Any, swept_once: bool) -> bool:
    """Whether a dense copy is small, and quicker to fit than X, which may be swept for one C."""
    cells, entries = X.shape[0] * X.shape[1], X.data.size
    if swept_once and entries < LOW_DENSITY * cells:
        return False
    quicker = X.shape[1] <= FEW_FEATURES or entries >= HIGH_DENSITY * cells
    return quicker and cells <= max(SMALL_CELLS, CELLS_PER_ENTRY * entries)


def to_dense(X: Any, remedy: str) -> Any:
    """A dense copy, if there is room for it and for the centred one that follows."""
    require_room("A dense copy of X", 2 * X.shape[0] * X.shape[1] * X.dtype.itemsize, remedy)
    return X.todense() if is_traced(X) else X.toarray()


def centred_sparse(X: Any, origin: np.ndarray) -> Any:
    """X - origin. The origin is a median, so its columns are mostly non-zero already."""
    from scipy.sparse import csr_array

    whole = origin.astype(np.float64).sum(axis=0)[None]
    return X - csr_array(np.ones((X.shape[0], 1))) @ csr_array(whole) if whole.any() else X


def _scatter(entries: Any, place: Any, room: int, filling: int, dtype: Any) -> Any:
    """Entries at their places in this many chunks."""
    if is_traced(entries, place):
        flat = jnp.full(room * CHUNK_ENTRIES, filling, dtype)
        return flat.at[place].set(entries.astype(dtype), mode="drop").reshape(room, -1)
    chunks = aligned_zeros((room, CHUNK_ENTRIES), np.dtype(dtype))
    chunks += filling
    with np.errstate(over="ignore"):
        chunks.ravel()[place] = entries.astype(dtype, copy=False)
    return chunks


def in_chunks(X: Any, rows: int, dtype: np.dtype) -> SparseRows:
    """The entries of a matrix from `as_sparse`, which come in the order of their rows."""
    (n, features), traced, stored = X.shape, is_traced(X), shuffled_rows(rows)
    xp: Any = jnp if traced else np
    starts = jnp.searchsorted(X.indices[:, 0], jnp.arange(n + 1)) if traced else X.indptr
    starts = xp.pad(starts, (0, rows - n), mode="edge")
    counts = xp.diff(starts)
    chunks = -(-counts // CHUNK_ENTRIES)
    last = xp.cumsum(chunks[stored])[invert(stored)]
    offset = (last - chunks) * CHUNK_ENTRIES - starts[:-1]
    if traced:
        room, (row, column) = X.nse // CHUNK_ENTRIES + n, X.indices.T
        # A BCOO's unused places lie past its last row.
        place = xp.where(row < n, offset[row] + xp.arange(X.nse), room * CHUNK_ENTRIES)
        owner = xp.repeat(stored, chunks[stored], total_repeat_length=room)
    else:
        room, column, place = padded_rows(int(last.max()) + 1), X.indices, xp.repeat(offset, counts)
        place += xp.arange(place.size)
        owner = xp.pad(xp.repeat(stored, chunks[stored]), (0, room - last.max()))
    return SparseRows(
        _scatter(column, place, room, features, np.int32),
        _scatter(X.data, place, room, 0, dtype),
        owner,
        xp.stack([last - chunks, last], axis=1).astype(np.int32),
        (rows, features + 1),
    )


def sparse_scores(X: Any, origin: Any, coef: Any) -> Any:
    """(x - origin)·w for `coef` (..., d), as (..., n)."""
    origin, flat = to_host(origin), to_host(coef).reshape(-1, coef.shape[-1]).T
    if not is_traced(X, origin):
        # Subtracting comes before narrowing, which keeps the digits of a column far from zero.
        X, origin = centred_sparse(X, origin), np.zeros_like(origin)
    if not is_traced(X, origin, flat):
        scores = (X @ flat).astype(coef.dtype)
    else:
        from jax.experimental.sparse import BCOO

        X = X if is_traced(X) else BCOO.from_scipy_sparse(X.astype(coef.dtype).tocoo())
        scores = X.astype(coef.dtype) @ flat - (origin[..., None] * flat).sum(axis=(0, 1))
    return scores.T.reshape(*coef.shape[:-1], X.shape[0])
