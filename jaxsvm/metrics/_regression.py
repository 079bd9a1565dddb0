"""Metrics of predicted numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, float_dtype, loses_digits, namespace, on_host
from jaxsvm._inputs.checks import as_numbers, blank_unless
from jaxsvm.metrics._inputs import Weights, check_not_nan, check_rows
from jaxsvm.metrics._moments import (
    Deviation,
    check_values,
    explain_if_not_finite,
    host_origin,
    narrow_difference,
    residual,
)
from jaxsvm.metrics._ordering import Order, order_by
from jaxsvm.metrics._plain_calls import as_result, evaluate
from jaxsvm.metrics._ranks import mid_ranks
from jaxsvm.metrics._sums import (
    SAFE_SIZES,
    is_safe,
    mean,
    mean_product,
    root,
    to_unit_scale,
    where_present,
)


def _mae(error: Any, weight: Any) -> Any:
    if namespace(error, weight) is np:
        return mean(abs(error), weight)
    # Not `abs`, whose slope JAX takes to be 1 at a perfect fit.
    return mean_product(error, jnp.sign(error), weight)


def _mse(error: Any, weight: Any) -> Any:
    return mean_product(error, error, weight)


def _rmse(error: Any, weight: Any, careful: bool) -> tuple[Any, Any]:
    scaled, unit = to_unit_scale(where_present(error, weight)) if careful else (error, 1)
    square = _mse(scaled, weight)
    return root(square) * unit, is_safe(square)


def _quickly(summary: Callable[..., tuple[Any, Any]], *arrays: Any) -> Any:
    """Try a summary without its careful passes first, where the outcome can be looked at."""
    if on_host(*arrays):
        result, safe = evaluate(summary, *arrays, careful=False)
        if safe.all():
            return result
    return evaluate(summary, *arrays, careful=True)[0]


def _finish(result: Any, y: Any, predicted: Any, weights: Weights) -> Array:
    explain_if_not_finite(result, y, predicted, weights)
    return blank_unless(weights.valid, as_result(result))


def _absolute(summary: Callable[..., Any], *arguments: ArrayLike) -> Array:
    y, predicted, weights = check_values(*arguments)
    return _finish(summary(residual(y, predicted), weights.values), y, predicted, weights)


def mae(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The mean absolute error."""
    return _absolute(partial(evaluate, _mae), y, predicted, sample_weight)


def mse(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The mean squared error."""
    return _absolute(partial(evaluate, _mse), y, predicted, sample_weight)


def rmse(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The root of the mean squared error."""
    return _absolute(partial(_quickly, _rmse), y, predicted, sample_weight)


def _in_range(weights: Weights, first: Any, *rest: Any) -> list[Any]:
    """Rescale wide arrays alike if the first would leave the working range. Ratios do not mind."""
    arrays = [first, *rest]
    if not loses_digits(first, float_dtype(*arrays)) or not on_host(*arrays, weights.present):
        return arrays
    real = first if weights.present is None else np.where(weights.present, first, 0)
    size = np.maximum(real.max(axis=-1), -1.0 * real.min(axis=-1))[..., None]
    extreme = np.isfinite(size) & (size > 0) & ((size < SAFE_SIZES[0]) | (size > SAFE_SIZES[1]))
    if not extreme.any():
        return arrays
    return [np.ldexp(array, -np.frexp(size)[1] * extreme) for array in arrays]


def _shifted(values: Any, weights: Weights) -> Any:
    """Values less a typical one, before they are narrowed or their spread is taken quickly."""
    dtype = float_dtype(values)
    if not (loses_digits(values, dtype) or on_host(values, weights.values)):
        return values
    return narrow_difference(values, host_origin(values, weights), dtype)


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
        zero = namespace(unit).zeros_like(unit)
        return _Spread(scaled, unit, zero, _mse(scaled, weight), True)
    centre, square = mean(values, weight), _mse(values, weight)
    safe = (2 * centre**2 < square) & is_safe(square)
    return _Spread(values, None, centre, square - centre**2, safe)


def _rae(error: Any, y: Any, weight: Any, careful: bool) -> tuple[Any, Any]:
    spread = _spread(y, weight, careful)
    baseline = _mae(spread.scaled - spread.centre[..., None], weight)
    return _mae(spread.in_unit(error), weight) / baseline, spread.safe


def _r2(error: Any, y: Any, weight: Any, careful: bool) -> tuple[Any, Any]:
    spread = _spread(y, weight, careful)
    return 1 - _mse(spread.in_unit(error), weight) / spread.variance, spread.safe


def _relative(summary: Callable[..., Any], *arguments: ArrayLike) -> Array:
    y, predicted, weights = check_values(*arguments)
    truth, guess = _in_range(weights, y, predicted)
    result = _quickly(summary, residual(truth, guess), _shifted(truth, weights), weights.values)
    return _finish(result, y, predicted, weights)


def rae(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The relative absolute error, Σ |y - predicted| / Σ |y - mean y|."""
    return _relative(_rae, y, predicted, sample_weight)


def r2(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """1 - Σ (y - predicted)² / Σ (y - mean y)². For a constant y: NaN if exact, else -inf.

    Example:
        >>> y = 1e6 + np.float32([0, 1, 2, 3])
        >>> round(float(r2(y, y + np.float32([0.5, -0.5, 0.5, -0.5]))), 6)
        0.8
    """
    return _relative(_r2, y, predicted, sample_weight)


def _pearson(y: Any, predicted: Any, weight: Any, careful: bool) -> tuple[Any, Any]:
    a, b = _spread(y, weight, careful), _spread(predicted, weight, careful)
    covariance = mean_product(a.scaled, b.scaled, weight) - a.centre * b.centre
    xp = namespace(covariance)
    correlation = covariance / (xp.sqrt(a.variance) * xp.sqrt(b.variance))
    return xp.minimum(xp.maximum(correlation, -1), 1), a.safe & b.safe


def correlate(a: Array, b: Array, weight: Array | None) -> Array:
    """Pearson's correlation of checked arrays."""
    return _pearson(a, b, weight, careful=True)[0]


def pearson(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The linear correlation. It is NaN if either side is constant."""
    y, predicted, weights = check_values(y, predicted, sample_weight)
    a, b = (_shifted(_in_range(weights, values)[0], weights) for values in (y, predicted))
    result = _quickly(_pearson, a, b, weights.values)
    return _finish(result, y, predicted, weights)


def _spearman(weight: Any, *orders: Any) -> Any:
    a, b = mid_ranks(Order(*orders[:2]), weight), mid_ranks(Order(*orders[2:]), weight)
    # Without weights the ranks are centred already.
    return _pearson(a, b, weight, careful=weight is not None)[0]


def spearman(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """Pearson's correlation of the mid-ranks. It is NaN if either side is constant."""
    given = {"y": y, "predicted": predicted}
    sides = {name: v if isinstance(v, Order) else as_numbers(name, v) for name, v in given.items()}
    weights = check_rows(sample_weight, **{name: values.shape for name, values in sides.items()})
    valid = weights.valid
    for name, values in sides.items():
        if not isinstance(values, Order):
            valid &= check_not_nan(name, values, weights)
            sides[name] = order_by(values)
    result = evaluate(_spearman, weights.values, *sides["y"], *sides["predicted"])
    return blank_unless(valid, as_result(result))
