"""Keep calls on concrete arrays from compiling a program for every new number of rows.

Sums run in NumPy. A sweep, which XLA does faster, is padded to one of a few lengths.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import aligned_zeros, on_host
from jaxsvm._backend.choice import compiled_backend
from jaxsvm._backend.compiling import run

T = TypeVar("T")

# Up to this many values, a call costs more than its rows do, so lengths are powers of two.
FEW_VALUES, SHORTEST = 2**14, 64
# Beyond that, padding adds at most an eighth.
STEPS_PER_POWER_OF_TWO = 16


def evaluate(function: Callable[..., T], *arrays: Any, **static: Any) -> T:
    """Call a function written for NumPy and JAX alike: as it is on the host, or else in jit."""
    if not on_host(*arrays):
        return run(compiled_backend(), function, *arrays, **static)
    with np.errstate(all="ignore"):
        return function(*arrays, **static)


@jax.jit
def _identity(values: Array) -> Array:
    return values


def as_result(values: Any) -> Array:
    """A result as a JAX array. A compiled call makes one several times faster than `device_put`."""
    return _identity(values) if isinstance(values, np.ndarray | np.generic) else values


def bucket(*arrays: Any) -> int:
    """The length to which the rows of arrays (..., n) are padded. Any but the first may be None."""
    rows = arrays[0].shape[-1]
    power = 1 << (rows - 1).bit_length()
    if all(array is None or array.size <= FEW_VALUES for array in arrays):
        return max(power, SHORTEST)
    step = max(power // STEPS_PER_POWER_OF_TWO, 1)
    return -(-rows // step) * step


def pad_to(length: int, values: np.ndarray, filler: Any = None) -> np.ndarray:
    """Rows (..., n) followed by zeros, or by a filler."""
    rows, shape = values.shape[-1], (*values.shape[:-1], length)
    # A few values are copied sooner than they are aligned.
    padded = (np.zeros if values.size <= FEW_VALUES else aligned_zeros)(shape, values.dtype)
    padded[..., :rows] = values
    if filler is not None:
        padded[..., rows:] = filler
    return padded
