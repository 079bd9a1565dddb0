"""SVM problems that share their data, one in each lane.

With scores f = w·φ(x) + b, whose Gram matrix is K, each lane solves

    primal:  minimise  ½‖w‖² + C Σ weight·cost(slack)
    dual:    maximise  y·β - Σ dual_cost(β) - ½ βᵀKβ,  over |β| ≤ limit and Σβ = 0

where the loss defines the slack, the two costs and the limit. Without b, Σβ is free.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import pick
from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.aim import Aim
from jaxsvm._problem.bounds import Certificate, PrimalBound
from jaxsvm._problem.constraints import SUM_TO_ZERO, SumToZero
from jaxsvm._problem.losses import Loss

# Halvings that place the best constant score to within a rounding.
CONSTANT_BISECTIONS = 40


class Derived:
    """A property that NumPy keeps. A trace must not: the value could outlive the loop it is in."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, problem: Any, _: Any = None) -> Any:
        if problem is None:
            return self
        value = self.compute(problem)
        if not ops.compiled:
            vars(problem)[self.compute.__name__] = value
        return value


@dataclass(frozen=True)
class Problem:
    """What linear and kernel problems have in common.

    Attributes:
        features: The shared X or K, as an operator.
        y: (lanes, n), or (1, n) if the lanes share it.
        weight: (lanes, n). Zero removes a row, and a typical row has about 1.
        C: (lanes,).
        loss: The loss.
        capped: The weights without the surplus by which a few tower over all others, or None.
        constraint: The dual's equality.
    """

    features: Any
    y: Array
    weight: Array
    C: Array
    loss: Loss
    capped: Array | None = field(default=None, kw_only=True)
    constraint: SumToZero = field(default=SUM_TO_ZERO, kw_only=True, metadata={"static": True})

    # With fewer rows than this, a fit aims below `tol`. See `Aim`.
    full_size_rows: ClassVar[int]
    # At most this many rows count for each row of the rarer class.
    rows_per_rare_row: ClassVar[float] = np.inf

    @property
    def eps(self) -> float:
        """The spacing of floats at 1."""
        return float(np.finfo(self.C.dtype).eps)

    @Derived
    def present(self) -> Array:
        """Which rows have weight."""
        return self.weight > 0

    @Derived
    def row_price(self) -> Array:
        """C·weight."""
        return xp.where(self.present, self.C[:, None] * self.weight, 0)

    @Derived
    def limit(self) -> Array:
        """The bound on |β|."""
        return xp.where(self.present, self.loss.limit(self.row_price), 0)

    @Derived
    def stiffness(self) -> Array:
        """Each row's share of a step size: its weight, short of any that would swamp the others."""
        return self.capped if self.capped is not None and self.loss.bounded else self.weight

    @Derived
    def ridge(self) -> Any:
        """The dual's own curvature in each β."""
        return self.loss.ridge(self.row_price)

    @Derived
    def _bounds_of_labels(self) -> tuple[Array, Array]:
        return self._bounds(self.labels)

    @property
    def first_score(self) -> Array:
        """(lanes,), the constant score from which a solver starts."""
        if not self.constraint.intercept:
            return xp.zeros_like(self.C)
        return self.loss.first_score(self.y, self.weight)

    @property
    def labels(self) -> Array:
        """Each row's ±1, or a regression's targets."""
        return self.y

    @property
    def tube(self) -> Any:
        """(lanes,), the width of the loss's tube if that is an unknown, as it is with a ν."""
        return None

    @property
    def hardness(self) -> Array:
        """The C that gives this problem with a margin of 1."""
        return self.C / self.loss.margin

    @property
    def needs_margin(self) -> Any:
        """The lanes that have no model unless the hulls of their classes are apart."""
        return xp.isinf(self.C)

    @property
    def row_size(self) -> Array:
        """(lanes,), about the mean of ‖φ(x)‖²."""
        raise NotImplementedError

    def at(self, tube: Any) -> Self:
        """The problem with another `tube`."""
        return self

    def centred(self, residual: Array, dual: Array) -> tuple[Self, Array]:
        """Where no free row holds them, the problem at the middle tube, and b's shift there."""
        return self, self.constraint.centring_shift(self, residual, dual)

    def middle(self, residual: Array, dual: Array, free: Array) -> tuple[Self, Array]:
        """`centred`, at an exact solution whose `free` rows are known."""
        middle, _ = self.constraint.bias_interval(self, residual, dual)
        return self, xp.where(free.any(axis=-1), 0, middle)

    def lanes(self, index: Array) -> Self:
        """The listed lanes."""
        names = "weight", "C", "loss", "capped"
        own = pick({name: getattr(self, name) for name in names}, index)
        y = self.y if len(self.y) == 1 else pick(self.y, index)
        return replace(self, features=self.features.lanes(index), y=y, **own)

    def side(self, dual: Array, residual: Array) -> Array:
        """±1: the sign that each β has, or would take on leaving zero."""
        return self.loss.side(self.y, dual, residual)

    def _bounds(self, side: Array) -> tuple[Array, Array]:
        return xp.where(side > 0, 0, -self.limit), xp.where(side > 0, self.limit, 0)

    def bounds(self, side: Array) -> tuple[Array, Array]:
        """The box on β on one side of zero, in which the dual is smooth."""
        return self._bounds_of_labels if side is self.labels else self._bounds(side)

    def shortfall(self, residual: Array) -> Array:
        """The slack before it is clipped at zero, from the residual y - f."""
        return self.loss.shortfall(self.y, residual)

    def row_loss(self, shortfall: Array) -> Array:
        """weight·cost(slack)."""
        return xp.where(self.present, self.weight * self.loss.cost(xp.maximum(shortfall, 0)), 0)

    def total_loss(self, residual: Array) -> Array:
        """Σ weight·cost(slack), from the residuals y - f."""
        return ops.row_sum(self.row_loss(self.shortfall(residual)))

    def price(self, loss: Array) -> Array:
        """C times a total loss, where a hard margin that is kept costs nothing."""
        return xp.where(loss == 0, 0, self.C * loss)

    def dual_gain(self, dual: Array, slope: Array) -> Array:
        """Σ (slope·β - dual_cost). With y as the slope, it is the dual without its ½βᵀKβ."""
        if self.loss.bounded and not self.loss.regression:
            return ops.row_sum(slope * dual)
        return ops.row_sum(slope * dual - self.loss.dual_cost(dual, self.ridge))

    def shrinkage(self, step_size: Array) -> Any:
        """The slope of `ascend` inside the box."""
        return self.loss.shrinkage(step_size, self.C[:, None])

    def ascend(self, dual: Array, residual: Array, step_size: Array) -> Array:
        """One projected ascent step on the dual, whose gradient is the residual y - f.

        `step_size` is (lanes, 1) or (lanes, n), and counts per unit of `stiffness`.
        """
        stride = step_size * self.stiffness
        moved = dual + stride * residual
        side = self.side(moved, moved)
        moved = self.loss.toward_zero(moved, side, stride)
        moved = moved if self.loss.bounded else moved * self.shrinkage(step_size)
        return xp.clip(moved, *self.bounds(side))

    def is_free(self, dual: Array) -> Array:
        """Whether each β is neither zero nor at its bound."""
        return (dual != 0) & (abs(dual) < self.limit)

    def aim(self, tol: Array) -> Aim:
        """The gap that each lane works towards."""
        rows = ops.row_sum(self.present.astype(tol.dtype))
        mean = (ops.row_sum(self.weight * self.y) / ops.row_sum(self.weight))[:, None]
        constants = self.loss.good_constants(self.y, mean) if self.constraint.intercept else [0]
        least_loss = reduce(xp.minimum, (self.total_loss(self.y - b) for b in constants))
        positives = ops.row_sum((self.present & (self.labels > 0)).astype(tol.dtype))
        rare = xp.maximum(xp.minimum(positives, rows - positives), 1)
        size = xp.minimum(xp.minimum(rows, self.rows_per_rare_row * rare) / self.full_size_rows, 1)
        return Aim(tol + xp.zeros_like(size), size, self.C * least_loss)

    def ordinary_share(self, residual: Array, objective: Array) -> Any:
        """The share of an objective that is not the loss of towering weights.

        The gap is measured against it, or that loss would hide every other row.
        """
        if self.capped is None:
            return 1.0
        loss = replace(self, weight=self.weight - self.capped).total_loss(residual)
        towering = Problem.price(self, loss)
        return xp.where(objective > 0, xp.fmax(1 - towering / objective, self.eps), 1)

    def best_constant(self, needed: Array) -> tuple[Array, Array]:
        """The constant score with the least loss, if `needed`, and its objective."""

        def halve(_: Any, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            middle, reach = bracket
            residual = self.y - middle[:, None]
            slope = self.loss.slope(xp.maximum(self.shortfall(residual), 0))
            pressure = ops.row_sum(self.weight * slope * self.side(residual, residual))
            return middle + xp.sign(pressure) * reach, reach / 2

        reach = xp.where(self.present, abs(self.y), 0).max(axis=-1) / 2
        halvings = xp.where(needed & self.constraint.intercept, CONSTANT_BISECTIONS, 0)
        score = ops.fori_loop(0, halvings, halve, (xp.zeros_like(reach), reach))[0]
        return score, self.price(self.total_loss(self.y - score[:, None]))

    def constant_model(self, score: Array, objective: Array) -> PrimalBound:
        """The model with w = 0 and b = `score`."""
        raise NotImplementedError

    def with_clearance(self, last: Certificate, active: Array) -> Self:
        """The problem to give a solver, so that its solution is clear of rounding."""
        return self

    def certify(
        self, params: Array, dual: Array, best: Certificate, aim: Aim, active: Array, insist: Array
    ) -> Certificate:
        """Bound the optimum from a solver's model and its point of the box, in the `active` lanes.

        The lanes that `insist` have stalled, and spare no effort on accuracy.
        """
        raise NotImplementedError

    def proves_inseparable(self, dual: Array) -> Any:
        """Whether a dual point at which the classes' hulls touch rules out any hard margin."""
        return True
