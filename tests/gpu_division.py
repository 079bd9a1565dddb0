"""A pytest plugin under which compiled code divides as a GPU does: a times an approximate 1 / b."""

import jax.numpy as jnp
from jax import lax
from jax.interpreters import mlir


def divide(a, b):
    if jnp.issubdtype(a.dtype, jnp.integer):
        return jnp.round((a - lax.rem(a, b)) * lax.pow(b * 1.0, -1.0)).astype(a.dtype)
    reciprocal = lax.pow(b, -jnp.ones_like(b))
    # The hardware's is exact for a power of two, and elsewhere may be off by a place.
    exact = (abs(jnp.frexp(b)[0]) == 0.5) | (b == 0)
    return a * lax.optimization_barrier(jnp.where(exact, reciprocal, reciprocal * (1 - 2**-24)))


def pytest_configure():
    rule = mlir.lower_fun(divide, multiple_results=False)
    mlir.register_lowering(lax.div_p, rule, platform="cpu")
