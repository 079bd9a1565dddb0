"""Smooth metrics of rows that may each have several labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, float_dtype
from jaxsvm._inputs.checks import blank_unless
from jaxsvm.metrics import _counts as counts
from jaxsvm.metrics import _multilabel as multilabel
from jaxsvm.metrics._calls import finish, follows_input, sweep
from jaxsvm.metrics._classification import check_beta
from jaxsvm.metrics._docs import arguments
from jaxsvm.soft._classification import two_shares
from jaxsvm.soft._derivatives import with_slope_of
from jaxsvm.soft._inputs import DEFAULT_TEMPERATURE, check_temperature

_described = arguments(
    **multilabel.MEANINGS
    | {"predicted": "(..., n, k), decision scores, which predict a label above 0."}
)
_EXAMPLE = "[[1, 0], [1, 1], [0, 1]], [[2, 2], [2, 2], [2, -2]], temperature=1"


def _smooth(
    exact: multilabel.Decisions,
    score: Array,
    temperature: Array,
    *args: Array,
    summary: Callable[..., Array],
    straight_through: bool,
    **static: Any,
) -> Array:
    shared = exact._replace(shares=two_shares(exact.chosen, score, temperature))
    value = summary(shared, *args, **static)
    return with_slope_of(value, summary(exact, *args, **static)) if straight_through else value


def _measure(
    summary: Callable[..., Array],
    given: tuple[Any, Any, Any],
    temperature: ArrayLike,
    straight_through: bool,
    *args: Array,
    **static: Any,
) -> Array:
    y, predicted, sample_weight = given
    truth, score, weights = multilabel.check_table_scores(y, "predicted", predicted, sample_weight)
    exact, dtype = multilabel.Decisions(truth, score > 0, weights.values), float_dtype(score)
    temperature, valid = check_temperature(temperature, dtype)
    with np.errstate(over="ignore"):
        arrays = exact, score.astype(dtype), temperature, *args
    value = sweep(
        _smooth, *arrays, summary=summary, straight_through=bool(straight_through), **static
    )
    return finish(weights.valid & valid, value)


@_described
@follows_input
def multilabel_accuracy(
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    straight_through: bool = False,
) -> Array:
    """The mean over the rows of the product of each label's chance of being right.

    Example:
        >>> print(f"{multilabel_accuracy([[1, 0], [1, 1]], [[2, -2], [-2, 2]], temperature=1):.2f}")
        0.44
    """
    given = y, predicted, sample_weight
    return _measure(multilabel.all_right, given, temperature, straight_through)


@_described
@follows_input
def hamming_loss(
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    straight_through: bool = False,
) -> Array:
    """The mean of each entry's chance of being wrong.

    Example:
        >>> print(f"{hamming_loss([[1, 0], [1, 1]], [[2, -2], [-2, 2]], temperature=1):.2f}")
        0.31
    """
    given = y, predicted, sample_weight
    return _measure(multilabel.share_wrong, given, temperature, straight_through)


def _rate(
    formula: Callable[[counts.Counts], Array],
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    average: str | None = "macro",
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    straight_through: bool = False,
) -> Array:
    """A row counts as having each label by the logistic function of score / temperature."""
    given, how = (y, predicted, sample_weight), (temperature, straight_through)
    return _measure(multilabel.averaged, given, *how, formula=formula, average=average)


multilabel_precision = _described(multilabel.named_rate(_rate, counts.precision, _EXAMPLE, "0.60"))
multilabel_recall = _described(multilabel.named_rate(_rate, counts.recall, _EXAMPLE, "0.69"))
multilabel_jaccard = _described(multilabel.named_rate(_rate, counts.jaccard, _EXAMPLE, "0.48"))


@_described
@follows_input
def multilabel_f_score(
    y: ArrayLike,
    predicted: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    beta: ArrayLike = 1.0,
    average: str | None = "macro",
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    straight_through: bool = False,
) -> Array:
    """The F score, where a row has each label by the logistic function of score / temperature.

    Example:
        >>> print(f"{multilabel_f_score([[1, 0], [1, 1]], [[2, -2], [-2, 2]], temperature=1):.2f}")
        0.77
    """
    beta, valid = check_beta(beta)
    given, how = (y, predicted, sample_weight), (temperature, straight_through)
    value = _measure(
        multilabel.averaged, given, *how, beta, formula=counts.f_score, average=average
    )
    return blank_unless(valid, value)
