"""Residuals and deviations from the mean that keep their digits, far from zero and at any scale."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import (
    ArrayLike,
    float_dtype,
    is_traced,
    loses_digits,
    on_host,
)
from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.float_pairs import subtract_on_device
from jaxsvm._inputs.checks import require
from jaxsvm.metrics._inputs import Weights, as_values, check_rows, not_a_table
from jaxsvm.metrics._sums import SAFE_SIZES, mean, power_of_two_below, where_present


def check_values(
    y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike
) -> tuple[Any, Any, Weights]:
    """Check the shapes and weights of a regression metric."""
    y = as_values("y", not_a_table("y", y))
    predicted = as_values("predicted", not_a_table("predicted", predicted))
    return y, predicted, check_rows(sample_weight, y=y.shape, predicted=predicted.shape)


def explain_if_not_finite(result: Any, y: Any, predicted: Any, weights: Weights) -> None:
    """Look for bad values only once they have shown in a result, which saves two passes."""
    if is_traced(result) or np.isfinite(result).all():
        return
    for name, values in (("y", y), ("predicted", predicted)):
        require(weights.holds(np.isfinite(values)), f"{name} has NaN or infinite values")


def residual(y: Any, predicted: Any) -> Any:
    """y - predicted, subtracted at their own precision and then narrowed to the working one."""
    dtype = float_dtype(y, predicted)
    if not on_host(y, predicted):
        return subtract_on_device(y, predicted, dtype)
    wide = np.float64 if loses_digits(y, dtype) or loses_digits(predicted, dtype) else dtype
    difference = np.empty(np.broadcast(y, predicted).shape, dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.subtract(y, predicted, out=difference, dtype=wide, casting="unsafe")


def _origin(values: np.ndarray, weights: Weights) -> np.ndarray:
    """A value amid the rows that have weight, (..., 1), to subtract before narrowing."""
    if weights.present is None or is_traced(weights.present):
        sample = values[..., :: max(values.shape[-1] // 31, 1)]
        # The median of an odd number, so that opposite values get opposite origins.
        half = (sample.shape[-1] - 1) // 2
        return np.sort(sample[..., -2 * half - 1 :])[..., half, None]
    values, weight = np.broadcast_arrays(values, np.asarray(weights.values))
    return np.take_along_axis(values, weight.argmax(axis=-1)[..., None], -1)


def shifted(values: Any, weights: Weights) -> tuple[Any, np.ndarray]:
    """Values less a typical one (..., 1), in the working precision, and that one.

    Those on a device have no digits to lose, and stay as they are.
    """
    dtype = float_dtype(values)
    if not (loses_digits(values, dtype) or on_host(values, weights.values)):
        return values.astype(dtype), np.zeros(1, dtype)
    origin = _origin(values, weights)
    return residual(values, origin), origin


def in_range(weights: Weights, first: Any, *rest: Any) -> list[Any]:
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


class Deviation(NamedTuple):
    """Values as head + tail + unit·scaled, where the first two make up their mean.

    `scaled` (..., n) is exactly zero for constant values, and on rows without weight.
    """

    head: Array
    tail: Array
    scaled: Array
    unit: Array

    @classmethod
    def of(cls, values: Array, weight: Array | None) -> "Deviation":
        """Centre values in two passes, of which the second removes the first one's rounding."""
        values = values.astype(float_dtype(values))
        present = True if weight is None else weight > 0
        low = ops.constant(xp.where(present, values, xp.inf).min(axis=-1))
        high = ops.constant(xp.where(present, values, -xp.inf).max(axis=-1))
        unit = power_of_two_below(xp.maximum(-low, high))
        scaled = where_present(values, weight) / unit[..., None]
        head = xp.where(low == high, low / unit, mean(scaled, weight))
        scaled = scaled - head[..., None]
        tail = mean(scaled, weight)
        return cls(head * unit, tail * unit, where_present(scaled - tail[..., None], weight), unit)
