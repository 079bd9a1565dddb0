"""The dual's constraint under a ν: the mass Σ|β| is fixed. Its multiplier is the tube's width."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.constraints import SumToZero

if TYPE_CHECKING:
    from jaxsvm._problem.nu import NuProblem

# A mass within this many roundings of its target counts as meeting it.
MASS_ROUNDINGS = 4


def surplus_of(sizes: Array, wanted: Array) -> Array:
    """Σ sizes - wanted, with no rounding: a small margin magnifies an error in the mass."""
    return ops.exact_sum(xp.column_stack([sizes, -wanted]))


def _share(part: Array, room: Array) -> Array:
    """`part` (lanes,) shared out in proportion to each row's `room`, as far as that reaches."""
    total = ops.row_sum(room)
    return room * xp.where(total > 0, xp.clip(part / total, -1, 1), 0)[:, None]


class Corner(NamedTuple):
    """Where the loss of one side's rows may bend, if those at their bound hold all its mass.

    Both fields are zero if they do not.

    Attributes:
        middle: The change in their shortfall that puts the corner midway between the two nearest.
        width: The distance between those two rows, which is negative if they are swapped.
    """

    middle: Array
    width: Array


@dataclass(frozen=True)
class FixedMass(SumToZero):
    """Σβ = 0 and Σ|β| = `problem.mass`, so that each sign of β has half of it.

    A regression's tube cannot be narrower than zero, and there its mass may fall short.
    """

    # The signs that β takes.
    signs: ClassVar[tuple[int, ...]] = (1, -1)

    def members(self, problem: "NuProblem", sign: int) -> Array:
        """The rows whose β may have this sign."""
        return problem.present & (problem.loss.regression or problem.labels == sign)

    def balances(self, problem: Any, dual: Array, side: Array) -> list[tuple[Any, Array]]:
        excess, surplus = self.excess(dual), problem.surplus(dual)
        return [(side == sign, (excess + sign * surplus) / len(self.signs)) for sign in self.signs]

    def restore(self, problem: Any, dual: Array, excess: Array) -> Array:
        """Give each sign its mass, by moving the free rows if they have room, or else any."""
        wanted, restored = problem.mass / len(self.signs), xp.zeros_like(dual)
        for sign in self.signs:
            sizes = xp.maximum(sign * dual, 0)
            surplus = problem.binding(surplus_of(sizes, wanted))
            moved = _share(surplus, xp.minimum(sizes, problem.limit - sizes))
            sizes, surplus = sizes - moved, surplus - ops.row_sum(moved)
            room = xp.where(sizes > 0, problem.limit - sizes, 0)
            if not problem.loss.regression:
                # Only as a last resort does every row become a support vector.
                short = -surplus > ops.row_sum(room) + MASS_ROUNDINGS * problem.eps * wanted
                room = xp.where(
                    short[:, None] & (problem.labels == sign), problem.limit - sizes, room
                )
            surplus = xp.where(abs(surplus) > MASS_ROUNDINGS * problem.eps * wanted, surplus, 0)
            sizes = sizes - _share(surplus, xp.where(surplus[:, None] > 0, sizes, room))
            restored = restored + sign * xp.clip(sizes, 0, problem.limit)
        if not self.intercept:
            return restored
        return super().restore(problem, restored, self.excess(restored))

    def corners(self, problem: "NuProblem", residual: Array, dual: Array) -> list[Corner]:
        """The corner of each sign. With every row at its bound, it is at the nearest of them."""
        wanted, found = problem.mass / len(self.signs), []
        for sign in self.signs:
            shortfall, held = sign * residual - problem.loss.tube, sign * dual > problem.limit / 2
            most = xp.where(held, shortfall, xp.inf).min(axis=-1)
            least = xp.where(self.members(problem, sign) & ~held, shortfall, -xp.inf).max(axis=-1)
            least = xp.where(xp.isfinite(least), least, most)
            surplus = surplus_of(xp.where(held, problem.limit, 0), wanted)
            flat = (abs(surplus) <= MASS_ROUNDINGS * problem.eps * wanted) & xp.isfinite(most)
            middle, width = (xp.where(flat, x, 0) for x in ((least + most) / 2, most - least))
            found.append(Corner(middle, width))
        return found

    def intervals(self, problem: Any, residual: Array, dual: Array) -> list[tuple[Any, Array]]:
        corners = zip(self.signs, self.corners(problem, residual, dual), strict=True)
        return [(sign * dual > 0, corner.width > 0) for sign, corner in corners]

    def shifts(self, moves: list[Array]) -> tuple[Array, Array]:
        """The changes in b and in the tube that move each sign's corner this far."""
        return (moves[0] - moves[1]) / 2, (moves[0] + moves[1]) / 2


@dataclass(frozen=True)
class OneSidedMass(FixedMass):
    """Σβ = `problem.mass` for β ≥ 0. The one-class SVM has no b besides its margin."""

    intercept: ClassVar[bool] = False
    signs: ClassVar[tuple[int, ...]] = (1,)

    def excess(self, dual: Array) -> Array:
        return xp.zeros_like(dual[:, 0])

    def shifts(self, moves: list[Array]) -> tuple[Array, Array]:
        return xp.zeros_like(moves[0]), moves[0]
