"""Areas under the ROC and precision-recall curves."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, namespace, to_host
from jaxsvm._backend.choice import ops, xp
from jaxsvm._inputs.checks import Validity, blank_unless, check_fraction, choose
from jaxsvm.metrics._calls import evaluate, finish, follows_input, sweep
from jaxsvm.metrics._counted import Positives, counted_area
from jaxsvm.metrics._docs import arguments
from jaxsvm.metrics._inputs import Weights, check_columns
from jaxsvm.metrics._sums import as_floats, mean, ratio
from jaxsvm.metrics._sweep import Ranked, Sweep, check_scores, previous, rank, shares

# The area (...) for checked `(positive, score, weight, valid)`.
Area = Callable[[Any, Any, Any, Validity], Array]
MEANINGS = {
    "max_fpr": "The false positive rate at which the area ends.",
    "standardize": "Whether to rescale the area, after McClish (1989), so that chance is 0.5 and a "
    "perfect ranking 1.",
    "average": '"macro" for the mean over the classes, "weighted" for their mean by weight in y, '
    '"micro" to pool every row and class, or None for each class.',
}
_described = arguments(**MEANINGS)


def _average_over(totals: Array, heights: Array) -> Array:
    """The mean of heights in [0, 1], each weighted by a rise in a running total."""
    rises = as_floats(totals - previous(totals))
    average = ratio(ops.row_sum(rises * heights), ops.row_sum(rises))
    return xp.minimum(xp.maximum(average, 0), 1)


def roc_area(totals: Sweep) -> Array:
    """The area under a sweep's ROC curve, by trapezoids."""
    hits = as_floats(totals.true_positives)
    return _average_over(totals.false_positives, ratio(hits + previous(hits), 2 * hits[..., -1:]))


def precision_of(hits: Array, alarms: Array) -> Array:
    """hits / (hits + alarms), or 0 without hits."""
    return ratio(hits, hits + alarms + (hits == 0))


def pr_area(totals: Sweep) -> Array:
    """The area under a sweep's precision-recall curve, by steps."""
    return _average_over(totals.true_positives, precision_of(*totals))


def standardized(area: Array, max_fpr: Array) -> Array:
    """A partial ROC area on the scale where chance is 0.5 and a perfect ranking 1."""
    chance = max_fpr**2 / 2
    return 1 - (max_fpr - area) / (max_fpr - chance) / 2


def _partial_area(totals: Sweep, max_fpr: Array, standardize: Array) -> Array:
    tpr, fpr = map(shares, totals)
    width, within = fpr - previous(fpr), xp.minimum(fpr, max_fpr)
    # The cut may keep only a part of one segment.
    rise = (tpr - previous(tpr)) * (within - previous(within)) / (width + (width == 0))
    area = max_fpr * _average_over(within, previous(tpr) + rise / 2)
    return xp.where(standardize, standardized(area, max_fpr), area)


def _equal_error(totals: Sweep) -> Array:
    hits, alarms = (ops.after_zero(total) for total in totals)
    fpr, fnr = shares(alarms), ratio(hits[..., -1:] - hits, hits[..., -1:])
    past = xp.argmax(fpr >= fnr, axis=-1, keepdims=True)
    segment = xp.concatenate([xp.maximum(past - 1, 0), past], axis=-1)
    fpr, fnr = ops.take_along(fpr, segment), ops.take_along(fnr, segment)
    short, over = fnr[..., 0] - fpr[..., 0], fpr[..., 1] - fnr[..., 1]
    return ratio(fpr[..., 0] * over + fpr[..., 1] * short, short + over)


def _swept(ranked: Ranked, *settings: Any, area: Callable[..., Array]) -> Array:
    return area(Sweep.of(ranked), *settings)


def checked_area(
    area: Callable[..., Array],
    positive: Any,
    score: Any,
    weight: Any,
    valid: Validity,
    *settings: Any,
) -> Array:
    """A function of the sweep over checked arguments."""
    counted = {roc_area: Positives.roc_area, pr_area: Positives.pr_area}.get(area)
    if counted and (found := counted_area(counted, positive, score, weight)) is not None:
        return finish(valid, found)  # type: ignore[return-value]
    return finish(valid, sweep(_swept, rank(positive, score, weight), *settings, area=area))


def _area(area: Callable[..., Array], given: tuple[Any, ...], *settings: Any) -> Array:
    positive, score, weights = check_scores(*given)
    return checked_area(area, positive, score, weights.values, weights.valid, *settings)


@_described
@follows_input
def roc_auc(
    y: ArrayLike, score: ArrayLike, sample_weight: ArrayLike = None, *, pos_label: Any = None
) -> Array:
    """The chance that a positive row outscores a negative one, ties counting half.

    It is NaN without both classes.

    Example:
        >>> float(roc_auc([0, 1, 0, 1], [40.0, 45.0, 50.0, 55.0]))
        0.75
    """
    return _area(roc_area, (y, score, sample_weight, pos_label))


