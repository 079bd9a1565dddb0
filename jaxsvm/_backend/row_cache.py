"""A kernel matrix for the NumPy backend, filled in as it is read."""

from collections.abc import Callable
from typing import Any

import numpy as np

# Rows of K are computed this many at a time, and all at once up to this side.
COMPUTED_ROWS, WHOLE_SIDE = 256, 512
# A block of K is gathered entry by entry if it is narrower than K by this factor.
SCATTERED_SHARE = 8


class RowCache:
    """A matrix whose rows are computed when they are first read. Most of K never is."""

    def __init__(self, rows_of: Callable[[Any], Any], side: int) -> None:
        self.rows_of, self.place, self.count = rows_of, np.full(side, -1), 0
        self.rows: Any = None

    def __getitem__(self, index: tuple[Any, ...]) -> Any:
        rows = index[0].ravel()
        places = self.place.take(rows)
        if self.rows is None or (self.count < self.place.size and places.min(initial=0) < 0):
            self._compute(rows[places < 0])
            places = self.place.take(rows)
        if not index[1:]:
            return self.rows.take(places, 0)
        if self.place.size < SCATTERED_SHARE * rows.size:
            return self.rows.take(places, 0).take(index[1], 1)
        return self.rows.take(places[:, None] * self.place.size + index[1])

    def whole(self) -> Any:
        """Every row, in order. It has to come before any other reading."""
        if self.rows is None:
            self._compute(np.arange(self.place.size))
        return self.rows

    def _compute(self, missing: Any) -> None:
        side = self.place.size
        if side <= WHOLE_SIDE:
            missing = np.arange(side)
        for first in range(0, max(missing.size, 1), COMPUTED_ROWS):
            found = self.rows_of(own := missing[first : first + COMPUTED_ROWS])
            if self.rows is None:
                # Memory that is never written is never taken.
                self.rows = np.empty((side, side), found.dtype)
            start, self.count = self.count, self.count + own.size
            self.rows[start : self.count], self.place[own] = found, np.arange(start, self.count)
