"""A source of batches: reading it, and what one pass over it tells."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxsvm._backend.arrays import ArrayLike, float_dtype
from jaxsvm._backend.memory import require_room
from jaxsvm._data.dataset import as_dense_matrix, require_finite
from jaxsvm._inputs.checks import as_labels, as_numbers, check_per_row, check_weights, whole_number
from jaxsvm._inputs.labels import distinct_labels

# A batch is made of this many runs of rows from all over the array, which a disk still reads well.
RUNS = 16


@dataclass(frozen=True)
class Batches:
    """Arrays, such as memory-mapped ones, as a source for `fit_batches`.

    Each batch draws on the whole length of the arrays, so they may be sorted.
    """

    X: ArrayLike
    y: ArrayLike
    sample_weight: ArrayLike = None
    size: int = 16_384

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        arrays = [a for a in (self.X, self.y, self.sample_weight) if a is not None]
        rows, run = self.X.shape[0], -(-whole_number("size", self.size, 1) // RUNS)
        if any(array.shape[0] != rows for array in arrays):
            raise ValueError("X, y and sample_weight must have the same number of rows")
        count = -(-rows // (run * RUNS))
        for batch in range(count):
            index = ((batch + count * np.arange(RUNS))[:, None] * run + np.arange(run)).ravel()
            yield tuple(array[index[index < rows]] for array in arrays)


class Batch(NamedTuple):
    """Checked rows, all of which have weight."""

    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray


def read(source: Iterable[Any], regression: bool) -> Iterator[Batch]:
    """One pass."""
    for batch in source:
        if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
            raise ValueError("Each batch must be (X, y) or (X, y, sample_weight)")
        X = np.asarray(as_dense_matrix(batch[0]))
        y = check_per_row("y", (as_numbers if regression else as_labels)("y", batch[1]), len(X))
        if len(batch) == 2 and len(X):
            yield Batch(X, np.asarray(y), np.ones(len(X)))
        elif len(X):
            weight = np.asarray(as_numbers("sample_weight", batch[2]), np.float64)
            check_weights(
                "sample_weight", check_per_row("sample_weight", weight, len(X)), float_dtype(X)
            )
            if (kept := weight > 0).any():
                yield Batch(X[kept], np.asarray(y)[kept], weight[kept])


class Summary(NamedTuple):
    """The weighted statistics of all rows, in float64. A regression's y is a last column of them.

    Attributes:
        rows: How many there are.
        weight: Their total.
        batches: How many they come in.
        mean: Each column's.
        covariance: That of the columns.
        half_range: Each column's.
        classes: The labels, or None.
        dtype: The working precision.
    """

    rows: int
    weight: float
    batches: int
    mean: np.ndarray
    covariance: np.ndarray
    half_range: np.ndarray
    classes: np.ndarray | None
    dtype: np.dtype


def summarise(source: Iterable[Any], regression: bool) -> Summary:
    """Read and check every batch."""
    if iter(source) is source:
        raise ValueError("The source is read many times, so it cannot be an iterator or generator")
    rows = batches = 0
    totals: Any = None
    classes: list[np.ndarray] = []
    for X, y, weight in read(source, regression):
        if y.dtype.kind == "f" and not np.isfinite(y).all():
            raise ValueError(f"Batch {batches} has a y that is not finite")
        columns = np.column_stack([X, y]) if regression else X
        if totals is None:
            dtype, first, width = float_dtype(X), columns[0].astype(np.float64), columns.shape[1]
            require_room("The features' covariance", 32 * width**2, "use fit with a sparse X")
            totals, least, most = [0.0, 0.0, 0.0], first, first
        if columns.shape[1] != width:
            raise ValueError(f"Batch {batches} has {X.shape[1]} features, unlike the first")
        require_finite(X, dtype, f"In batch {batches}, ")
        shifted = (columns - first) * np.sqrt(weight)[:, None]
        sums = weight.sum(), np.sqrt(weight) @ shifted, shifted.T @ shifted
        totals = [total + added for total, added in zip(totals, sums, strict=True)]
        least, most = np.minimum(least, columns.min(axis=0)), np.maximum(most, columns.max(axis=0))
        rows, batches = rows + len(X), batches + 1
        classes = [] if regression else [distinct_labels(y, *classes)]
        if classes and classes[0].size > 2:
            raise ValueError("fit_batches takes two classes, and y has more")
    if totals is None or (classes and classes[0].size < 2):
        raise ValueError("The source has no rows with weight, or only one class")
    offset = totals[1] / totals[0]
    covariance = totals[2] / totals[0] - np.outer(offset, offset)
    statistics = first + offset, covariance, (most - least) / 2
    return Summary(rows, totals[0], batches, *statistics, None if regression else classes[0], dtype)
