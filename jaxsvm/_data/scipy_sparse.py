"""A sparse data matrix for the NumPy backend, which leaves the products to SciPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsvm._backend.shards import WHOLE
from jaxsvm._data.sparse import SparseRows
from jaxsvm._data.sparse_pairs import to_csr


@dataclass(frozen=True)
class ScipyFeatures:
    """The counterpart of `SparseFeatures`. X is in float64, which makes every sum exact enough."""

    X: Any
    mean_square: np.ndarray
    typical_square: np.ndarray
    reach: np.ndarray

    shards = WHOLE
    has_gram = False

    @classmethod
    def of(cls, rows: SparseRows, present: Any) -> "ScipyFeatures":
        """Measure the columns' sizes on the rows that are `present`."""
        from scipy.sparse import csr_array, hstack

        n, width = rows.shape
        X = hstack([to_csr(rows, np.arange(n)), csr_array(np.ones((n, 1)))], "csr", np.float64)
        squares, reach = (present @ X**2)[None] / n, np.zeros((1, width))
        np.maximum.at(reach[0], X.indices, abs(X.data))
        sizes = (size.astype(rows.dtype) for size in (squares, squares, reach))
        return cls(X, *sizes)

    def lanes(self, index: Any) -> "ScipyFeatures":
        """The features of the listed lanes, which are the same."""
        return self

    def scores(self, params: Any) -> Any:
        """Xw + b as (lanes, n)."""
        return np.ascontiguousarray((self.X @ params.T).T, params.dtype)

    def pull(self, dual: Any) -> Any:
        """Xᵀβ and then Σβ, as (lanes, d + 1)."""
        return np.ascontiguousarray((self.X.T @ dual.T).T, dual.dtype)

    def exact_pull(self, dual: Any, needed: Any) -> tuple[Any, Any]:
        """`pull`, and each column's reach."""
        return self.pull(dual), self.reach

    def gram_operator(self, weight: Any) -> Callable[[Any], Any]:
        """The product with Σ weight·xxᵀ, which reads only the rows that have weight."""
        rows = weight.any(axis=0).nonzero()[0]
        X, weight = self.X[rows].astype(weight.dtype), np.ascontiguousarray(weight[:, rows].T)
        transposed = X.T
        return lambda params: np.ascontiguousarray((transposed @ (weight * (X @ params.T))).T)
