"""Shorten the compilation of large programs, where a plain call runs them on a CPU.

They consist of hundreds of small kernels, whose fixed cost in the compiler is most of a first call.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import jax

from jaxsvm.arrays import is_traced

T = TypeVar("T")
Options = tuple[tuple[str, Any], ...]

# Hoisting copies every nested loop once for each level around it, and gains nothing here.
NO_HOISTING: Options = (("xla_disable_hlo_passes", "while-loop-invariant-code-motion"),)
# This saves a quarter of the compiler's time. It slows exponentials and scatters, but not products.
LESS_OPTIMISED: Options = (("xla_backend_optimization_level", 1),)
# The older emitters save another quarter, and cost a linear fit up to a fifth of its speed.
LEAST_OPTIMISED: Options = (*LESS_OPTIMISED, ("xla_cpu_use_fusion_emitters", False))


def is_staged() -> bool:
    """Whether operations are being recorded for a `jit`, even those on concrete values."""
    return is_traced(jax.lax.stop_gradient(0.0))


@cache
def _is_offered(option: tuple[str, Any]) -> bool:
    """XLA's options come and go between releases."""
    try:
        jax.jit(lambda: None, compiler_options=dict([option])).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


@cache
def jitted(
    function: Callable[..., T], static: tuple[str, ...], options: Options = ()
) -> Callable[..., T]:
    """`jax.jit`, made once, with those of the `options` that XLA offers."""
    offered = dict(filter(_is_offered, options))
    return jax.jit(function, static_argnames=static, compiler_options=offered)


def quick_jit(function: Callable[..., T], *static: str, options: Options = ()) -> Callable[..., T]:
    """`jax.jit` with these `static` arguments, `NO_HOISTING` and any further `options`.

    Only an outermost `jit` may have options, so under a transformation they are left out.
    """

    def call(*arguments: Any) -> T:
        plain = jax.default_backend() == "cpu" and not is_traced(arguments) and not is_staged()
        return jitted(function, static, NO_HOISTING + options if plain else ())(*arguments)

    return call
