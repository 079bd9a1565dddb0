"""A linear problem and its certificate, in which (w, b) and β are improved separately."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
from jax import Array

from jaxsvm._backend.arrays import pick
from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.aim import Aim
from jaxsvm._problem.bounds import Anchor, Certificate, DualBound, PrimalBound
from jaxsvm._problem.penalties import L2
from jaxsvm._problem.problem import Problem

# A plain Xᵀβ is taken to err by this many roundings of a typical term. Rows sorted by class
# reach it, because their partial sums grow before they cancel.
PULL_ROUNDINGS = 50
# Xᵀβ is summed exactly once its error could make up this share of the gap aimed for.
PULL_NOISE_SHARE = 0.01
# The classes' hulls count as touching when they are this many roundings of X apart.
HULL_ROUNDINGS = 4
# Once its scores' rounding could make up this share of `tol`, a regression aims this many of those
# roundings inside its tube.
TUBE_NOISE_SHARE, TUBE_CLEARANCE = 0.1, 4


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LinearProblem(Problem):
    """φ(x) is x, held as `DenseFeatures` or `SparseFeatures`. Its `params` are w and then b."""

    penalty: L2

    full_size_rows: ClassVar[int] = 16_000
    # Chosen so that the AUC on w8a, of which 3% is positive, stays within 0.002.
    rows_per_rare_row: ClassVar[float] = 6

    @property
    def row_size(self) -> Array:
        return self.penalty.dual_squared_norm(xp.sqrt(self.features.mean_square))

    def lanes(self, index: Array) -> Self:
        return replace(super().lanes(index), penalty=pick(self.penalty, index))

    def constant_model(self, score: Array, objective: Array) -> PrimalBound:
        params = with_bias(xp.zeros_like(self.penalty.factors), score)
        return PrimalBound(params, objective, xp.zeros_like(score), tube=self.tube)

    def _score_rounding(self, params: Array) -> Array:
        """The typical error of the residuals, which broadcasts against (lanes, n)."""
        size = 2 * xp.sqrt(ops.inner(self.features.typical_square * params, params))[:, None]
        return self.eps * (size + self.loss.target_size(self.y))

    def with_clearance(self, last: Certificate, active: Array) -> Self:
        """A regression's tube is a hair narrower where rounding matters.

        At large C a row a rounding outside the tube costs more than all of ‖w‖², and no stretch of
        the model pulls it in, as one pushes a row past a margin.
        """
        if self.loss.stretches or not self.loss.bounded:
            return self
        rows = (active & last.rounding_matters)[:, None] & self.present
        rounding = xp.where(rows, self._score_rounding(last.above.params), 0).max(axis=-1)
        return replace(self, loss=self.loss.narrowed(TUBE_CLEARANCE * rounding[:, None]))

    def bound_from_above(self, params: Array, residual: Array, dual: Array) -> PrimalBound:
        """The better of a model and its multiple that puts every unbounded row past the margin.

        At large C a margin a hair under 1 costs more than the stretch that removes it, and under a
        hard margin it costs everything. Margins are marked down by their rounding error.
        """
        centred, shift = self.centred(residual, dual)
        params = with_bias(params, params[:, -1] + shift)
        return centred._bound_as_centred(params, residual - shift[:, None], dual)

    def _bound_as_centred(self, params: Array, residual: Array, dual: Array) -> PrimalBound:
        rounding, margin = self._score_rounding(params), self.loss.margin
        shortfall = self.shortfall(residual) + rounding
        norm = self.penalty.squared_norm(params)
        value = norm / 2 + self.price(ops.row_sum(self.row_loss(shortfall)))
        as_is = PrimalBound(params, value, norm, tube=self.tube)
        if not self.loss.stretches:
            return as_is

        worst = xp.where(abs(dual) < self.limit, shortfall, 0).max(axis=-1)
        worst = xp.where((worst > 0) & (worst < margin), worst, 0)
        # A row far larger than most errs by more than they do, and room for that costs little.
        stretch = (1 + 4 * self.eps + rounding[:, 0] / margin) / (1 - worst / margin)
        remaining = self.row_loss(stretch[:, None] * (shortfall - worst[:, None]))
        value = stretch**2 * norm / 2 + self.price(ops.row_sum(remaining))
        stretched = PrimalBound(stretch[:, None] * params, value, stretch**2 * norm, tube=self.tube)
        return ops.select(value < as_is.value, stretched, as_is)

    def certify(
        self, params: Array, dual: Array, best: Certificate, aim: Aim, active: Array, insist: Array
    ) -> Certificate:
        """Evaluate a model, make β feasible, and keep each if it is the best so far.

        Xᵀβ is summed exactly in the lanes where its rounding could show in the gap, in those that
        `insist`, and in those that still look for a hard margin.
        """
        features, penalty = self.features, self.penalty
        residual = self.y - features.scores(params)
        above = self.bound_from_above(params, residual, dual)
        above = ops.select(active & (above.value <= best.above.value), above, best.above)
        goal = aim.at(above.value)

        excess = best.anchor.pull[:, -1] + ops.row_sum(dual - best.anchor.dual)
        dual = self.constraint.restore(self, dual, excess)
        mass = self.dual_gain(dual, self.y)
        noise = (PULL_ROUNDINGS * self.eps) ** 2 * self.row_size * abs(dual).max(axis=-1)
        ill_conditioned = ~(noise <= PULL_NOISE_SHARE * goal * self.loss.margin)
        exact = active & (ill_conditioned | insist | (self.needs_margin & xp.isinf(above.value)))
        exact_pull, reach = features.exact_pull(dual, exact)
        pull = xp.where(exact[:, None], exact_pull, features.pull(dual))
        below = DualBound(dual, mass - penalty.dual_squared_norm(pull) / 2)

        rounding_matters = ill_conditioned
        if self.loss.bounded and not self.loss.stretches:
            at_stake = self.C * ops.row_sum(self.row_loss(self._score_rounding(params)))
            rounding_matters = ill_conditioned | (
                at_stake > TUBE_NOISE_SHARE * aim.tol * above.value
            )

        # 2 Xᵀβ / Σα joins a point in the hull of one class to a point in the hull of the other.
        total = ops.row_sum(abs(dual))
        rounding = HULL_ROUNDINGS * self.eps * reach * total[:, None]
        return Certificate(
            above,
            ops.select(active & (below.value > best.below.value), below, best.below),
            Anchor(dual, pull),
            residual,
            mass,
            goal,
            rounding_matters=rounding_matters,
            overflowed=~xp.isfinite(penalty.squared_norm(params)),
            hulls_touch=exact & (total > 0) & (abs(pull) <= rounding).all(axis=-1),
        )


def with_bias(params: Array, bias: Any) -> Array:
    """(w, b), or anything of that shape, with another last entry."""
    return ops.set(params, (..., -1), bias)
