"""A pytest plugin under which compiled code divides as a GPU does: a times an approximate 1 / b."""

import jax.numpy as jnp
from jax import lax
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir


def divide(a, b):
    reciprocal = lax.pow(b, -jnp.ones_like(b))
    # The hardware's is exact for a power of two, and elsewhere may be off by a place.
    exact = (abs(jnp.frexp(b)[0]) == 0.5) | (b == 0)
    return a * lax.optimization_barrier(jnp.where(exact, reciprocal, reciprocal * (1 - 2**-24)))


def lower(context, a, b):
    result = context.avals_out[0]
    if not jnp.issubdtype(result.dtype, jnp.integer):
        return mlir.lower_fun(divide, multiple_results=False)(context, a, b)
    # Integers divide exactly on a GPU too, and an exported program's sizes depend on that.
    whole = mlir.lower_fun(jnp.broadcast_arrays, multiple_results=True)(
        context.replace(avals_out=[result] * 2), a, b
    )
    return [stablehlo.divide(*whole)]


def pytest_configure():
    mlir.register_lowering(lax.div_p, lower, platform="cpu")
