"""The values of C, of the kernel's parameters and of epsilon, whose every combination is fitted."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from jaxsvm._backend.arrays import ArrayLike, pick, to_host
from jaxsvm._inputs.checks import as_numbers, list_values, require
from jaxsvm.kernels import DEGREE_BITS, Custom, Kernel

# What each parameter has to be, and the test of it.
RULES: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "C": ("positive", lambda value: value > 0),
    "epsilon": ("finite and not negative", lambda value: (value >= 0) & (value < np.inf)),
    "nu": ("above 0 and at most 1", lambda value: (value > 0) & (value <= 1)),
    "gamma": ("positive and finite", lambda value: (value > 0) & (value < np.inf)),
    "degree": (
        f"a whole number from 1 to {2**DEGREE_BITS - 1}",
        lambda value: (value >= 1) & (value < 2**DEGREE_BITS) & (value == value.round()),
    ),
}
ANY_NUMBER: tuple[str, Callable[[Any], Any]] = ("finite", lambda value: abs(value) < np.inf)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Grid:
    """Values as they were given. The axes of C come first, then the kernel's, then epsilon's.

    `names` are what the user calls C and epsilon: ν is held in the field whose place it takes.
    """

    C: Any
    kernel: Kernel | None
    epsilon: Any
    dtype: np.dtype = field(metadata={"static": True})
    names: tuple[str, ...] = field(default=("C", "epsilon"), metadata={"static": True})

    @classmethod
    def of(
        cls,
        C: ArrayLike,
        kernel: Kernel | None,
        epsilon: ArrayLike,
        dtype: np.dtype,
        names: tuple[str, ...] = ("C", "epsilon"),
    ) -> "Grid":
        """Convert and check the values."""
        if kernel is not None and {"C", *names} & set(kernel.parameters()):
            taken = " or ".join(sorted({"C", *names}))
            raise ValueError(f"A kernel's parameter cannot be named {taken}")
        grid = cls(C, kernel, epsilon, dtype, names)
        grid = grid.with_values(
            {name: to_host(as_numbers(name, value)) for name, value in grid.values.items()}
        )
        for name, value in grid.values.items():
            if value.size == 0:
                raise ValueError(f"{name} is empty")
            rule, holds = grid._test(name)
            require(holds, lambda: f"{name} must be {rule}, not {list_values(value[~holds])}")  # noqa: B023
        return grid

    @property
    def values(self) -> dict[str, Any]:
        """Every parameter, in the order of the axes."""
        values = {self.names[0]: self.C} | ({} if self.kernel is None else self.kernel.parameters())
        return values if self.epsilon is None else values | {self.names[1]: self.epsilon}

    def with_values(self, values: dict[str, Any]) -> "Grid":
        """The same kind of grid, with other `values`."""
        rest = {name: value for name, value in values.items() if name not in self.names}
        kernel = None if self.kernel is None else self.kernel.with_parameters(rest)
        C, epsilon = map(values.get, self.names)
        return replace(self, C=C, kernel=kernel, epsilon=epsilon)

    def _own_axes(self, name: str) -> int:
        return 0 if self.kernel is None or name in self.names else self.kernel.own_axes

    def _test(self, name: str) -> tuple[str, Any]:
        users_own = isinstance(self.kernel, Custom) and name not in self.names
        # A gamma of zero for one feature only leaves that feature out.
        kind = "epsilon" if self._own_axes(name) else name
        rule, test = ANY_NUMBER if users_own else RULES.get(kind, ANY_NUMBER)
        return rule, test(self.narrowed(name))

    def narrowed(self, name: str) -> Any:
        """A parameter in the working precision. "C" also stands for a ν in its place."""
        with np.errstate(over="ignore"):
            return (self.C if name == "C" else self.values[name]).astype(self.dtype)

    @property
    def axes(self) -> dict[str, tuple[int, ...]]:
        """The axes that each parameter adds."""
        return {n: v.shape[: v.ndim - self._own_axes(n)] for n, v in self.values.items()}

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading axes of every result."""
        return sum(self.axes.values(), ())

    @property
    def size(self) -> int:
        """The number of combinations."""
        return math.prod(self.shape)

    def aligned(self) -> "Grid":
        """The values in the working precision, shaped to broadcast against the grid's axes."""
        values, before, depth = {}, 0, len(self.shape)
        for name, axes in self.axes.items():
            value, after = self.narrowed(name), depth - before - len(axes)
            values[name] = value.reshape(
                (1,) * before + axes + (1,) * after + value.shape[len(axes) :]
            )
            before += len(axes)
        kernel = self.kernel and self.kernel.repeated((1,) * depth)
        return replace(self, kernel=kernel).with_values(values)

    def _take(self, names: Iterable[str], index: Any) -> dict[str, Any]:
        """Some parameters' values at a flat index of their combinations."""
        taken, stride = {}, 1
        for name in reversed([*names]):
            value, count = self.values[name], math.prod(self.axes[name])
            flat = value.reshape(count, *value.shape[len(self.axes[name]) :])
            taken[name], stride = pick(flat, index // stride % count), stride * count
        return taken

    def at(self, index: Any) -> "Grid":
        """The combination at a flat index."""
        return self.with_values(self._take(self.values, index))

    def _points(self, names: Collection[str]) -> tuple["Grid", Any]:
        """Every combination of some parameters, on one axis, and which of them are valid."""
        index = np.arange(math.prod(math.prod(self.axes[name]) for name in names))
        points = self.with_values(self.values | self._take(names, index))
        valid: Any = np.ones(index.size, bool)
        for name in names:
            valid = valid & points._test(name)[1].reshape(index.size, -1).all(axis=1)
        return points.with_values({name: points.narrowed(name) for name in self.values}), valid

    def kernels(self) -> tuple[Kernel | None, Any]:
        """Every kernel of the grid, on one axis, and which of them are valid."""
        points, valid = self._points(() if self.kernel is None else self.kernel.parameters())
        return points.kernel and points.kernel.repeated(valid.shape), valid

    def epsilons(self) -> tuple[Any, Any]:
        """The same for epsilon."""
        points, valid = self._points(() if self.epsilon is None else self.names[1:])
        return points.epsilon, valid
