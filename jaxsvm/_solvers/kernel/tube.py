"""How an active-set step moves the tube of a problem with a ν."""

from typing import NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.mass import surplus_of
from jaxsvm._problem.nu import NuProblem
from jaxsvm._solvers.kernel.entrants import FEWEST_ENTRANTS, SHARE_OF_ALL

# A step adds or removes at most this much mass for each entrant that it has room for, in bounds.
RAMP = 0.7
# The tube changes by at most this share of its scale.
TRUSTED_SHARE = 0.5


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
    change = (ops.row_sum(side * plain) + xp.clip(surplus, -most, most)) / response
    # If the rows all lie on one side, the tube does nothing that b does not.
    change = xp.where((response > 16 * problem.eps * alone) & xp.isfinite(change), change, 0)
    # Rows that approach the mass faster than that by themselves are not held back.
    change = xp.where(far & (change * surplus < 0), 0, change)

    scale = abs(problem.tube)
    if problem.loss.regression or not problem.constraint.intercept:
        misfit = ops.row_sum(problem.weight * abs(problem.shortfall(residual)))
        scale = scale + misfit / ops.row_sum(problem.weight)
    reach = TRUSTED_SHARE * scale
    return Widening(problem.widened(xp.clip(change, -reach, reach)), far)
