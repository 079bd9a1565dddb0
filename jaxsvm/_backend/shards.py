"""Rows of X that are spread over a mesh. Each device keeps its own, and everything else whole."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxsvm._backend.arrays import is_mapped, resized


@dataclass(frozen=True)
class Whole:
    """X on one device. The methods are those of `RowShards`, with nothing to do."""

    count = 1

    def own(self, values: Array, size: int) -> Array:
        """This device's share of values (..., n), filled up to the `size` of its block of X."""
        return values

    def join(self, values: Array) -> Array:
        """Every device's values for its own rows, as (..., n)."""
        return values

    def stack(self, values: Array) -> Array:
        """Every device's array, on a new first axis."""
        return values[None]

    def sum(self, values: Array) -> Array:
        """The sum over the devices."""
        return values

    def mean(self, values: Array) -> Array:
        """The mean over the devices."""
        return self.sum(values) / self.count

    def max(self, values: Array) -> Array:
        """The maximum over the devices."""
        return values

    def take(self, X: Array, index: Array) -> Array:
        """A few rows of the whole X."""
        return X[index]

    def run(self, function: Callable[..., Any], X: Any, *whole: Any) -> Any:
        """Call a function, whose results every device agrees on, with each one's block of X."""
        return function(X, *whole)


WHOLE = Whole()


@dataclass(frozen=True)
class RowShards(Whole):
    """Consecutive rows on each device. The methods that take arrays work inside `run`.

    Attributes:
        mesh: The devices.
        axes: The axes of the mesh that the rows are spread over.
        rows: The rows on each device, before any padding.
        total: The length of the whole vectors.
    """

    mesh: Any
    axes: tuple[str, ...]
    rows: int
    total: int

    @classmethod
    def of(cls, mesh: Any, axes: tuple[str, ...], rows: int, total: int) -> "RowShards":
        """This many rows in all, shared out evenly."""
        return cls(mesh, axes, -(-rows // math.prod(mesh.shape[axis] for axis in axes)), total)

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of blocks."""
        return math.prod(self.mesh.shape[axis] for axis in self.axes)

    def own(self, values: Array, size: int) -> Array:
        blocks = resized(values, self.count * self.rows)
        start = lax.axis_index(self.axes) * self.rows
        return resized(lax.dynamic_slice_in_dim(blocks, start, self.rows, axis=-1), size)

    def join(self, values: Array) -> Array:
        joined = lax.all_gather(
            values[..., : self.rows], self.axes, axis=values.ndim - 1, tiled=True
        )
        return resized(joined, self.total)

    def stack(self, values: Array) -> Array:
        return lax.all_gather(values, self.axes)

    def sum(self, values: Array) -> Array:
        return lax.psum(values, self.axes)

    def max(self, values: Array) -> Array:
        return self.stack(values).max(axis=0)

    def take(self, X: Array, index: Array) -> Array:
        local = index - lax.axis_index(self.axes) * self.rows
        here = (local >= 0) & (local < self.rows)
        return self.sum(jnp.where(here[:, None], X[jnp.where(here, local, 0)], 0))

    def run(self, function: Callable[..., Any], X: Any, *whole: Any, by_rows: bool = False) -> Any:
        """With `by_rows`, the function's first result is instead each device's own rows."""
        if missing := max(self.count * self.rows - X.shape[0], 0):
            X = jnp.pad(X, ((0, missing), (0, 0)))
        rows, everywhere = PartitionSpec(self.axes), PartitionSpec()
        if self.mesh.explicit_axes:
            X = jax.sharding.reshard(X, NamedSharding(self.mesh, rows))
        return jax.shard_map(
            function,
            mesh=self.mesh,
            in_specs=(rows, *(everywhere,) * len(whole)),
            out_specs=(rows, everywhere) if by_rows else everywhere,
            check_vma=False,
        )(X, *whole)

    def place(self, X: np.ndarray) -> Array:
        """Give each device its rows of a matrix that every host holds."""
        sharding = NamedSharding(self.mesh, PartitionSpec(self.axes))
        with jax.ensure_compile_time_eval():
            return jax.make_array_from_callback(X.shape, sharding, X.__getitem__)


def row_axes(X: Any) -> tuple[Any, tuple[str, ...]] | None:
    """The mesh and its axes over which the rows of a matrix are spread, if they are."""
    if not isinstance(X, jax.Array) or X.ndim != 2:
        return None
    traced = isinstance(X, jax.core.Tracer)
    sharding = jax.typeof(X).sharding if traced else X.sharding
    if not isinstance(sharding, NamedSharding) or sharding.mesh.size < 2:
        return None
    mesh, first = sharding.mesh, (*sharding.spec, None)[0]
    axes = (first,) if isinstance(first, str) else tuple(first or ())
    # A trace hides how automatic axes are used. Under vmap they more likely hold the batch.
    hidden = traced and set(mesh.axis_types) == {AxisType.Auto}
    if hidden and not is_mapped(X):
        axes = tuple(mesh.axis_names)
    return (mesh, axes) if axes else None
