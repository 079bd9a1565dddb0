"""Lower a threshold through the scores, and count the rows above it."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike
from jaxsvm._backend.choice import ops
from jaxsvm.metrics._inputs import (
    Weights,
    as_values,
    check_not_nan,
    check_two_class_scores,
    not_a_table,
)
from jaxsvm.metrics._ordering import Order, order_by, sort_labels, tie_ends
from jaxsvm.metrics._sums import ratio, to_unit_scale


class Ranked(NamedTuple):
    """Labels and weights (..., n), with the order of their scores."""

    positive: Any
    weight: Any
    order: Order

    def in_order(self) -> "Ranked":
        """The labels and weights in the order of their scores."""
        positive, weight, (rows, ends_tie) = self
        if rows is None:
            return self
        weight = None if weight is None else ops.take_along(weight, rows)
        return Ranked(ops.take_along(positive, rows), weight, Order(None, ends_tie))


class Sweep(NamedTuple):
    """The weight of each class that scores at least as high as each rank, (..., n).

    Tied ranks repeat one point. Without weights, the entries are exact integers.
    """

    true_positives: Array
    false_positives: Array

    @classmethod
    def of(cls, ranked: Ranked, at: Array | None = None) -> "Sweep":
        """The totals at the end of each rank's tie, or else `at` some ranks."""
        positive, weight, order = ranked.in_order()
        at = tie_ends(order.ends_tie) if at is None else at
        if weight is None:
            true_positives = ops.take_along(ops.prefix_sum(positive), at)
            return cls(true_positives, at + 1 - true_positives)
        weight, _ = to_unit_scale(weight)
        totals = (ops.prefix_sum(weight * rows) for rows in (positive, ~positive))
        return cls(*(ops.take_along(total, at) for total in totals))


def shares(totals: Array) -> Array:
    """Running totals as shares of the last."""
    return ratio(totals, totals[..., -1:])


def previous(totals: Array) -> Array:
    """Running totals one step earlier."""
    return ops.after_zero(totals[..., :-1])


def check_scores(
    y: ArrayLike, score: ArrayLike, sample_weight: ArrayLike, pos_label: Any
) -> tuple[Any, Any, Weights]:
    """Check the arguments of a ranking metric. Returns which rows are positive, and the scores."""
    score = score if isinstance(score, Order) else as_values("score", not_a_table("score", score))
    positive, weights = check_two_class_scores(y, "score", score, sample_weight, pos_label)
    valid = isinstance(score, Order) or check_not_nan("score", score, weights)
    return positive, score, weights._replace(valid=weights.valid & valid)


def rank(positive: Any, score: Any, weight: Any) -> Ranked:
    """Order checked arguments by the quickest route."""
    if isinstance(score, Order):
        return Ranked(positive, weight, score)
    # Many labellings of one set of scores share a single sort.
    if weight is None and np.broadcast_shapes(positive.shape, score.shape) == score.shape:
        positive, order = sort_labels(positive, score)
        return Ranked(positive, None, order)
    return Ranked(positive, weight, order_by(score))
