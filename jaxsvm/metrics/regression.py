"""Metrics of predicted numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm.arrays import (
    ArrayLike,
    float_dtype,
    invert,
    loses_digits,
    map_leading,
    on_host,
    prefix_sum,
)
from jaxsvm.checks import as_numbers, blank_unless
from jaxsvm.metrics.inputs import Weights, check_not_nan, check_rows
from jaxsvm.metrics.moments import (
    Deviation,
    check_values,
    explain_if_not_finite,
    host_origin,
    narrow_difference,
    residual,
)
from jaxsvm.metrics.ordering import Order, order_by, tie_ends, tie_starts
from jaxsvm.metrics.sums import mean, root, to_unit_scale

# Values or squares outside this range are rescaled, before float32 can lose them.
SAFE_SIZES = 1e-20, 1e20
# From this many values on, passes over them cost more than a second call would.
MANY_ROWS = 20_000


def _present(values: Array, weight: Array | None) -> Array:
    return values if weight is None else jnp.where(weight > 0, values, 0)


@jax.jit
def _mae(error: Array, weight: Array | None) -> Array:
    # Not `abs`, whose slope JAX takes to be 1 at a perfect fit.
    error = _present(error, weight)
    return mean(error * jnp.sign(error), weight)


@jax.jit
def _mse(error: Array, weight: Array | None) -> Array:
    return mean(jnp.square(_present(error, weight)), weight)


def _is_safe(square: Array) -> Array:
    return (square > SAFE_SIZES[0]) & (square < SAFE_SIZES[1])


@jax.jit(static_argnames="careful")
def _rmse(error: Array, weight: Array | None, careful: bool) -> tuple[Array, Array]:
    scaled, unit = to_unit_scale(_present(error, weight)) if careful else (error, 1)
    square = _mse(scaled, weight)
    return root(square) * unit, _is_safe(square)


def _quickly(summary: Callable[..., tuple[Array, Array]], *arrays: Any) -> Array:
    """Try a summary without its careful passes first, where the outcome can be looked at."""
    if on_host(*arrays) and arrays[0].size > MANY_ROWS:
        result, safe = summary(*arrays, careful=False)
        if np.asarray(safe).all():
            return result
    return summary(*arrays, careful=True)[0]


def _absolute(summary: Callable[..., Array], *arguments: ArrayLike) -> Array:
    y, predicted, weights = check_values(*arguments)
    result = summary(residual(y, predicted), weights.values)
    explain_if_not_finite(result, y, predicted, weights)
    return blank_unless(weights.valid, result)


def mae(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The mean absolute error."""
    return _absolute(_mae, y, predicted, sample_weight)


def mse(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The mean squared error."""
    return _absolute(_mse, y, predicted, sample_weight)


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
    """Values less a typical one, if narrowing would spend their digits on it, or they are many."""
    dtype = float_dtype(values)
    if not (
        loses_digits(values, dtype) or (on_host(values, weights.values) and values.size > MANY_ROWS)
    ):
        return values
    return narrow_difference(values, host_origin(values, weights), dtype)


class _Spread(NamedTuple):
    """Deviations from the mean in some unit, and whether they were computed safely."""

    scaled: Array
    unit: Array
    variance: Array
    safe: Array


def _spread(values: Array, weight: Array | None, careful: bool) -> _Spread:
    """Unless `careful`, trust the values to be roughly centred, and of an ordinary size."""
    if careful:
        _, _, scaled, unit = Deviation.of(values, weight)
        return _Spread(scaled, unit, _mse(scaled, weight), jnp.bool_(True))
    centre, square = mean(values, weight), _mse(values, weight)
    safe = (2 * centre**2 < square) & _is_safe(square)
    return _Spread(values - centre[..., None], jnp.ones_like(square), square - centre**2, safe)


@jax.jit(static_argnames="careful")
def _rae(error: Array, y: Array, weight: Array | None, careful: bool) -> tuple[Array, Array]:
    scaled, unit, _, safe = _spread(y, weight, careful)
    return _mae(error / unit[..., None], weight) / _mae(scaled, weight), safe


@jax.jit(static_argnames="careful")
def _r2(error: Array, y: Array, weight: Array | None, careful: bool) -> tuple[Array, Array]:
    _, unit, variance, safe = _spread(y, weight, careful)
    return 1 - _mse(error / unit[..., None], weight) / variance, safe


def _relative(summary: Callable[..., Any], *arguments: ArrayLike) -> Array:
    y, predicted, weights = check_values(*arguments)
    truth, guess = _in_range(weights, y, predicted)
    result = _quickly(summary, residual(truth, guess), _shifted(truth, weights), weights.values)
    explain_if_not_finite(result, y, predicted, weights)
    return blank_unless(weights.valid, result)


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


@jax.jit(static_argnames="careful")
def _pearson(
    y: Array, predicted: Array, weight: Array | None, careful: bool
) -> tuple[Array, Array]:
    a, b = _spread(y, weight, careful), _spread(predicted, weight, careful)
    correlation = mean(a.scaled * b.scaled, weight) / (jnp.sqrt(a.variance) * jnp.sqrt(b.variance))
    return jnp.clip(correlation, -1, 1), a.safe & b.safe


def correlate(a: Array, b: Array, weight: Array | None) -> Array:
    """Pearson's correlation of checked arrays."""
    return _pearson(a, b, weight, careful=True)[0]


def pearson(y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike = None) -> Array:
    """The linear correlation. It is NaN if either side is constant."""
    y, predicted, weights = check_values(y, predicted, sample_weight)
    a, b = (_shifted(_in_range(weights, values)[0], weights) for values in (y, predicted))
    result = _quickly(_pearson, a, b, weights.values)
    explain_if_not_finite(result, y, predicted, weights)
    return blank_unless(weights.valid, result)


def mid_ranks(order: Order, weight: Array | None) -> Array:
    """Twice each row's mid-rank, up to a shift. A weight repeats its row."""
    start, end = tie_starts(order.ends_tie), tie_ends(order.ends_tie)
    if weight is None:
        ranks = (start - (start.size - end)).astype(float_dtype())
    else:
        running = jnp.pad(prefix_sum(to_unit_scale(weight)[0][order.rows]), (1, 0))
        ranks = running[start] + running[end + 1]
    return ranks[invert(order.rows)]


@jax.jit
def _spearman(y: Order, predicted: Order, weight: Array | None) -> Array:
    a, b = (map_leading(lambda v: mid_ranks(*v), (order, weight)) for order in (y, predicted))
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
    return blank_unless(valid, _spearman(sides["y"], sides["predicted"], weights.values))
