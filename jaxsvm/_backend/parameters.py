"""The parameters of a user's function: numbers, grids of numbers, and pytrees that it takes whole.

A network's pytree may have leaves that JAX cannot trace or NumPy cannot read, such as activation
functions and random keys. Packing wraps those, so that only plain arrays remain as leaves.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._backend.arrays import as_array


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Fixed:
    value: Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Key:
    words: Any
    kind: Any = field(metadata={"static": True})

    @property
    def value(self) -> Any:
        return jax.random.wrap_key_data(self.words, impl=self.kind)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or isinstance(value, range)


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def _is_number(value: Any) -> bool:
    array = _is_array(value) and not _is_key(value)
    return value is None or isinstance(value, int | float) or (array and np.ndim(value) == 0)


def pack(tree: Any, dtype: np.dtype) -> Any:
    """A pytree whose only leaves are arrays, with its floats in the working precision."""

    def packed(leaf: Any) -> Any:
        if _is_key(leaf):
            return _Key(jax.random.key_data(leaf), jax.random.key_impl(leaf))
        if not (_is_array(leaf) or isinstance(leaf, float)):
            return _Fixed(leaf)
        leaf = as_array(leaf)
        floating = jnp.issubdtype(leaf.dtype, jnp.floating)
        return leaf.astype(dtype if floating else jax.dtypes.canonicalize_dtype(leaf.dtype))

    return jax.tree.map(packed, tree)


def unpack(tree: Any) -> Any:
    """A packed pytree as the user gave it."""

    def is_wrapped(node: Any) -> bool:
        return isinstance(node, _Fixed | _Key)

    return jax.tree.map(lambda x: x.value if is_wrapped(x) else x, tree, is_leaf=is_wrapped)


@dataclass(frozen=True)
class Unpacking:
    """A user's function that can be given packed parameters. Equal functions give equal ones."""

    function: Callable[..., Any]

    def __call__(self, /, *rows: Any, **params: Any) -> Any:
        return self.function(*rows, **unpack(params))


def taken_by(function: Callable[..., Any] | None, names: Iterable[str]) -> tuple[str, ...]:
    """Which of these keywords a function takes after its first argument."""
    own = [] if function is None else [*inspect.signature(function).parameters.values()][1:]
    takes_any = any(one.kind is one.VAR_KEYWORD for one in own)
    return tuple(sorted(n for n in names if takes_any or any(n == one.name for one in own)))


class Layout(NamedTuple):
    """What is static about a kernel's parameters.

    Attributes:
        embedded: The names of those that go to its embedding.
        shapes: For each that is taken whole, its name and the shapes of its leaves.
        digest: Tells compiled programs apart where one function has come to read other values.
    """

    embedded: tuple[str, ...]
    shapes: tuple[tuple[str, tuple[tuple[int, ...], ...]], ...] = ()
    digest: str = ""

    @classmethod
    def of(cls, embedded: tuple[str, ...], trees: Mapping[str, Any]) -> "Layout":
        """The layout in which these packed pytrees are taken whole."""
        shapes = {name: tuple(map(np.shape, jax.tree.leaves(trees[name]))) for name in trees}
        return cls(embedded, tuple(sorted(shapes.items())))

    def shaped(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Those pytrees, without any leading axes of length 1 that their leaves have gained."""
        trees = {}
        for name, shapes in self.shapes:
            leaves, structure = jax.tree.flatten(params[name])
            pairs = zip(leaves, shapes, strict=True)
            trees[name] = jax.tree.unflatten(structure, [leaf.reshape(s) for leaf, s in pairs])
        return trees


def find_trees(
    function: Callable[..., Any], params: Mapping[str, Any], row: jax.ShapeDtypeStruct
) -> dict[str, Any]:
    """The parameters that `function(row, **params)` takes whole, packed. The rest make a grid.

    An array is taken whole, and a list of numbers as a grid, unless the function then fails and
    the other reading works.
    """
    trees = {name: pack(v, row.dtype) for name, v in params.items() if not _is_number(v)}
    lists = {
        name
        for name in trees
        if type(params[name]) in (list, tuple)
        and all(map(_is_number, jax.tree.leaves(params[name])))
    }
    arrays = {name for name in trees if _is_array(params[name]) and not _is_key(params[name])}
    grids = lists | {n for n in arrays if trees[n].size == 1 or isinstance(params[n], range)}
    either = lists | arrays
    readings = [grids, *(grids ^ {name} for name in sorted(either)), either, set()]
    numbers = dict.fromkeys(params, jax.ShapeDtypeStruct((), row.dtype))
    for reading in readings if either else ():
        whole = {name: tree for name, tree in trees.items() if name not in reading}
        # A user's function can fail in any way. If every reading fails, the first shows how.
        with contextlib.suppress(Exception):
            jax.eval_shape(function, row, **numbers | whole)
            return whole
    return {name: tree for name, tree in trees.items() if name not in grids}
