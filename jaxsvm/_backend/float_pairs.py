"""Numbers held as a value and its rounding error, which doubles their digits."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import loses_digits


def to_pair(values: Any, dtype: np.dtype) -> tuple[Any, Any]:
    """Values of any precision as a head in `dtype`, and the tail that it cannot hold."""
    with np.errstate(over="ignore", invalid="ignore"):
        head = values.astype(dtype)
        return head, (values - head).astype(dtype)


def subtract_on_device(a: Any, b: Any, dtype: np.dtype) -> Array:
    """a - b in `dtype`. A wide concrete operand goes in as a pair, and so keeps its digits."""
    (a, a_tail), (b, b_tail) = (
        to_pair(x, dtype) if loses_digits(x, dtype) else (x.astype(dtype), 0) for x in (a, b)
    )
    return jnp.subtract(a, b) + (a_tail - b_tail)
