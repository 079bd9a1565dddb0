"""Problems with a ν, in which the width τ of the loss's tube is found too, at a price.

    primal:  minimise  ½‖w‖² + C Σ weight·slack + mass·τ,  where mass = ν C Σ weight
    dual:    maximise  y·β - ½ βᵀKβ,  over |β| ≤ limit, Σβ = 0 and Σ|β| = mass

τ is a regression's ε, or else minus the margin ρ of `FreeMargin` (Schölkopf, Smola, Williamson and
Bartlett, 2000). At a given τ this is a plain problem, which solvers and certificates get from `at`.
"""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.aim import FULL_SAVING, Aim
from jaxsvm._problem.bounds import Certificate, DualBound, relative_gap
from jaxsvm._problem.kernel import HARD_MARGIN_CAUTION, KernelProblem
from jaxsvm._problem.linear import LinearProblem, with_bias
from jaxsvm._problem.mass import FixedMass, surplus_of
from jaxsvm._problem.problem import Derived, Problem

# Halvings that place a regression's first tube.
TUBE_BISECTIONS = 14
# Rounding may be all that is left of a w that is within this many roundings of its terms.
VANISHING = 100
# Past this C, a few rows' scores decide the loss, and their errors no longer average out.
NEARLY_HARD = 1000
# A linear solver's ν stays this many roundings below the largest.
SPARED_ROUNDINGS = 1.5


