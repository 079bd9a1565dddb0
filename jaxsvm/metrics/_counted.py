"""ROC AUC and PR AUC of unweighted scores on the host, by counting at the positive rows alone.

A sweep makes a dozen passes over all of the rows, which take longer than NumPy's sort. Here each
label rides in the lowest bit of its score's key, so that the negatives of a tie come before its
positives, and a positive's place tells how many negatives score at least as high.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxsvm._backend.arrays import float_dtype, on_host
from jaxsvm._backend.choice import forced_backend
from jaxsvm._backend.host import NUMPY
from jaxsvm.metrics._ordering import find_ties, pack_labels

# From this length on, the vectors of a batch are quicker one by one than in one sweep.
LONG_VECTOR = 8192


class Positives(NamedTuple):
    """The positive rows from the highest score down, among the sorted `keys` of all rows.

    Attributes:
        keys: (n,).
        places: Each positive's index in them.
        alarms: The negatives that score at least as high.
        hits: The positives that do.
    """

    keys: np.ndarray
    places: np.ndarray
    alarms: np.ndarray
    hits: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray) -> "Positives":
        """Sort packed keys in place, and count."""
        keys.sort()
        places = np.flatnonzero((keys.astype(np.int8) & 1).view(bool))
        hits = NUMPY.next_set(find_ties(keys.take(places)))[: places.size] + 1
        return cls(keys, places, places - np.arange(places.size), hits)

    def roc_area(self) -> float:
        """The share of the pairs that are in order, ties counting half."""
        keys, places, alarms, hits = self
        tied_negative = keys.take(places) - 1
        first = np.flatnonzero(keys.take(places - 1) == tied_negative)
        tied = (places[first] - keys.searchsorted(tied_negative[first])) @ (hits[first] - first)
        halves = 2 * places.size * (keys.size - places.size)
        return (halves - 2 * int(alarms.sum()) + int(tied)) / halves if halves else np.nan

    def pr_area(self) -> float:
        """The mean precision at the positives' scores."""
        return (self.hits / (self.hits + self.alarms)).mean() if self.hits.size else np.nan


def counted_area(
    area: Callable[[Positives], float], positive: Any, score: Any, weight: Any
) -> np.ndarray | None:
    """An area for checked arguments, or None if they need a sweep."""
    suits = weight is None and isinstance(score, np.ndarray) and on_host(positive)
    if not (suits and forced_backend() in (None, NUMPY)):
        return None
    if score.shape[-1] < LONG_VECTOR and max(positive.ndim, score.ndim) > 1:
        return None
    positive, score = np.broadcast_arrays(positive, score)
    areas = np.empty(score.shape[:-1], float_dtype())
    for vector in np.ndindex(areas.shape):
        keys, fits = pack_labels(positive[vector], score[vector])
        if not fits:
            return None
        areas[vector] = area(Positives.of(keys))
    return areas
