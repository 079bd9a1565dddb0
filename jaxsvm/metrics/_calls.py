"""Where a metric runs: at once on NumPy, or compiled on the device that holds its arrays."""

import inspect
from collections.abc import Callable, Hashable
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import jax
import numpy as np

from jaxsvm._backend.arrays import as_array, on_host, to_device, to_host
from jaxsvm._backend.choice import compiled_backend, current_backend, follows_arrays, forced_backend
from jaxsvm._backend.compiling import choose_backend, run
from jaxsvm._backend.host import NUMPY
from jaxsvm._backend.xla import Backend
from jaxsvm._inputs.checks import Validity, blank_unless
from jaxsvm._inputs.keywords import checks_keywords

P = ParamSpec("P")
T = TypeVar("T")

# About what a compiled sweep saves on each call and on each value, and what compiling it costs.
CALL_SECONDS, VALUE_SECONDS, COMPILING_SECONDS = 3e-5, 1e-8, 0.25
# A sweep of this many values is compiled as soon as its shape comes a second time.
MANY_VALUES = 10**6


def _needs_64_bits(value: Any) -> bool:
    """Whether an argument is an array on the host that JAX would round."""
    is_array = type(value) in (list, tuple) or hasattr(value, "__array__")
    array = as_array(value) if is_array else None
    if not isinstance(array, np.ndarray) or not array.ndim or array.dtype.kind not in "iuf":
        return False
    with np.errstate(all="ignore"):
        narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    return narrowed is not array and not np.array_equal(narrowed, array, equal_nan=True)


def follows_input(metric: Callable[P, T]) -> Callable[P, T]:
    """Run a metric where its arrays are, or on the host if only there one keeps its digits."""
    signature = inspect.signature(metric)

    @wraps(metric)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        if on_host(*arguments, *keywords.values()):
            return metric(*arguments, **keywords)
        bound = signature.bind(*arguments, **keywords)
        given = bound.arguments
        compared = (value for name, value in given.items() if name != "sample_weight")
        if forced_backend() is NUMPY or any(map(_needs_64_bits, compared)):
            for name, value in given.items():
                if isinstance(value, jax.Array) and name != "key":
                    given[name] = to_host(value)
        return metric(*bound.args, **bound.kwargs)

    passes_on = any(one.kind is one.VAR_KEYWORD for one in signature.parameters.values())
    return follows_arrays(call if passes_on else checks_keywords(call))


def specialise(
    template: Callable[Concatenate[Any, P], T],
    formula: Any,
    example: str,
    result: str,
    name: str | None = None,
) -> Callable[P, T]:
    """One of the metrics that share a signature. It is named and described by its formula.

    `example` is the arguments of a call, and `result` its value to two places.
    """

    def metric(*arguments: P.args, **keywords: P.kwargs) -> T:
        return template(formula, *arguments, **keywords)

    name = metric.__name__ = metric.__qualname__ = name or formula.__name__.lstrip("_")
    shown = f'Example:\n    >>> print(f"{{{name}({example}):.2f}}")\n    {result}'
    metric.__doc__ = "\n\n".join(filter(None, [*map(inspect.getdoc, (formula, template)), shown]))
    metric.__module__ = template.__module__
    metric.__signature__ = inspect.signature(partial(template, formula))  # type: ignore[attr-defined]
    return follows_input(metric)


def evaluate(function: Callable[..., T], *arrays: Any, **static: Hashable) -> T:
    """Run sums over the rows. On the host, compiling would not make them quicker."""
    backend = NUMPY if on_host(*jax.tree.leaves(arrays)) else compiled_backend()
    return run(backend, function, *arrays, **static)


def sweep_backend(program: Hashable, arrays: Any, repeats: int = 1) -> Backend:
    """The backend for `repeats` sweeps over a pytree of arrays."""
    leaves, backend = jax.tree.leaves(arrays), current_backend()
    if not on_host(*leaves):
        return compiled_backend()
    if backend is NUMPY:
        return NUMPY
    shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
    values = max(getattr(leaf, "size", 1) for leaf in leaves)
    saving = CALL_SECONDS + VALUE_SECONDS * values * repeats
    if values >= MANY_VALUES:
        saving = max(saving, COMPILING_SECONDS)
    elif backend.wide and values * repeats < MANY_VALUES:
        # So few values are not worth the journey to an accelerator.
        return NUMPY
    return choose_backend((), (program, shapes), saving, COMPILING_SECONDS)


def sweep(function: Callable[..., T], *arrays: Any, **static: Hashable) -> T:
    """Run work of many passes, which compiling fuses."""
    return run(sweep_backend((function, *static.values()), arrays), function, *arrays, **static)


def finish(valid: Validity, results: T) -> T:
    """Results as JAX arrays, with NaN where a traced check failed."""
    return blank_unless(valid, jax.tree.map(to_device, results))
