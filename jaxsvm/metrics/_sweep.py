"""Lower a threshold through the scores, and count the rows above it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, map_leading, on_host
from jaxsvm._backend.choice import ops
from jaxsvm._inputs.checks import Validity, as_numbers, blank_unless
from jaxsvm.metrics._inputs import (
    Weights,
    check_labels,
    check_not_nan,
    check_shapes,
    positive_masks,
)
from jaxsvm.metrics._ordering import Order, order_by, sort_labels, tie_ends
from jaxsvm.metrics._plain_calls import bucket, pad_to
from jaxsvm.metrics._sums import divide, to_unit_scale

T = TypeVar("T")


class Ranked(NamedTuple):
    """Labels and weights (..., n), with the order of their scores.

    From `size` on, if it is given, the rows and the ranks alike are padding without weight.
    """

    positive: Any
    weight: Any
    order: Order
    size: Any = None

    def padded(self, length: int | None = None) -> "Ranked":
        """Arrays on the host at a bucket's length. Any others stay as they are."""
        positive, weight, (rows, ends_tie), _ = self
        if not on_host(positive, weight, rows, ends_tie):
            return self
        size = ends_tie.shape[-1]
        length = length or bucket(positive, weight, ends_tie)
        if rows is not None:
            rows = pad_to(length, rows, np.arange(size, length))
        order = Order(rows, pad_to(length, ends_tie, True))
        weight = None if weight is None else pad_to(length, weight)
        return Ranked(pad_to(length, positive), weight, order, np.int32(size))

    def is_real(self) -> Array:
        """Which rows, or ranks, are not padding."""
        length = self.order.shape[-1]
        return jnp.arange(length, dtype=jnp.int32) < (length if self.size is None else self.size)

    def in_order(self) -> "Ranked":
        """Vectors gathered into the order of their scores."""
        rows = self.order.rows
        if rows is None:
            return self
        weight = None if self.weight is None else self.weight[rows]
        return Ranked(self.positive[rows], weight, self.order._replace(rows=None), self.size)


class Sweep(NamedTuple):
    """The weight of each class that scores at least as high as each rank, (n,).

    Tied ranks repeat one point. Without weights, the entries are exact integers.
    """

    true_positives: Array
    false_positives: Array

    @classmethod
    def of(cls, ranked: Ranked) -> "Sweep":
        """Sweep one vector."""
        positive, weight, order, size = ranked.in_order()
        end = tie_ends(order.ends_tie)
        if weight is None:
            true_positives = ops.prefix_sum(positive)[end]
            rows = end + 1 if size is None else jnp.minimum(end + 1, size)
            return cls(true_positives, rows - true_positives)
        weight, _ = to_unit_scale(weight)
        return cls(
            *(ops.prefix_sum(jnp.where(rows, weight, 0))[end] for rows in (positive, ~positive))
        )

    def rates(self) -> tuple[Array, Array]:
        """The true and the false positive rate."""
        hits, alarms = self
        return divide(hits, hits[-1]), divide(alarms, alarms[-1])


def check_scores(
    y: ArrayLike, score: ArrayLike, sample_weight: ArrayLike, pos_label: Any
) -> tuple[Any, Any, Weights]:
    """Check the arguments of a ranking metric. Returns which rows are positive, and the scores."""
    (labels,), weights = check_labels(sample_weight, y=y)
    score = score if isinstance(score, Order) else as_numbers("score", score)
    shapes = {} if weights.values is None else {"sample_weight": weights.values.shape}
    check_shapes(y=labels.shape, score=score.shape, **shapes)
    (positive,), valid = positive_masks([labels], weights, pos_label)
    if not isinstance(score, Order):
        valid &= check_not_nan("score", score, weights)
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


@partial(jax.jit, static_argnums=0)
def _summarise(summary: Callable[..., T], ranked: Ranked, *settings: Any) -> T:
    return map_leading(lambda vectors: summary(vectors, *settings), ranked)


def summarise(summary: Callable[..., T], ranked: Ranked, valid: Validity, *settings: Any) -> T:
    """Apply a function of one ranked vector over the leading axes."""
    return blank_unless(valid, _summarise(summary, ranked.padded(), *settings))
