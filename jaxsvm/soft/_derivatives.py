"""Ways to give a value a derivative other than its own code's."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxsvm._backend.choice import ops


def with_slope_of(smooth: Array, exact: Array) -> Array:
    """The straight-through form: the value of `exact`, and the derivatives of `smooth`."""
    return ops.constant(exact).astype(smooth.dtype) + (smooth - ops.constant(smooth))


def in_both_modes(function: Callable[..., Array]) -> Callable[..., Array]:
    """Let a scalar function of arrays with only a reverse rule work in forward mode too.

    An undefined value gets no slope, so that leaving it out of a mean leaves no NaN behind.
    """
    wrapped = jax.custom_jvp(function)

    def rule(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        moving = [
            position
            for position, tangent in enumerate(tangents)
            if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
        ]
        value, slopes = jax.value_and_grad(function, moving)(*primals)
        change = jnp.zeros_like(value)
        for position, slope in zip(moving, slopes, strict=True):
            terms = jnp.where(jnp.isnan(value), 0, slope) * tangents[position]
            change += ops.row_sum(terms.ravel()).astype(value.dtype)
        return value, change

    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped
