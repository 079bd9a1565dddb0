"""One linear problem for all classes together (Crammer and Singer, 2001).

With a score f_c = w_c·x + b_c for each class, and y_c = 1 for a row's own class and 0 otherwise:

    primal:  minimise  ½ Σ ‖w_c‖² + C Σ weight·max_c (f_c - y_c - f_own + 1)
    dual:    maximise  y·β - ½ Σ ‖Xᵀβ_c‖²,  over β ≤ C·weight·y

where β sums to zero over each row's classes, and with an intercept over each class's rows too.
Every vector holds one class after another, so the two-class certificate and line search apply.
"""

from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.aim import Aim
from jaxsvm._problem.bounds import PrimalBound
from jaxsvm._problem.constraints import SumToZero
from jaxsvm._problem.linear import LinearProblem
from jaxsvm._problem.penalties import L2
from jaxsvm._problem.problem import Derived

# The y of a class that has no weight, which keeps it from ever being a row's rival.
ABSENT_TARGET = 1e9
# The share of its diagonal that makes the classes' Laplacian definite, in roundings.
LAPLACIAN_ROUNDINGS = 100
# A class's Σβ counts as zero within this many roundings of its terms.
BALANCE_ROUNDINGS = 2
# Centring b may raise the loss by this many roundings.
SHIFT_ROUNDINGS = 4


def _share(part: Array, whole: Array) -> Array:
    return part / xp.where(whole > 0, whole, 1)


def _over_classes(values: Array) -> Array:
    return values.sum(axis=1, keepdims=True)


class ClassL2(L2):
    """`L2` on every class's w. The factor of each b is 0."""

    def dual_squared_norm(self, pull: Array) -> Array:
        return ops.row_sum(pull * (pull / xp.where(self.factors > 0, self.factors, xp.inf)))


