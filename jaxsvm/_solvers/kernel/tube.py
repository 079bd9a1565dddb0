"""How an active-set step moves the tube of a problem with a ν."""

from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._data.kernel_matrix import solve_on_rows
from jaxsvm._problem.mass import MASS_ROUNDINGS, surplus_of
from jaxsvm._problem.nu import NuProblem
from jaxsvm._solvers.kernel.entrants import FEWEST_ENTRANTS, SHARE_OF_ALL

# A step adds or removes at most this much mass for each entrant that it has room for, in bounds.
RAMP = 0.7
# The tube changes by at most this share of its scale.
TRUSTED_SHARE = 0.5
# The first guess rests on this many rows of K, and places each corner by this many halvings.
SAMPLED_ROWS, BISECTIONS = 128, 20
# A regression's is fitted to this many, with this typical residual in the targets' unit.
FITTED_ROWS, TYPICAL_RESIDUAL = 384, 0.5


class Widening(NamedTuple):
    """The new tube, and whether the mass is still too far off for one step to mend."""

    tube: Array
    far: Array


def widen(
    problem: NuProblem, dual: Array, residual: Array, side: Array, solved: Array, excess: Array
) -> Widening:
    """The tube at which a step brings Σ|β| to the mass, or nearer to it.

    `solved` (lanes, 3, n) is the change in β for the residuals, for a unit of b, and for a unit of
    the tube. `excess` is Σβ, which b takes out.
    """
    plain, by_bias, by_tube = (solved[:, k] for k in range(3))
    alone = ops.row_sum(side * by_tube)
    if problem.constraint.intercept:
        unit = by_bias / ops.row_sum(by_bias)[:, None]
        plain = plain - (ops.row_sum(plain) + excess)[:, None] * unit
        by_tube = by_tube - ops.row_sum(by_tube)[:, None] * unit
    response = ops.row_sum(side * by_tube)

    surplus = surplus_of(abs(dual), problem.mass)
    most = RAMP * (FEWEST_ENTRANTS + SHARE_OF_ALL * dual.shape[-1]) * problem.C
    far = abs(problem.binding(surplus)) > most
    lack = xp.nan_to_num(ops.row_sum(side * plain)) + xp.clip(surplus, -most, most)
    misfit = ops.row_sum(problem.weight * abs(problem.shortfall(residual)))
    reach = TRUSTED_SHARE * (abs(problem.tube) + misfit / ops.row_sum(problem.weight))
    # If the rows all lie on one side, the tube can only move on until the other side has some.
    blind = xp.sign(lack) * reach * (abs(lack) > 4 * MASS_ROUNDINGS * problem.eps * problem.mass)
    change = xp.where(response > 16 * problem.eps * alone, lack / response, blind)
    # Rows that approach the mass faster than that by themselves are not held back.
    change = xp.where(far & (change * surplus < 0), 0, change)
    return Widening(problem.widened(xp.clip(change, -reach, reach)), far)


def _outermost(problem: NuProblem, residual: Array) -> tuple[Array, Array, Array]:
    """The β that puts each sign's mass on its worst rows, and the b and tube that part them."""
    signs, dual, corners = problem.constraint.signs, xp.zeros_like(residual), []
    reach = xp.where(problem.present, abs(residual), 0).max(axis=-1)
    for sign in signs:
        limit, shortfall = (
            problem.limit * problem.constraint.members(problem, sign),
            sign * residual,
        )

        def halve(
            _: Array, bracket: Any, limit: Array = limit, shortfall: Array = shortfall
        ) -> Any:
            corner, step = bracket
            held = ops.row_sum(limit * (shortfall > corner[:, None])) * len(signs)
            return corner + xp.where(held > problem.mass, step, -step), step / 2

        corner, step = ops.fori_loop(0, BISECTIONS, halve, (xp.zeros_like(reach), reach / 2))
        dual = dual + sign * limit * (shortfall > (corner + 2 * step)[:, None])
        corners.append(corner)
    return dual, *problem.constraint.shifts(corners)


def _sample(weight: Array, count: int) -> Array:
    """How often each row is among `count` that are evenly spaced in weight."""
    total = ops.after_zero(ops.prefix_sum(weight))
    return xp.diff(xp.floor(total / total[:, -1:] * count + 0.5))


def _rough_dual(problem: NuProblem, lanes: Array) -> tuple[Array, Any]:
    """β on a sample, and b, whose scores rank the rows about as the solution's do."""
    if not problem.loss.regression:
        # The mass, spread evenly over each class.
        signs = problem.constraint.signs
        count = SAMPLED_ROWS // len(signs)
        drawn = sum(s * _sample(problem.weight * (problem.labels == s), count) for s in signs)
        return xp.where(lanes, drawn * (problem.mass / SAMPLED_ROWS)[:, None], 0), 0
    # Ridge regression, in which a typical residual pulls as hard as a row at its bound.
    drawn = _sample(problem.weight, FITTED_ROWS)
    ridge = (
        TYPICAL_RESIDUAL
        * FITTED_ROWS
        / (ops.row_sum(problem.limit)[:, None] * xp.maximum(drawn, 1))
    )
    y = xp.broadcast_to(problem.y, drawn.shape)
    solved = solve_on_rows(problem.features, lanes & (drawn > 0), ridge, y)
    totals = ops.row_sum(solved)
    bias = xp.nan_to_num(totals[:, :1] / totals[:, 1:])
    return xp.nan_to_num(solved[:, 0] - bias * solved[:, 1]), bias


def first_guess(problem: NuProblem, lanes: Array) -> tuple[Array, Array, Array, Array]:
    """β, Kβ, b and the tube from which to start, where β is zero outside the `lanes`.

    Steps add few rows at a time, and a rough model tells most of those that end at their bound.
    """
    K, lanes = problem.features, lanes[:, None]
    rough, bias = _rough_dual(problem, lanes)
    dual = xp.where(lanes, _outermost(problem, problem.y - K.product(rough) - bias)[0], 0)
    pull = K.product(dual)
    bias, tube = _outermost(problem, problem.y - pull)[1:]
    return dual, pull, bias, problem.widened(tube - problem.tube)
