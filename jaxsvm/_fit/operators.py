"""Build the X or K that some lanes share."""

from typing import Any

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import to_host
from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.compiling import run
from jaxsvm._backend.host import NUMPY
from jaxsvm._data.dataset import Dataset, sample_rows
from jaxsvm._data.dense import DenseFeatures
from jaxsvm._data.gram import SharedRows
from jaxsvm._data.kernel_matrix import KernelMatrix
from jaxsvm._data.row_space import RowSpace
from jaxsvm._data.scaling import Scaling
from jaxsvm._data.scipy_sparse import ScipyFeatures
from jaxsvm._data.sparse import SparseFeatures, SparseRows
from jaxsvm._data.sparse_input import is_sparse
from jaxsvm._data.sparse_kernel import on_sparse_rows
from jaxsvm._data.sparse_pairs import to_csr
from jaxsvm._fit.plan import Plan
from jaxsvm._fit.terms import Matrix
from jaxsvm._solvers.kernel.ascent import Ascent
from jaxsvm.kernels import Kernel

# The rows from which the conditioning of K is judged.
PROBED_ROWS = 256


def _own_rows(data: Dataset, matrix: Matrix) -> tuple[Any, Array, Array]:
    """The rows of a matrix, or None for all; which of them have weight; and a sample of those."""
    if matrix.rows is None:
        return None, data.weight > 0, data.sample
    rows = xp.where(matrix.rows >= 0, matrix.rows, matrix.rows[0])
    present = (matrix.rows >= 0) & (data.weight[rows] > 0)
    return rows, present, sample_rows(present, present)


def _linear_operators(data: Dataset, matrix: Matrix, plan: Plan) -> tuple[Any, Any]:
    """X, and its `RowSpace` if it is wide."""
    rows, present, sample = _own_rows(data, matrix)
    if isinstance(data.X, SparseRows):
        return (SparseFeatures if ops.compiled else ScipyFeatures).of(data.X, present), None
    X, reduced = data.X if rows is None else data.X[rows], None
    if plan.wide:
        penalty = xp.ones_like(X[0]) if matrix.scaling is None else matrix.scaling.square
        reduced = RowSpace.spanning(X, sample, penalty)
    return DenseFeatures.of(X, sample, plan.shards), reduced


def kernel_operator(
    data: Dataset, matrix: Matrix, stores: bool, sums_to_zero: bool = True
) -> KernelMatrix:
    """K, which is kept in memory if it `stores`."""
    assert matrix.kernel is not None
    rows, present, sample = _own_rows(data, matrix)
    if rows is None:
        # The padding repeats a real row, because a user's kernel may be undefined at zero.
        rows = xp.where(xp.arange(present.size) < data.size, xp.arange(present.size), 0)
    X, kernel = data.X[rows, :-1], matrix.kernel
    if data.sparse_rows is not None:
        kernel, X = on_sparse_rows(kernel, data.sparse_rows, X, matrix.scaling)
        basis = X
    elif matrix.scaling is None:
        basis = kernel.basis(whole := data.X[:, :-1])
        basis = X if basis is whole else xp.asarray(basis)[rows]
    else:
        X = basis = (X - matrix.scaling.centre[:-1]) / xp.sqrt(matrix.scaling.square[:-1])
    return KernelMatrix.of(kernel, X, basis, sample, present, stores, sums_to_zero)


def operators_of(data: Dataset, matrix: Matrix, plan: Plan) -> Any:
    """What the plan's solver reads."""
    if matrix.kernel is None:
        return _linear_operators(data, matrix, plan)
    K = kernel_operator(data, matrix, plan.stores, plan.form.intercept)
    return K.for_ascent(_own_rows(data, matrix)[1]) if isinstance(plan.solver, Ascent) else K


def plain_features(data: Dataset, matrix: Matrix) -> Any:
    """The matrix's rows, unscaled and without the ones. They are SciPy's if they are sparse."""
    if isinstance(data.X, SparseRows):
        return to_csr(data.X, np.arange(data.X.shape[0]))
    return data.X[:, :-1] if matrix.rows is None else data.X[_own_rows(data, matrix)[0], :-1]


def deviations(matrix: Matrix) -> Any:
    """What scaling divides each of the `plain_features` by, or None."""
    return matrix.scaling and xp.sqrt(matrix.scaling.square[:-1])


def gram_operator(X: Any, data: Dataset, matrix: Matrix, plan: Plan) -> Any:
    """XXᵀ for the `plain_features`, which is formed only if it is the smaller."""
    _, present, sample = _own_rows(data, matrix)
    if plan.wide:
        return KernelMatrix.of_features(X, sample, present, deviations(matrix)).for_ascent(present)
    return SharedRows(X, present)


def pull_of(X: Any, dual: Array) -> Array:
    """Xᵀβ for the `plain_features`, and β (lanes, steps, n)."""
    flat = dual.reshape(-1, dual.shape[-1])
    if is_sparse(X):
        pull = (X.T @ flat.T.astype(float)).T.astype(dual.dtype)
    else:
        pull = ops.careful_product(flat, X)
    return pull.reshape(*dual.shape[:2], -1)


def evenness(data: Dataset, kernel: Kernel, scaling: Scaling | None) -> float:
    """A row's squared distance to its nearest neighbour in feature space, over the mean distance.

    Near 1, K is well conditioned and most support vectors are free. NumPy estimates it on a sample.
    """
    present = np.flatnonzero(to_host(data.weight))
    rows = present[:: -(-present.size // PROBED_ROWS)]

    def measure(data: Dataset, matrix: Matrix) -> Any:
        K = ops.whole(kernel_operator(data, matrix, True).stored)
        distances = K.diagonal() + K.diagonal()[:, None] - 2 * K
        return np.median(np.partition(distances, 1)[:, 1]) / distances.mean()

    return run(NUMPY, measure, data, Matrix(kernel, rows, scaling))
