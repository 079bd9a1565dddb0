"""How far predicted probabilities lie from the frequencies that are observed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, float_dtype
from jaxsvm._backend.choice import ops, xp
from jaxsvm._inputs.checks import choose, whole_number
from jaxsvm.metrics._calls import evaluate, finish, follows_input
from jaxsvm.metrics._docs import arguments
from jaxsvm.metrics._ordering import mid_ranks, order_by
from jaxsvm.metrics._probability import MEANINGS, check_probabilities
from jaxsvm.metrics._sums import bin_sums, ratio, to_unit_scale, where_present

_described = arguments(
    **MEANINGS,
    bins="How many bins the rows are put in.",
    strategy='"uniform" for bins of equal width, each closed above, or "quantile" for bins of '
    "equal weight, as nearly as keeping equal probabilities together allows.",
)


class CalibrationCurve(NamedTuple):
    """The points of a reliability diagram, (..., bins). An empty bin has NaN, and a share of 0.

    Attributes:
        predicted: The mean probability in each bin.
        observed: How often what was predicted came true there.
        share: The bin's share of the rows' weight.
    """

    predicted: Array
    observed: Array
    share: Array


def _uniform_bins(claimed: Array, weight: Array, bins: int) -> Array:
    # At the probabilities' own precision, so that 0.3 is on its edge in float32 and in float64.
    edges: Any = (np.arange(bins + 1) / bins).astype(claimed.dtype)
    index = (claimed * bins).astype(np.int32)
    return index - (claimed <= ops.take_along(edges, index))


def _quantile_bins(claimed: Array, weight: Array, bins: int) -> Array:
    """A tie goes where its middle falls."""
    # Mid-ranks count from the top, and up to twice the weight.
    span = 2 * ops.row_sum(weight)[..., None]
    return ratio((span - mid_ranks(order_by(claimed), weight)) * bins, span).astype(np.int32)


STRATEGIES = {"uniform": _uniform_bins, "quantile": _quantile_bins}


def _binned(
    truth: Array, probability: Array, weight: Any, by_class: bool, bins: int, strategy: str
) -> tuple[Callable[[Any], Array], Array, Array]:
    """A function that gives each bin's part of a mean, what each row claims, and if it is true."""
    dtype = float_dtype(probability)
    claimed, happened = probability, truth
    if by_class and probability.shape[-1] == 2:
        claimed, happened = probability[..., 1], truth == 1
    elif by_class:
        top = probability.argmax(axis=-1)
        claimed = ops.take_along(probability, top[..., None])[..., 0]
        happened = truth == top
    claimed = where_present(
        claimed if claimed.dtype == np.float64 else claimed.astype(dtype), weight
    )
    weight = xp.ones(claimed.shape[-1], dtype) if weight is None else to_unit_scale(weight)[0]
    index = xp.clip(STRATEGIES[strategy](ops.constant(claimed), weight, bins), 0, bins - 1)

    def parts(values: Any) -> Array:
        totals = bin_sums(index, xp.asarray(values, dtype) * weight, bins)
        return ratio(totals, ops.row_sum(weight)[..., None])

    return parts, claimed, happened


def _curve(*arrays: Any, **how: Any) -> CalibrationCurve:
    parts, claimed, happened = _binned(*arrays, **how)
    predicted, observed, share = xp.broadcast_arrays(parts(claimed), parts(happened), parts(1))
    return CalibrationCurve(ratio(predicted, share), ratio(observed, share), share)


def _error(*arrays: Any, **how: Any) -> Array:
    parts, claimed, happened = _binned(*arrays, **how)
    return abs(parts(claimed - happened)).sum(axis=-1)


def _measure(summary: Callable[..., Any], bins: int, strategy: str, *given: Any) -> Any:
    choose("strategy", strategy, STRATEGIES)
    how: Any = {"bins": whole_number("bins", bins, 1), "strategy": strategy}
    truth, probability, weights, by_class = check_probabilities(*given)
    result = evaluate(summary, truth, probability, weights.values, by_class=by_class, **how)
    return finish(weights.valid, result)


@_described
@follows_input
def calibration_curve(
    y: ArrayLike,
    probability: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    bins: int = 10,
    strategy: str = "uniform",
    classes: ArrayLike = None,
    pos_label: Any = None,
) -> CalibrationCurve:
    """The mean probability and the observed frequency in each bin of the probabilities.

    With two classes these are the positive class's. With more they are those of each row's most
    probable class, so that confidence is set against accuracy.

    Example:
        >>> curve = calibration_curve([0, 1, 1, 1], [0.25, 0.25, 0.75, 0.75], bins=2)
        >>> curve.predicted.tolist(), curve.observed.tolist()
        ([0.25, 0.75], [0.5, 1.0])
    """
    return _measure(_curve, bins, strategy, y, probability, sample_weight, classes, pos_label)


@_described
@follows_input
def calibration_error(
    y: ArrayLike,
    probability: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    bins: int = 10,
    strategy: str = "uniform",
    classes: ArrayLike = None,
    pos_label: Any = None,
) -> Array:
    """The expected calibration error (Naeini et al., 2015): Σ share x |observed - predicted|.

    The sum is over the bins of `calibration_curve`.

    Example:
        >>> float(calibration_error([0, 1, 1, 1], [0.25, 0.25, 0.75, 0.75], bins=2))
        0.25
    """
    return _measure(_error, bins, strategy, y, probability, sample_weight, classes, pos_label)
