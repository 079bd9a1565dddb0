"""The coordinates in which `tune` moves the parameters, and its steps in them."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._backend.arrays import namespace, to_host
from jaxsvm._fit.grid import Grid
from jaxsvm._inputs.checks import require
from jaxsvm.kernels import Custom

# No parameter strays further than this factor from its start, where fits grow slow for no gain.
MOST_FACTOR = 1e3
# A step of 1 in a logarithm stands for a step of this share of an array's typical entry.
ARRAY_STEP = 0.25
# Adam's memory is short, since the gradient's size varies a thousandfold over the parameters and
# the steps. Chosen on seven public data sets.
MEAN_DECAY, SQUARE_DECAY, FIRST_RATE, LAST_RATE, SLOWING_STEPS = 0.55, 0.7, 0.8, 0.3, 12
# No gradient leads to a whole degree, and a step in ν could leave the range that the data allow.
NEVER_TUNED = ("degree", "nu")
TUNED_IF_NAMED = ("coef0", "epsilon")


def _trees(grid: Grid) -> dict[str, Any]:
    return grid.kernel.trees() if isinstance(grid.kernel, Custom) else {}


def with_tuned(grid: Grid, values: dict[str, Any]) -> Grid:
    """The grid at other values. In a pytree, None stands for a leaf that stays as it is."""
    merged = {
        name: jax.tree.map(
            lambda new, old: old if new is None else new,
            values[name],
            tree,
            is_leaf=lambda node: node is None,
        )
        for name, tree in _trees(grid).items()
        if name in values
    }
    return grid.with_values(grid.values | values | merged)


def _typical_step(leaf: Any, tree: Any) -> Any:
    """An array of zeros, such as a bias, has no size of its own, and goes by the others'."""
    leaves, xp = jax.tree.leaves(tree), namespace(*jax.tree.leaves(tree))
    overall = sum((one**2).sum() for one in leaves) / sum(one.size for one in leaves)
    square = xp.where(leaf.any(), (leaf**2).mean(), xp.where(overall > 0, overall, 1))
    return ARRAY_STEP * xp.sqrt(square).astype(leaf.dtype)


class Space(NamedTuple):
    """Pytrees of one structure, by the parameters' names.

    Attributes:
        start: The first point.
        logged: Whether a leaf's coordinates are its logarithms, or else its own entries.
        unit: The default tuner's scale for a step in them.
    """

    start: dict[str, Any]
    logged: dict[str, Any]
    unit: dict[str, Any]

    @classmethod
    def of(cls, grid: Grid, over: str | Iterable[str] | None) -> "Space":
        """The space of the parameters named in `over`, or by default of those that usually help."""
        if grid.shape:
            raise ValueError(f"tune starts from one point, not from a grid of shape {grid.shape}")
        trees = jax.tree.map(
            lambda leaf: to_host(leaf) if jnp.issubdtype(leaf.dtype, jnp.floating) else None,
            _trees(grid),
        )
        known = [name for name in grid.values if name not in NEVER_TUNED]
        known += [name for name, tree in trees.items() if jax.tree.leaves(tree)]
        over = [name for name in known if name not in TUNED_IF_NAMED] if over is None else over
        space = cls({}, {}, {})
        for name in [over] if isinstance(over, str) else over:
            if name not in known:
                raise ValueError(f"{name!r} cannot be tuned here: choose from {', '.join(known)}")
            space._add(name, trees[name] if name in trees else grid.narrowed(name), name in trees)
        if not space.start:
            raise ValueError(
                "over names no parameter to tune"
                if known
                else "This model has only nu, which cannot be tuned: use grid_search"
            )
        return space

    def _add(self, name: str, value: Any, is_tree: bool) -> None:
        logged: Any = not is_tree
        if not is_tree:
            require(
                (value > 0) & (value < np.inf), f"To be tuned, {name} must be positive and finite"
            )
        elif getattr(value, "ndim", None) == 1:
            # Positive numbers, such as a length for each feature, have to stay so.
            logged = (value > 0).all()

        def start(leaf: Any) -> Any:
            xp = namespace(leaf, logged)
            return xp.where(logged, xp.log(xp.where(logged, leaf, 1)), leaf)

        def unit(leaf: Any) -> Any:
            return namespace(leaf, logged).where(logged, 1, _typical_step(leaf, value))

        self.start[name], self.unit[name] = jax.tree.map(start, value), jax.tree.map(unit, value)
        self.logged[name] = jax.tree.map(lambda _: logged, value)

    def values(self, point: dict[str, Any]) -> dict[str, Any]:
        """The parameters at a point."""

        def value(own: Any, logged: Any) -> Any:
            xp = namespace(own, logged)
            return xp.where(logged, xp.exp(own * logged), own)

        return jax.tree.map(value, point, self.logged)

    def step(self, point: Any, gradients: Any, tuner: Any, state: Any) -> tuple[Any, Any]:
        """The next point and tuner's state, down the folds' `gradients` in the parameters."""

        def slope(folds: Any, value: Any, logged: Any) -> Any:
            xp = namespace(folds, value, logged)
            return xp.nan_to_num(folds).mean(axis=0) * xp.where(logged, value, 1)

        def move(own: Any, update: Any, start: Any, logged: Any) -> Any:
            reach = namespace(logged).where(logged, math.log(MOST_FACTOR), np.inf).astype(own.dtype)
            moved = to_host(own + update)
            return namespace(moved, start, reach).clip(moved, start - reach, start + reach)

        slopes = jax.tree.map(slope, gradients, self.values(point), self.logged)
        update = tuner.update if isinstance(tuner, Adam) else jax.jit(tuner.update)
        updates, state = update(slopes, state, point)
        return jax.tree.map(move, point, updates, self.start, self.logged), state


class Adam(NamedTuple):
    """The default tuner (Kingma and Ba, 2015). Optax's takes a second to import and compile."""

    unit: dict[str, Any]

    def init(self, point: dict[str, Any]) -> Any:
        """The steps taken, and the running means of the gradient and of its square."""
        zeros = jax.tree.map(lambda value: 0 * value, point)
        return np.float32(0), zeros, zeros

    def update(self, gradient: dict[str, Any], state: Any, _: Any) -> tuple[Any, Any]:
        """The change to the point, and the next state."""
        steps, slowed = state[0] + 1, (state[0] / SLOWING_STEPS).clip(max=1)
        rate = FIRST_RATE + (LAST_RATE - FIRST_RATE) * slowed
        mean = jax.tree.map(lambda m, g: m + (1 - MEAN_DECAY) * (g - m), state[1], gradient)
        square = jax.tree.map(lambda s, g: s + (1 - SQUARE_DECAY) * (g**2 - s), state[2], gradient)

        def change(mean: Any, square: Any, unit: Any) -> Any:
            size = (square / (1 - SQUARE_DECAY**steps)) ** 0.5 + 1e-12
            return -rate * unit * mean / (1 - MEAN_DECAY**steps) / size

        return jax.tree.map(change, mean, square, self.unit), (steps, mean, square)
