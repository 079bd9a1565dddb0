"""Losses. Each says where a row's slack begins, and what that slack costs.

With scores f and a row's `price`, C·weight, a loss adds price·cost(slack) to the primal. In the
dual it bounds the row's β, and takes `dual_cost` off y·β.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
from jax import Array

from jaxsvm._backend.choice import xp


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Hinge:
    """max(0, 1 - y f), for y = ±1 (Cortes and Vapnik, 1995). Other losses override its methods."""

    # Whether y is a number to predict.
    regression: ClassVar[bool] = False
    # Multiplying every slack by s multiplies the loss by s to this power.
    degree: ClassVar[int] = 1
    # Whether its slope is bounded, so that it has a corner and β has a box.
    bounded: ClassVar[bool] = True
    # Whether stretching (w, b) removes a small slack.
    stretches: ClassVar[bool] = True

    @property
    def tube(self) -> Any:
        """The residual that is free of charge on either side of y."""
        return 0.0

    @property
    def margin(self) -> Any:
        """(lanes,) or a number, the y f at which the slack ends. It is the unit of the scores."""
        return 1.0

    def narrowed(self, by: Array) -> Self:
        """The loss with a narrower tube, if it has one."""
        return self

    def side(self, y: Array, dual: Array, residual: Array) -> Array:
        """±1: the sign that each β has, or would take on leaving zero."""
        return y

    def shortfall(self, y: Array, residual: Array) -> Array:
        """The slack before it is clipped at zero, from the residual y - f."""
        return y * residual

    def corners(self, shortfall: Array) -> list[Array]:
        """Each row's distance from each place where its slack bends."""
        return [shortfall]

    def bends(self, y: Array, level: Array) -> tuple[Array, Array]:
        """Which rows reach a corner as b rises, and which as it falls, given β / its bound."""
        rises = (level != 0) == (y > 0)
        return rises, ~rises

    def clear_shortfall(self, clearance: Array) -> Array:
        """side·residual for a row that lies this far on the free side of its corner."""
        return -clearance

    def target_size(self, y: Array) -> Any:
        """The size of the terms besides f whose rounding enters a slack."""
        return 0.0

    def first_score(self, y: Array, weight: Array) -> Array:
        """(lanes,), the constant score from which a solver starts."""
        return xp.zeros_like(weight[:, 0])

    def good_constants(self, y: Array, mean: Array) -> list[Array]:
        """Constant scores of which one is nearly the best, given the mean of y."""
        return [mean, xp.sign(mean)]

    def toward_zero(self, dual: Array, side: Array, stride: Array) -> Array:
        """The effect of the tube's term of the dual on a step of length `stride`."""
        return dual

    def cost(self, slack: Array) -> Array:
        """The loss of a row of weight 1."""
        return slack

    def slope(self, slack: Array) -> Array:
        """The derivative of `cost`."""
        return xp.sign(slack)

    def limit(self, price: Array) -> Any:
        """The bound on |β|."""
        return price

    def ridge(self, price: Array) -> Any:
        """The dual's own curvature in β."""
        return 0.0

    def shrinkage(self, step_size: Array, C: Array) -> Any:
        """The factor by which that curvature shrinks β in an ascent step."""
        return 1.0

    def dual_cost(self, dual: Array, ridge: Any) -> Any:
        """What each row takes off the dual objective."""
        return 0.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class EpsilonInsensitive(Hinge):
    """max(0, |y - f| - ε) (Vapnik, 1995). `epsilon` is (lanes, 1), and y is centred."""

    epsilon: Any

    regression: ClassVar[bool] = True
    stretches: ClassVar[bool] = False

    @property
    def tube(self) -> Any:
        return self.epsilon

    def narrowed(self, by: Array) -> Self:
        return replace(self, epsilon=xp.fmax(self.epsilon - by, 0))

    def side(self, y: Array, dual: Array, residual: Array) -> Array:
        return 2 * (xp.where(dual == 0, residual, dual) > 0).astype(dual.dtype) - 1

    def shortfall(self, y: Array, residual: Array) -> Array:
        return abs(residual) - self.epsilon

    def corners(self, shortfall: Array) -> list[Array]:
        return [shortfall, shortfall + 2 * self.epsilon]

    def bends(self, y: Array, level: Array) -> tuple[Array, Array]:
        return level >= 0, level <= 0

    def clear_shortfall(self, clearance: Array) -> Array:
        return xp.maximum(self.epsilon - clearance, 0)

    def target_size(self, y: Array) -> Any:
        return abs(y) + self.epsilon

    def first_score(self, y: Array, weight: Array) -> Array:
        # The middle of a tube that holds every y is optimal already.
        most = xp.where(weight > 0, y, -xp.inf).max(axis=-1)
        least = xp.where(weight > 0, y, xp.inf).min(axis=-1)
        return xp.where(abs(most - least) <= 2 * self.epsilon[:, 0], (most + least) / 2, 0)

    def good_constants(self, y: Array, mean: Array) -> list[Array]:
        return [mean, xp.zeros_like(mean)]

    def toward_zero(self, dual: Array, side: Array, stride: Array) -> Array:
        return dual - side * stride * self.epsilon

    def dual_cost(self, dual: Array, ridge: Any) -> Any:
        return self.epsilon * abs(dual)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FreeMargin(Hinge):
    """max(0, ρ - label·f): one side of a tube of width -ρ around targets of zero.

    Targets of ±1 would round away a small ρ.

    Attributes:
        epsilon: (lanes, 1), -ρ.
        labels: (lanes, n), ±1.
    """

    epsilon: Any
    labels: Any

    @property
    def tube(self) -> Any:
        return self.epsilon

    @property
    def margin(self) -> Any:
        return abs(self.epsilon[:, 0])

    def side(self, y: Array, dual: Array, residual: Array) -> Array:
        return self.labels

    def shortfall(self, y: Array, residual: Array) -> Array:
        return self.labels * residual - self.epsilon

    def clear_shortfall(self, clearance: Array) -> Array:
        return self.epsilon - clearance

    def target_size(self, y: Array) -> Any:
        return abs(self.epsilon)

    def toward_zero(self, dual: Array, side: Array, stride: Array) -> Array:
        return dual - side * stride * self.epsilon


class _Squared(Hinge):
    """Squares the slack of the loss that follows it among a class's bases."""

    degree: ClassVar[int] = 2
    bounded: ClassVar[bool] = False

    def cost(self, slack: Array) -> Array:
        return slack * slack

    def slope(self, slack: Array) -> Array:
        return 2 * slack

    def limit(self, price: Array) -> Any:
        return xp.full_like(price, xp.inf)

    def ridge(self, price: Array) -> Any:
        return 0.5 / xp.where(price > 0, price, 1)

    def shrinkage(self, step_size: Array, C: Array) -> Any:
        return 1 / (1 + step_size / (2 * C))

    def dual_cost(self, dual: Array, ridge: Any) -> Any:
        return super().dual_cost(dual, ridge) + dual * ridge * dual / 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SquaredHinge(_Squared):
    """max(0, 1 - y f)²."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SquaredEpsilonInsensitive(_Squared, EpsilonInsensitive):
    """max(0, |y - f| - ε)²."""


Loss = Hinge
LOSSES: dict[str, type[Any]] = {
    "hinge": Hinge,
    "squared_hinge": SquaredHinge,
    "epsilon_insensitive": EpsilonInsensitive,
    "squared_epsilon_insensitive": SquaredEpsilonInsensitive,
}
