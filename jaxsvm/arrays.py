"""Small array helpers shared by every layer."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

T = TypeVar("T")

# Anything that `numpy.asarray` or JAX takes: lists, NumPy and JAX arrays, tracers, DataFrames.
ArrayLike = Any

# A product with ones compiles quicker than a sum, and up to this length is as accurate.
SHORT_SUM = 128
# A longer inner product is handed to other threads, which costs more than it does.
SHORT_PRODUCT = 2048
PREFIX_BLOCK = 32


def einsum(subscripts: str, *operands: Array) -> Array:
    """`jnp.einsum` at full precision: GPUs default to TF32 and TPUs to bfloat16."""
    return jnp.einsum(subscripts, *operands, precision=lax.Precision.HIGHEST)


def rough_einsum(subscripts: str, *operands: Array) -> Array:
    """`einsum` to about 16 bits on an accelerator's matrix units, for what only guides a step."""
    if jax.default_backend() == "cpu" or operands[0].dtype != jnp.float32:
        return einsum(subscripts, *operands)
    return jnp.einsum(subscripts, *operands, precision=lax.DotAlgorithmPreset.BF16_BF16_F32_X3)


def inner(a: Array, b: Array) -> Array:
    """Σ a·b over the last axis. XLA compiles a product quicker than a multiply and a sum."""
    return einsum("...d,...d->...", a, b) if a.shape[-1] <= SHORT_PRODUCT else row_sum(a * b)


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, whose values cannot be inspected."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree_util.tree_leaves(trees))


def as_constant(array: Any) -> Any:
    """An array with no derivative. One on the host stays there."""
    return lax.stop_gradient(array) if is_traced(array) else array


def on_host(*arrays: Any) -> bool:
    """Whether NumPy can read every array without a transfer from an accelerator."""
    for array in arrays:
        if type(array) is np.ndarray or not isinstance(array, jax.Array):
            continue
        if is_traced(array) or any(device.platform != "cpu" for device in array.devices()):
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
    with jax.ensure_compile_time_eval():
        return jax.device_put(array)


def even_groups(count: int, most: int) -> tuple[int, int]:
    """The fewest equal groups of at most `most` that cover `count`, and their size."""
    groups = -(-count // max(most, 1))
    return groups, -(-count // groups)


def fill_groups(values: Any, size: int) -> Any:
    """Cut the first axis into groups of `size`, filling the last with repeats."""
    index = np.minimum(np.arange(-(-len(values) // size) * size), len(values) - 1)
    return values[index.reshape(-1, size)]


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
    xp, depth = namespace(values, index), max(values.ndim, index.ndim)
    values, index = (xp.asarray(x)[(None,) * (depth - x.ndim)] for x in (values, index))
    return xp.take_along_axis(values, index, -1)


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


def map_lanes(function: Callable[..., Any], *arrays: Any) -> Any:
    """Run lanes one by one on a CPU, where each then pays only for its own rows."""
    if arrays[0].shape[0] == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(*(array[0] for array in arrays)))
    if jax.default_backend() == "cpu":
        return lax.map(lambda lane: function(*lane), arrays)
    return jax.vmap(function)(*arrays)


@jax.custom_batching.custom_vmap
def batch_max(value: Array) -> Array:
    """The value, or its maximum under vmap, so that a branch on it is taken by the whole batch.

    On a batched index, `switch` and `cond` would run every branch.
    """
    return value


@batch_max.def_vmap
def _batch_max_rule(size: int, batched: list[bool], value: Array) -> tuple[Array, bool]:
    return batch_max(value.max(axis=0) if batched[0] else value), False


def stack_trees(trees: list[T]) -> T:
    """Stack pytrees leaf by leaf."""
    return jax.tree.map(lambda *leaves: namespace(*leaves).stack(leaves), *trees)


def select_lanes(take: Array, chosen: T, other: T) -> T:
    """Choose between two pytrees, lane by lane. Every leaf leads with the lane axis."""

    def select(a: Array, b: Array) -> Array:
        return jnp.where(take.reshape(take.shape + (1,) * (a.ndim - take.ndim)), a, b)

    return jax.tree.map(select, chosen, other)


def zero_unless(keep: Array, tree: T) -> T:
    """A pytree with zeros in all but some lanes."""
    return select_lanes(keep, tree, jax.tree.map(lambda _: 0, tree))


def in_blocks(values: Array, size: int) -> Array:
    """Cut the last axis into blocks, (..., blocks, size), filling the last one with zeros."""
    padding = [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % size)]
    return jnp.pad(values, padding).reshape(*values.shape[:-1], -1, size)


def row_sum(values: Array) -> Array:
    """Sum floats over the last axis, in the form that XLA's CPU backend handles best."""
    if values.shape[-1] <= SHORT_SUM:
        return einsum("...n,n->...", values, jnp.ones(values.shape[-1], values.dtype))
    # With a leading axis of 1 the same sum runs five times slower.
    if values.size == values.shape[-1]:
        return values.ravel().sum().reshape(values.shape[:-1])
    return values.sum(axis=-1)


def exact_sum(values: Array) -> Array:
    """`row_sum` for terms that cancel: their leading digits are summed without rounding."""
    # Adding more than any partial sum rounds the terms to a last place at which they add exactly.
    ceiling = 3 * row_sum(jnp.abs(values))[..., None]
    head = (values + ceiling) - ceiling
    return row_sum(head) + row_sum(values - head)


def prefix_sum(values: Array) -> Array:
    """The running total of a vector. That of a mask is an exact integer.

    A product with a triangle of ones does each block, three times faster than `cumsum` on a CPU.
    """
    dtype = jnp.float32 if values.dtype == bool else values.dtype
    triangle = jnp.triu(jnp.ones((PREFIX_BLOCK, PREFIX_BLOCK), dtype))
    within = einsum("bi,ij->bj", in_blocks(values.astype(dtype), PREFIX_BLOCK), triangle)
    within = within.astype(jnp.int32) if values.dtype == bool else within
    before = jnp.pad(jnp.cumsum(within[:-1, -1]), (1, 0))
    return (within + before[:, None]).ravel()[: values.size]


def list_rows(chosen: Array) -> tuple[Array, Array]:
    """The indices at which a mask (n,) is set, followed by zeros, and their number."""
    n, rank = chosen.size, prefix_sum(chosen)
    places = jnp.where(chosen, rank - 1, n)
    every_row = jnp.arange(n, dtype=jnp.int32)
    listed = jnp.zeros(n + 1, jnp.int32).at[places].set(every_row, mode="promise_in_bounds")
    return listed[:n], rank[-1]
