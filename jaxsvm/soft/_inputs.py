"""Temperatures and scores, checked and brought into the working precision."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import (
    ArrayLike,
    float_dtype,
    is_traced,
    loses_digits,
    namespace,
    to_host,
)
from jaxsvm._backend.choice import ops, xp
from jaxsvm._inputs.checks import Validity, as_scalar, require
from jaxsvm.metrics._sums import ratio

# A tenth of an SVM's margin.
DEFAULT_TEMPERATURE = 0.1
# This many temperatures away, the logistic function is 0 or 1 even in float64.
SATURATED = 800.0


def check_temperature(temperature: ArrayLike, dtype: np.dtype) -> tuple[Any, Validity]:
    """One positive number, held to the range of the working precision."""
    value = as_scalar("temperature", temperature)
    valid = require(
        (value > 0) & (value < np.inf),
        lambda: f"temperature must be positive and finite, not {temperature}",
    )
    limits = jnp.finfo(dtype)
    with np.errstate(over="ignore"):
        value = value.astype(dtype)
    return value.clip(float(limits.tiny), float(limits.max) / (2 * SATURATED)), valid


def nearest_to_zero(score: Any, counted: Any) -> Any:
    """The point (..., 1) of the counted scores' range whose subtraction enlarges none of them."""
    library = namespace(score, counted)
    low = library.where(counted, score, np.inf).min(axis=-1, keepdims=True)
    high = library.where(counted, score, -np.inf).max(axis=-1, keepdims=True)
    return library.where(low <= high, library.minimum(library.maximum(low, 0), high), 0)


def narrow_scores(score: Any, weight: Any) -> Any:
    """Scores of which only the differences matter, in the working precision."""
    dtype = float_dtype(score)
    if not loses_digits(score, dtype):
        return score.astype(dtype)
    counted = np.isfinite(score) & (weight is None or is_traced(weight) or to_host(weight) > 0)
    with np.errstate(over="ignore"):
        return (score - nearest_to_zero(score, counted)).astype(dtype)


def make_finite(score: Array) -> Array:
    """Scores whose differences are numbers. A NaN is on a row without weight, or was reported."""
    return xp.nan_to_num(score)


def in_temperatures(difference: Array, temperature: Array) -> Array:
    """difference / temperature, kept finite so that the slope of a step at it is too."""
    limit = ops.constant(SATURATED * temperature)
    return ratio(xp.clip(difference, -limit, limit), temperature)
