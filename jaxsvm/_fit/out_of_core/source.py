"""A source of batches: reading it, and what one pass over it tells."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm._backend.arrays import ArrayLike, float_dtype
from jaxsvm._data.dataset import as_dense_matrix, require_finite
from jaxsvm._fit.out_of_core.sample import Sample, sample_size
from jaxsvm._inputs.checks import (
    as_labels,
    as_numbers,
    check_per_row,
    check_weights,
    column_names,
    list_values,
    match_columns,
    require,
    whole_number,
)
from jaxsvm._inputs.labels import MOST_FITTED_CLASSES, distinct_labels, looks_like_targets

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
        given = (self.X, self.y, self.sample_weight)
        arrays: list[Any] = [getattr(array, "iloc", array) for array in given if array is not None]
        rows, run = self.X.shape[0], -(-whole_number("size", self.size, 1) // RUNS)
        if any(np.shape(array)[0] != rows for array in given if array is not None):
            raise ValueError("X, y and sample_weight must have the same number of rows")
        count = -(-rows // (run * RUNS))
        for batch in range(count):
            index = ((batch + count * np.arange(RUNS))[:, None] * run + np.arange(run)).ravel()
            yield tuple(array[index[index < rows]] for array in arrays)


class Source:
    """Gives checked batches (X, y, weight) on the host, of the rows that have weight.

    Attributes:
        feature_names: Those of the first DataFrame, by which the others' columns are matched.
        device: The one that holds the batches, or None.
    """

    def __init__(self, batches: Iterable[Any], regression: bool) -> None:
        if isinstance(batches, Iterator):
            raise ValueError(
                "The source is read many times, so it cannot be an iterator or generator"
            )
        self.batches, self.regression = batches, regression
        self.feature_names: tuple[str, ...] | None = None
        self.device: Any = None
        self._rows: int | None = None

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        rows = 0
        for batch in self.batches:
            if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
                raise ValueError("Each batch must be (X, y) or (X, y, sample_weight)")
            X, y, weight = self._checked(*batch)
            rows += len(X)
            if len(X):
                yield X, y, weight
        if self._rows not in (None, rows):
            raise ValueError(f"The source gave {self._rows:,} rows at first, and then {rows:,}")
        self._rows = rows

    def _checked(self, X: Any, y: Any, weight: Any = None) -> tuple[Any, Any, Any]:
        self.feature_names = self.feature_names or column_names(X)
        if isinstance(X, jax.Array) and len(X.devices()) == 1:
            (self.device,) = X.devices()
        X = np.asarray(as_dense_matrix(match_columns(X, self.feature_names, "the first batch")))
        y = np.asarray((as_numbers if self.regression else as_labels)("y", y))
        check_per_row("y", y, len(X))
        if weight is None or not len(X):
            return X, y, np.ones(len(X))
        weight = np.asarray(as_numbers("sample_weight", weight), np.float64)
        check_per_row("sample_weight", weight, len(X))
        check_weights("sample_weight", weight, float_dtype(X))
        return (
            (X, y, weight) if weight.all() else (X[weight > 0], y[weight > 0], weight[weight > 0])
        )


class Summary(NamedTuple):
    """What the first pass learns, in float64.

    Attributes:
        rows: How many there are.
        variance: Each feature's, by weight.
        half_range: Each feature's.
        outcomes: The labels, or the least and the largest target.
        sample: (X, y, weight) of rows that were drawn with equal chances.
        dtype: The working precision.
        by_class: For each label, the number of its rows and such a sample of them.
    """

    rows: int
    variance: np.ndarray
    half_range: np.ndarray
    outcomes: np.ndarray
    sample: list[np.ndarray]
    dtype: np.dtype
    by_class: list[tuple[int, list[np.ndarray]]]


def _sample_classes(
    samples: dict[Any, Sample], priority: np.ndarray, X: Any, y: Any, weight: Any
) -> None:
    for label in distinct_labels(y):
        own = y == label
        samples[label].offer(priority[own], X[own], y[own], weight[own])


def _require_classes(labels: np.ndarray, rows: Any) -> None:
    require(
        not looks_like_targets(labels, rows),
        lambda: (
            f"y has at least {labels.size} classes ({list_values(labels)}). To regress, pass "
            "loss='epsilon_insensitive'. Classes are text or whole numbers, and at most "
            f"{MOST_FITTED_CLASSES}"
        ),
    )


def summarise(source: Source) -> Summary:
    """Read and check every batch."""
    rows, total, random = 0, 0.0, np.random.default_rng(0)
    outcomes: list[np.ndarray] = []
    for index, (X, y, weight) in enumerate(source):
        if not index:
            dtype, sample = float_dtype(X), Sample(sample_size(X.shape[1]))
            # Two of these make up a pair's first sample.
            by_class: dict[Any, Sample] = defaultdict(partial(Sample, sample.size // 2))
            least, most, (mean, squares) = X[0], X[0], np.zeros((2, X.shape[1]))
        if X.shape[1] != mean.size:
            raise ValueError(f"Batch {index} has {X.shape[1]} features, unlike the first")
        if y.dtype.kind == "f" and not np.isfinite(y).all():
            raise ValueError(f"Batch {index} has a y that is not finite")
        require_finite(X, dtype, f"In batch {index}, ")
        priority = random.random(len(X))
        if source.regression:
            outcomes = [np.sort(np.hstack([y.min(), y.max(), *outcomes]))[[0, -1]]]
        else:
            outcomes = [distinct_labels(y, *outcomes)]
            _require_classes(outcomes[0], np.inf)
            _sample_classes(by_class, priority, X, y, weight)
        least, most = np.minimum(least, X.min(axis=0)), np.maximum(most, X.max(axis=0))

        # Each batch is centred on its own mean, so that no large squares cancel.
        wide, added = X.astype(np.float64), weight.sum()
        own_mean = weight @ wide / added
        wide -= own_mean
        share, total, rows = added / (total + added), total + added, rows + len(X)
        squares = squares + weight @ np.square(wide, out=wide)
        squares += (own_mean - mean) ** 2 * share * (total - added)
        mean = mean + share * (own_mean - mean)
        sample.offer(priority, X, y, weight)
    if not outcomes or outcomes[0].size < 2:
        raise ValueError("The source has no rows with weight, or only one class")
    _require_classes(outcomes[0], rows)
    half_range = (most.astype(np.float64) - least) / 2
    variance = np.where(half_range > 0, squares / total, 0)
    classes = [(by_class[label].offered, by_class[label].columns()) for label in sorted(by_class)]
    return Summary(rows, variance, half_range, outcomes[0], sample.columns(), dtype, classes)
