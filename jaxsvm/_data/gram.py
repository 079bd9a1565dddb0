"""Gram matrices that NumPy multiplies for many lanes at once, each of which may have its own rows.

They stand in for a `KernelMatrix`. A lane's `rows` index X, and end with -1 as filling.
"""

import contextlib
import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from jaxsvm._backend.arrays import pick
from jaxsvm._backend.choice import ops
from jaxsvm._data.kernel_matrix import HEADROOM, KernelMatrix
from jaxsvm._data.spectrum import Spectrum, top_spectrum

# The entries of the blocks that are solved in one call.
SOLVED_CELLS = 2**21
# The error of a score of the rounded w, in roundings of ‖x‖·‖β‖. Its terms' errors cancel.
SCORE_NOISE = 0.25
# A product with more eigenvectors would cost as much as one with X.
MOST_SPECTRUM = 32
# On sparser rows, the steps that eigenvectors save cost less than they do.
FEWEST_ROW_ENTRIES = 128


class Gram:
    """K / unit for each lane. The attributes and methods mean what they do in `KernelMatrix`."""

    rows: Any
    unit: Any
    diagonal: Any
    noise: Any
    overflows: Any
    spectrum: Spectrum | None = None
    # `noise` allows for copies of a row.
    sketch = None
    semidefinite = np.ones(1, bool)
    # The attributes that lead with the lanes, unless they share them.
    _by_lane: tuple[str, ...] = ("rows", "diagonal", "noise")

    def lanes(self, index: Any) -> Self:
        if len(self.rows) == 1 or np.array_equal(index, np.arange(len(self.rows))):
            return self
        narrowed = copy.copy(self)
        vars(narrowed).pop("_layout", None)
        vars(narrowed).update(pick({name: getattr(self, name) for name in self._by_lane}, index))
        return narrowed

    def multiply(self, vectors: Any) -> Any:
        raise NotImplementedError

    def product(self, vectors: Any, careful: bool = False) -> Any:
        wide = self.multiply(vectors.astype(np.float64) if careful else vectors)
        return wide.astype(vectors.dtype, copy=False)

    def blocks(self, lanes: Any, places: Any) -> Any:
        """The square block at some `places` (lanes, size) among each listed lane's rows."""
        raise NotImplementedError

    def solve_blocks(self, chosen: Any, table: Any, refinements: int = 0) -> Any:
        counts, solved = chosen.sum(axis=1), np.zeros_like(table[:, :2])
        waiting = np.argsort(-counts)[: np.count_nonzero(counts)]
        while waiting.size:
            size = counts[waiting[0]]
            most = min(max(SOLVED_CELLS // size**2, 1), (2 * counts[waiting] >= size).sum())
            lanes, waiting = waiting[:most], waiting[most:]
            places = np.argsort(~chosen[lanes], axis=1, kind="stable")[:, :size]
            real = np.arange(size) < counts[lanes, None]
            own = table[lanes[:, None], :, places] * real[..., None]
            system = self.blocks(lanes, places) * (real[:, None] & real[..., None])
            system[:, np.arange(size), np.arange(size)] += np.where(real, own[..., 2], 1)
            found: Any = np.nan
            with contextlib.suppress(np.linalg.LinAlgError):
                found = np.linalg.solve(system, own[..., :2])
            solved[lanes[:, None], :, places] = found
        return solved

    def copies(self, row: Any) -> Any:
        chosen = (np.arange(self.rows.shape[1]) == row[:, None]).astype(self.unit.dtype)
        column = self.multiply(chosen)
        return (column == self.diagonal) & (column == (column * chosen).sum(axis=1)[:, None])


class Blocks(Gram):
    """Each lane's whole matrix, cut out of the K of all their rows. It suits a few rows each.

    If `rows` is stored by columns, so is everything else.
    """

    _by_lane = (*Gram._by_lane, "entries")

    def __init__(self, K: KernelMatrix, rows: Any) -> None:
        self.rows, self.unit, self.overflows, self.lowered = rows, K.unit, K.overflows, K.lowered
        whole = ops.whole(K.stored) / K.unit
        turn = np.transpose if rows.flags.fnc else np.asarray

        def own(values: Any) -> Any:
            return turn(values.take(turn(rows)))

        self.entries: Any = turn(whole.take(turn(rows[:, :, None] * len(whole) + rows[:, None])))
        self.diagonal = own(K.diagonal)
        # A lane's rows can be far more alike than all the rows are, and copies err alike.
        typical = (
            np.einsum("lij,lij->li", self.entries, self.entries)
            / ops.row_sum(self.diagonal)[:, None]
        )
        kind = (K.sketch[0].T > 0) @ (1 << np.arange(K.sketch.shape[1]))
        copies = np.sqrt(np.bincount(kind)[kind], dtype=whole.dtype)
        noise = np.fmax(own(K.noise[0, 0]), np.sqrt(typical)) * own(copies)
        self.noise = turn(np.stack([turn(noise), turn(own(K.noise[0, 1]))], axis=1))

    def multiply(self, vectors: Any) -> Any:
        if self.entries.flags.fnc:
            products = np.einsum("ijl,il->jl", self.entries.T, np.ascontiguousarray(vectors.T)).T
        else:
            products = (self.entries @ vectors[..., None])[..., 0]
        return products + ops.exact_sum(vectors)[:, None] if self.lowered else products

    def blocks(self, lanes: Any, places: Any) -> Any:
        lanes = np.minimum(lanes, len(self.rows) - 1)[:, None, None]
        return self.entries[lanes, places[..., None], places[:, None]] + self.lowered


def squared_lengths(X: Any) -> Any:
    """Those of the rows of a dense X, or of SciPy's."""
    return np.vecdot(X, X) if isinstance(X, np.ndarray) else (X * X).sum(axis=1)


class _OfFeatures(Gram):
    """XXᵀ, by a product with Xᵀ and one with X. X is dense, or SciPy's, with no column of ones."""

    def __init__(self, X: Any, rows: Any, squares: Any) -> None:
        self.X, self.rows = X, rows
        largest, own = HEADROOM * np.finfo(squares.dtype).max, squares.take(rows)
        self.unit = np.ldexp(np.ones(1, squares.dtype), np.frexp(own.mean())[1] - 1)
        self.overflows = ~((own.max() < largest) & (self.unit * largest > 1))
        self.diagonal = own / self.unit
        self.noise = np.stack([SCORE_NOISE * np.sqrt(self.diagonal), self.diagonal], axis=1)

    def blocks(self, lanes: Any, places: Any) -> Any:
        rows = self.rows[np.minimum(lanes, len(self.rows) - 1)[:, None], places]
        if isinstance(self.X, np.ndarray):
            return np.array([(x := self.X[own]) @ x.T for own in rows]) / self.unit
        return np.array([((x := self.X[own]) @ x.T).toarray() for own in rows]) / self.unit


class SharedRows(_OfFeatures):
    """Every lane has all the rows."""

    def __init__(self, X: Any, present: Any) -> None:
        super().__init__(X, np.arange(X.shape[0])[None], squared_lengths(X))
        if isinstance(X, np.ndarray) or X.nnz >= FEWEST_ROW_ENTRIES * X.shape[0]:
            self.spectrum = top_spectrum(self.multiply, present.astype(X.dtype), MOST_SPECTRUM)

    def multiply(self, vectors: Any) -> Any:
        if isinstance(self.X, np.ndarray):
            return (vectors @ self.X / self.unit) @ self.X.T
        return np.ascontiguousarray((self.X @ (self.X.T @ vectors.T)).T) / self.unit


class ClassRows(_OfFeatures):
    """Each lane has the dense rows of two classes. A class is read once for all of its lanes."""

    def __init__(self, X: Any, rows: Any, squares: Any, index: Any) -> None:
        super().__init__(X, rows, squares)
        self.index, self._members = index, dict[Any, Any]()

    @cached_property
    def _layout(self) -> list[tuple[int, Any, Any]]:
        """For each class, its lanes, and the flat places of its rows in them."""
        own = np.where(self.rows >= 0, self.index[self.rows], -1)
        lane, start = np.nonzero((np.diff(own, prepend=-1) != 0) & (own >= 0))
        label, sizes, layout = own[lane, start], np.bincount(self.index), []
        for one in np.unique(label).tolist():
            first = (lane * own.shape[1] + start)[label == one]
            layout.append((one, lane[label == one], first[:, None] + np.arange(sizes[one])))
        return layout

    def _rows_of(self, label: int, dtype: Any) -> Any:
        if (label, dtype) not in self._members:
            self._members[label, dtype] = self.X[self.index == label].astype(dtype, copy=False)
        return self._members[label, dtype]

    def multiply(self, vectors: Any) -> Any:
        w = np.zeros((len(vectors), self.X.shape[1]), vectors.dtype)
        for label, lanes, places in self._layout:
            w[lanes] += vectors.take(places) @ self._rows_of(label, w.dtype)
        w, products = w / self.unit, np.zeros(vectors.size, w.dtype)
        for label, lanes, places in self._layout:
            products[places] = (self._rows_of(label, w.dtype) @ w[lanes].T).T
        return products.reshape(vectors.shape)


class SparseRuns(_OfFeatures):
    """Each lane's sparse rows, with columns of their own, as one block-diagonal matrix."""

    @cached_property
    def _layout(self) -> tuple[Any, Any, Any]:
        """That matrix without the columns of one entry, its transpose, and what those add."""
        from scipy.sparse import csr_array

        real = self.rows.ravel() >= 0
        own = self.X[self.rows.ravel()[real]]
        row = np.repeat(np.flatnonzero(real), np.diff(own.indptr))
        # The lanes use few of X's columns between them.
        used = np.bincount(own.indices) > 0
        lane = row // self.rows.shape[1]
        column = lane * used.sum() + (np.cumsum(used) - 1)[own.indices]
        repeated = np.bincount(column) > 1
        shared = repeated[column]
        alone = np.bincount(row, own.data.astype(float) ** 2 * ~shared, real.size)
        starts = np.append(0, np.bincount(row[shared], minlength=real.size).cumsum())
        column = (np.cumsum(repeated, dtype=np.int32) - 1)[column[shared]]
        places = column.astype(np.int32), starts.astype(np.int32)
        joined = csr_array((own.data[shared], *places), (real.size, column.max(initial=0) + 1))
        return joined, joined.T, alone.astype(own.dtype)

    def multiply(self, vectors: Any) -> Any:
        (joined, transposed, alone), flat = self._layout, vectors.ravel()
        return (joined @ (transposed @ flat) + alone * flat).reshape(vectors.shape) / self.unit
