"""A linear problem with the L1 penalty (Bradley and Mangasarian, 1998), and its certificate.

    primal:  minimise  Σ factor·|w| + C Σ weight·cost(slack)
    dual:    maximise  y·β - Σ dual_cost(β),  over |β| ≤ limit, Σβ = 0 and |Xᵀβ| ≤ factor

A β is made feasible by shrinking it until its largest |Xᵀβ| fits.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._problem.aim import Aim
from jaxsvm._problem.bounds import Anchor, Certificate, DualBound, PrimalBound
from jaxsvm._problem.linear import (
    PULL_NOISE_SHARE,
    PULL_ROUNDINGS,
    TUBE_NOISE_SHARE,
    LinearProblem,
)


class L1(NamedTuple):
    """Σ factor·|w|. Dividing a feature by s is the same as a factor of s.

    Attributes:
        factors: (lanes, d + 1). The last is that of b, which is 0.
    """

    factors: Array

    def squared_norm(self, params: Array) -> Array:
        """Twice the penalty, which is what ‖w‖² is to `L2`."""
        return 2 * ops.inner(self.factors, abs(params))

    def gradient(self, params: Array) -> Array:
        """The penalty's slope in the weights that are not zero."""
        return self.factors * xp.sign(params)

    def dual_norm(self, pull: Array) -> Array:
        """The largest |Xᵀβ| in the scaled features."""
        return (abs(pull[:, :-1]) / self.factors[:, :-1]).max(axis=-1)


class CorrectedDual(NamedTuple):
    """A point of the dual's box, as a sum that is never rounded.

    At large C one rounding of β can move Xᵀβ by more than its whole bound.
    """

    base: Array
    correction: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class L1Problem(LinearProblem):
    """A solver proposes a `CorrectedDual`."""

    penalty: L1  # type: ignore[assignment]

    def bound_from_above(self, params: Array, residual: Array, dual: Array) -> PrimalBound:
        found = super().bound_from_above(params, residual, dual)
        # A stretch was charged as if the penalty grew with its square.
        norm = self.penalty.squared_norm(found.params)
        return PrimalBound(found.params, found.value + (norm - found.squared_norm) / 2, norm)

    def bound_from_below(self, dual: Array, pull: Array) -> DualBound:
        """The largest share of a balanced β that is feasible."""
        dual = dual / xp.maximum(self.penalty.dual_norm(pull), 1)[:, None]
        return DualBound(dual, self.dual_gain(dual, self.y))

    def certify(
        self, params: Array, dual: Any, best: Certificate, aim: Aim, active: Array, insist: Array
    ) -> Certificate:
        features, (base, correction) = self.features, dual
        residual, dual = self.y - features.scores(params), base + correction
        above = self.bound_from_above(params, residual, base)
        above = ops.select(active & (above.value <= best.above.value), above, best.above)
        goal = aim.at(above.value)

        # An error in Xᵀβ costs in proportion to itself here, and not to its square.
        spread = self.penalty.dual_norm(xp.sqrt(features.mean_square))
        noise = PULL_ROUNDINGS * self.eps * spread * xp.sqrt(ops.row_sum(base * base))
        ill_conditioned = ~(noise <= 10 * PULL_NOISE_SHARE * aim.tol)
        exact = active & (ill_conditioned | insist)
        exact_pull = features.exact_pull(base, exact)[0]
        anchor = Anchor(base, xp.where(exact[:, None], exact_pull, features.pull(base)))

        excess = ops.exact_sum(base) + ops.row_sum(correction)
        unbalanced = abs(excess) > self.eps * ops.row_sum(abs(dual))
        balanced = ops.select(unbalanced, self.constraint.restore(self, dual, excess), dual)
        pull = anchor.pull + features.pull(correction + (balanced - dual))
        below, mass = self.bound_from_below(balanced, pull), self.dual_gain(balanced, self.y)

        at_stake = self.price(ops.row_sum(self.row_loss(self._score_rounding(params))))
        blurred = (at_stake > TUBE_NOISE_SHARE * aim.tol * above.value) & self.loss.regression
        return Certificate(
            above,
            ops.select(active & (below.value > best.below.value), below, best.below),
            anchor,
            residual,
            mass,
            goal,
            rounding_matters=ill_conditioned | blurred,
            overflowed=~xp.isfinite(self.penalty.squared_norm(params)),
            hulls_touch=xp.zeros_like(active),
        )
