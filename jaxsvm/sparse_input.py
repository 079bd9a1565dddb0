"""A user's sparse X, from SciPy or JAX, as the solvers' `SparseRows`, as dense, or as scores."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxsvm.arrays import is_traced, on_host
from jaxsvm.memory import require_room
from jaxsvm.operators.sparse import CHUNK_ENTRIES, Chunks, SparseRows
from jaxsvm.pairs import to_pair

# A factored Hessian beats conjugate gradients up to this many features, or above this density.
FEW_FEATURES, HIGH_DENSITY = 512, 0.25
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


def is_better_dense(X: Any) -> bool:
    """Whether a dense copy is both small and quicker to fit."""
    cells, entries = X.shape[0] * X.shape[1], X.data.size
    quicker = X.shape[1] <= FEW_FEATURES or entries >= HIGH_DENSITY * cells
    return quicker and cells <= max(SMALL_CELLS, CELLS_PER_ENTRY * entries)


def to_dense(X: Any, remedy: str) -> Any:
    """A dense copy, if there is room for it and for the centred one that follows."""
    require_room("A dense copy of X", 2 * X.shape[0] * X.shape[1] * X.dtype.itemsize, remedy)
    return X.todense() if is_traced(X) else X.toarray()


def _centred(X: Any, origin: np.ndarray) -> Any:
    """X - origin. The origin is a median, so its columns are mostly non-zero already."""
    from scipy.sparse import csr_array

    whole = origin.astype(np.float64).sum(axis=0)[None]
    return X - csr_array(np.ones((X.shape[0], 1))) @ csr_array(whole) if whole.any() else X


def _room(chunks: int) -> int:
    """A count rounded up by at most a sixteenth, so that similar matrices share a program."""
    step = 1 << max(chunks.bit_length() - 5, 4)
    return (chunks // step + 1) * step


def _host_chunks(X: Any, dtype: np.dtype) -> Chunks:
    chunks = int((-(-np.diff(X.indptr) // CHUNK_ENTRIES)).sum())
    with np.errstate(over="ignore"):
        return Chunks.of(X.indptr, X.indices, X.data.astype(dtype), _room(chunks))


def _traced_chunks(X: Any, axis: int, dtype: np.dtype) -> Chunks:
    order, owners = jnp.argsort(X.indices[:, axis]), X.shape[axis]
    starts = jnp.searchsorted(X.indices[order, axis], jnp.arange(owners + 1))
    index = jnp.minimum(X.indices[order, 1 - axis], X.shape[1 - axis] - 1)
    return Chunks.of(starts, index, X.data[order].astype(dtype), X.nse // CHUNK_ENTRIES + owners)


def to_sparse_rows(X: Any, sample: Any, rows: int, dtype: np.dtype) -> tuple[SparseRows, Any]:
    """X with this many rows in all, and the origin, a median of `sample`, that was taken off."""
    shape, origin = (rows, X.shape[1] + 1), np.zeros((2, X.shape[1]), dtype)
    if is_traced(X):
        return SparseRows(_traced_chunks(X, 0, dtype), _traced_chunks(X, 1, dtype), shape), origin
    sampled = X[np.asarray(sample)].tocsc()
    full = np.flatnonzero(2 * np.diff(sampled.indptr) > len(sample))
    origin[:, full] = to_pair(np.median(sampled[:, full].toarray(), axis=0), dtype)
    X = _centred(X, origin)
    return SparseRows(_host_chunks(X, dtype), _host_chunks(X.tocsc(), dtype), shape), origin


def sparse_scores(X: Any, origin: Any, coef: Any) -> Any:
    """(x - origin)·w for `coef` (..., d), as (..., n)."""
    flat = coef.reshape(-1, coef.shape[-1]).T
    if not is_traced(X) and on_host(origin, coef):
        scores = (_centred(X, np.asarray(origin)) @ np.asarray(flat)).astype(coef.dtype)
    else:
        from jax.experimental.sparse import BCOO

        X = X if is_traced(X) else BCOO.from_scipy_sparse(X.tocoo())
        scores = X.astype(coef.dtype) @ flat - (origin[..., None] * flat).sum(axis=(0, 1))
    return scores.T.reshape(*coef.shape[:-1], X.shape[0])
