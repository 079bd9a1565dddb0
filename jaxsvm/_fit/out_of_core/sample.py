"""A sample of fixed size from a stream of rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

# A smaller sample is quicker to solve, but needs more passes.
FEWEST_ROWS, ROWS_PER_FEATURE = 4096, 32


def sample_size(features: int) -> int:
    """The rows in a sample."""
    return max(FEWEST_ROWS, ROWS_PER_FEATURE * features)


class Sample:
    """The rows of the highest priority so far (Duffield, Lund and Thorup, 2007).

    If each priority is a row's importance over a uniform random number, a row is in the sample with
    the chance importance / `threshold`, or surely if that is above 1.
    """

    def __init__(self, size: int, on_eviction: Callable[..., None] | None = None) -> None:
        self.size, self.on_eviction, self.threshold = size, on_eviction, 0.0
        self.offered = 0
        self._parts: list[list[np.ndarray]] = []

    def offer(self, priority: np.ndarray, *columns: Any) -> np.ndarray:
        """Consider some rows. Returns those that enter, which may later be evicted."""
        self.offered += priority.size
        if priority.size > self.size and not self.threshold:
            self.threshold = np.partition(priority, -self.size - 1)[-self.size - 1]
        (entering,) = (priority > self.threshold).nonzero()
        self._parts.append([column[entering] for column in (priority, *columns)])
        # Evicting copies the sample, so it waits until enough rows, or parts, have gathered.
        count = sum(len(part[0]) for part in self._parts)
        if count > 1.5 * self.size or len(self._parts) > 64:
            self._evict()
        return entering

    def _evict(self) -> None:
        priority, *columns = map(np.concatenate, zip(*self._parts, strict=True))
        if priority.size > self.size:
            self.threshold = np.partition(priority, -self.size - 1)[-self.size - 1]
        kept = priority > self.threshold
        if self.on_eviction:
            self.on_eviction(*(column[~kept] for column in columns))
        self._parts = [[column[kept] for column in (priority, *columns)]]

    def columns(self) -> list[np.ndarray]:
        """The columns that were offered, on the rows of the sample."""
        self._evict()
        return self._parts[0][1:]
