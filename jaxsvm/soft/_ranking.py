"""Smooth areas under the ROC and precision-recall curves, and a smooth rank correlation.

`step` chooses how two scores are compared. "polynomial" is a cubic that rises from 0 to 1 over
three temperatures each way, and takes O(n log n) time. "logistic" takes O(n²). Both give the exact
sum over all pairs, in O(n) memory.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.arrays import ArrayLike, map_leading
from jaxsvm._backend.choice import compiled_backend, ops
from jaxsvm._backend.compiling import run
from jaxsvm._inputs.checks import Validity, blank_unless, check_fraction, choose
from jaxsvm.metrics import _multilabel as multilabel
from jaxsvm.metrics import _ranking as ranking
from jaxsvm.metrics import _regression as regression
from jaxsvm.metrics._calls import follows_input, specialise
from jaxsvm.metrics._docs import arguments
from jaxsvm.metrics._inputs import check_not_nan
from jaxsvm.metrics._moments import check_values
from jaxsvm.metrics._ordering import Order, find_ties, mid_ranks, order_by, tie_ends, tie_starts
from jaxsvm.metrics._sums import ratio, to_unit_scale
from jaxsvm.metrics._sweep import check_scores
from jaxsvm.soft._derivatives import with_slope_of
from jaxsvm.soft._inputs import (
    DEFAULT_TEMPERATURE,
    check_temperature,
    in_temperatures,
    make_finite,
    narrow_scores,
)
from jaxsvm.soft._rows import Rows, over_vectors, permute, score_at_weight, shares
from jaxsvm.soft._steps import STEPS, weight_above
from jaxsvm.soft._totals import RunningTotal

# The smooth cut of a partial AUC is sought within this many temperatures of the exact one. Further
# out, the logistic function is within 1e-17 of 0 or 1.
CUT_RANGE = 40.0
_described = arguments(**ranking.MEANINGS)


def _weight_above(step: str, score: Array, weight: Array, temperature: Array) -> Array:
    """For one weighting (n,) of sorted scores, or several (k, n)."""
    prepared = STEPS[step].of(score, temperature)
    return map_leading(lambda vector: weight_above(prepared, score, vector, temperature), weight)


def _as_fraction(value: Array) -> Array:
    """Undo any rounding past 0 or 1."""
    return with_slope_of(value, jnp.clip(value, 0, 1))


def _ordered_pairs(step: str, rows: Rows, temperature: Array) -> Array:
    """The weight of the pairs whose positive row outscores the negative."""
    above = _weight_above(step, rows.score, rows.positives, temperature)
    return _as_fraction(ops.row_sum(rows.negatives * above))


def _roc_auc(step: str, positive: Array, score: Array, weight: Array, temperature: Array) -> Array:
    """The mean of step((positive's score - negative's score) / temperature) over all such pairs."""
    score, positives, negatives = Rows.of(positive, score, weight)
    return _ordered_pairs(step, Rows(score, shares(positives), shares(negatives)), temperature)


def _pr_auc(step: str, positive: Array, score: Array, weight: Array, temperature: Array) -> Array:
    """The mean precision at each positive's score, counting the rows above it through the step.

    Rows with that very score count in full, as they do in the exact metric.
    """
    score, positives, negatives = Rows.of(positive, score, to_unit_scale(weight)[0])
    by_class, ties = jnp.stack([positives, negatives]), find_ties(score)
    # A threshold takes in all of the rows at it, of which a step counts only half.
    tied = RunningTotal.of(by_class).between(tie_starts(ties), tie_ends(ties) + 1)
    counted = _weight_above(step, score, by_class, temperature) + tied / 2
    hits, alarms = jnp.where(counted < 0, 0, counted)
    precision = jnp.where(hits > 0, ratio(hits, hits + alarms), 0)
    return _as_fraction(ops.row_sum(shares(positives) * precision))


def _smooth_cut(z: Array, weight: Array, level: Array) -> Array:
    """The c at which Σ weight · logistic(z - c) equals a level."""

    def bisect(excess: Callable[[Array], Array], cut: Array) -> Array:
        def halve(cut: Array, width: Array) -> tuple[Array, None]:
            return cut + jnp.where(excess(cut) > 0, width, -width), None

        halvings = jnp.arange(1, jnp.finfo(z.dtype).nmant + 6, dtype=z.dtype)
        return lax.scan(halve, cut, CUT_RANGE * 0.5**halvings)[0]

    def solve_linear(linear: Callable[[Array], Array], change: Array) -> Array:
        slope = linear(jnp.ones_like(change))
        # Between negatives that are far apart, the cut has no effect and no slope.
        return change / jnp.where(slope < -(jnp.finfo(z.dtype).tiny ** 0.5), slope, -jnp.inf)

    def excess(cut: Array) -> Array:
        return ops.row_sum(weight * jax.nn.sigmoid(z - cut)) - level

    return lax.custom_root(excess, jnp.zeros_like(z[0]), bisect, solve_linear)


def _partial_auc(
    step: str,
    positive: Array,
    score: Array,
    weight: Array,
    temperature: Array,
    max_fpr: Array,
    standardize: Array,
) -> Array:
    score, positives, negatives = Rows.of(positive, score, weight)
    positives, negatives = shares(positives), shares(negatives)
    # Measuring from the exact cut keeps the digits of a shift far smaller than the scores.
    z = in_temperatures(score - score_at_weight(score, negatives, max_fpr), temperature)
    kept = jax.nn.sigmoid(z - _smooth_cut(z, negatives, max_fpr))
    area = _ordered_pairs(step, Rows(score, kept * positives, kept * negatives), temperature)
    return jnp.where(standardize, ranking.standardized(area, max_fpr), area)


def _equal_error(_: str, positive: Array, score: Array, weight: Array, temperature: Array) -> Array:
    score, positives, negatives = Rows.of(positive, score, weight)
    # The two rates are equal where the shares of the classes above the cut sum to 1.
    negatives, level = shares(negatives), jnp.ones_like(temperature)
    both = shares(positives) + negatives
    z = in_temperatures(score - score_at_weight(score, both, level), temperature)
    rate = ops.row_sum(negatives * jax.nn.sigmoid(z - _smooth_cut(z, both, level)))
    return jnp.where(positives.any(), rate, jnp.nan)


def _spearman(
    step: str, rows: Array, ends_tie: Array, score: Array, weight: Array, temperature: Array
) -> Array:
    true_ranks = mid_ranks(Order(rows, ends_tie), weight)
    score = make_finite(score)
    rows = order_by(score).rows
    above = _weight_above(step, permute(score, rows), permute(shares(weight), rows), temperature)
    return regression.correlate(true_ranks, ops.put_along(above, rows, rows.size), weight)


def _smooth(
    summary: Callable[..., Array],
    step: str,
    temperature: ArrayLike,
    truth: Any,
    score: Any,
    weight: Any,
    valid: Validity,
    *settings: Any,
) -> Array:
    """A summary of checked arguments. The truth is which rows are positive, or an order."""
    choose("step", step, STEPS)
    score = narrow_scores(score, weight)
    temperature, usable = check_temperature(temperature, score.dtype)
    truth = tuple(truth) if isinstance(truth, Order) else (truth,)
    arrays = truth, score, weight, temperature, *settings
    value = run(compiled_backend(), over_vectors, *arrays, summary=summary, option=step)
    return blank_unless(valid & usable, value)


def _area(
    summary: Callable[..., Array],
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    step: str = "polynomial",
    straight_through: bool = False,
    pos_label: Any = None,
) -> Array:
    positive, score, weights = check_scores(y, score, sample_weight, pos_label)
    area = _area_of(summary, temperature, step, straight_through)
    return area(positive, score, weights.values, weights.valid)


_EXAMPLE = "[0, 1], [0.2, 0.3]"
roc_auc = _described(specialise(_area, _roc_auc, _EXAMPLE, "0.74"))
pr_auc = _described(specialise(_area, _pr_auc, _EXAMPLE, "0.79"))


@_described
@follows_input
def partial_auc(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    max_fpr: ArrayLike = 0.1,
    standardize: bool = True,
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    step: str = "polynomial",
    straight_through: bool = False,
    pos_label: Any = None,
) -> Array:
    """`roc_auc`'s sum, over the rows above the threshold whose false positive rate is `max_fpr`.

    A row is above it by the logistic function of its distance in temperatures.

    Example:
        >>> print(f"{partial_auc([0, 1], [0.2, 0.3], max_fpr=0.5):.2f}")
        0.69
    """
    positive, score, weights = check_scores(y, score, sample_weight, pos_label)
    max_fpr, valid = check_fraction("max_fpr", max_fpr, "(0, 1]")
    checked = positive, score, weights.values
    area = _smooth(
        _partial_auc, step, temperature, *checked, weights.valid & valid, max_fpr, standardize
    )
    if straight_through:
        exact = ranking.partial_auc(*checked, max_fpr=max_fpr, standardize=standardize)
        return with_slope_of(area, exact)
    return area


def _area_of(
    summary: Callable[..., Array], temperature: ArrayLike, step: str, straight_through: bool
) -> ranking.Area:
    """`_roc_auc` or `_pr_auc`, as a function of checked arguments."""
    exact = ranking.roc_area if summary is _roc_auc else ranking.pr_area

    def area(*checked: Any) -> Array:
        smooth = _smooth(summary, step, temperature, *checked)
        return (
            with_slope_of(smooth, ranking.checked_area(exact, *checked))
            if straight_through
            else smooth
        )

    return area


@_described
@follows_input
def equal_error_rate(
    y: ArrayLike,
    score: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    straight_through: bool = False,
    pos_label: Any = None,
) -> Array:
    """The false positive rate at the threshold where it equals the false negative rate.

    A row is above the threshold by the logistic function of its distance in temperatures.

    Example:
        >>> print(f"{equal_error_rate([0, 1, 0, 1], [0.0, 1.0, 2.0, 3.0]):.2f}")
        0.50
    """
    positive, score, weights = check_scores(y, score, sample_weight, pos_label)
    checked = positive, score, weights.values
    rate = _smooth(_equal_error, "logistic", temperature, *checked, weights.valid)
    return with_slope_of(rate, ranking.equal_error_rate(*checked)) if straight_through else rate


def _against_the_rest(
    summary: Callable[..., Array],
    y: ArrayLike,
    scores: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    average: str | None = "macro",
    classes: ArrayLike = None,
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    step: str = "polynomial",
    straight_through: bool = False,
) -> Array:
    """Each class in turn is the positive one, against the rest."""
    area = _area_of(summary, temperature, step, straight_through)
    return ranking.against_the_rest(area, y, scores, sample_weight, average, classes)


_CLASSES = "[0, 1], [[3.0, 2.0], [1.0, 1.0]]"
one_vs_rest_auc = _described(
    specialise(_against_the_rest, _roc_auc, _CLASSES, "0.50", "one_vs_rest_auc")
)
one_vs_rest_pr_auc = _described(
    specialise(_against_the_rest, _pr_auc, _CLASSES, "0.75", "one_vs_rest_pr_auc")
)


def _over_labels(
    summary: Callable[..., Array],
    y: ArrayLike,
    scores: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    average: str | None = "macro",
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    step: str = "polynomial",
    straight_through: bool = False,
) -> Array:
    """It is averaged over the labels or the rows, as the exact one is."""
    area = _area_of(summary, temperature, step, straight_through)
    return multilabel.over_labels(area, y, scores, sample_weight, average)


_of_tables = arguments(**multilabel.MEANINGS)
_RANKED = "[[1, 0], [0, 1]], [[3.0, 2.0], [1.0, 1.0]]"
multilabel_roc_auc = _of_tables(
    specialise(_over_labels, _roc_auc, _RANKED, "0.50", "multilabel_roc_auc")
)
multilabel_pr_auc = _of_tables(
    specialise(_over_labels, _pr_auc, _RANKED, "0.75", "multilabel_pr_auc")
)


@regression.described
@follows_input
def spearman(
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    step: str = "polynomial",
    straight_through: bool = False,
) -> Array:
    """Pearson's correlation of the exact mid-ranks of y with smooth ranks of the prediction.

    Example:
        >>> print(f"{spearman([1, 2, 3], [0.1, 0.2, 0.6]):.2f}")
        0.97
    """
    y, predicted, weights = check_values(y, predicted, sample_weight)
    valid = weights.valid
    valid &= check_not_nan("y", y, weights) & check_not_nan("predicted", predicted, weights)
    value = _smooth(_spearman, step, temperature, order_by(y), predicted, weights.values, valid)
    if straight_through:
        return with_slope_of(value, regression.spearman(y, predicted, weights.values))
    return value