@dataclass(frozen=True)
class ClassBalance(SumToZero):
    """Σβ = 0 in every class, which leaves each b free."""

    def restore(self, problem: Any, dual: Array, excess: Any) -> Array:
        """Balance the classes, and leave each row's own sum and bounds intact."""
        own, (limit, beta) = problem.own, map(problem.features.split, (problem.limit, dual))
        beta = self._among_free(xp.where(own, xp.minimum(limit - beta, beta), -beta), beta)

        # What is left goes from the classes that have too little to those that have too much, as in
        # the rounding of a transport plan (Altschuler, Weed and Rigollet, 2017).
        left = ops.exact_sum(beta)
        unbalanced = (abs(left) > BALANCE_ROUNDINGS * problem.eps * ops.row_sum(abs(beta))).any(-1)
        rivals, surplus = xp.where(own, 0, -beta), xp.maximum(left, 0)[..., None]
        eased = rivals * xp.clip(_share(-left, ops.row_sum(rivals)), 0, 1)[..., None]
        moved = beta + eased - _over_classes(eased) * _share(surplus, _over_classes(surplus))
        return ops.select(unbalanced, moved, beta).reshape(dual.shape)

    def _among_free(self, room: Array, beta: Array) -> Array:
        """Move β between each row's free classes, which costs the dual nothing to first order."""
        shares, identity = _share(room, _over_classes(room)), xp.eye(beta.shape[1], dtype=bool)
        links = xp.where(identity, 0, ops.einsum("lan,lbn->lab", room, shares))
        degree = links.sum(axis=-1) * (1 + LAPLACIAN_ROUNDINGS * xp.finfo(beta.dtype).eps)
        laplacian = xp.where(identity, 1, -_share(links, degree[..., None]))
        level = ops.solve_symmetric(laplacian, _share(-ops.exact_sum(beta), degree))[..., None]
        rate = xp.where(room > 0, level - _over_classes(shares * level), 0)
        # Classes that no tie links get levels so far apart that their mean has to be taken twice.
        rate = xp.where(room > 0, rate - _over_classes(shares * rate), 0)
        return beta + room * (rate / xp.maximum(abs(rate).max(axis=1, keepdims=True), 1))

    def centring_shift(self, problem: Any, residual: Array, dual: Array) -> Array:
        """A certificate leaves each b alone. `middle_shifts` centres those of the final model."""
        return xp.zeros_like(problem.C)

    def middle_shifts(self, problem: Any, residual: Array, dual: Array) -> Array:
        """(lanes, k), the shifts of b to the middle of its optimal region, at no cost.

        Where ties do not link all classes, b can move until a class that has no share of a row's
        maximum overtakes one that has. The shortest paths through those limits bound each
        difference of two b, and the middle is the mean of the extremes.
        """
        split, (fixed, still) = problem.features.split, ops.constant((problem, residual))
        holds = split(dual < xp.where(fixed.y == 1, fixed.limit, 0))
        classes, live = xp.arange(holds.shape[1]), holds.any(axis=-1)

        def room_over_others(holder: Array) -> Array:
            lead = xp.where(holds, 0, xp.maximum(split(still) - split(still)[:, holder, None], 0))
            lead = xp.where(holds[:, holder, None], lead, xp.inf)
            rows, least = lead.argmin(axis=-1), lead.min(axis=-1)
            rival = xp.take_along_axis(split(residual), rows[..., None], axis=-1)[..., 0]
            room = rival - xp.take_along_axis(split(residual)[:, holder], rows, axis=-1)
            return xp.where((least > 0) & (least < xp.inf), room, xp.minimum(least, ABSENT_TARGET))

        def through(via: Any, room: Array) -> Array:
            return xp.minimum(room, room[:, :, via, None] + room[:, None, via])

        room = ops.fori_loop(
            0, classes.size, through, ops.map(room_over_others, classes).swapaxes(0, 1)
        )
        middles = xp.where(live[:, None] & live[..., None], room - room.mT, 0).sum(axis=1) / 2
        shifts = middles / xp.maximum(live.sum(axis=-1, keepdims=True), 1).astype(room.dtype)
        moved = (split(still) - ops.constant(shifts)[..., None]).reshape(dual.shape)
        free_of_cost = fixed.total_loss(moved) <= (
            1 + SHIFT_ROUNDINGS * fixed.eps
        ) * fixed.total_loss(still)
        return xp.where(free_of_cost[:, None], shifts, 0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class JointProblem(LinearProblem):
    """The features are `ClassFeatures`, and `weight` is repeated for each class."""

    @Derived
    def own(self) -> Array:
        """(lanes, k, n), which class is each row's own."""
        return self.features.split(self.y == 1)

    def _own_and_least(self, values: Array) -> tuple[Array, Array]:
        """Each row's value under its own class, and the least of the others. Both (lanes, 1, n)."""
        values = self.features.split(values)
        least = xp.where(self.own, xp.inf, values).min(axis=1, keepdims=True)
        return _over_classes(xp.where(self.own, values, 0)), least

    def shortfall(self, residual: Array) -> Array:
        """Each row's shortfall against its nearest rival, under its own class, and -1 elsewhere."""
        own, least = self._own_and_least(residual)
        return xp.where(self.own, xp.maximum(own - least, -ABSENT_TARGET), -1).reshape(
            residual.shape
        )

    def levelled(self, residual: Array) -> Array:
        """Residuals less the least in their row: the slacks stay, and ties keep their digits."""
        each = self.features.split(residual)
        return (each - each.min(axis=1, keepdims=True)).reshape(residual.shape)

    def loss_slope(self, residual: Array) -> Array:
        """The β / (C·weight) of a row in which no classes tie."""
        nearest = self.features.split(residual).argmin(axis=1)[:, None]
        rival = nearest == xp.arange(self.features.classes)[:, None]
        return (self.own.astype(residual.dtype) - rival).reshape(residual.shape)

    def ascend(self, dual: Array, residual: Array, step_size: Array) -> Array:
        """Project each row's step onto its simplex, by the method of Michelot (1986).

        The rivals' -β are measured down from the largest, which keeps their digits in a long step.
        """
        moved = dual + step_size * self.stiffness * residual
        (own, least), limit = self._own_and_least(moved), self.features.split(self.limit)[:, :1]
        top = own - least
        # A rival that is further below the nearest than this has no β, however far it is.
        first = xp.clip(top / 2, 0, limit)
        depth = xp.where(self.own, first, xp.fmin(self.features.split(moved) - least, first))

        def lower(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            rivals = (depth < state[0]).astype(dual.dtype)
            count, total = _over_classes(rivals), _over_classes(rivals * depth)
            at_limit, inside = (limit + total) / count, (top + total) / (count + 1)
            level = xp.clip(xp.fmin(at_limit, inside), 0, state[0])
            return level, at_limit <= inside, (level < state[0]).any()

        start = first, first < 0, xp.asarray(True)
        level, bound, _ = ops.while_loop(lambda state: state[2], lower, start)
        beta = xp.minimum(depth - level, 0)
        total = xp.where(bound, limit, xp.minimum(-_over_classes(beta), limit))
        return xp.where(self.own, total, beta).reshape(dual.shape)

    def is_free(self, dual: Array) -> Array:
        """Which classes tie for the maximum in their row's loss, with at least one other."""
        free = self.features.split((dual != 0) & ((self.y != 1) | (dual < self.limit)))
        return (free & (_over_classes(free.astype(dual.dtype)) > 1)).reshape(dual.shape)

    def centred_over_classes(self, params: Array) -> Array:
        """Adding the same to every class changes no slack, so only rounding would lead that way."""
        each = self.features.split(params)
        live = (self.features.split(self.y)[..., :1] < ABSENT_TARGET).astype(params.dtype)
        return (live * (each - _over_classes(each) / _over_classes(live))).reshape(params.shape)

    def _class_weights(self) -> Array:
        return ops.row_sum(self.features.split(xp.where(self.y == 1, self.weight, 0)))

    def aim(self, tol: Array) -> Aim:
        rows = ops.row_sum((self.present & (self.y == 1)).astype(tol.dtype))
        size = xp.minimum(rows / self.full_size_rows, 1)
        return Aim(tol + xp.zeros_like(size), size, self.best_constant(size > 0)[1])

    def best_constant(self, needed: Array) -> tuple[Array, Array]:
        """The lead of the heaviest class's b over the others, which is 0 or 1."""
        weights = self._class_weights()
        total = ops.row_sum(weights)
        if_leading = 2 * (total - weights.max(axis=-1))
        leads = (if_leading < total) & self.constraint.intercept
        return leads.astype(total.dtype), self.price(xp.where(leads, if_leading, total))

    def constant_model(self, score: Array, objective: Array) -> PrimalBound:
        heaviest = self._class_weights().argmax(axis=-1)[:, None] == xp.arange(
            self.features.classes
        )
        is_bias = self.features.split(self.penalty.factors == 0)
        params = (heaviest[..., None] & is_bias).reshape(len(score), -1) * score[:, None]
        return PrimalBound(params, objective, xp.zeros_like(score))
