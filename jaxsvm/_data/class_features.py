"""One X seen by a model that has a (w, b) for each class."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.choice import xp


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

    def lift(self, params: Array) -> Array:
        """`RowSpace.lift` for every class."""
        return self._joined(self.for_each_class(len(params)).lift(self._rows(params)))
