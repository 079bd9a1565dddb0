"""Metrics of predicted numbers."""

from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.arrays import ArrayLike, on_host
from jaxsvm._backend.choice import ops, xp
from jaxsvm._inputs.checks import as_numbers
from jaxsvm.metrics._calls import evaluate, finish, follows_input
from jaxsvm.metrics._docs import arguments
from jaxsvm.metrics._inputs import Weights, check_not_nan, check_rows, not_a_table
from jaxsvm.metrics._moments import (
    Deviation,
    check_values,
    explain_if_not_finite,
    in_range,
    residual,
    shifted,
)
from jaxsvm.metrics._ordering import Order, mid_ranks, order_by
from jaxsvm.metrics._sums import (
    correlation,
    is_safe,
    mean,
    mean_product,
    ratio,
    root,
    to_unit_scale,
    where_present,
)

described = arguments(y="(..., n), the true numbers.", predicted="(..., n), the predicted ones.")


def _mae(error: Any, weight: Any) -> Any:
    if not ops.compiled:
        return mean(abs(error), weight)
    # Not `abs`, whose slope JAX takes to be 1 at a perfect fit.
    return mean_product(error, xp.sign(error), weight)


def _mse(error: Any, weight: Any) -> Any:
    return mean_product(error, error, weight)


def _rmse(error: Any, weight: Any, careful: bool) -> tuple[Any, Any]:
    scaled, unit = to_unit_scale(where_present(error, weight)) if careful else (error, 1)
    square = _mse(scaled, weight)
    return root(square) * unit, is_safe(square)


class _Spread(NamedTuple):
    """Values in some unit, their mean and variance, and whether those were computed safely."""

    scaled: Any
    unit: Any
    centre: Any
    variance: Any
    safe: Any

    def in_unit(self, error: Any) -> Any:
        return error if self.unit is None else error / self.unit[..., None]


def _spread(values: Any, weight: Any, careful: bool) -> _Spread:
    """Unless `careful`, trust the values to be roughly centred, and of an ordinary size."""
    if careful:
        _, _, scaled, unit = Deviation.of(values, weight)
        return _Spread(scaled, unit, xp.zeros_like(unit), _mse(scaled, weight), True)
    centre, square = mean(values, weight), _mse(values, weight)
    safe = (3 * centre**2 < square) & is_safe(square)
    return _Spread(values, None, centre, square - centre**2, safe)


def _rae(error: Any, y: Any, weight: Any, careful: bool) -> tuple[Any, Any]:
    spread = _spread(y, weight, careful)
    baseline = _mae(spread.scaled - spread.centre[..., None], weight)
    return ratio(_mae(spread.in_unit(error), weight), baseline), spread.safe


def explained(squared_error: Any, variance: Any) -> Any:
    """R², from two sums or means of squares in one unit."""
    return 1 - ratio(squared_error, variance)


def _r2(error: Any, y: Any, weight: Any, careful: bool) -> tuple[Any, Any]:
    spread = _spread(y, weight, careful)
    return explained(_mse(spread.in_unit(error), weight), spread.variance), spread.safe


def _pearson(y: Any, predicted: Any, weight: Any, careful: bool) -> tuple[Any, Any]:
    a, b = _spread(y, weight, careful), _spread(predicted, weight, careful)
    covariance = mean_product(a.scaled, b.scaled, weight) - a.centre * b.centre
    return correlation(covariance, a.variance, b.variance), a.safe & b.safe


def correlate(a: Array, b: Array, weight: Array | None) -> Array:
    """Pearson's correlation of checked arrays."""
    return _pearson(a, b, weight, careful=True)[0]


def prepare(name: str, y: Any, predicted: Any, weights: Weights) -> list[Any]:
    """The differences that a metric needs, taken at the input's own precision and then narrowed."""
    if name == "pearson":
        return [shifted(in_range(weights, side)[0], weights)[0] for side in (y, predicted)]
    if name in ("rae", "r2"):
        y, predicted = in_range(weights, y, predicted)
        return [residual(y, predicted), shifted(y, weights)[0]]
    return [residual(y, predicted)]


