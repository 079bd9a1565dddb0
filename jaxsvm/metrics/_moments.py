"""Residuals and deviations from the mean that keep their digits, far from zero and at any scale."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import (
    ArrayLike,
    float_dtype,
    is_traced,
    loses_digits,
    namespace,
    on_host,
)
from jaxsvm._backend.float_pairs import subtract_on_device
from jaxsvm._inputs.checks import as_numbers, require
from jaxsvm.metrics._inputs import Weights, check_rows
from jaxsvm.metrics._sums import held_constant, mean, power_of_two_below, where_present


def check_values(
    y: ArrayLike, predicted: ArrayLike, sample_weight: ArrayLike
) -> tuple[Any, Any, Weights]:
    """Check the shapes and weights of a regression metric."""
    y, predicted = as_numbers("y", y), as_numbers("predicted", predicted)
    return y, predicted, check_rows(sample_weight, y=y.shape, predicted=predicted.shape)


def explain_if_not_finite(result: Any, y: Any, predicted: Any, weights: Weights) -> None:
    """Look for bad values only once they have shown in a result, which saves two passes."""
    if is_traced(result) or np.isfinite(result).all():
        return
    for name, values in (("y", y), ("predicted", predicted)):
        require(weights.holds(np.isfinite(values)), f"{name} has NaN or infinite values")


def narrow_difference(a: Any, b: Any, dtype: np.dtype) -> np.ndarray:
    """a - b for arrays on the host, subtracted at their own precision and then narrowed."""
    wide = np.float64 if loses_digits(a, dtype) or loses_digits(b, dtype) else dtype
    difference = np.empty(np.broadcast(a, b).shape, dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.subtract(a, b, out=difference, dtype=wide, casting="unsafe")


def residual(y: Any, predicted: Any) -> Any:
    """y - predicted in the working precision."""
    dtype = float_dtype(y, predicted)
    if on_host(y, predicted):
        return narrow_difference(y, predicted, dtype)
    return subtract_on_device(y, predicted, dtype)


def host_origin(values: np.ndarray, weights: Weights) -> np.ndarray:
    """A value amid the rows that have weight, (..., 1), to subtract before narrowing."""
    if weights.present is None or not on_host(weights.present):
        sample = values[..., :: max(values.shape[-1] // 31, 1)]
        return np.sort(sample)[..., sample.shape[-1] // 2, None]
    values, weight = np.broadcast_arrays(values, np.asarray(weights.values))
    return np.take_along_axis(values, weight.argmax(axis=-1)[..., None], -1)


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
        xp, values = namespace(values, weight), values.astype(float_dtype(values))
        present = True if weight is None else weight > 0
        low = held_constant(xp.where(present, values, xp.inf).min(axis=-1))
        high = held_constant(xp.where(present, values, -xp.inf).max(axis=-1))
        unit = power_of_two_below(xp.maximum(-low, high))
        scaled = where_present(values, weight) / unit[..., None]
        head = xp.where(low == high, low / unit, mean(scaled, weight))
        scaled = scaled - head[..., None]
        tail = mean(scaled, weight)
        return cls(head * unit, tail * unit, where_present(scaled - tail[..., None], weight), unit)
