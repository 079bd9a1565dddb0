"""Training data in the form that the solvers take: centred, narrowed and padded."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import (
    ArrayLike,
    aligned_zeros,
    as_array,
    as_constant,
    at_run_time,
    is_traced,
    loses_digits,
    namespace,
    on_host,
    pick,
    to_host,
)
from jaxsvm._backend.compiling import run, run_small
from jaxsvm._backend.float_pairs import to_pair
from jaxsvm._backend.host import NUMPY
from jaxsvm._backend.memory import require_room
from jaxsvm._backend.shards import WHOLE, RowShards, Whole, row_axes
from jaxsvm._backend.xla import batch_max, padded_rows
from jaxsvm._data.dense import SAMPLED_CELLS
from jaxsvm._data.scaling import to_unit_range
from jaxsvm._data.sparse import SparseRows
from jaxsvm._data.sparse_input import as_sparse, centred_sparse, in_chunks, is_sparse, to_dense
from jaxsvm._data.sparse_pairs import first_copies
from jaxsvm._inputs.checks import OutOfRangeError, Validity, as_numbers, is_numeric, require

# Rows that place the origin and estimate each column's size. Odd, so that a median is a value of
# the data, and subtracting it leaves integers exact and a column that is mostly zero unchanged.
SAMPLE_ROWS, MEDIAN_ROWS = 127, 3**4
# Fills up a list of rows.
NO_ROW = np.iinfo(np.int32).max
# A weight towers over the others from this multiple of the largest tenth's least.
TOWERING = 100
# Predictions are kept in float64 once the targets' centre is this many times their spread, or this
# many times 1,000, where float32's spacing nears the default epsilon.
FAR_TARGETS = 1000
# Up to this many numbers, a working copy of X is of no concern.
MOST_COPIED_CELLS = 2**24
# A score seldom exceeds this many times C, even where the targets do.
REACH_PER_C = 16
# Shifting a sparse column costs a copy of X, and pays where it lies this many spreads from zero.
FAR_SPREADS = 4


class Dataset(NamedTuple):
    """Rows past the user's have no weight.

    Attributes:
        X: (rows, d + 1), relative to the origin and over `unit`, and then a column of ones. It is
            an array, which may be spread over devices with padding on each, or `SparseRows`.
        y: (rows,), each row's class as an index, or its centred target over `y_unit`.
        weight: (rows,).
        sample: The indices of a few rows that have weight.
        size: The number of the user's rows.
        y_unit: A power of two.
        unit: (d + 1,), powers of two, if X is to be scaled, or else None.
        weight_cap: The weight above which a row towers over the others, or None if none does.
        table: (k, rows), what `y` would be for each column of a two-dimensional y, or None. `y`
            then only says which rows are alike, for drawing folds.
        table_unit: (k,), what `y_unit` would be for each. `y_unit` is then 1.
        sparse_rows: The rows of a kernel's sparse X, or None. `X` then holds only their numbers.
    """

    X: Any
    y: Array
    weight: Array
    sample: Array
    size: Any
    y_unit: Any
    unit: Any = None
    weight_cap: Any = None
    table: Any = None
    table_unit: Any = None
    sparse_rows: SparseRows | None = None

    def is_portable(self, shards: Whole) -> bool:
        """Whether NumPy can work on X."""
        return shards is WHOLE and not isinstance(self.X, SparseRows)

    def centred_rows(self, count: int) -> Any:
        """The first rows of a dense X, or all of the `sparse_rows`, relative to the origin."""
        if (held := self.sparse_rows) is not None:
            unit = 1 if self.unit is None else pick(self.unit, held.index)
            return replace(held, value=to_host(held.value) * unit)
        rows = as_array(self.X)[:count, :-1]
        return rows if self.unit is None else rows * self.unit[:-1]

    def by_row_number(self, X: Any) -> "Dataset":
        """The data set of a sparse X as a kernel takes it. Equal rows share a number."""
        numbers = centre(first_copies(X)[:, None], np.zeros((2, 1), self.X.dtype))
        return self._replace(X=numbers, sparse_rows=self.X)


def as_matrix(X: ArrayLike) -> Any:
    """X as an (n, d) array of numbers. One that is sparse, or spread by rows, stays so."""
    if not (is_sparse(X) or row_axes(X)):
        X = as_numbers("X", X)
    elif not is_numeric(X):
        raise ValueError(f"X must hold real numbers, not {X.dtype}")
    if X.ndim != 2:
        hint = ": for a single feature, pass X.reshape(-1, 1)" if X.ndim == 1 else ""
        raise ValueError(f"X must have shape (rows, features), not {X.shape}{hint}")
    if X.shape[1] == 0:
        raise ValueError("X has no features")
    return as_sparse(X) if is_sparse(X) else X


def as_dense_matrix(X: ArrayLike) -> Any:
    """X as a dense array in one place."""
    X = as_matrix(X)
    return to_dense(X, "pass fewer rows at a time") if is_sparse(X) else as_array(X)


def require_finite(X: Any, dtype: np.dtype, where: str = "") -> None:
    """Name the first entry of a concrete X that is no finite number in the working precision."""
    if is_traced(X):
        return
    X, largest = X if is_sparse(X) else np.asarray(as_array(X)), float(np.finfo(dtype).max) / 2
    values = X.data if is_sparse(X) else X
    if values.size and not -largest <= float(values.min()) <= float(values.max()) <= largest:
        place = np.argmax(~(np.abs(values) <= np.float64(largest)))
        row, column = (
            (at[place] for at in X.tocoo().coords) if is_sparse(X) else divmod(place, X.shape[1])
        )
        value = X[row, column]
        cause = f"too large for {dtype}" if np.isfinite(value) else "not finite"
        fault = OutOfRangeError if np.isfinite(value) else ValueError
        raise fault(f"{where}X[{row}, {column}] is {value}, which is {cause}")


def sample_rows(X: Any, weight: Any, places: Any = 0.5) -> Any:
    """The indices of the rows at these `places` in equal stretches of those that have weight."""
    spacing = (np.arange(SAMPLE_ROWS) + places) / SAMPLE_ROWS
    if weight is None:
        return (spacing * X.shape[0]).astype(np.int32)
    present = weight > 0
    if is_traced(present):
        # A vmap that shares X takes the union of its rows, so that X is centred only once.
        present = batch_max(present, as_constant(jax.tree.leaves(X)[0]) if is_traced(X) else 0)
    xp = namespace(present)
    count = xp.cumsum(present)
    rows = xp.searchsorted(count, (spacing * count[-1]).astype(np.int32), side="right")
    return xp.minimum(rows, X.shape[0] - 1).astype(np.int32)


def _readable(sample: Any, values: Any) -> Any:
    """`sample`, unless it is traced and the values are on the host, which keeps their digits."""
    return sample if on_host(sample) or not on_host(values) else sample_rows(values, None)


def _rough_median(sample: Any) -> Any:
    """A value near the median of each column of the sampled rows."""
    xp = namespace(sample)
    # Medians of three, taken repeatedly, are as robust as is needed, and XLA sorts slowly.
    values = sample[np.arange(MEDIAN_ROWS) * (SAMPLE_ROWS - 1) // (MEDIAN_ROWS - 1)]
    while len(values) > 1:
        a, b, c = values.reshape(3, len(values) // 3, values.shape[1])
        values = xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c))
    return values[0]


def _find_origin(sample: Any, dtype: np.dtype) -> Any:
    """The `_rough_median` as (2, d): a head, and the tail that `dtype` drops."""
    return namespace(sample).stack(to_pair(_rough_median(as_constant(sample)), dtype))


def _centre_sparse(X: Any, sample: Any, dtype: np.dtype, centred: bool) -> tuple[SparseRows, Any]:
    """Only columns that are mostly filled, and far from zero, are shifted."""
    origin = np.zeros((2, X.shape[1]), dtype)
    if centred and not is_traced(X):
        sampled = X[np.asarray(_readable(sample, X))]
        full = np.flatnonzero(2 * np.bincount(sampled.indices) > SAMPLE_ROWS)
        values = sampled[:, full].toarray().astype(np.float64)
        middle = _rough_median(values)
        far = np.abs(middle) > FAR_SPREADS * _rough_median(np.abs(values - middle))
        origin[:, full] = to_pair(middle * far, dtype)
        X = centred_sparse(X, origin)
    return in_chunks(X, padded_rows(X.shape[0]), dtype), origin


@partial(jax.jit, static_argnames="total")
def _centre_on_device(head: Array, tail: Any, origin: Array, total: int) -> Array:
    centred = (head.astype(origin.dtype) - origin[0]) + (tail - origin[1])
    centred = jnp.pad(centred, ((0, total - len(head)), (0, 0)))
    return jnp.pad(centred, ((0, 0), (0, 1)), constant_values=1)


def centre(X: Any, origin: Any, total: int | None = None) -> Any:
    """[X - origin, 1] in the origin's precision, with more rows up to `total`, or to its bucket.

    On the host this is a single pass, which subtracts before it narrows.
    """
    rows, features = X.shape
    total = total or padded_rows(rows)
    origin = to_host(origin)
    if namespace(X, origin) is jnp:
        wide = loses_digits(X, origin.dtype)
        return _centre_on_device(*(to_pair(X, origin.dtype) if wide else (X, 0)), origin, total)
    head, tail = origin
    centred = aligned_zeros((total, features + 1), head.dtype)
    centred[:, -1] = 1
    with np.errstate(over="ignore", invalid="ignore"):
        whole = head.astype(np.float64) + tail if tail.any() else head
        np.subtract(X, whole, out=centred[:rows, :-1], casting="unsafe")
    return centred


def centre_in_blocks(X: Any, origin: Any, size: int) -> Any:
    """`centre`, as at least one block of `size` rows: (blocks, size, d + 1)."""
    total = -(-max(X.shape[0], 1) // size) * size
    return centre(X, origin, total).reshape(-1, size, X.shape[1] + 1)


def pad_rows(values: Any, dtype: Any) -> Any:
    """A value for each row on the last axis, followed by zeros up to the bucket's size."""
    xp, rows = namespace(values), values.shape[-1]
    padding = xp.zeros((*values.shape[:-1], padded_rows(rows) - rows), dtype)
    return xp.concatenate([values.astype(dtype), padding], axis=-1)


