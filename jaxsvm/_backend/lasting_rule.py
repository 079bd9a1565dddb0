"""A custom derivative that holds at every order.

JAX drops a `custom_jvp` from a loop that it has differentiated once, so a second derivative would
silently lack some of its terms. A primitive survives that.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxsvm._backend.choice import current_backend, using

T = TypeVar("T")

# Its first operands are its results, and the rest are what they depend on.
_primitive = Primitive("with_rule")


def _differentiate(given: Any, tangents: Any, rule: Any, results: int) -> tuple[Any, Any]:
    changes = enumerate(tangents[results:])
    moving = {at: change for at, change in changes if type(change) is not ad.Zero}
    if not moving:
        return given[:results], [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in given[:results]]
    return rule(list(given[:results]), list(given[results:]), moving)


def _batch(given: Any, axes: Any, rule: Any, results: int) -> tuple[Any, list[int]]:
    size = next(x.shape[axis] for x, axis in zip(given, axes, strict=True) if axis is not None)
    pairs = zip(given[:results], axes, strict=False)
    values, own = [batching.bdim_at_front(x, axis, size) for x, axis in pairs], list(axes[results:])

    def mapped(values: Any, inputs: Any, moving: dict[int, Any]) -> Any:
        return jax.vmap(rule, (0, own, {at: own[at] for at in moving}))(values, inputs, moving)

    return _primitive.bind(*values, *given[results:], rule=mapped, results=results), [0] * results


_primitive.multiple_results = True
_primitive.def_impl(lambda *given, rule, results: given[:results])
_primitive.def_abstract_eval(lambda *given, rule, results: given[:results])
mlir.register_lowering(_primitive, lambda _, *given, rule, results: given[:results])
batching.primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _differentiate


def with_rule(
    rule: Callable[[T, Any, Callable[..., Any]], tuple[T, T]], value: T, inputs: Any
) -> T:
    """A constant `value`, as a function of a pytree of `inputs`.

    `rule(value, inputs, change_in)` returns the value and its change. To be differentiable in turn,
    it has to pass the value through `with_rule` again. `change_in(function, values, changes)` is
    `jax.jvp` of `function(inputs, *values)`, in which inputs that do not change cost nothing.
    """
    (values, result), (leaves, structure) = jax.tree.flatten(value), jax.tree.flatten(inputs)
    backend = current_backend()

    def flat_rule(values: list[Any], leaves: list[Any], moving: dict[int, Any]) -> Any:
        def change_in(function: Callable[..., Any], others: tuple = (), changes: tuple = ()) -> Any:
            def varied(moved: dict[int, Any], *others: Any) -> Any:
                merged = [moved.get(at, leaf) for at, leaf in enumerate(leaves)]
                return function(jax.tree.unflatten(structure, merged), *others)

            return jax.jvp(varied, ({at: leaves[at] for at in moving}, *others), (moving, *changes))

        with using(backend):
            given = jax.tree.unflatten(result, values), jax.tree.unflatten(structure, leaves)
            return tuple(map(jax.tree.leaves, rule(*given, change_in)))

    found = _primitive.bind(*values, *leaves, rule=flat_rule, results=len(values))
    return jax.tree.unflatten(result, found)
