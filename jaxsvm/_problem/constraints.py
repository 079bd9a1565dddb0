"""The dual's equality constraint, whose multiplier is the intercept."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from jax import Array

from jaxsvm._backend.choice import ops, xp

if TYPE_CHECKING:
    from jaxsvm._problem.problem import Problem


@dataclass(frozen=True)
class SumToZero:
    """Σβ = 0, which leaves b free of any penalty."""

    # Whether the model has a b.
    intercept: ClassVar[bool] = True

    def excess(self, dual: Array) -> Array:
        """(lanes,), how far β is from meeting it."""
        return ops.exact_sum(dual)

    def balances(self, problem: Any, dual: Array, side: Array) -> list[tuple[Any, Array]]:
        """For each equality, the rows whose β it sums, and how far that sum is too high."""
        return [(True, self.excess(dual))] if self.intercept else []

    def restore(self, problem: "Problem", dual: Array, excess: Array) -> Array:
        """Take the `excess`, Σβ, off a point of the box without leaving it.

        Free rows move first: that costs the dual nothing to first order, and leaves the rows at
        their bounds exact. What they cannot absorb is scaled off the heavier side.
        """
        lower, upper = problem.bounds(problem.side(dual, dual))
        room = xp.minimum(dual - lower, upper - dual)
        total_room = ops.row_sum(room)
        absorbed = xp.clip(excess, -total_room, total_room)
        dual = dual - room * xp.where(total_room > 0, absorbed / total_room, 0)[:, None]

        excess = excess - absorbed
        heavier = xp.maximum(dual * xp.sign(excess)[:, None], 0)
        total = ops.row_sum(heavier)
        share = xp.where(total != 0, xp.clip(excess / total, -1, 1), 0)
        return xp.clip(dual - heavier * share[:, None], lower, upper)

    def _corners(
        self, problem: "Problem", residual: Array, dual: Array
    ) -> tuple[Array, Array, Array]:
        """The nearest shifts of b, down and up, that bend a loss, and whether β is balanced."""
        level, tube = xp.sign(dual) * (abs(dual) > problem.limit / 2), problem.loss.tube
        # The shifts at which a row's loss would next bend, upwards and downwards.
        rise = residual - xp.where(level > 0, tube, -tube) if problem.loss.regression else residual
        fall = residual + xp.where(level < 0, tube, -tube) if problem.loss.regression else residual
        rises, falls = problem.loss.bends(problem.y, level)
        most = xp.where(problem.present & rises, rise, xp.inf).min(axis=-1)
        least = xp.where(problem.present & falls, fall, -xp.inf).max(axis=-1)
        # A class's weight is rounded alike on all its rows, so those errors add up.
        held = ops.constant(level * problem.weight)
        rounding = problem.eps * (4 * dual.shape[-1] ** 0.5 + 2 * ops.row_sum(abs(held)))
        flat = abs(ops.exact_sum(held)) <= rounding
        bounded = xp.isfinite(most - least)
        return xp.where(bounded, least, 0), xp.where(bounded, most, 0), flat & bounded

    def bias_interval(
        self, problem: "Problem", residual: Array, dual: Array
    ) -> tuple[Array, Array]:
        """The shift of b to the middle of its optimal interval, and whether it has one.

        With no free support vector the objective is flat in b. Either end of the interval is
        optimal, but can predict one class for every row.
        """
        least, most, flat = self._corners(problem, residual, dual)
        return (least + most) / 2, flat & (least < most)

    def intervals(self, problem: Any, residual: Array, dual: Array) -> list[tuple[Any, Array]]:
        """For each equality, its rows, and whether its multiplier has a whole optimal interval."""
        return [(True, self.bias_interval(problem, residual, dual)[1])]

    def centring_shift(self, problem: "Problem", residual: Array, dual: Array) -> Array:
        """The shift of `bias_interval` where it lowers the loss, or leaves it as it is."""
        least, most, flat = self._corners(problem, residual, dual)
        middle, better = (least + most) / 2, least <= most
        if problem.loss.regression:
            # Two rows whose β are still swapped cross the ends, but leave the middle right.
            moved = problem.total_loss(residual - middle[:, None])
            better = better | (moved < problem.total_loss(residual))
        return xp.where(flat & better, middle, 0)


@dataclass(frozen=True)
class Unconstrained(SumToZero):
    """No equality, which is the dual of a model with b = 0."""

    intercept: ClassVar[bool] = False

    def excess(self, dual: Array) -> Array:
        return xp.zeros_like(dual[:, 0])

    def restore(self, problem: "Problem", dual: Array, excess: Array) -> Array:
        return dual

    def _corners(
        self, problem: "Problem", residual: Array, dual: Array
    ) -> tuple[Array, Array, Array]:
        zero = self.excess(dual)
        return zero, zero, zero > 0


SUM_TO_ZERO = SumToZero()