def summarise(*prepared: Any, sample_weight: Any, name: str) -> Any:
    """A metric by name, from what `prepare` gave."""
    arrays = *prepared, sample_weight
    if name in ("mae", "mse"):
        return evaluate(_mae if name == "mae" else _mse, *arrays)
    summary: Any = {"rmse": _rmse, "rae": _rae, "r2": _r2, "pearson": _pearson}[name]
    # Where the outcome can be looked at, try without the careful passes first.
    if on_host(*arrays):
        result, safe = evaluate(summary, *arrays, careful=False)
        if safe.all():
            return result
    return evaluate(summary, *arrays, careful=True)[0]


def _metric(name: str, *given: ArrayLike) -> Array:
    y, predicted, weights = check_values(*given)
    prepared = prepare(name, y, predicted, weights)
    result = summarise(*prepared, sample_weight=weights.values, name=name)
    explain_if_not_finite(result, y, predicted, weights)
    return finish(weights.valid, result)


@described
@follows_input
def mae(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The mean absolute error.

    Example:
        >>> print(f"{mae([1, 2, 3, 4], [2, 2, 3, 6]):.2f}")
        0.75
    """
    return _metric("mae", y, predicted, sample_weight)


@described
@follows_input
def mse(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The mean squared error.

    Example:
        >>> print(f"{mse([1, 2, 3, 4], [2, 2, 3, 6]):.2f}")
        1.25
    """
    return _metric("mse", y, predicted, sample_weight)


@described
@follows_input
def rmse(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The root of the mean squared error.

    Example:
        >>> print(f"{rmse([1, 2, 3, 4], [2, 2, 3, 6]):.2f}")
        1.12
    """
    return _metric("rmse", y, predicted, sample_weight)


@described
@follows_input
def rae(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The relative absolute error, Σ |y - predicted| / Σ |y - mean y|.

    Example:
        >>> print(f"{rae([1, 2, 3, 4], [2, 2, 3, 6]):.2f}")
        0.75
    """
    return _metric("rae", y, predicted, sample_weight)


@described
@follows_input
def r2(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """1 - Σ (y - predicted)² / Σ (y - mean y)². For a constant y: NaN if exact, else -inf.

    Example:
        >>> y = [1e9, 1e9 + 1, 1e9 + 2, 1e9 + 3]
        >>> round(float(r2(y, [value + 0.5 for value in y])), 6)
        0.8
    """
    return _metric("r2", y, predicted, sample_weight)


@described
@follows_input
def pearson(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The linear correlation. It is NaN if either side is constant.

    Example:
        >>> print(f"{pearson([1, 2, 3, 4], [2, 2, 3, 6]):.2f}")
        0.89
    """
    return _metric("pearson", y, predicted, sample_weight)


def _spearman(y: Order, predicted: Order, weight: Any) -> Any:
    a, b = mid_ranks(y, weight), mid_ranks(predicted, weight)
    # Without weights the ranks are centred already.
    return _pearson(a, b, weight, careful=weight is not None)[0]


@described
@follows_input
def spearman(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """Pearson's correlation of the mid-ranks. It is NaN if either side is constant.

    Example:
        >>> print(f"{spearman([1, 2, 3, 4], [2, 2, 3, 6]):.2f}")
        0.95
    """
    given = {"y": not_a_table("y", y), "predicted": not_a_table("predicted", predicted)}
    sides = {name: v if isinstance(v, Order) else as_numbers(name, v) for name, v in given.items()}
    weights = check_rows(sample_weight, **{name: values.shape for name, values in sides.items()})
    valid = weights.valid
    for name, values in sides.items():
        if not isinstance(values, Order):
            valid &= check_not_nan(name, values, weights)
            sides[name] = order_by(values)
    return finish(valid, evaluate(_spearman, *sides.values(), weights.values))
