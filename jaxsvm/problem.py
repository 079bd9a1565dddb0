"""A batch of SVM problems that share their data: losses, bounds and objectives.

With f = Xw + b and β = αy, each lane solves

    primal:  minimise  ½ Σ penalty·w² + C Σ weight·slack^power
    dual:    maximise  y·β - ½ Σ (Xᵀβ)² / penalty - ridge,  over lower ≤ β ≤ upper and Σβ = 0

The hinge has power 1, |β| ≤ C·weight and no ridge. The squared hinge has power 2, no upper
bound on |β|, and the ridge Σ β² / (4 C·weight).
"""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm.arrays import inner, row_sum
from jaxsvm.operators.dense import DenseFeatures

LOSS_POWERS = {"hinge": 1, "squared_hinge": 2}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """Lanes that differ only in their weights, penalties and C.

    Attributes:
        features: The shared data.
        y: (n,), -1 or +1.
        weight: (lanes, n). Zero removes a row, and the rest average 1.
        penalty: (lanes, d + 1). Scaling a feature by 1/s is a penalty of s². The last is 0.
        C: (lanes,).
        power: The exponent of the slack.
    """

    features: DenseFeatures
    y: Array
    weight: Array
    penalty: Array
    C: Array
    power: int = field(metadata={"static": True})

    @property
    def eps(self) -> float:
        """The spacing of floats at 1."""
        return float(jnp.finfo(self.C.dtype).eps)

    def lane(self, index: Array) -> "Problem":
        """One lane, as a batch of one."""
        weight, penalty, C = (x[index][None] for x in (self.weight, self.penalty, self.C))
        return replace(self, weight=weight, penalty=penalty, C=C)

    def bounds(self) -> tuple[Array, Array]:
        """The box on β."""
        size = self.C[:, None] * self.weight if self.power == 1 else jnp.inf
        size = jnp.where(self.weight > 0, size, 0).astype(self.C.dtype)
        return jnp.where(self.y > 0, 0, -size), jnp.where(self.y > 0, size, 0)

    def squared_norm(self, params: Array) -> Array:
        """‖w‖² in the scaled features."""
        return inner(self.penalty * params, params)

    def dual_squared_norm(self, pull: Array) -> Array:
        """‖Xᵀβ‖² in the scaled features."""
        return row_sum(pull[..., :-1] * (pull[..., :-1] / self.penalty[:, :-1]))

    def row_loss(self, shortfall: Array) -> Array:
        """weight·slack^power, given 1 - y f."""
        return jnp.where(self.weight > 0, self.weight * jnp.maximum(shortfall, 0) ** self.power, 0)

    def price(self, loss: Array) -> Array:
        """C times a total loss, where a hard margin that is kept costs nothing."""
        return jnp.where(loss == 0, 0, self.C * loss)

    def row_ridge(self, dual: Array) -> Array:
        """Each row's share of the dual's ridge."""
        if self.power == 1:
            return jnp.zeros_like(dual)
        return jnp.where(self.weight > 0, dual / (4 * self.C[:, None]) * (dual / self.weight), 0)

    def shrinkage(self, step_size: Array) -> Array:
        """The slope of `ascend` inside the box."""
        if self.power == 1:
            return jnp.ones_like(step_size)
        return 1 / (1 + step_size / (2 * self.C[:, None]))

    def ascend(self, dual: Array, residual: Array, step_size: Array) -> Array:
        """One projected ascent step on the dual, whose gradient is the residual y - f.

        `step_size` is (lanes, 1) or (lanes, n), and counts per unit of weight.
        """
        moved = (dual + step_size * self.weight * residual) * self.shrinkage(step_size)
        lower, upper = self.bounds()
        return jnp.clip(moved, lower, upper)

    def is_free(self, dual: Array) -> Array:
        """Whether each β lies strictly inside its box."""
        lower, upper = self.bounds()
        return (lower < dual) & (dual < upper)
