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


def _sparse_tie_product(X: Any, tied: Any, weight: Any) -> Any:
    """A row is copied for each of its tied classes, into the columns of that lane and class."""
    from scipy.sparse import csr_array

    (lane, label, row), (lanes, classes, rows) = tied.nonzero(), tied.shape
    own, group = X[row], lane * rows + row
    columns = own.indices + ((lane * classes + label) * X.shape[1]).repeat(np.diff(own.indptr))
    shape = row.size, lanes * classes * X.shape[1]
    entries = csr_array((own.data.astype(weight.dtype), columns, own.indptr), shape)
    count, weight = np.bincount(group)[group], weight[lane, row]

    def multiply(params: Any) -> Any:
        scores = entries @ params.ravel()
        mean = (np.bincount(group, scores)[group] / count).astype(scores.dtype)
        return (entries.T @ (weight * (scores - mean))).reshape(params.shape)

    return multiply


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

    def tie_operator(self, tied: Array, weight: Array) -> Callable[[Array], Array]:
        """The product with Σ weight·J ⊗ xxᵀ, where J is `among` a row's `tied` classes.

        Where it can, a CPU reads only the rows in which classes tie.
        """
        tied, intercept = tied.astype(weight.dtype), not isinstance(self.shared, ThroughOrigin)
        features = self.shared if intercept else self.shared.features
        terms = self.split(tied), self.split(weight * tied).max(axis=1)
        in_one_place = isinstance(features, DenseFeatures) and features.shards is WHOLE
        if in_one_place and not ops.wide and len(features.X) > FEWEST_LISTED_ROWS:
            multiply = partial(ops.map_lanes, partial(_dense_tie_product, features.X), *terms)
        elif isinstance(features, ScipyFeatures) and tied.mean() <= MOST_TIED_SHARE:
            multiply = _sparse_tie_product(features.X, *terms)
        else:
            return lambda params: self.pull(weight * self.centred(tied, self.scores(params)))

        if intercept:
            return lambda params: multiply(self.split(params)).reshape(params.shape)
        # Every step in b is zero already.
        return lambda params: ops.set(multiply(self.split(params)), (..., -1), 0).reshape(
            params.shape
        )

    def lift(self, params: Array) -> Array:
        """`RowSpace.lift` for every class."""
        return self._joined(self.for_each_class(len(params)).lift(self._rows(params)))
