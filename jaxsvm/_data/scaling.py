"""Feature scaling, learnt from the rows that have weight.

Dividing a feature by s and penalising w² is the same as leaving it alone and penalising s²w², so
linear models on folds with different scales still share X.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.shards import WHOLE, Whole
from jaxsvm._data.sparse import SparseRows

SCALES = (None, "standard", "minmax")
# Their forms that only divide, for a model that a shift of X would change.
WITHOUT_SHIFT = {None: None, "standard": "deviation", "minmax": "largest"}
# The squared scale of a feature that is constant in the training rows, which takes it out.
FROZEN = 1e20
# Rows without weight are clipped to this many units, which keeps their squares finite.
MOST_UNITS = 1e12
# An X of more numbers than this is read in blocks, so that no working copy is as large.
MOST_CELLS_AT_ONCE, MOST_BLOCKS = 2**20, 32


class Scaling(NamedTuple):
    """A scaled feature is (x / unit - centre) / √square. Each field is (..., d)."""

    centre: Array
    square: Array
    unit: Array


def _by_blocks(function: Callable[[Array, Array], Any], X: Array, per_row: Array) -> Any:
    """`function` of blocks of rows, with its results stacked."""
    # The stacked results are then no larger than about one block.
    most = min(1 << (len(X).bit_length() - 1) // 2, MOST_BLOCKS)
    blocks = math.gcd(len(X), most) if X.size > MOST_CELLS_AT_ONCE else 1
    stacked = X.reshape(blocks, -1, X.shape[1]), per_row.reshape(blocks, -1)
    return ops.map(lambda block: function(*block), stacked)


def _extremes(X: Any, weight: Array, shards: Whole) -> tuple[Array, Array]:
    if isinstance(X, SparseRows):
        return X.extremes(weight)

    def largest(X: Array, weight: Array) -> list[Array]:
        return [xp.where(weight[:, None] > 0, side, -xp.inf).max(axis=0) for side in (-X, X)]

    sides = _by_blocks(largest, X, shards.own(weight, len(X)))
    least, most = (shards.max(side.max(axis=0)) for side in sides)
    return -least, most


def to_unit_range(X: Any, weight: Array, shards: Whole = WHOLE) -> tuple[Any, Array]:
    """Divide each column exactly, by a power of two, so that no variance under- or overflows.

    NumPy overwrites X.
    """
    least, most = _extremes(*ops.constant((X, weight)), shards)
    unit = xp.ldexp(xp.ones_like(most), xp.frexp(xp.maximum(-least, most))[1] - 1)
    if isinstance(X, SparseRows):
        return X.divided(unit, MOST_UNITS), unit

    def divide(X: Array) -> Array:
        return xp.where(xp.isfinite(X), xp.clip(X / unit, -MOST_UNITS, MOST_UNITS), X)

    if ops.compiled:
        return divide(X), unit
    for block in xp.array_split(X, min(1 + X.size // MOST_CELLS_AT_ONCE, len(X))):
        block[:] = divide(block)
    return X, unit


def _moments(X: Any, weight: Array, shards: Whole = WHOLE) -> tuple[Array, Array]:
    if isinstance(X, SparseRows):
        return X.moments(weight)
    share = shards.own(weight / weight.sum(), len(X))

    def average(deviation: Callable[[Array], list[Array]]) -> list[Array]:
        sums = _by_blocks(
            lambda X, share: [ops.einsum("n,nd->d", share, one) for one in deviation(X)], X, share
        )
        return [shards.sum(values.sum(axis=0)) for values in sums]

    (mean,) = average(lambda X: [X])
    error, mean_square = average(lambda X: [X - mean, (X - mean) ** 2])
    variance = mean_square - error**2
    # In a constant column the deviation is nothing but the first mean's rounding error.
    return mean, xp.where(variance > 1e-2 * mean_square, variance, 0)


def learn_scaling(scale: str, X: Any, unit: Array, weight: Array, shards: Whole = WHOLE) -> Scaling:
    """The scaling of rows that have been divided by `unit`."""
    if scale in ("standard", "deviation"):
        centre, square = _moments(X, weight, shards)
    else:
        least, most = _extremes(X, weight, shards)
        centre, square = (most + least) / 2, ((most - least) / 2) ** 2
        square = square if scale == "minmax" else xp.maximum(-least, most) ** 2
    if scale not in SCALES:
        # A constant feature may be standing in for the intercept, so it becomes ±1.
        centre, square = xp.zeros_like(centre), xp.where(square > 0, square, centre**2)
    return Scaling(centre, xp.where(square > 0, square, FROZEN), unit)


def usual_gamma(X: Any, weight: Array, origin: Array, scale: str | None) -> Array:
    """1 / (features × the variance of all scaled entries), from [X - origin, 1]."""
    features = slice(X.shape[1] - 1)
    X, unit = to_unit_range(X if isinstance(X, SparseRows) else X[:, features].copy(), weight)
    mean, variance = _moments(X, weight)
    if scale is None:
        mean, variance = mean * unit + (origin[0] - origin[0, 0]), variance * unit**2
    else:
        centre, square, _ = learn_scaling(scale, X, unit, weight)
        mean, variance = (mean - centre) / xp.sqrt(square), variance / square
    total = (variance[features] + (mean[features] - mean[features].mean()) ** 2).sum()
    return xp.where(total == 0, 1, 1 / total)


def sparse_gamma(X: Any, weight: Any) -> Any:
    """`usual_gamma` with no scaling, for a SciPy matrix so empty that no digits cancel."""
    X, share = X.astype(float), weight[: X.shape[0]] / weight.sum()
    total = share @ (X * X).sum(axis=1) - (share @ X.sum(axis=1)) ** 2 / X.shape[1]
    return ((total + (total == 0)) ** -1).astype(weight.dtype)
