"""A sparse data matrix for the NumPy backend, which leaves the products to SciPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsvm._backend.shards import WHOLE
from jaxsvm._data.sparse import SparseRows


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
        from scipy.sparse import csr_array

        n, width = rows.shape
        filled = rows.value != 0
        owner = np.broadcast_to(rows.owner[:, None], filled.shape)[filled]
        values = np.append(rows.value[filled], np.ones(n))
        places = (
            np.append(owner, np.arange(n)),
            np.append(rows.index[filled], np.full(n, width - 1)),
        )
        squares = np.bincount(places[1], values**2 * present[places[0]], width)[None] / n
        reach = np.zeros((1, width))
        np.maximum.at(reach[0], places[1], abs(values))
        sizes = (size.astype(rows.dtype) for size in (squares, squares, reach))
        return cls(csr_array((values, places), rows.shape), *sizes)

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
