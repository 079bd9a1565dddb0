"""The NumPy backend, which runs the same source at once, on its true shapes, with no compiler."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any, ClassVar, TypeVar

import jax
import numpy as np

from jaxsvm._backend import host_lapack
from jaxsvm._backend.row_cache import RowCache
from jaxsvm._backend.xla import Backend

T = TypeVar("T")

# The entries of X that are widened at a time, which then stay in cache.
WIDENED_CELLS = 2**16
# From this size on, masking is quicker than choosing.
MASKED_CELLS = 2048
# The entries of K that are gathered at a time, likewise.
CACHED_CELLS = 2**17
# The entries of a large matrix that are copied at a time, and the most columns among them.
COPIED_CELLS, COPIED_SIDE = 2**19, 2048
# The rows of K that are added in the working precision, as a compiled program does.
SUMMED_ROWS = 16


def _same(value: T) -> T:
    return value


def _blocks(count: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, count, size)]


def _stack(trees: list[T]) -> T:
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)


def _unstack(tree: Any) -> list[Any]:
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, entry) for entry in zip(*leaves, strict=True)]


def _flat_index(index: Any, shape: tuple[int, ...]) -> Any:
    """An index along the last axis as one into the flat array, which NumPy follows far quicker."""
    if len(shape) == 1:
        return index
    return index + np.arange(0, math.prod(shape), shape[-1]).reshape(*shape[:-1], 1)


@cache
def _plan_product(subscripts: str) -> tuple[Any, ...]:
    """The orders of the axes that turn a product into `matmul`, and how many of each kind."""
    a, b, result = subscripts.replace("->", ",").split(",")
    batch, summed = ([i for i in a if i in b and (i in result) == kept] for kept in (True, False))
    left, right = [i for i in a if i not in b], [i for i in b if i not in a]
    return (
        [a.index(i) for i in batch + left + summed],
        [b.index(i) for i in batch + summed + right],
        [(batch + left + right).index(i) for i in result],
        len(batch),
        len(summed),
    )


def _where(condition: Any, a: Any, b: Any) -> Any:
    if type(a) in (int, float) and type(b) in (int, float):
        # In 64 bits, two plain numbers would widen every float32 that they met.
        whole = np.int16 if max(abs(a), abs(b)) < 2**15 else np.int32
        a = (whole if type(a) is type(b) is int else np.float32)(a)
    elif (
        type(b) is int and not b and getattr(a, "size", 0) >= MASKED_CELLS and a.dtype == np.float32
    ):
        # `where` branches on every entry. Multiplying the bits does not, and clears NaN too.
        return (a.view(np.int32) * condition).view(np.float32)
    return np.where(condition, a, b)


def _clip(values: Any, least: Any, most: Any) -> Any:
    return np.minimum(np.maximum(values, least), most)


def _nan_to_num(values: Any, posinf: float | None = None) -> Any:
    return values if np.isfinite(values).all() else np.nan_to_num(values, posinf=posinf)


# NumPy, with JAX's types where they differ, and without the Python around some of its functions.
_QUICKER = {"where": _where, "clip": _clip, "nan_to_num": _nan_to_num}
_NAMESPACE = SimpleNamespace(**vars(np) | _QUICKER)


@dataclass(frozen=True)
class NumPyBackend(Backend):
    """Each method means what it does in `Backend`."""

    xp: ClassVar[Any] = _NAMESPACE
    compiled: ClassVar[bool] = False

    padded_rows = constant = barrier = recomputed = batch_max = staticmethod(_same)  # type: ignore[assignment]

    def while_loop(self, goes_on: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
        while goes_on(state):
            state = step(state)
        return state

    def fori_loop(self, start: Any, stop: Any, step: Any, state: T, **_: Any) -> T:
        for index in range(start, stop):
            state = step(index, state)
        return state

    def scan(self, step: Callable[[T, Any], Any], state: T, stacked: Any) -> tuple[T, Any]:
        results = []
        for entry in _unstack(stacked):
            state, result = step(state, entry)
            results.append(result)
        return state, _stack(results)

    def sigmoid(self, x: Any) -> Any:
        return 1 / (1 + np.exp(-x))

    def map(self, function: Callable[[Any], T], stacked: Any) -> T:
        return _stack([*map(function, _unstack(stacked))])

    def map_lanes(self, function: Callable[..., T], *arrays: Any) -> T:
        results: list[Any] = [*map(function, *arrays)]
        return np.array(results) if type(results[0]) is np.ndarray else _stack(results)  # type: ignore[return-value]

    vectorize = map_lanes

    def cond(self, taken: Any, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
        return then() if taken else otherwise()

    def unless_idle(self, lanes: Any, work: Callable[[], T], idle: T) -> T:
        return work() if np.count_nonzero(lanes) else idle

    def select(self, lanes: Any, chosen: T, other: T) -> T:
        if (count := np.count_nonzero(lanes)) == lanes.size:
            return chosen
        return super().select(lanes, chosen, other) if count else other

    def set(self, array: Any, index: Any, value: Any) -> Any:
        array = array.copy("K")
        array[index] = value
        return array

    def add(self, array: Any, index: Any, value: Any) -> Any:
        array = array.copy()
        np.add.at(array, index, value)
        return array

    def take(self, array: Any, *index: Any) -> Any:
        return array[index]

    def einsum(self, subscripts: str, a: Any, b: Any) -> Any:
        a_order, b_order, order, batch, summed = _plan_product(subscripts)
        a, b = a.transpose(a_order), b.transpose(b_order)
        if summed == 1 and a.ndim == b.ndim == batch + 2:
            return (a @ b).transpose(order)
        kept, size = a.shape[: a.ndim - summed], math.prod(b.shape[batch : batch + summed])
        product = a.reshape(*kept[:batch], -1, size) @ b.reshape(*kept[:batch], size, -1)
        return product.reshape(kept + b.shape[batch + summed :]).transpose(order)

    rough_einsum = einsum

    def inner(self, a: Any, b: Any) -> Any:
        return np.einsum("...n,...n->...", a, b) if a.flags.fnc else np.vecdot(a, b)

    def row_sum(self, values: Any) -> Any:
        return np.add.reduce(values, -1)

    def exact_sum(self, values: Any) -> Any:
        if values.dtype == np.float64:
            return super().exact_sum(values)
        return np.add.reduce(values, -1, np.float64).astype(values.dtype)

    def class_sums(self, index: Any, weight: Any, classes: int) -> Any:
        return np.bincount(index, weight, classes).astype(weight.dtype)

    def exp(self, x: Any, less_one: Any = False) -> Any:
        return (np.expm1 if less_one else np.exp)(x, out=x)

    def exact_product(self, vectors: Any, X: Any, needed: Any) -> tuple[Any, Any, Any]:
        # A product of two float32 is exact in float64.
        wide = np.float64 if X.dtype == np.float32 else np.longdouble
        total = np.zeros((len(vectors), X.shape[1]), wide)
        reach = np.zeros(total.shape, X.dtype)
        for lane in np.flatnonzero(needed).tolist():

            def add(_: None, rows: Any, weight: Any, lane: int = lane) -> None:
                x = X.take(rows, 0)
                total[lane] += weight.astype(wide) @ x.astype(wide)
                reach[lane] = np.maximum(reach[lane], abs(x).max(axis=0))

            self.fold_rows(vectors[lane], max(WIDENED_CELLS // X.shape[1], 1), add, None)
        value = total.astype(X.dtype)
        return value, (total - value).astype(X.dtype), reach

    def stored_matrix(self, rows_of: Callable[[Any], Any], side: int) -> Any:
        return RowCache(rows_of, side)

    def whole(self, matrix: Any) -> Any:
        return matrix.whole()

    def gram(self, X: Any, unit: Any = None) -> Any:
        total = np.zeros((len(X), len(X)))
        for columns in _blocks(X.shape[1], max(COPIED_CELLS // len(X), len(X))):
            block = X[:, columns] if unit is None else X[:, columns] / unit[columns]
            total += block @ block.T
        return total.astype(X.dtype)

    def careful_product(self, vectors: Any, matrix: Any) -> Any:
        result, wide = (
            np.empty((len(vectors), matrix.shape[1]), vectors.dtype),
            vectors.astype(float),
        )
        for columns in _blocks(matrix.shape[1], COPIED_SIDE):
            rows = _blocks(len(matrix), COPIED_CELLS // COPIED_SIDE)
            result[:, columns] = sum(
                wide[:, own] @ matrix[own, columns].astype(float) for own in rows
            )
        return result

    def add_rows(self, matrix: Any, rows: Any, weight: Any) -> Any:
        tile, runs = self.take(matrix, rows), rows.size // SUMMED_ROWS
        if runs < 2:
            return weight @ tile
        # BLAS adds rows one after another, so longer runs would gather too much rounding.
        whole = runs * SUMMED_ROWS
        spaced = tile[:whole].reshape(SUMMED_ROWS, runs, -1).swapaxes(0, 1)
        sums = np.ascontiguousarray(weight[:whole].reshape(SUMMED_ROWS, runs).T)[:, None] @ spaced
        return np.add.reduce(sums[:, 0], 0, np.float64) + weight[whole:] @ tile[whole:]

    def sum_rows(self, weight: Any, size: int, term: Callable[[Any, Any], Any]) -> Any:
        (listed,) = (weight != 0).nonzero()
        blocks = -(-listed.size // max(size, CACHED_CELLS // weight.size))
        if blocks == 1:
            return term(listed, weight[listed]).astype(weight.dtype, copy=False)
        total = np.zeros(weight.shape)
        for block in range(blocks):
            total += term(rows := listed[block::blocks], weight[rows])
        return total.astype(weight.dtype)

    def square_system(self, block: Any, diagonal: Any, real: Any) -> Any:
        block = np.ascontiguousarray(block)
        block.ravel()[:: len(block) + 1] += diagonal
        return block

    def fold_rows(
        self,
        weight: Any,
        size: int,
        add: Callable[[T, Any, Any], T],
        total: T,
        *,
        interleave: bool = False,
    ) -> T:
        (listed,) = (weight != 0 if weight.ndim == 1 else weight.any(axis=0)).nonzero()
        blocks = -(-listed.size // size)
        for block in range(blocks):
            rows = listed[block::blocks] if interleave else listed[block * size :][:size]
            total = add(total, rows, weight.take(rows, -1))
        return total

    def on_rows(
        self, chosen: Any, sizes: Sequence[int], function: Callable[[Any, Any], Any]
    ) -> Any:
        rows = chosen.nonzero()[0][: sizes[-1]]
        found = function(rows, True)
        result = np.zeros((len(found), chosen.size), found.dtype)
        result[:, rows] = found
        return result

    def prefix_sum(self, values: Any) -> Any:
        if values.dtype == bool:
            return values.astype(np.int32).cumsum(-1, np.int32)
        return values.astype(np.float64).cumsum(-1).astype(values.dtype)

    def running_max(self, values: Any) -> Any:
        return np.maximum.accumulate(values, -1)

    def after_zero(self, values: Any) -> Any:
        return np.concatenate([np.zeros((*values.shape[:-1], 1), values.dtype), values], -1)

    def take_along(self, values: Any, index: Any) -> Any:
        return values.take(_flat_index(index, values.shape))

    def put_along(self, values: Any, index: Any, size: int) -> Any:
        result = np.zeros((*np.broadcast(values, index).shape[:-1], size), values.dtype)
        result.ravel()[_flat_index(index, result.shape)] = values
        return result

    def next_set(self, mask: Any) -> Any:
        size = mask.shape[-1]
        places = np.where(mask, np.arange(size, dtype=np.int32), size)
        if not mask.all():
            np.minimum.accumulate(places[..., ::-1], -1, out=places[..., ::-1])
        return places

    def special(self) -> Any:
        from scipy import special

        return special

    def cholesky(self, matrix: Any, *, between_products: bool = False) -> Any:
        return host_lapack.cholesky(matrix)

    def solve_triangular(self, factor: Any, right: Any, *, transpose: bool) -> Any:
        if factor.ndim > 2:
            pairs = zip(factor, right, strict=True)
            return np.array([self.solve_triangular(*one, transpose=transpose) for one in pairs])
        return host_lapack.solve_triangular(factor, right, transpose)

    def solve_symmetric(self, matrix: Any, right: Any) -> Any:
        return np.linalg.solve(matrix, right[..., None])[..., 0]

    def eigh(self, matrix: Any) -> tuple[Any, Any]:
        return np.linalg.eigh(np.nan_to_num(matrix, posinf=0, neginf=0))

    def qr(self, matrix: Any) -> tuple[Any, Any]:
        from scipy.linalg import qr

        return qr(matrix, mode="economic", check_finite=False)


# Each operation makes a pass of its own, and costs microseconds of Python, so blocks are larger.
NUMPY = NumPyBackend("numpy", False, 4096, (32, 32), 128, 1024, 2**17)
