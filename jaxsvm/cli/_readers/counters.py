"""Know a column that only numbers the rows. In a file sorted by label it gives the label away."""

import re

import numpy as np

from jaxsvm.cli._readers.cells import Column, Text

# Fewer rows than this can count up by chance.
LEAST_ROWS = 10
# Measurements would repeat about n² / (2 × range) times. None do with a chance of e to minus that.
TELLING_REPEATS = 10
# Most columns repeat themselves so much in this many first rows that the rest need no look.
SAMPLE_ROWS = 4096
NUMBERED = re.compile(r"(\D*)\d+(\D*)")


def label_changes(y: np.ndarray) -> np.ndarray | None:
    """Which rows have another label than the next, or None unless the rows are sorted by label."""
    changes = y[1:] != y[:-1]
    if y.dtype.kind != "U" and ((y[1:] >= y[:-1]).all() or (y[1:] <= y[:-1]).all()):
        return changes
    blocks = changes.sum() + 1
    if 4 * blocks > y.size:
        return None
    # Two sorted files, one after the other, give each class two blocks.
    return changes if blocks <= 2 * np.unique(np.append(y[0], y[1:][changes])).size else None


def _are_compact_dates(numbers: np.ndarray) -> bool:
    parts = (numbers // 10_000, 1900, 2100), (numbers // 100 % 100, 1, 12), (numbers % 100, 1, 31)
    return all(((least <= part) & (part <= most)).all() for part, least, most in parts)


def is_counter(column: Column, changes: np.ndarray | None = None) -> bool:
    """Whether a column's values number the rows. `changes` is from `label_changes`."""
    if isinstance(column, Text):
        if not LEAST_ROWS <= len(column.values) == column.codes.size:
            return False
        # Such as P001, P002 and so on.
        forms = {found and found.groups() for found in map(NUMBERED.fullmatch, column.values)}
        return len(forms) == 1 and None not in forms
    sample = column[:SAMPLE_ROWS]
    sample = sample[np.isfinite(sample)]
    if (sample != np.rint(sample)).any():
        return False
    distinct = np.unique(sample).size
    if distinct < max(LEAST_ROWS, sample.size / (1 if changes is None else LEAST_ROWS)):
        return False
    numbers = column[known := np.isfinite(column)].astype(np.float64)
    if (numbers % 1).any() or _are_compact_dates(numbers):
        return False
    gaps = np.diff(np.sort(numbers))
    dense = gaps.min() == 1 and numbers.size**2 > 2 * TELLING_REPEATS * gaps.sum()
    if dense or (gaps == 1).all():
        return True
    if changes is None:
        return False
    # Where it would give the label away, a counter may also skip, repeat, or start anew in a class.
    steps = np.diff(numbers)
    steps = steps * np.sign(np.median(steps) or steps.sum())
    in_class = steps[np.diff(np.append(0, changes.cumsum())[known]) == 0]
    restarts = 2 * in_class.size > steps.size and (in_class == 1).all()
    return bool((steps > 0).all() or np.isin(steps, (0, 1)).all() or restarts)