@dataclass(frozen=True)
class NuProblem(Problem):
    """Adds `nu` (lanes,) to a linear or a kernel problem.

    Both objectives leave out the term -mass·ρ of a margin. It would cancel nearly all the rest, and
    without it they are those of the plain problem that has the same solution.
    """

    nu: Array = field(kw_only=True)
    constraint: FixedMass = field(kw_only=True, metadata={"static": True})

    @Derived
    def mass(self) -> Array:
        """What Σ|β| has to be."""
        return self.nu * self.C * ops.row_sum(self.weight)

    @property
    def tube(self) -> Array:
        return self.loss.tube[:, 0]

    @property
    def labels(self) -> Array:
        return self.y if self.loss.regression else self.side(self.y, self.y)

    @property
    def needs_margin(self) -> Any:
        return not self.loss.regression

    @property
    def rent(self) -> Array:
        """What a tube of positive width costs."""
        return self.mass * xp.maximum(self.tube, 0)

    def lanes(self, index: Array) -> Self:
        return replace(super().lanes(index), nu=self.nu[index])

    def at(self, tube: Any) -> Self:
        # Unlike `replace`, a copy keeps the derived values, none of which depends on the tube.
        moved = copy(self)
        vars(moved)["loss"] = replace(self.loss, epsilon=tube[:, None])  # type: ignore[call-arg]
        return moved

    def with_first_tube(self) -> Self:
        """A regression with the tube that suits a score of zero: a share ν lies outside it."""

        def halve(_: Any, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            # Widths from 0 to infinity are searched as t / (1 - t).
            middle, reach = bracket
            outside = ops.row_sum(self.weight * (abs(self.y) > (middle / (1 - middle))[:, None]))
            return middle + xp.where(outside > wanted, reach, -reach), reach / 2

        half, wanted = xp.full_like(self.C, 0.5), self.nu * ops.row_sum(self.weight)
        middle, reach = ops.fori_loop(0, TUBE_BISECTIONS, halve, (half, half / 2))
        return self.at(xp.where(middle > 2 * reach, middle / (1 - middle), 0))

    def binding(self, surplus: Array) -> Array:
        """A surplus of mass, or zero for a lack of it where the tube can narrow no further."""
        if not self.loss.regression:
            return surplus
        return xp.where(self.tube > 0, surplus, xp.maximum(surplus, 0))

    def surplus(self, dual: Array) -> Array:
        """(lanes,), the mass that β has to lose."""
        return self.binding(surplus_of(abs(dual), self.mass))

    def widened(self, by: Array) -> Array:
        """The tube after a change, which leaves a regression's no narrower than zero."""
        return xp.maximum(self.tube + by, 0) if self.loss.regression else self.tube + by

    def price(self, loss: Array) -> Array:
        return super().price(loss) + self.rent

    def dual_gain(self, dual: Array, slope: Array) -> Array:
        return ops.row_sum(slope * dual - self.loss.tube * abs(dual)) + self.rent

    def whole_objective(self, value: Array) -> Array:
        """An objective with the margin's term, so that it compares with one at another margin."""
        return value + self.mass * xp.minimum(self.tube, 0)

    def with_clearance(self, last: Certificate, active: Array) -> Self:
        """A solver finds the tube, so it cannot be given a narrower one."""
        return self

    def centred(self, residual: Array, dual: Array) -> tuple[Self, Array]:
        corners = self.constraint.corners(self, residual, dual)
        shift, widening = self.constraint.shifts([c.middle * (c.width >= 0) for c in corners])
        return self.at(self.widened(widening)), shift

    def middle(self, residual: Array, dual: Array, free: Array) -> tuple[Self, Array]:
        signs, corners = self.constraint.signs, self.constraint.corners(self, residual, dual)
        held = [(free & (sign * dual > 0)).any(axis=-1) for sign in signs]
        moves = [xp.where(own, 0, c.middle) for own, c in zip(held, corners, strict=True)]
        shift, widening = self.constraint.shifts(moves)
        return self.at(self.widened(widening)), shift

    def aim(self, tol: Array) -> Aim:
        aim = super().aim(tol)
        if self.loss.regression:
            return aim._replace(constant_objective=aim.constant_objective + self.rent)
        size = aim.size
        if self.constraint.intercept:
            # The objective is about mass·ρ, and that of a constant 2ρ times the lighter class's.
            lighter = ops.row_sum(self.limit) - abs(ops.row_sum(self.limit * self.labels))
            size = xp.minimum(size, xp.maximum(1 - self.mass / lighter, 0) / FULL_SAVING)
        return aim._replace(size=size, constant_objective=size + xp.inf)

    def ordinary_share(self, residual: Array, objective: Array) -> Any:
        """Rows far from the origin all score about ρ, so only their spread counts in one class."""
        share = super().ordinary_share(residual, objective)
        if self.constraint.intercept:
            return share
        spread = self.nu * self.C * ops.row_sum(self.weight * abs(self.shortfall(residual)))
        scatter = self.mass * xp.maximum(self.mass * self.row_size + self.tube, 0)
        found = xp.fmin((spread + scatter) / objective, share)
        spreads = xp.isfinite(objective) & ~self._is_one_point(residual)
        return xp.where(spreads, xp.maximum(found, self.eps), 1)

    def _is_one_point(self, residual: Array) -> Array:
        """The lanes whose rows all score the same, and would in any precision."""
        most, least = (
            xp.where(self.present, r, -xp.inf).max(axis=-1) for r in (residual, -residual)
        )
        return most == -least

    def best_constant(self, needed: Array) -> tuple[Array, Array]:
        if self.loss.regression:
            return super().best_constant(needed)
        heavier = xp.sign(ops.row_sum(self.weight * self.labels)) * self.constraint.intercept
        score = heavier * self.loss.margin
        return score, self.price(self.total_loss(self.y - score[:, None]))

    def certify(
        self, params: Array, dual: Array, best: Certificate, aim: Aim, active: Array, insist: Array
    ) -> Certificate:
        """Bounds hold for one tube, so they are kept as a pair, if its gap is the narrowest."""
        infinity = xp.full_like(self.C, xp.inf)
        blank = best._replace(
            above=best.above._replace(value=infinity), below=best.below._replace(value=-infinity)
        )
        insist = insist | ((self.tube >= 0) & self.needs_margin)
        found = super().certify(params, dual, blank, aim, active, insist)
        above, below = found.above, self._at_tube(found.below, found.above.tube)
        last, touching = relative_gap(best.above.value, best.below.value), xp.zeros_like(active)
        if self.needs_margin:
            # One class may have a negative ρ, under a kernel that is only positive where Σβ = 0.
            lost = above.tube >= 0 if self.constraint.intercept else above.tube == 0
            narrowest = xp.minimum(xp.where(lost, 1, relative_gap(above.value, below.value)), last)
            touching = found.hulls_touch & ~(narrowest <= aim.tol)
            above = above._replace(value=xp.where(lost | touching, xp.inf, above.value))
            noise = (VANISHING * self.eps * self.mass) ** 2 * self.row_size
            matters = found.rounding_matters | (above.squared_norm <= noise)
            found = found._replace(rounding_matters=matters)
        better = active & (touching | (relative_gap(above.value, below.value) <= last))
        above, below = ops.select(better, (above, below), best[:2])
        return found._replace(above=above, below=below, hulls_touch=touching)

    def _at_tube(self, below: DualBound, tube: Array) -> DualBound:
        """A dual value of this tube's plain problem, as that of the ν problem beside a model's."""
        unpaid = self.tube * surplus_of(abs(below.dual), self.mass)
        left_out = self.mass * (xp.minimum(self.tube, 0) - xp.minimum(tube, 0))
        return below._replace(value=below.value + unpaid + left_out)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NuLinearProblem(NuProblem, LinearProblem):
    """A linear problem with a ν."""

    def with_clearance(self, last: Certificate, active: Array) -> Self:
        """The largest ν is a hair lower, so that rounding cannot ask a class for more than it has.

        No β could meet such a mass, and the solver's margin would grow without end.
        """
        if self.loss.regression:
            return self
        signs = self.constraint.signs
        totals = xp.stack([ops.exact_sum(self.weight * (self.labels == sign)) for sign in signs])
        most = len(signs) * totals.min(axis=0) / ops.row_sum(self.weight)
        return replace(self, nu=xp.minimum(self.nu, most * (1 - SPARED_ROUNDINGS * self.eps)))

    def certify(
        self, params: Array, dual: Array, best: Certificate, aim: Aim, active: Array, insist: Array
    ) -> Certificate:
        """At the largest ν a solver's margin can be huge, so it is centred before any rounding."""
        residual = self.y - self.features.scores(params)
        centred, shift = self.centred(residual, dual)
        params = with_bias(params, params[:, -1] + shift)
        found = NuProblem.certify(centred, params, dual, best, aim, active, insist)
        return found._replace(residual=residual)

    def _at_tube(self, below: DualBound, tube: Array) -> DualBound:
        if self.needs_margin:
            # β is rounded once more as it is rescaled, which shows where Xᵀβ cancels.
            noise = (self.eps / 2) ** 2 * ops.row_sum(below.dual**2) * self.row_size
            below = below._replace(value=below.value - noise)
        return super()._at_tube(below, tube)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NuKernelProblem(NuProblem, KernelProblem):
    """A kernel problem with a ν."""

    @property
    def hardness(self) -> Array:
        """One class has a ρ that grows with its rows, while its scores differ by far less."""
        return super().hardness if self.constraint.intercept else self.C

    @property
    def caution(self) -> Array:
        """A small ν can ask for a margin that is all but hard."""
        if self.loss.regression:
            return super().caution
        return xp.clip(self.hardness / NEARLY_HARD, 1, HARD_MARGIN_CAUTION)

    def _at_tube(self, below: DualBound, tube: Array) -> DualBound:
        """Its certificate evaluates the dual at the model's tube already."""
        return NuProblem._at_tube(self.at(tube), below, tube)

    def _is_one_point(self, residual: Array) -> Array:
        def all_copies() -> Array:
            return (self.features.copies(self.present.argmax(axis=-1)) | ~self.present).all(axis=-1)

        tied = super()._is_one_point(residual)
        return tied & ops.cond(tied.any(), all_copies, lambda: tied)

    def proves_inseparable(self, dual: Array) -> Any:
        """Hulls that touch to within K's rounding may still be apart."""
        return False