def centre_targets(
    y: Any,
    weight: Any,
    dtype: np.dtype,
    C: Any,
    epsilon: Any,
    *,
    robust: bool,
    centred: bool = True,
) -> tuple[Any, Any, Any, Validity]:
    """Targets as (y - origin) / unit, of a size near 1. Also returns the origin and the unit.

    A `robust` unit takes no notice of outliers, as suits a loss that takes little.
    """
    y = y.astype(np.float64) if on_host(y) else y.astype(dtype)
    largest = float(np.finfo(dtype).max) ** 0.5
    if on_host(y) and largest <= abs(y).max() < np.inf:
        raise OutOfRangeError(f"y must be finite, and smaller than {largest:.0e} in {dtype}")
    valid = require(abs(y).max() < largest, "y must be finite")
    constant = as_constant(y)
    # Even spacing could fall in step with outliers that recur. The golden ratio cannot.
    places = (0.5 + np.arange(SAMPLE_ROWS) * (5**0.5 - 1) / 2) % 1
    sample = constant[_readable(sample_rows(y, weight, places), y)]
    xp = namespace(y)
    origin = xp.sort(sample)[SAMPLE_ROWS // 2] * centred
    deviations = xp.sort(xp.abs(sample - origin))
    # The median of those that are not zero, but not so small that the largest would overflow.
    middle = deviations[((deviations == 0).sum() + SAMPLE_ROWS - 1) // 2]
    least = xp.abs(constant - origin).max() / largest
    spread = xp.where(middle > 0, xp.maximum(middle, least), 0) if robust else deviations.mean()
    # A sample of one value says nothing of the few rows that differ from it.
    spread = xp.where(spread > 0, spread, xp.abs(constant - origin).mean())
    if robust:
        # Where most targets are equal the others may all be outliers, so C and epsilon are all that
        # tells how far the scores will reach.
        known = [np.max(one, initial=1) for one in (C, epsilon) if not is_traced(one)]
        reach = xp.maximum(least, min(REACH_PER_C * float(max(known, default=1)), largest))
        spread = xp.where(deviations[SAMPLE_ROWS // 2] == 0, xp.minimum(spread, reach), spread)
    unit = xp.ldexp(xp.ones_like(spread), xp.frexp(spread)[1])
    return (y - origin) / unit, origin, unit.astype(dtype), valid


def is_far(y: Any, origin: Any, unit: Any) -> bool:
    """Whether predictions of concrete targets would lose digits in the precision of their unit."""
    narrowed = loses_digits(y, unit.dtype) and not is_traced(origin)
    return narrowed and bool(np.any(abs(origin) > FAR_TARGETS * np.minimum(unit, FAR_TARGETS)))


def _weight_cap(weight: Any, sample: Any) -> Any:
    if weight is None:
        return None
    sampled = pick(as_constant(weight), sample)
    cap = TOWERING * namespace(sampled).sort(sampled)[-SAMPLE_ROWS // 10]
    return cap if is_traced(cap) or weight.max() > cap else None


def _in_unit_range(X: Any, weight: Array, shards: Whole) -> tuple[Any, Array]:
    divide = partial(to_unit_range, shards=shards)
    if isinstance(shards, RowShards):
        return shards.run(divide, X, weight, by_rows=True)
    return divide(X, weight)


@partial(jax.jit, static_argnames=("shards", "dtype", "centred"))
def _centre_shards(
    X: Array, sample: Array, shards: RowShards, dtype: np.dtype, centred: bool
) -> Any:
    def centre_own(X: Array, sample: Array) -> tuple[Array, Array]:
        origin = _find_origin(shards.take(X, sample) * centred, dtype)
        return centre(X, origin), origin

    return shards.run(centre_own, X, sample, by_rows=True)


def _centre_dense(X: Any, sample: Any, dtype: np.dtype, centred: bool, shards: Whole) -> Any:
    (rows, features), remedy = X.shape, "use fit_batches, a sparse X, or shard='rows' on a mesh"
    require_room(
        "A centred copy of X",
        rows * features * dtype.itemsize / shards.count,
        remedy,
        on_device=True,
    )
    if isinstance(shards, RowShards) and (is_traced(X) or row_axes(X)):
        held, origin = _centre_shards(X, sample, shards, dtype, centred)
        return held, to_host(origin)
    origin = np.zeros((2, features), dtype)
    if isinstance(shards, RowShards):
        X = np.asarray(X)
    if centred:
        # The sample of a very wide X could be larger than X.
        count = 1 + SAMPLE_ROWS * features // SAMPLED_CELLS
        parts = np.array_split(X, count, axis=1) if isinstance(X, np.ndarray) else [X]
        found = [_find_origin(to_host(part[_readable(sample, X)]), dtype) for part in parts]
        origin = namespace(*found).hstack(found)
    if isinstance(shards, RowShards):
        return shards.place(centre(X, origin, shards.count * shards.rows)), origin
    return centre(X, origin), origin


def make_dataset(
    X: Any,
    y: Any,
    y_unit: Any,
    weight: Any,
    dtype: np.dtype,
    *,
    centred: bool,
    scaled: bool = False,
    shards: Whole = WHOLE,
) -> tuple[Dataset, Any]:
    """Checked arrays as a data set, and the origin that was subtracted from X."""
    sample, rows = sample_rows(X, weight), X.shape[0]
    if is_sparse(X):
        held, origin = _centre_sparse(X, sample, dtype, centred)
    else:
        held, origin = _centre_dense(X, sample, dtype, centred, shards)
    weight = None if weight is None else weight.astype(dtype)
    cap = _weight_cap(weight, sample)
    if weight is None:
        one = at_run_time(dtype.type(1), held)
        weight = namespace(one).full(rows, one)
    weight = pad_rows(weight, dtype)
    data = Dataset(held, pad_rows(y, dtype), weight, sample, np.int32(rows), y_unit, None, cap)
    if scaled:
        portable = data.is_portable(shards)
        if (
            portable
            and held.size > MOST_COPIED_CELLS
            and isinstance(held, np.ndarray)
            and on_host(weight)
        ):
            # NumPy divides the centred copy in place, where a compiled program would make another.
            held, unit = run(NUMPY, _in_unit_range, held, weight, shards=shards)
        else:
            terms: Any = {"cells": 6 * held.size, "portable": portable, "shards": shards}
            held, unit = run_small(_in_unit_range, held, weight, **terms)
        data = data._replace(X=held, unit=to_host(unit))
    return data, origin
