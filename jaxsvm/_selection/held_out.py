"""Any kind of split in one form: the rows that each training part leaves out."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsvm._backend.arrays import ArrayLike, as_array, invert, is_traced, namespace
from jaxsvm._data.splits import kfold
from jaxsvm._inputs.checks import Validity, as_numbers, require
from jaxsvm._inputs.keys import Key
from jaxsvm._inputs.labels import distinct_labels

# Marks the unused places of a fold that is smaller than the largest.
NO_ROW = np.iinfo(np.int32).max


class Parts(NamedTuple):
    """The held-out rows of every part, repeat after repeat.

    Attributes:
        rows: (parts, h), padded with NO_ROW.
        sizes: The rows in each part, or None if a trace hides them.
        place: (n,) or (repeats, n), each row's index in `rows.ravel()`, or -1 if it has none.
        folds: The fold numbers, in the same shape.
        valid: The outcome of the checks.
    """

    rows: Any
    sizes: list[int] | None
    place: Any
    folds: Any
    valid: Validity

    def gather(self, values: Any) -> Any:
        """Values (n,) on the held-out rows. The padding repeats a real row."""
        xp = namespace(values, self.rows)
        return xp.asarray(values)[xp.minimum(self.rows, values.shape[0] - 1)]

    def weights(self, sample_weight: Any) -> Any:
        """The held-out rows' weights, with zero on the padding."""
        real = self.rows != NO_ROW
        return real if sample_weight is None else self.gather(sample_weight) * real

    def held_out_mask(self, part: int) -> Any:
        """Which of all the rows a part leaves out."""
        return (
            (self.place // self.rows.shape[1] == part).reshape(-1, self.place.shape[-1]).any(axis=0)
        )

    def scatter(self, held_out: Any) -> Any:
        """Predictions (..., parts, h) in row order, with NaN where a row is never held out."""
        xp = namespace(held_out, self.place)
        flat = xp.asarray(held_out).reshape(*held_out.shape[:-2], -1)
        taken = xp.take(flat, xp.maximum(self.place, 0), axis=-1)
        return xp.where(self.place >= 0, taken, xp.nan).astype(jnp.result_type(flat, 1.0))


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


def make_parts(
    folds: int | ArrayLike, fold_count: int | None, key: Key, strata: Any, groups: ArrayLike = None
) -> Parts:
    """Parts from a number of folds, from fold numbers, or from a mask of test rows.

    Folds that are drawn here balance the `strata` (n,), and keep any `groups` (n,) whole.
    """
    valid: Validity = True
    sizes: list[int] | None = None
    rows = strata.size
    if np.ndim(folds) == 0 and groups is not None:
        folds, fold_count = kfold(key, strata, folds, groups=groups), int(folds)
    if np.ndim(folds) == 0:
        numbered, count = as_array(kfold(key, strata, folds)), int(folds)
        sizes = [(rows - fold + count - 1) // count for fold in range(count)]
    else:
        given = as_numbers("folds", folds)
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
    listed = [_list_rows(one, count, width) for one in numbered.reshape(-1, rows)]
    places = [
        xp.where(p >= 0, p + repeat * count * width, -1) for repeat, (_, p) in enumerate(listed)
    ]
    held_out = xp.concatenate([rows for rows, _ in listed])
    return Parts(held_out, sizes, xp.stack(places).reshape(numbered.shape), numbered, valid)
