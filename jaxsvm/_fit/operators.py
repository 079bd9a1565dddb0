"""Build the X or K that some lanes share."""

from typing import Any

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.shards import Whole
from jaxsvm._data.dataset import Dataset, sample_rows
from jaxsvm._data.dense import DenseFeatures
from jaxsvm._data.kernel_matrix import KernelMatrix
from jaxsvm._data.row_space import RowSpace
from jaxsvm._data.scipy_sparse import ScipyFeatures
from jaxsvm._data.sparse import SparseFeatures, SparseRows
from jaxsvm._fit.terms import Matrix


def _own_rows(data: Dataset, matrix: Matrix) -> tuple[Any, Array, Array]:
    """The rows of a matrix, or None for all; which of them have weight; and a sample of those."""
    if matrix.rows is None:
        return None, data.weight > 0, data.sample
    rows = xp.where(matrix.rows >= 0, matrix.rows, matrix.rows[0])
    present = (matrix.rows >= 0) & (data.weight[rows] > 0)
    return rows, present, sample_rows(present, present)


def linear_operators(data: Dataset, matrix: Matrix, shards: Whole, wide: bool) -> tuple[Any, Any]:
    """X, and its `RowSpace` if it is wide."""
    rows, present, sample = _own_rows(data, matrix)
    if isinstance(data.X, SparseRows):
        return (SparseFeatures if ops.compiled else ScipyFeatures).of(data.X, present), None
    X, reduced = data.X if rows is None else data.X[rows], None
    if wide:
        penalty = xp.ones_like(X[0]) if matrix.scaling is None else matrix.scaling.square
        reduced = RowSpace.spanning(X, sample, penalty)
    return DenseFeatures.of(X, sample, shards), reduced


def kernel_operator(data: Dataset, matrix: Matrix, fits: int) -> KernelMatrix:
    """K, which this many fits will read."""
    assert matrix.kernel is not None
    rows, present, sample = _own_rows(data, matrix)
    if rows is None:
        # The padding repeats a real row, because a user's kernel may be undefined at zero.
        rows = xp.where(xp.arange(present.size) < data.size, xp.arange(present.size), 0)
    X = data.X[rows, :-1]
    if matrix.scaling is None:
        basis = matrix.kernel.basis(whole := data.X[:, :-1])
        basis = X if basis is whole else xp.asarray(basis)[rows]
    else:
        X = basis = (X - matrix.scaling.centre[:-1]) / xp.sqrt(matrix.scaling.square[:-1])
    return KernelMatrix.of(matrix.kernel, X, basis, sample, present, fits)
