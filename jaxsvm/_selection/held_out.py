"""Any kind of split in one form: the rows that it leaves out, and those that it tests."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._backend.arrays import (
    even_groups,
    float_dtype,
    invert,
    is_traced,
    namespace,
    stack_trees,
    to_host,
)
from jaxsvm._backend.compiling import run_where_quicker
from jaxsvm._data.dataset import NO_ROW
from jaxsvm._data.splits import first_of_group, grouped_folds, kfold
from jaxsvm._inputs.checks import Validity, as_numbers, require
from jaxsvm._inputs.keys import Key
from jaxsvm._inputs.labels import distinct_labels

# A number of folds, fold numbers, a mask of test rows, a splitter, or a list of (train, test).
Folds = Any
# A single split, such as a mask of test rows, says too little about any groups.
FEWEST_BLOCKS = 2
# Each split of a batch holds a few numbers for each row. This keeps them to some hundred megabytes.
MOST_LISTED_ROWS = 2**23


class Splits(NamedTuple):
    """The held-out rows of every split, repeat after repeat.

    Attributes:
        rows: (splits, h), the test rows, and then NO_ROW.
        left_out: (splits, l), those and any others that do not train.
        sizes: The rows in each split, or None if a trace hides them.
        place: (n,) or (repeats, n), each row's index in `rows.ravel()`, or -1 if it has none.
        folds: The fold numbers, in the same shape.
        valid: The outcome of the checks.
        label_rows: (splits, h), the rows whose labels a permutation gave the test rows, or None.
    """

    rows: Any
    left_out: Any
    sizes: list[int] | None = None
    place: Any = np.full(1, -1)
    folds: Any = None
    valid: Validity = True
    label_rows: Any = None

    def gather(self, y: Any) -> Any:
        """The labels of the held-out rows, from those of all (n, ...)."""
        return on_rows(y, self.rows if self.label_rows is None else self.label_rows)

    def weights(self, sample_weight: Any) -> Any:
        """The held-out rows' weights, with zero on the padding."""
        real = self.rows != NO_ROW
        return real if sample_weight is None else on_rows(sample_weight, self.rows) * real

    def only(self, split: Any) -> "Splits":
        """One split, or those of a mask, to be fitted and scored by themselves."""
        own = np.flatnonzero(split) if np.ndim(split) else np.array([split])
        sizes = self.sizes and [self.sizes[number] for number in own]
        return Splits(self.rows[own], self.left_out[own], sizes, valid=self.valid)

    def leaves_out(self, split: int) -> Any:
        """Which of all the rows a split does not train on."""
        xp = namespace(self.left_out)
        return xp.isin(xp.arange(self.folds.shape[-1]), self.left_out[split])

    def training(self, sample_weight: Any) -> Any:
        """(splits, n): the rows with any weight that each split trains on."""
        kept = ~stack_trees([*map(self.leaves_out, range(len(self.rows)))])
        return kept if sample_weight is None else kept & (sample_weight > 0)

    def scatter(self, held_out: Any) -> Any:
        """Predictions (..., splits, h) in row order, with NaN where a row is never held out."""
        return run_where_quicker(_scatter, held_out, self.place)


def _scatter(held_out: Any, place: Any) -> Any:
    xp = namespace(held_out, place)
    flat = xp.asarray(held_out).reshape(*held_out.shape[:-2], -1)
    dtype = flat.dtype if jnp.issubdtype(flat.dtype, jnp.floating) else float_dtype()
    taken = xp.take(flat, xp.maximum(place, 0), axis=-1)
    return xp.where(place >= 0, taken, xp.nan).astype(dtype)


def on_rows(values: Any, rows: Any) -> Any:
    """Values (n, ...) on some listed rows. The padding repeats a real row."""
    xp = namespace(values, rows)
    return xp.asarray(values)[xp.minimum(rows, values.shape[0] - 1)]


def join_trees(results: Sequence[Any], axis: int) -> Any:
    """Concatenate pytrees leaf by leaf."""
    return jax.tree.map(lambda *leaves: namespace(*leaves).concatenate(leaves, axis), *results)