@_described
@follows_input
def pr_auc(
    y: ArrayLike, score: ArrayLike, sample_weight: ArrayLike = None, *, pos_label: Any = None
) -> Array:
    """Average precision: Σ (rise in recall) x precision. It is NaN without a positive row.

    Example:
        >>> print(f"{pr_auc([0, 1, 0, 1], [40, 45, 50, 55]):.2f}")
        0.83
    """
    return _area(pr_area, (y, score, sample_weight, pos_label))


@_described
@follows_input
def partial_auc(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    max_fpr: ArrayLike = 0.1,
    standardize: bool = True,
    pos_label: Any = None,
) -> Array:
    """The area under the ROC curve up to a false positive rate of `max_fpr`.

    Example:
        >>> print(f"{partial_auc([0, 1, 0, 1], [40, 45, 50, 55], max_fpr=0.5):.2f}")
        0.67
    """
    max_fpr, valid = check_fraction("max_fpr", max_fpr, "(0, 1]")
    area = _area(_partial_area, (y, score, sample_weight, pos_label), max_fpr, standardize)
    return blank_unless(valid, area)


@_described
@follows_input
def equal_error_rate(
    y: ArrayLike, score: ArrayLike, sample_weight: ArrayLike = None, *, pos_label: Any = None
) -> Array:
    """The error rate where the ROC curve has equal false positive and false negative rates.

    The curve is straight between its points. It is NaN without both classes.

    Example:
        >>> float(equal_error_rate([0, 0, 0, 1, 0, 1, 1, 1], [1, 2, 3, 4, 5, 6, 7, 8]))
        0.25
    """
    return _area(_equal_error, (y, score, sample_weight, pos_label))


@_described
@follows_input
def one_vs_rest_auc(
    y: ArrayLike,
    scores: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    average: str | None = "macro",
    classes: ArrayLike = None,
) -> Array:
    """The ROC AUC of each class against the rest. An average leaves out those absent from y.

    Example:
        >>> scores = [[3, 1, 0], [0, 2, 1], [1, 0, 2], [2, 3, 1]]
        >>> print(f"{one_vs_rest_auc([0, 1, 2, 0], scores):.2f}")
        0.89
    """
    area = partial(checked_area, roc_area)
    return against_the_rest(area, y, scores, sample_weight, average, classes)


@_described
@follows_input
def one_vs_rest_pr_auc(
    y: ArrayLike,
    scores: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    average: str | None = "macro",
    classes: ArrayLike = None,
) -> Array:
    """The PR AUC of each class against the rest. An average leaves out those absent from y.

    Example:
        >>> scores = [[3, 1, 0], [0, 2, 1], [1, 0, 2], [2, 3, 1]]
        >>> one_vs_rest_pr_auc([0, 1, 2, 0], scores, average=None).tolist()
        [1.0, 0.5, 1.0]
    """
    area = partial(checked_area, pr_area)
    return against_the_rest(area, y, scores, sample_weight, average, classes)


def mean_where(kept: Array, values: Array, weight: Array | None) -> Array:
    """The weighted mean of some of the values (..., n)."""
    return mean(values, kept.astype(values.dtype) if weight is None else kept * weight)


def _mean_area(areas: Array, positive: Array, weight: Array | None, average: str) -> Array:
    """Whether an area is defined depends on y alone, so leaving it out favours no model."""
    if average == "weighted":
        by_class = None if weight is None else weight[..., None, :]
        weight = mean(positive.astype(areas.dtype), by_class)
    return mean_where(areas == areas, areas, None if average == "macro" else weight)


def average_areas(
    area: Area, positive: Any, scores: Any, weights: Weights, average: str | None
) -> Array:
    """Average a two-class area over the classes or the rows of checked arrays (..., k, n)."""
    weight = None if weights.values is None else weights.values[..., None, :]

    def pool(values: Any) -> Any:
        shape = (*values.shape[:-2], *scores.shape[-2:])
        return namespace(values).broadcast_to(values, shape).reshape(*shape[:-2], -1)

    if average == "micro":
        return area(pool(positive), pool(scores), jax.tree.map(pool, weight), weights.valid)
    if average == "samples":
        by_row = (values.swapaxes(-1, -2).copy() for values in (positive, scores))
        areas = area(next(by_row), next(by_row), None, True)
    else:
        areas = area(positive, scores, weight, True)
    if average is not None:
        areas = evaluate(_mean_area, to_host(areas), positive, weights.values, average=average)
    return finish(weights.valid, areas)


def against_the_rest(
    area: Area,
    y: ArrayLike,
    scores: ArrayLike,
    sample_weight: ArrayLike,
    average: str | None,
    classes: ArrayLike,
) -> Array:
    """Average a two-class area over many classes."""
    choose("average", average, ("macro", "weighted", "micro", None))
    index, by_class, weights = check_columns(y, scores, sample_weight, classes)
    positive = index[..., None, :] == np.arange(by_class.shape[-2], dtype=np.int32)[:, None]
    return average_areas(area, positive, by_class, weights, average)
