"""One X seen by a model that has a (w, b) for each class."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.shards import WHOLE
from jaxsvm._data.dense import DenseFeatures
from jaxsvm._data.scipy_sparse import ScipyFeatures
from jaxsvm._data.through_origin import ThroughOrigin

# Up to this many rows, reading them all is quicker than listing those that count.
FEWEST_LISTED_ROWS = 512
# Sparse rows are copied for each class that ties in them, while this share of the classes does.
MOST_TIED_SHARE = 0.3


def among(mask: Array, values: Array) -> Array:
    """Values (..., k, n) less their mean over the classes of a mask of 0 and 1, and 0 elsewhere."""
    kept = mask * values
    count = xp.maximum(mask.sum(axis=-2, keepdims=True), 1)
    return kept - mask * (kept.sum(axis=-2, keepdims=True) / count)


def _dense_tie_product(X: Array, tied: Array, weight: Array, params: Array) -> Array:
    def add(total: Array, rows: Array, weight: Array) -> Array:
        x = ops.take(X, rows)
        change = among(tied[:, rows], ops.einsum("cd,nd->cn", params, x))
        return total + ops.einsum("cn,nd->cd", weight * change, x)

    return ops.fold_rows(weight, ops.gram_rows, add, xp.zeros_like(params))


def _sparse_tie_product(X: Any, tied: Any, weight: Any, intercept: bool) -> tuple[Any, Any]:
    """A row is copied for each of its tied classes, into the columns of that lane and class."""
    from scipy.sparse import csr_array

    (lane, label, row), (lanes, classes, rows) = tied.nonzero(), tied.shape
    own, group, width = X[row], lane * rows + row, X.shape[1]
    lengths, used = np.diff(own.indptr), np.zeros(classes * width, bool)
    used[places := own.indices + (label * width).repeat(lengths)] = True
    reached, rank = np.flatnonzero(used), np.empty(used.size, own.indices.dtype)
    rank[reached] = np.arange(reached.size)
    columns = rank[places] + (lane * reached.size).astype(rank.dtype).repeat(lengths)
    values = own.data.astype(weight.dtype) * (intercept | (own.indices < width - 1))
    entries = csr_array((values, columns, own.indptr), (row.size, lanes * reached.size))
    transposed, count, weight = entries.T, np.bincount(group)[group], weight[lane, row]

    def multiply(params: Any) -> Any:
        scores = entries @ params.ravel()
        mean = (np.bincount(group, scores)[group] / count).astype(scores.dtype)
        return (transposed @ (weight * (scores - mean))).reshape(params.shape)

    return reached, multiply


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ClassFeatures:
    """Has the methods of `DenseFeatures`, for vectors that hold one class after another.

    Attributes:
        shared: X, as any linear operator.
        classes: Their number, k.
    """

    shared: Any
    classes: int = field(metadata={"static": True})

    def split(self, vectors: Array) -> Array:
        """(lanes, k·m) as (lanes, k, m)."""
        return vectors.reshape(len(vectors), self.classes, -1)

    def repeated(self, vectors: Array) -> Array:
        """The same (lanes, m) for every class, as (lanes, k·m)."""
        return xp.tile(vectors, (1, self.classes))

    def for_each_class(self, lanes: int) -> Any:
        """X with a lane for each class of each of these lanes."""
        return self.shared.lanes(np.arange(lanes).repeat(self.classes))

    def _rows(self, vectors: Array) -> Array:
        return vectors.reshape(len(vectors) * self.classes, -1)

    def _joined(self, rows: Array) -> Array:
        return rows.reshape(len(rows) // self.classes, -1)

    @property
    def mean_square(self) -> Array:
        """Each column's size."""
        return self.repeated(self.shared.mean_square)

    @property
    def typical_square(self) -> Array:
        """Each column's part in the rounding of a slack, which compares two of the classes."""
        return self.repeated(self.shared.typical_square) * (2 / self.classes)

    def lanes(self, index: Array) -> "ClassFeatures":
        """The features of the listed lanes."""
        return replace(self, shared=self.shared.lanes(index))

    def scores(self, params: Array) -> Array:
        """Each class's Xw + b, as (lanes, k·n)."""
        return self._joined(self.for_each_class(len(params)).scores(self._rows(params)))

    def pull(self, dual: Array) -> Array:
        """Each class's Xᵀβ and then Σβ, as (lanes, k·(d + 1))."""
        return self._joined(self.for_each_class(len(dual)).pull(self._rows(dual)))

    def exact_pull(self, dual: Array, needed: Array) -> tuple[Array, Array]:
        """`pull` in twice the precision, and each column's reach."""
        each = self.for_each_class(len(dual))
        pull, reach = each.exact_pull(self._rows(dual), needed.repeat(self.classes))
        return self._joined(pull), self._joined(xp.broadcast_to(reach, pull.shape))

    def centred(self, mask: Array, values: Array) -> Array:
        """`among` for flat vectors."""
        return among(self.split(mask), self.split(values)).reshape(values.shape)

    def _unwrapped(self) -> tuple[Any, bool]:
        """X itself, and whether b may move."""
        intercept = not isinstance(self.shared, ThroughOrigin)
        return self.shared if intercept else self.shared.features, intercept

    def tie_operator(self, tied: Array, weight: Array) -> Callable[[Array], Array]:
        """The product with Σ weight·J ⊗ xxᵀ, where J is `among` a row's `tied` classes.

        On a dense X, a CPU reads only the rows in which classes tie.
        """
        tied, (features, intercept) = tied.astype(weight.dtype), self._unwrapped()
        in_one_place = isinstance(features, DenseFeatures) and features.shards is WHOLE
        if not in_one_place or ops.wide or len(features.X) <= FEWEST_LISTED_ROWS:
            return lambda params: self.pull(weight * self.centred(tied, self.scores(params)))
        terms = self.split(tied), self.split(weight * tied).max(axis=1)

        def multiply(params: Array) -> Array:
            bent = ops.map_lanes(
                partial(_dense_tie_product, features.X), *terms, self.split(params)
            )
            # With no intercept, every step in b is zero already.
            return (bent if intercept else ops.set(bent, (..., -1), 0)).reshape(params.shape)

        return multiply

    def sparse_tie_operator(self, tied: Array, weight: Array) -> tuple[Any, Any] | None:
        """The weights that tied rows reach, and `tie_operator` on those alone.

        It is None unless SciPy holds X and few classes tie.
        """
        features, intercept = self._unwrapped()
        if not isinstance(features, ScipyFeatures) or tied.mean() > MOST_TIED_SHARE:
            return None
        terms = self.split(tied), self.split(weight * tied).max(axis=1)
        return _sparse_tie_product(features.X, *terms, intercept)

    def lift(self, params: Array) -> Array:
        """`RowSpace.lift` for every class."""
        return self._joined(self.for_each_class(len(params)).lift(self._rows(params)))
