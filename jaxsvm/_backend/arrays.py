"""Where an array lives, and small helpers that work on NumPy's arrays and on JAX's."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from jaxsvm._backend.choice import forced_backend, ops, xp
from jaxsvm._backend.xla import ACCELERATOR

T = TypeVar("T")

# Anything that `numpy.asarray` or JAX takes: lists, NumPy and JAX arrays, tracers, DataFrames.
ArrayLike = Any


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, whose values cannot be inspected."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree_util.tree_leaves(trees))


def is_staged() -> bool:
    """Whether operations are being recorded for a `jit`, even those on concrete values."""
    return is_traced(lax.stop_gradient(0.0))


def is_mapped(array: Array) -> bool:
    """Whether the transformation that holds an array is a `vmap` over it."""
    mapped = []
    probe = jax.custom_batching.custom_vmap(lambda value: value)

    @probe.def_vmap
    def _(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
        mapped.extend(batched)
        return value, batched[0]

    probe(lax.stop_gradient(array))
    return any(mapped)


def at_run_time(value: Any, *arrays: Any) -> Any:
    """A small value, hidden from the compiler if any of the arrays is traced.

    What is computed from it would otherwise be worked out while compiling, and embedded.
    """
    return lax.optimization_barrier(jnp.asarray(value)) if is_traced(arrays) else value


def as_constant(array: Any) -> Any:
    """An array with no derivative. One on the host stays there."""
    return lax.stop_gradient(array) if is_traced(array) else array


def on_host(*arrays: Any) -> bool:
    """Whether NumPy can read every array without a transfer from an accelerator."""
    for array in arrays:
        if type(array) is np.ndarray or not isinstance(array, jax.Array):
            continue
        if isinstance(array, jax.core.Tracer) or forced_backend() is ACCELERATOR:
            return False
        if any(device.platform != "cpu" for device in array.devices()):
            return False
    return True


def namespace(*arrays: Any) -> ModuleType:
    """NumPy for arrays on the host, where it spares a compilation; otherwise `jax.numpy`."""
    return np if on_host(*arrays) else jnp


def _gathered(array: Array) -> Any:
    """An array that may be spread over devices: whole on the host, or under a trace on each."""
    if isinstance(array, jax.core.Tracer):
        sharding = jax.typeof(array).sharding
        if not any(sharding.spec):
            return array
        return jax.sharding.reshard(array, NamedSharding(sharding.mesh, PartitionSpec()))
    if len(array.sharding.device_set) == 1:
        return array
    if not (array.is_fully_addressable or array.is_fully_replicated):
        array = jax.device_put(array, NamedSharding(array.sharding.mesh, PartitionSpec()))  # type: ignore[attr-defined]
    return np.asarray(array)


def as_array(value: ArrayLike) -> Any:
    """A NumPy array, never narrowed, if the value is on the host; otherwise a JAX array."""
    value = _gathered(value) if isinstance(value, jax.Array) else value
    if isinstance(value, list | tuple) and value and isinstance(value[0], jax.Array):
        return jnp.asarray(value)
    return np.asarray(value) if on_host(value) else value


def to_host(value: ArrayLike) -> Any:
    """A NumPy array, fetched from its device if need be, unless the value is traced.

    Labels, weights, parameters and results are handled on the host, which compiles nothing and
    keeps float64's digits. Only X, and what is as large, stays on an accelerator.
    """
    if type(value) is np.ndarray:
        return value
    value = as_array(value)
    return value if isinstance(value, jax.core.Tracer) else np.asarray(value)


def float_dtype(*arrays: Any) -> np.dtype:
    """The precision to compute in: float32, or float64 if it is enabled and given."""
    dtypes = [array.dtype for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)]
    narrow = bool(dtypes) and all(dtype.itemsize <= 4 for dtype in dtypes)
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float32 if narrow else np.float64))


def loses_digits(values: Any, dtype: np.dtype) -> bool:
    """Whether concrete values are wider than the working precision."""
    return on_host(values) and not np.can_cast(values.dtype, dtype)


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros on a 64-byte boundary, which XLA's CPU runtime takes without a copy."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.zeros(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)


def to_device(array: Any) -> Array:
    """A result as a JAX array. Concrete values stay concrete, even inside a trace."""
    if isinstance(array, jax.Array):
        return array
    if not isinstance(placed := jax.device_put(array), jax.core.Tracer):
        return placed
    with jax.ensure_compile_time_eval():
        return jax.device_put(array)


def resized(values: Any, size: int, filler: float = 0) -> Any:
    """The last axis cut, or filled, to this size."""
    if values is None or values.shape[-1] >= size:
        return values if values is None else values[..., :size]
    library = namespace(values)
    filling = library.full((*values.shape[:-1], size - values.shape[-1]), filler, values.dtype)
    return library.concatenate([values, filling], axis=-1)


def even_groups(count: int, most: int) -> tuple[int, int]:
    """The fewest equal groups of at most `most` that cover `count`, and their size."""
    groups = -(-count // max(most, 1))
    return groups, -(-count // groups)


def invert(order: Any) -> Any:
    """The inverse of a permutation (n,)."""
    ranks = np.arange(order.size, dtype=np.int32)
    if namespace(order) is jnp:
        return (
            jnp.zeros(order.size, jnp.int32).at[order].set(jnp.arange(order.size, dtype=jnp.int32))
        )
    inverse = np.empty_like(ranks)
    inverse[order] = ranks
    return inverse


def take_along_last(values: Any, index: Any) -> Any:
    """Index the last axis, broadcasting the leading axes of both arrays."""
    library, depth = namespace(values, index), max(values.ndim, index.ndim)
    values, index = (library.asarray(x)[(None,) * (depth - x.ndim)] for x in (values, index))
    return library.take_along_axis(values, index, -1)


def map_leading(function: Callable[[Any], T], vectors: Any) -> T:
    """Apply a function of a pytree of vectors over their broadcast leading axes.

    Work on a vector that lacks an axis is done once, and shared along it.
    """
    leaves, structure = jax.tree.flatten(vectors)
    depth = max(leaf.ndim for leaf in leaves)
    if depth == 1:
        return function(vectors)
    mapped = [leaf.ndim == depth and leaf.shape[0] > 1 for leaf in leaves]
    leaves = [x[0] if x.ndim == depth and x.shape[0] == 1 else x for x in leaves]
    return jax.vmap(
        lambda *inner: map_leading(function, jax.tree.unflatten(structure, inner)),
        in_axes=[0 if axis else None for axis in mapped],
        axis_size=None if any(mapped) else 1,
    )(*leaves)


def stack_trees(trees: list[T]) -> T:
    """Stack pytrees leaf by leaf."""
    return jax.tree.map(lambda *leaves: namespace(*leaves).stack(leaves), *trees)


def pick(tree: T, index: Any) -> T:
    """Index the first axis of every leaf, with a number that may be traced."""
    traced = is_traced(index)
    listed = type(index) is np.ndarray and index.ndim == 1 and index.dtype.kind == "i"

    def pick_leaf(leaf: Any) -> Any:
        if listed and type(leaf) is np.ndarray and leaf.flags.fnc:
            # Indexing would give up a layout that was chosen for speed.
            return leaf.T.take(index, -1).T
        return (jnp.asarray(leaf) if traced else leaf)[index]

    return jax.tree.map(pick_leaf, tree)


def put_lanes(tree: T, lanes: Any, part: T) -> T:
    """A pytree with some of its lanes replaced."""
    return jax.tree.map(lambda whole, own: ops.set(whole, lanes, own), tree, part)


def zero_unless(keep: Array, tree: T) -> T:
    """A pytree with zeros in all but some lanes."""
    return ops.select(keep, tree, jax.tree.map(xp.zeros_like, tree))
