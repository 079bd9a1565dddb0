"""Compute in float64 inside a float32 program, whether or not the user has enabled float64.

JAX narrows float64 wherever it transforms a program. So the function is hidden in a primitive, and
traced only when that is compiled.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Literal, Primitive, jaxprs_in_params, primitives
from jax.interpreters import batching, mlir

from jaxsvm._backend.choice import current_backend, using

_primitive = Primitive("in_float64")


def _widen(value: Any) -> Any:
    return jnp.asarray(value, jnp.float64) if jax.typeof(value).dtype == np.float32 else value


def _lower(context: Any, *arrays: Any, function: Any, results: int, wide: bool) -> Any:
    def call(*arrays: Array) -> list[Array]:
        found = function(*(map(_widen, arrays) if wide else arrays))
        return [new.astype(old.dtype) for new, old in zip(found, arrays[-results:], strict=True)]

    with jax.enable_x64(wide or jax.enable_x64.value):
        return mlir.lower_fun(call)(context, *arrays)


def _batch(arrays: Any, axes: Any, function: Any, results: int) -> tuple[Any, list[int]]:
    size = next(a.shape[axis] for a, axis in zip(arrays, axes, strict=True) if axis is not None)
    last = map(partial(batching.bdim_at_front, size=size), arrays[-results:], axes[-results:])
    mapped = jax.vmap(function, (*axes[:-results], *[0] * results))
    found = _primitive.bind(*arrays[:-results], *last, function=mapped, results=results)
    return found, [0] * results


_primitive.multiple_results = True
_primitive.def_impl(lambda *arrays, **static: jax.jit(partial(_primitive.bind, **static))(*arrays))
_primitive.def_abstract_eval(lambda *shapes, function, results: shapes[-results:])
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, partial(_lower, wide=True))
# A TPU has no float64.
mlir.register_lowering(_primitive, partial(_lower, wide=False), platform="tpu")


def in_float64(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, which has its last argument's shapes and types, and no derivative."""
    (leaves, structure), backend = jax.tree.flatten(arguments), current_backend()
    last, result = jax.tree.flatten(arguments[-1])

    def of_leaves(*leaves: Array) -> list[Array]:
        with using(backend):
            return jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves)))

    found = _primitive.bind(*leaves, function=of_leaves, results=len(last))
    return jax.tree.unflatten(result, found)


def run_widened(program: ClosedJaxpr, /, *arguments: Any, **keywords: Any) -> list[Any]:
    """Inside `in_float64`, run a user's function that was traced in float32.

    Traced anew it could fail on mixed types, or draw other random numbers. Its loops and branches,
    and whatever else depends on a type, stay in float32.
    """
    jaxpr, given = program.jaxpr, [*program.consts, *jax.tree.leaves((arguments, keywords))]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(variable: Any) -> Any:
        return _widen(variable.val if isinstance(variable, Literal) else values[variable])

    for equation in jaxpr.eqns:
        primitive, params, inputs = equation.primitive, equation.params, map(read, equation.invars)
        typed = primitive is primitives.bitcast_convert_type_p or "result_avals" in params
        if primitive is primitives.jit_p or "call_jaxpr" in params:
            found = run_widened(params.get("call_jaxpr") or params["jaxpr"], *inputs)
        elif typed or any(jaxprs_in_params(params)):
            types = (variable.aval.dtype for variable in equation.invars)
            found = primitive.bind(*map(jnp.asarray, inputs, types), **params)
        else:
            narrow = [k for k, v in params.items() if isinstance(v, np.dtype) and v == np.float32]
            found = primitive.bind(
                *inputs, **params | dict.fromkeys(narrow, jnp.result_type(float))
            )
        values |= zip(equation.outvars, jax.tree.leaves(found), strict=True)
    return [*map(read, jaxpr.outvars)]
