"""Turn the traced values that a user's function closes over into arguments.

A function is static to JAX, so neither a derivative's rule nor a compiled program can see what it
closes over. `jax.closure_convert` would leave out values that carry no derivative, and gives a new
function each time, which would be compiled anew.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxsvm._backend.arrays import is_traced


class _Slot(NamedTuple):
    """The place of a captured value. A random key is held as its words, which NumPy can read."""

    shape: tuple[int, ...]
    key_kind: Any

    def restore(self, value: Any) -> Any:
        return jax.random.wrap_key_data(value, impl=self.key_kind) if self.key_kind else value


@dataclass(frozen=True)
class Program:
    """A function of the captured values and then of its own arguments, which holds no tracer.

    Attributes:
        text: Its operations, by which it is compared.
        jaxpr: The same, to run.
        constants: What the function closed over, with a slot for each captured value.
    """

    text: str = field(repr=False)
    jaxpr: Any = field(compare=False, repr=False)
    constants: tuple[Any, ...] = field(compare=False, repr=False)

    def shaped(self, captured: Sequence[Any]) -> list[Any]:
        """The captured values, without any leading axes of length 1 that they have gained."""
        slots = [slot for slot in self.constants if isinstance(slot, _Slot)]
        return [value.reshape(slot.shape) for value, slot in zip(captured, slots, strict=False)]

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        captured = self.shaped(arguments)
        own = jax.tree.leaves((arguments[len(captured) :], keywords))
        filled = [c.restore(captured.pop(0)) if isinstance(c, _Slot) else c for c in self.constants]
        return jax.core.eval_jaxpr(self.jaxpr, filled, *own)[0]


def close(
    function: Callable[..., Any], given: Sequence[Any], /, *shapes: Any, **named: Any
) -> tuple[Callable[..., Any], tuple[Any, ...], str]:
    """Trace a function that gives one array, for `given` values and arguments of these shapes.

    Returns:
        Its `Program`, or itself if it needs none; the traced values that it closed over, which
        that takes first; and a digest of everything else that it computes with.
    """
    # JAX remembers what a function did the last time, so it is given a new one. It would
    # fail if that one's arguments had the name of a user's parameter.
    closed = jax.make_jaxpr(lambda *_a, **_k: jnp.asarray(function(*given, *_a, **_k)))(
        *shapes, **named
    )
    captured, constants = [], list(closed.consts)
    for place, value in enumerate(closed.consts):
        if is_traced(value):
            is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
            captured.append(jax.random.key_data(value) if is_key else value)
            constants[place] = _Slot(captured[-1].shape, is_key and jax.random.key_impl(value))
    program = Program(str(closed.jaxpr), closed.jaxpr, tuple(constants))
    # Only the lowered text spells out every constant, those of an inner `jit` too.
    leading = (jax.ShapeDtypeStruct(value.shape, value.dtype) for value in captured)
    lowered = jax.jit(lambda *_a, **_k: program(*_a, **_k)).lower(*leading, *shapes, **named)
    digest = hashlib.sha256(lowered.as_text().encode()).hexdigest()
    return program if captured or given else function, tuple(captured), digest
