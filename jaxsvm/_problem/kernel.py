"""A kernel problem and its certificate, in which one β is both the model and the dual point."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._data.kernel_matrix import product_rounding
from jaxsvm._problem.aim import Aim
from jaxsvm._problem.bounds import Anchor, Certificate, DualBound, PrimalBound
from jaxsvm._problem.problem import Problem

# Scores are taken to be anywhere within this many roundings of their typical term's size.
SCORE_ROUNDINGS = 1.5
# Under a hard margin the worst row counts, and not the average one.
HARD_MARGIN_CAUTION = 3.0
# A score's standard error is about this share of that reach.
SPREAD_SHARE = 0.25
# The classes' hulls count as touching when βᵀKβ is within this many roundings of its terms.
HULL_ROUNDINGS = 4
# Scores computed afresh differ from the solver's, so the certificate accepts more than it aims for.
ACCEPTED_FLOORS = 3.0
# Within this share of its length from the last point, β's scores are that point's plus the change.
NEARBY = 0.1


class Objectives(NamedTuple):
    """Both objectives at one point.

    Attributes:
        primal: With each row's loss averaged over the rounding of its score.
        dual: Marked down for the chance that rounding flatters the free rows.
        squared_norm: βᵀKβ.
        blur: (lanes, n), the reach of that rounding.
        floor: About the least that the averaging leaves of primal - dual.
    """

    primal: Array
    dual: Array
    squared_norm: Array
    blur: Array
    floor: Array

    def goal(self, aim: Aim, trust: Array | float = 1.0, floors: float = 1.0) -> Array:
        """The gap at which to stop: the aim, or what rounding allows, but never above `tol`."""
        floor = xp.fmax(self.floor / abs(self.primal), 0)
        return xp.minimum(trust * aim.at(self.primal) + floors * floor, aim.tol)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class KernelProblem(Problem):
    """The features are a `KernelMatrix`. A solver's `params` are b, and a model's β and then b."""

    # Its last steps are cheap, and its predictions have to agree with LIBSVM's on 99.7% of rows.
    full_size_rows: ClassVar[int] = 40_000

    @property
    def row_size(self) -> Array:
        return ops.row_sum(self.weight * self.features.diagonal) / ops.row_sum(self.weight)

    @property
    def caution(self) -> Array:
        """(lanes,), the multiple of the usual rounding that scores are allowed."""
        return xp.where(xp.isinf(self.C), HARD_MARGIN_CAUTION, 1.0)

    def constant_model(self, score: Array, objective: Array) -> PrimalBound:
        zeros, bias = xp.zeros_like(self.weight), score[:, None]
        params = xp.hstack([zeros, bias])
        return PrimalBound(params, objective, xp.zeros_like(score), zeros + bias, self.tube)

    def objectives(self, dual: Array, bias: Array, pull: Array) -> Objectives:
        """Evaluate a point of the box, given its `pull` Kβ."""
        terms = product_rounding(self.features, dual) + abs(bias)[:, None] + abs(self.y)
        if self.tube is not None:
            terms = terms + abs(self.loss.tube)
        roundings = SCORE_ROUNDINGS * self.caution
        blur = (roundings * self.eps).astype(terms.dtype)[:, None] * terms
        # Errors cancel where the loss is straight, so only the rows near a corner pay for them.
        shortfall = self.shortfall(self.y - bias[:, None] - pull)
        near = reduce(
            xp.add, (xp.maximum(blur - abs(d), 0) ** 2 for d in self.loss.corners(shortfall))
        )
        corner = near / xp.maximum(4 * blur, np.finfo(blur.dtype).tiny)
        loss = ops.row_sum(self.row_loss(xp.maximum(shortfall, 0) + corner))
        squared_norm = ops.row_sum(dual * pull)
        at_stake = xp.minimum(abs(dual), self.limit / 4)
        if self.loss.bounded and not self.loss.stretches:
            # A tube this narrow leaves no room to aim inside it.
            at_stake = xp.where(self.loss.tube < blur, self.limit / 2, at_stake)
        free_blur = blur * self.is_free(dual)
        # The errors of a few heavy free rows need not average out, so their spread is charged too.
        spread = xp.sqrt(ops.row_sum((dual * free_blur) ** 2)) if self.loss.bounded else 0
        return Objectives(
            squared_norm / 2 + self.price(loss),
            self.dual_gain(dual, self.y) - squared_norm / 2 - SPREAD_SHARE * spread,
            squared_norm,
            blur,
            1.5 * ops.row_sum(free_blur * at_stake) + SPREAD_SHARE * spread,
        )

    def certify(
        self, params: Array, dual: Array, best: Certificate, aim: Aim, active: Array, insist: Array
    ) -> Certificate:
        """Make β feasible, compute its scores afresh, and keep it if its gap is the narrowest."""
        K, bias = self.features, params[:, 0]
        dual = self.constraint.restore(self, dual, self.constraint.excess(dual))
        change, terms = dual - best.anchor.dual, ops.row_sum(dual * dual * K.diagonal)
        nearby = ops.row_sum(change * change * K.diagonal) < NEARBY**2 * terms
        pull, change = ops.select(nearby, (best.anchor.pull, change), (xp.zeros_like(dual), dual))
        pull = pull + K.product(xp.where(active[:, None], change, 0), careful=True)
        centred, shift = self.centred(self.y - pull - bias[:, None], dual)
        bias = bias + shift
        scores, params = pull + bias[:, None], xp.column_stack([dual, bias])
        found = centred.objectives(dual, bias, pull)

        above = PrimalBound(params, found.primal, found.squared_norm, scores, centred.tube)
        distance = abs(found.primal - found.dual)
        better = active & (distance <= abs(best.above.value - best.below.value))
        above, below = ops.select(
            better, (above, DualBound(dual, found.dual)), (best.above, best.below)
        )
        loss = centred.total_loss(self.y - scores)
        averaging = found.primal - found.squared_norm / 2 - centred.price(loss)
        return Certificate(
            above,
            below,
            Anchor(dual, pull),
            self.y - scores,
            self.dual_gain(dual, self.y),
            found.goal(aim, floors=ACCEPTED_FLOORS),
            rounding_matters=xp.fmax(found.floor, averaging) > 0.1 * aim.tol * abs(found.dual),
            overflowed=~xp.isfinite(found.squared_norm),
            hulls_touch=found.squared_norm < HULL_ROUNDINGS * self.eps * terms,
        )

    def proves_inseparable(self, dual: Array) -> Any:
        """Hulls that touch to within K's rounding may still be apart, unless a row is repeated.

        β grows fastest on two copies of a row whose targets no one score can satisfy.
        """
        heaviest = abs(dual).argmax(axis=-1)
        y = xp.broadcast_to(self.y, dual.shape)
        distance = abs(y - xp.take_along_axis(y, heaviest[:, None], axis=-1))
        conflict = self.features.copies(heaviest) & self.present & (distance > 2 * self.loss.tube)
        return conflict.any(axis=-1)
