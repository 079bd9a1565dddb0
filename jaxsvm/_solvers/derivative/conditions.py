"""The optimality (Karush-Kuhn-Tucker) conditions, as far as they depend on the kind of problem.

With F the free rows, R their ridge and P the penalty, their Jacobian is symmetric. It takes a
change u in the `params`, and Δβ, to

    linear:  P u - X_Fᵀ Δβ,    -X_F u - R Δβ
    kernel:      - Σ Δβ,       -u - (K_FF + R) Δβ

It may be singular, so it is factored with a little extra ridge, which iterative refinement then
takes out again. Where the free rows depend on each other, that picks the Δβ of least norm.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jax import Array, lax

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.problem import Problem
from jaxsvm._solvers.interface import Iterate

# A point has settled once a step moves β by this share of its size, and changes no row's state.
STILL = 1e-3


class Point(NamedTuple):
    """`params`, which end with b, and β."""

    params: Array
    dual: Array


class Polished(NamedTuple):
    """The solution to within rounding, its residuals y - f, the unsettled lanes, and any tube."""

    point: Point
    residual: Array
    running: Array
    tube: Any = None


class Conditions(Protocol):
    """What the derivative asks of a linear or a kernel problem. It is a pytree."""

    @property
    def problem(self) -> Any:
        """The problem."""

    def scores(self, point: Point, support: Array) -> Array:
        """f on every row, where β is zero outside the `support`. The problem may vary."""

    def score_change(self, change: Point) -> Array:
        """The change in f that a change in the point brings."""

    def stationarity(self, point: Point) -> Array:
        """The Lagrangian's gradient in the `params`."""

    def squared_norm(self, point: Point, scores: Array) -> Array:
        """‖w‖²."""

    def solve(self, free: Array, right: Point) -> Point:
        """The change that the Jacobian takes to `right`, or NaN if it cannot be found."""

    def polish(self, iterate: Iterate, anchor: Anchor, lanes: Array) -> Polished:
        """Go on by Newton steps from where a solver ended, until each row's state is plain.

        A small gap leaves a few rows in doubt, and the derivative depends on every one of them.
        """


def repeat_until_settled(
    step: Callable[..., Any], iterate: Iterate, dual: Array, lanes: Array, most_steps: int
) -> Polished:
    """Repeat `step(iterate, dual, running)`, which gives the first two and the settled lanes."""

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        iterate, dual, running, steps = state
        iterate, moved, settled = step(iterate, dual, running)
        return iterate, ops.select(running, moved, dual), running & ~settled, steps + 1

    iterate, dual, running, _ = lax.while_loop(
        lambda state: state[2].any() & (state[3] < most_steps), advance, (iterate, dual, lanes, 0)
    )
    return Polished(Point(iterate.params, dual), iterate.residual, running, iterate.tube)


def per_weight(problem: Problem, values: Array) -> Array:
    """Each row's value for a unit of its weight, so that a heavy row does not hide the others."""
    return values / xp.where(problem.present, problem.weight, 1)


def is_still(problem: Problem, before: Array, after: Array) -> Array:
    """Whether a step has left β nearly as it was, and the same rows free."""
    same = (problem.is_free(before) == problem.is_free(after)).all(axis=-1)
    moved, size = (per_weight(problem, abs(dual)).max(axis=-1) for dual in (after - before, after))
    return same & (moved <= STILL * size)


def symmetric_map(function: Callable[[Array], Array], vectors: Array) -> Array:
    """`function(vectors)`, which JAX is told is linear and its own transpose, loops and all."""
    # The first function stands for the inverse, and is never called.
    return lax.custom_linear_solve(lambda x: x, vectors, lambda _, x: function(x), symmetric=True)
