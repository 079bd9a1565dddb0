"""ROC AUC and PR AUC over batches, from binned scores."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, float_dtype, to_device
from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.compensated import Pair
from jaxsvm._inputs.checks import as_numbers, blank_unless, choose, require, whole_number
from jaxsvm.metrics._calls import evaluate, finish, follows_input, sweep
from jaxsvm.metrics._docs import arguments
from jaxsvm.metrics._ranking import pr_area, precision_of, roc_area
from jaxsvm.metrics._streaming.totals import accumulate, add_counts, require_same, zero_total
from jaxsvm.metrics._sums import bin_sums
from jaxsvm.metrics._sweep import Sweep, check_scores, previous

# The default bins keep a float32's sign, its exponent and this many bits more: 256 an octave.
BIN_BITS = 8
DEFAULT_BINS = 2 ** (9 + BIN_BITS)


class Bounded(NamedTuple):
    """An estimate, from which the exact value differs by at most `error_bound`."""

    estimate: Array
    error_bound: Array


def _histogram(positive: Array, score: Array, weight: Array | None, edges: Array | None) -> Array:
    """The weight of each class in each bin, (..., 2, bins), with the bins in ascending order."""
    if edges is None:
        bits = ops.constant(score).astype(np.float32).view(np.int32)
        step = (bits & np.iinfo(np.int32).max) >> (23 - BIN_BITS)
        index, bins = DEFAULT_BINS // 2 + xp.where(bits < 0, -step, step), DEFAULT_BINS
    else:
        index, bins = xp.searchsorted(edges, score, side="right"), edges.size + 1
    cells = xp.where(positive, index + bins, index)
    totals = bin_sums(cells, weight, 2 * bins)
    return totals.reshape(*totals.shape[:-1], 2, bins)


def _binned_area(histogram: Array, metric: str) -> Bounded:
    negative, positive = histogram[..., 0, ::-1], histogram[..., 1, ::-1]
    hits, alarms = totals = Sweep(ops.prefix_sum(positive), ops.prefix_sum(negative))
    share = positive / hits[..., -1:]
    if metric == "roc_auc":
        return Bounded(roc_area(totals), ops.row_sum(share * (negative / alarms[..., -1:])) / 2)
    # Within a bin, precision is highest if the positives come first, and lowest if last.
    best = ops.row_sum(share * precision_of(hits, previous(alarms)))
    worst = ops.row_sum(share * precision_of(previous(hits), alarms))
    estimate = pr_area(totals)
    return Bounded(estimate, xp.maximum(best - estimate, estimate - worst))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class AucState:
    """A running histogram of the scores of each class. Rows in one bin count as tied.

    Example:
        >>> state = AucState.empty().update([0, 1], [0.1, 0.4]).update([0, 1], [0.6, 0.9])
        >>> float(state.compute("roc_auc").estimate)
        0.75
    """

    edges: Array | None
    total: Pair

    @classmethod
    def empty(cls, edges: ArrayLike = None) -> Self:
        """A state with bins between `edges`, and one beyond each end.

        The default bins cover every float, each 0.4% of its value wide at most. They suit logits
        and probabilities alike, but not scores that crowd far from zero.
        """
        if edges is None:
            return cls(None, zero_total(2, DEFAULT_BINS))
        edges = as_numbers("edges", edges)
        if edges.ndim != 1:
            raise ValueError(f"edges must be a vector, not of shape {edges.shape}")
        whole_number("The number of edges", edges.size, 1)
        require(edges[1:] > edges[:-1], "edges must be in ascending order")
        return cls(to_device(edges.astype(float_dtype())), zero_total(2, edges.size + 1))

    @arguments(pos_label="The positive label. It is fixed, as a batch may hold only one class.")
    @follows_input
    def update(
        self, y: ArrayLike, score: ArrayLike, sample_weight: ArrayLike = None, *, pos_label: Any = 1
    ) -> Self:
        """The state with a batch added."""
        positive, score, weights = check_scores(y, score, sample_weight, pos_label)
        with np.errstate(over="ignore"):
            score = score.astype(float_dtype())
        batch = blank_unless(
            weights.valid, evaluate(_histogram, positive, score, weights.values, self.edges)
        )
        return replace(self, total=finish(True, sweep(add_counts, self.total, batch)))

    def merge(self, other: Self) -> Self:
        """The state of both states' rows."""
        valid = require_same("edges", self.edges, other.edges)
        return replace(self, total=finish(valid, sweep(accumulate, self.total, other.total)))

    def compute(self, metric: str = "roc_auc") -> Bounded:
        """ "roc_auc" or "pr_auc", with a bound that holds whatever the order within each bin."""
        choose("metric", metric, ("roc_auc", "pr_auc"))
        return finish(True, sweep(_binned_area, self.total[0], metric=metric))
