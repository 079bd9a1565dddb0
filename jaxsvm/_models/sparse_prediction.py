"""Score rows with a kernel model, where they or its support vectors are sparse."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._backend.arrays import is_traced, namespace, to_host
from jaxsvm._backend.memory import require_room
from jaxsvm._data.sparse import SparseRows
from jaxsvm._data.sparse_input import centred_sparse, in_chunks, is_sparse, to_dense
from jaxsvm._data.sparse_kernel import POWERS, OfPairs
from jaxsvm._data.sparse_pairs import ScipyPairs, to_csr
from jaxsvm._models.prediction import Expansion, Weights, support_rows

# A stretch of rows is made dense, or paired with the support vectors, in about this many numbers.
STRETCH_CELLS = 2**22

# `score_in_blocks`, with its static arguments bound.
Score = Callable[[Any, Any, Weights, Expansion], Any]


def take_rows(rows: Any, chosen: Any) -> Any:
    """Some of an expansion's rows, dense or sparse."""
    if isinstance(rows, SparseRows):
        return in_chunks(to_csr(rows, chosen), chosen.size, rows.dtype)
    return rows[chosen]


def _in_stretches(score: Callable[[Any], Any], X: Any, width: int) -> Any:
    size = max(STRETCH_CELLS // width, 1)
    scores = [score(X[start : start + size]) for start in range(0, max(X.shape[0], 1), size)]
    return namespace(*scores).concatenate(scores, axis=-2)


def _expanded(rows: SparseRows, count: int) -> Any:
    """The first rows as a dense array, which may be traced."""
    needed, remedy = 2 * rows.shape[0] * rows.shape[1] * rows.dtype.itemsize, "predict outside jit"
    require_room("A dense copy of the support vectors, as a trace needs,", needed, remedy)
    whole = jnp.zeros(rows.shape, rows.dtype).at[rows.owner[:, None], rows.index].add(rows.value)
    return whole[:count, :-1]


def _score_pairs(score: Score, X: Any, origin: Any, weights: Weights, expansion: Any) -> Any:
    from scipy.sparse import csr_array

    dual, dtype = weights.vectors, weights.bias.dtype
    support = support_rows(dual)
    scaling = jax.tree.map(to_host, (expansion.shift, expansion.factor))
    pairs = ScipyPairs(POWERS[type(expansion.kernel)], to_csr(expansion.rows, support), *scaling)
    basis: Any = np.column_stack([np.arange(support.size), pairs.own]).astype(dtype)
    row_class = None if expansion.row_class is None else to_host(expansion.row_class)[support]
    ready = Expansion(OfPairs(expansion.kernel), basis, row_class, None, None)
    terms = np.zeros((2, support.size), dtype), weights._replace(vectors=dual[..., support]), ready

    def score_stretch(rows: Any) -> Any:
        with np.errstate(all="ignore"):
            return score(pairs.against(*pairs.prepare(rows)).astype(dtype), *terms)

    X = centred_sparse(X if is_sparse(X) else csr_array(np.asarray(X)), to_host(origin))
    return _in_stretches(score_stretch, X, support.size + pairs.common.size)


def score_with_kernel(score: Score, X: Any, origin: Any, weights: Weights, expansion: Any) -> Any:
    """What `score` would give if X and the expansion's rows were both dense."""
    if isinstance(expansion.rows, SparseRows):
        if not is_traced(X, origin, expansion.rows, expansion.shift):
            return _score_pairs(score, X, origin, weights, expansion)
        expansion = expansion._replace(rows=_expanded(expansion.rows, weights.vectors.shape[-1]))

    def score_dense(rows: Any) -> Any:
        rows = to_dense(rows, "pass fewer rows at a time") if is_sparse(rows) else rows
        return score(rows, origin, weights, expansion)

    if is_sparse(X) and not is_traced(X, origin, weights, expansion):
        return _in_stretches(score_dense, X, X.shape[1])
    return score_dense(X)
