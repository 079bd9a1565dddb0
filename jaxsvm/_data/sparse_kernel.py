"""Kernels on sparse rows. The solvers see only each row's number, as with a precomputed kernel."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm import kernels
from jaxsvm._backend.choice import ops, xp
from jaxsvm._data.scaling import Scaling
from jaxsvm._data.sparse import SparseRows
from jaxsvm._data.sparse_pairs import CompiledPairs, ScipyPairs, to_csr
from jaxsvm.kernels import Kernel

# What each kernel is a function of: see `sparse_pairs`.
POWERS = {kernels.Polynomial: 0, kernels.Sigmoid: 0, kernels.Laplacian: 1, kernels.RBF: 2}


def takes_sparse(kernel: Kernel | None) -> bool:
    """Whether a kernel can work on sparse rows."""
    return kernel is not None and type(kernel) in POWERS and not kernel.own_axes


def _numbers(rows: Array) -> Array:
    return rows[:, 0].astype(xp.int32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class OfPairs(Kernel):
    """A kernel whose left rows hold its argument for every row of the basis, ready made.

    Attributes:
        kernel: One of `POWERS`. A row of the basis is its number, and its distance from zero.
    """

    kernel: Any

    needs_jax = False

    @property
    def stationary(self) -> bool:  # type: ignore[override]
        return self.kernel.stationary

    def _argument(self, A: Array, B: Array) -> Array:
        return xp.take(A, _numbers(B), axis=1, mode="clip")

    def between(self, A: Array, B: Array) -> Array:
        scaled = self.kernel.gamma * self._argument(A, B)
        return (
            ops.exp(-scaled) if self.stationary else self.kernel._outer(scaled + self.kernel.coef0)
        )

    def lowered(self, A: Array, B: Array, by_one: Array) -> Array:
        if not self.stationary:
            return self.between(A, B)
        return ops.exp(-self.kernel.gamma * self._argument(A, B), by_one)

    def is_near_one(self, sample: Array) -> Array:
        return xp.exp(-2 * self.kernel.gamma * sample[:, 1]).mean() > kernels.NEAR_ONE


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class OnSparseRows(OfPairs):
    """A kernel of two row numbers, which looks the rows up in `pairs`."""

    pairs: Any

    def _argument(self, A: Array, B: Array) -> Array:
        if len(A) > len(B):
            return self._argument(B, A).T
        found = self.pairs.among(POWERS[type(self.kernel)], _numbers(A), _numbers(B))
        return found.astype(A.dtype, copy=False)

    def diagonal(self, rows: Array, basis: Array) -> Array:
        squares = self.pairs.squares()[_numbers(rows)].astype(rows.dtype)
        return self.kernel._outer(self.kernel.gamma * squares + self.kernel.coef0)

    def gamma_slope(self, A: Array, B: Array) -> Array:
        """The slope of a stationary kernel in the logarithm of gamma."""
        exponent = -self.kernel.gamma * self._argument(A, B)
        return exponent * xp.exp(exponent)

    def is_near_one(self, sample: Array) -> Array:
        if not self.stationary:
            return xp.asarray(False)
        return self.between(sample, sample).mean() > kernels.NEAR_ONE

    def rounding(self, rows: Array) -> Any:
        if not self.stationary:
            return self.kernel.rounding(rows)
        # A compiled distance is a difference of terms as large as the rows, in their own precision.
        return 1 + self.kernel.gamma * self.pairs.own[_numbers(rows)] if ops.compiled else 1.0

    def is_semidefinite(self) -> Any:
        return self.kernel.is_semidefinite()


def on_sparse_rows(
    kernel: Any, rows: SparseRows, numbers: Array, scaling: Scaling | None
) -> tuple[Kernel, Any]:
    """The kernel for some `rows`, listed by their `numbers` (m, 1), and the X to give it."""
    power = POWERS[type(kernel)]
    terms: tuple[Any, Any] = None, None
    if scaling is not None:
        terms = scaling.centre[:-1], scaling.square[:-1] ** -0.5
    if ops.compiled:
        return OnSparseRows(kernel, CompiledPairs.of(power, rows, *terms)), numbers
    distinct, place = np.unique(_numbers(numbers), return_inverse=True)
    pairs = ScipyPairs(power, to_csr(rows, distinct), *terms)
    return OnSparseRows(kernel, pairs), place[:, None].astype(numbers.dtype)