def in_batches(count: int, rows_each: int) -> list[np.ndarray]:
    """The numbers up to `count`, in as few batches as memory allows for their lists of rows."""
    batches = even_groups(count, MOST_LISTED_ROWS // rows_each)[0]
    return np.array_split(np.arange(count), batches)


def blocks_of(folds: Any) -> Any:
    """A number for each row, which rows share if every repeat has them in the same fold."""
    numbers: Any = np.uint32(0)
    for repeat in folds.reshape(-1, folds.shape[-1]):
        numbers = (repeat + 1).astype(np.uint32) + numbers * np.full(1, 0x9E3779B1, np.uint32)
    return first_of_group(numbers)


def _list_rows(folds: Any, count: int, width: int) -> tuple[Any, Any]:
    """The rows of each fold (count, width), and each row's flat index there."""
    xp = namespace(folds)
    # NumPy sorts short integers by radix.
    short = folds.astype(np.int16) if count < 2**15 else folds
    order = xp.argsort(short, stable=True).astype(np.int32)
    starts = xp.searchsorted(short[order], xp.arange(count + 1, dtype=short.dtype))
    starts = starts.astype(np.int32)
    rank = starts[:-1, None] + xp.arange(width, dtype=np.int32)
    rows = xp.where(rank < starts[1:, None], order[xp.minimum(rank, folds.size - 1)], NO_ROW)
    place = folds * width + invert(order) - starts[folds]
    return rows, xp.where(folds >= 0, place, -1)


def _number_folds(folds: Any, fold_count: int | None) -> tuple[Any, int, Validity]:
    """A user's fold array as numbers from 0, with -1 for rows that only train."""
    if folds.dtype == bool:
        return folds.astype(np.int32) - 1, 1, require(folds.any(axis=-1), "folds holds out no row")
    if is_traced(folds):
        if fold_count is None:
            raise ValueError("A traced array of folds hides their number: pass fold_count too")
        return folds.astype(np.int32), fold_count, ((folds >= -1) & (folds < fold_count)).all()
    folds = np.asarray(folds)
    require((folds >= -1) & (folds == np.rint(folds)), "folds must hold whole numbers from -1 up")
    numbers = distinct_labels(folds)
    numbers = numbers[numbers >= 0]
    require(numbers.size > 0, "folds holds out no row")
    return (
        np.where(folds < 0, -1, np.searchsorted(numbers, folds)).astype(np.int32),
        numbers.size,
        True,
    )


def is_splitter(folds: Folds) -> bool:
    """Whether folds are one of scikit-learn's splitters, or act like one."""
    if isinstance(folds, type):
        raise ValueError(f"A splitter must be an instance, such as {folds.__name__}()")
    return hasattr(folds, "split") and not (isinstance(folds, str) or hasattr(folds, "shape"))


def is_listed(folds: Folds) -> bool:
    """Whether folds are (train, test) pairs of rows, and not repeats of fold numbers."""
    if not isinstance(folds, list | tuple):
        return isinstance(folds, Iterator)
    if not folds or not isinstance(first := folds[0], list | tuple):
        return not folds or np.ndim(first) == 2
    return not first or np.ndim(first[0]) > 0


def _padded(lists: list[np.ndarray]) -> np.ndarray:
    # The metrics take an axis of one row for a mistaken column.
    padded = np.full((len(lists), max(2, *map(len, lists))), NO_ROW, np.int32)
    for place, rows in zip(padded, lists, strict=True):
        place[: rows.size] = rows
    return padded


def _from_pairs(pairs: Iterable[tuple[Any, Any]], rows: int) -> Splits:
    every_row, tests, left_out = np.arange(rows, dtype=np.int32), [], []
    for pair in pairs:
        require(len(pair) == 2, "Each split must be a pair: (training rows, test rows)")
        try:
            train, test = (
                every_row[np.asarray(side)] if len(side) else every_row[:0] for side in pair
            )
        except IndexError as error:
            raise ValueError(f"A split lists something that is no row of X: {error}") from None
        uses = np.bincount(np.concatenate([train, test]), minlength=rows)
        if not (train.size and test.size) or uses.max() > 1:
            raise ValueError("Each split needs training and test rows, and no row twice")
        tests.append(test)
        left_out.append(np.concatenate([test, every_row[uses == 0]]))
    if not tests:
        raise ValueError("There are no splits: an iterator of them can be used only once")
    tested, places, folds = _padded(tests), [np.full(rows, -1)], [np.full(rows, -1, np.int32)]
    for split, test in enumerate(tests):
        # A split that tests a row again begins a new repeat.
        if (places[-1][test] >= 0).any():
            places.append(np.full(rows, -1))
            folds.append(np.full(rows, -1, np.int32))
        places[-1][test] = split * tested.shape[1] + np.arange(test.size)
        folds[-1][test] = folds[-1].max() + 1
    place, numbered = (np.stack(one) if len(one) > 1 else one[0] for one in (places, folds))
    return Splits(tested, _padded(left_out), [*map(len, tests)], place, numbered, True)


def make_splits(
    folds: Folds,
    fold_count: int | None,
    key: Key,
    strata: Any,
    groups: Any = None,
    present: Any = None,
) -> Splits:
    """Splits from a number of folds, fold numbers, a mask of test rows, or (train, test) pairs.

    Folds that are drawn here balance the `strata` (n,), and keep any `groups` (n,) whole.
    """
    valid: Validity = True
    sizes: list[int] | None = None
    rows = strata.size
    if is_listed(folds):
        return _from_pairs(folds, rows)
    if np.ndim(folds) == 0 and groups is not None:
        folds, fold_count = grouped_folds(key, strata, folds, groups, present, [0])[0], int(folds)
    if np.ndim(folds) == 0:
        numbered, count = to_host(kfold(key, strata, folds)), int(folds)
        sizes = [(rows - fold + count - 1) // count for fold in range(count)]
    else:
        given = to_host(as_numbers("folds", folds))
        if given.ndim > 2 or given.shape[-1] != rows:
            raise ValueError(
                f"folds must have shape ({rows},) or (repeats, {rows}), not {given.shape}"
            )
        numbered, count, valid = _number_folds(given, fold_count)
        valid = valid if valid is True else valid.all()
        if not is_traced(numbered):
            numbered = np.asarray(numbered)
            tallies = [
                np.bincount(one + 1, minlength=count + 1)[1:] for one in numbered.reshape(-1, rows)
            ]
            sizes = np.concatenate(tallies).tolist()
            require(
                0 < min(sizes) <= max(sizes) < rows,
                "folds has an empty fold, or one with every row",
            )

    # The metrics take an axis of one row for a mistaken column.
    width = max(max(sizes) if sizes else rows, 2)
    xp = namespace(numbered)
    listing = partial(run_where_quicker, _list_rows, count=count, width=width)
    listed = jax.tree.map(to_host, [*map(listing, numbered.reshape(-1, rows))])
    places = [
        xp.where(p >= 0, p + repeat * count * width, -1) for repeat, (_, p) in enumerate(listed)
    ]
    held_out = xp.concatenate([rows for rows, _ in listed])
    return Splits(
        held_out, held_out, sizes, xp.stack(places).reshape(numbered.shape), numbered, valid
    )
