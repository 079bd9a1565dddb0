"""float32 wherever it is faster and has the digits, and float64 elsewhere.

scikit-learn's users expect float64's reach, and set nothing in JAX to get it.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxsvm._backend.arrays import to_host
from jaxsvm._backend.devices import default_device
from jaxsvm._inputs.checks import OutOfRangeError
from jaxsvm._models.model import Model
from jaxsvm._problem.status import FitInfo, Status

# A gap below this is more than float32 can be relied on to certify.
FINEST_FLOAT32_TOL = 1e-5
# With a gamma beyond this or its inverse, squared distances near the ends of float32's range.
LEAST_FLOAT32_GAMMA = 1e-30
# Up to this size, a fit's time goes to calling NumPy, and float64 adds under a fifth.
SMALL_ROWS, SMALL_CELLS = 256, 2**13

T = TypeVar("T")


def in_float64(wide: bool) -> Any:
    """A context that enables float64 in this thread alone, if `wide`."""
    return jax.enable_x64(True) if wide else contextlib.nullcontext()


def safely_held(model: Model) -> Model:
    """A float64 model in NumPy arrays, since JAX's own would warn wherever float64 is off."""
    return jax.tree.map(to_host, model) if model.bias.dtype == np.float64 else model


def is_small(X: Any) -> bool:
    """Whether one fit of X would gain little from float32, or from X being sparse."""
    return X.shape[0] <= SMALL_ROWS and math.prod(X.shape) <= SMALL_CELLS


def is_extreme(gamma: Any) -> bool:
    """Whether any gamma shows that float32 will not do."""
    gammas = np.ravel(gamma).tolist()
    return any(0 < g < LEAST_FLOAT32_GAMMA or g > 1 / LEAST_FLOAT32_GAMMA for g in gammas)


def lacks_digits(info: FitInfo, own_limit: bool) -> bool:
    """Whether float64 might finish a fit. Running out of steps counts, unless the user set them."""
    short = [Status.PRECISION_LIMIT, Status.KERNEL_OVERFLOW, Status.NOT_SEPARABLE]
    short += [Status.STEP_LIMIT] * (not own_limit)
    return info.gap.dtype == np.float32 and bool(np.isin(info.status, short).any())


def with_enough_digits(
    attempt: Callable[[bool], T], falls_short: Callable[[T], bool], wide: bool
) -> T:
    """`attempt(False)`, or `attempt(True)` in float64 if `wide` or if the first falls short."""
    if default_device().platform == "tpu":
        return attempt(False)
    if not wide:
        with contextlib.suppress(OutOfRangeError):
            if not falls_short(outcome := attempt(False)):
                return outcome
    with in_float64(True):
        return attempt(True)
