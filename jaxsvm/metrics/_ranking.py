"""Areas under the ROC and precision-recall curves."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, namespace, to_host
from jaxsvm._backend.choice import ops, xp
from jaxsvm._inputs.checks import Validity, blank_unless, check_fraction, choose
from jaxsvm.metrics._calls import evaluate, finish, follows_input, sweep
from jaxsvm.metrics._counts import average_classes
from jaxsvm.metrics._inputs import as_values, check_class_scores, check_not_nan
from jaxsvm.metrics._sums import as_floats, mean, ratio
from jaxsvm.metrics._sweep import Ranked, Sweep, check_scores, previous, rank, shares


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


def _swept(ranked: Ranked, *settings: Any, area: Callable[..., Array]) -> Array:
    return area(Sweep.of(ranked), *settings)


def _area(area: Callable[..., Array], arguments: tuple[Any, ...], *settings: Any) -> Array:
    positive, score, weights = check_scores(*arguments)
    ranked = rank(positive, score, weights.values)
    return finish(weights.valid, sweep(_swept, ranked, *settings, area=area))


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


@follows_input
def pr_auc(
    y: ArrayLike, score: ArrayLike, sample_weight: ArrayLike = None, *, pos_label: Any = None
) -> Array:
    """Average precision: Σ (rise in recall) x precision. It is NaN without a positive row."""
    return _area(pr_area, (y, score, sample_weight, pos_label))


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

    `standardize` maps it, after McClish (1989), so that chance is 0.5 and a perfect ranking 1.
    """
    max_fpr, valid = check_fraction("max_fpr", max_fpr, "(0, 1]")
    area = _area(_partial_area, (y, score, sample_weight, pos_label), max_fpr, standardize)
    return blank_unless(valid, area)


@follows_input
def one_vs_rest_auc(
    y: ArrayLike,
    scores: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    average: str | None = "macro",
    classes: ArrayLike = None,
) -> Array:
    """The ROC AUC of each class against the rest, for `scores` of shape (..., n, classes).

    `average` is "macro", "weighted" by each class's weight, "micro" to pool every row and class,
    or None for each class. Classes that have no weight in y are left out of an average.
    """

    def area(positive: Any, score: Any, weight: Any, valid: Validity) -> Array:
        return finish(valid, sweep(_swept, rank(positive, score, weight), area=roc_area))

    return against_the_rest(area, y, scores, sample_weight, average, classes)


def _average_areas(areas: Array, positive: Array, weight: Array | None, average: str) -> Array:
    support = mean(positive.astype(areas.dtype), weight)
    return average_classes(areas, support if average == "weighted" else support > 0)


def against_the_rest(
    area: Callable[[Any, Any, Any, Validity], Array],
    y: ArrayLike,
    scores: ArrayLike,
    sample_weight: ArrayLike,
    average: str | None,
    classes: ArrayLike,
) -> Array:
    """Average a two-class `area(positive, score, weight, valid)` over many classes."""
    choose("average", average, ("macro", "weighted", "micro", None))
    scores = as_values("scores", scores)
    index, weights = check_class_scores(y, "scores", scores, sample_weight, classes)
    valid = weights.valid & check_not_nan("scores", scores.max(axis=-1), weights)
    count = scores.shape[-1]
    positive = index[..., None, :] == np.arange(count, dtype=np.int32)[:, None]
    weight = None if weights.values is None else weights.values[..., None, :]
    by_class = scores.swapaxes(-1, -2).copy()

    if average == "micro":

        def pool(values: Any) -> Any:
            shape = (*values.shape[:-2], count, values.shape[-1])
            return namespace(values).broadcast_to(values, shape).reshape(*shape[:-2], -1)

        return area(pool(positive), pool(by_class), None if weight is None else pool(weight), valid)

    areas = area(positive, by_class, weight, valid)
    if average is None:
        return areas
    return finish(True, evaluate(_average_areas, to_host(areas), positive, weight, average=average))
