"""A batch of SVM problems that share their data: losses, bounds and objectives.

With scores f = w·φ(x) + b, whose Gram matrix is K, each lane solves

    primal:  minimise  ½‖w‖² + C Σ weight·slack^power
    dual:    maximise  y·β - ε‖β‖₁ - ½ βᵀKβ - ridge,  over lower ≤ β ≤ upper and Σβ = 0

To classify, y is ±1, slack = max(0, 1 - y f), ε = 0 and β has the sign of y. To regress,
slack = max(0, |y - f| - ε) and β has either sign. Power 1 has |β| ≤ C·weight and no ridge.
Power 2 has no bound on |β|, and the ridge Σ β² / (4 C·weight).
"""

from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm._backend.choice import ops
from jaxsvm._backend.shards import WHOLE
from jaxsvm._data.dense import DenseFeatures
from jaxsvm._data.kernel_matrix import KernelMatrix


class Loss(NamedTuple):
    """The exponent of the slack, and whether y is a number to predict."""

    power: int
    regression: bool


LOSSES = {
    "hinge": Loss(1, regression=False),
    "squared_hinge": Loss(2, regression=False),
    "epsilon_insensitive": Loss(1, regression=True),
    "squared_epsilon_insensitive": Loss(2, regression=True),
}

Features = TypeVar("Features")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem(Generic[Features]):
    """Lanes that differ only in their weights and C.

    Attributes:
        features: The shared data.
        y: (n,).
        weight: (lanes, n). Zero removes a row, and the rest average 1.
        C: (lanes,).
        epsilon: Half the width of a regression's tube, or None to classify.
        power: The exponent of the slack.
    """

    features: Features
    y: Array
    weight: Array
    C: Array
    epsilon: Array | None
    power: int = field(metadata={"static": True})

    @property
    def eps(self) -> float:
        """The spacing of floats at 1."""
        return float(jnp.finfo(self.C.dtype).eps)

    @property
    def tube(self) -> Array | float:
        """ε, which is 0 for classes."""
        return 0.0 if self.epsilon is None else self.epsilon

    def lanes(self, index: Array) -> Self:
        """The listed lanes."""
        return replace(self, weight=self.weight[index], C=self.C[index])

    def limit(self) -> Array:
        """The bound on |β|."""
        size = self.C[:, None] * self.weight if self.power == 1 else jnp.inf
        return jnp.where(self.weight > 0, size, 0).astype(self.C.dtype)

    def side(self, dual: Array, residual: Array) -> Array:
        """±1: the sign that each β has, or would take on leaving zero."""
        if self.epsilon is None:
            return self.y
        return jnp.where(jnp.where(dual == 0, residual, dual) > 0, 1, -1).astype(dual.dtype)

    def bounds(self, side: Array) -> tuple[Array, Array]:
        """The box on β on one side of zero, in which the dual is smooth."""
        size = self.limit()
        return jnp.where(side > 0, 0, -size), jnp.where(side > 0, size, 0)

    def shortfall(self, residual: Array) -> Array:
        """The slack before it is clipped at zero, from the residual y - f."""
        return self.y * residual if self.epsilon is None else jnp.abs(residual) - self.epsilon

    def row_loss(self, shortfall: Array) -> Array:
        """weight·slack^power."""
        return jnp.where(self.weight > 0, self.weight * jnp.maximum(shortfall, 0) ** self.power, 0)

    def price(self, loss: Array) -> Array:
        """C times a total loss, where a hard margin that is kept costs nothing."""
        return jnp.where(loss == 0, 0, self.C * loss)

    def row_cost(self, dual: Array) -> Array:
        """Each row's share of the dual's ε‖β‖₁ and ridge."""
        cost = jnp.zeros_like(dual) if self.epsilon is None else self.epsilon * jnp.abs(dual)
        if self.power == 1:
            return cost
        ridge = dual / (4 * self.C[:, None]) * (dual / self.weight)
        return cost + jnp.where(self.weight > 0, ridge, 0)

    def ridge(self) -> Array:
        """The dual's own curvature in each β, which is 1 / (2 C·weight) for a squared loss."""
        if self.power == 1:
            return jnp.zeros_like(self.weight)
        return 0.5 / self.C[:, None] / jnp.where(self.weight > 0, self.weight, 1)

    def shrinkage(self, step_size: Array) -> Array:
        """The slope of `ascend` inside the box."""
        if self.power == 1:
            return jnp.ones_like(step_size)
        return 1 / (1 + step_size / (2 * self.C[:, None]))

    def ascend(self, dual: Array, residual: Array, step_size: Array) -> Array:
        """One projected ascent step on the dual, whose gradient is the residual y - f.

        `step_size` is (lanes, 1) or (lanes, n), and counts per unit of weight.
        """
        stride = step_size * self.weight
        moved = dual + stride * residual
        side = self.side(moved, moved)
        if self.epsilon is not None:
            moved -= side * stride * self.epsilon
        return jnp.clip(moved * self.shrinkage(step_size), *self.bounds(side))

    def is_free(self, dual: Array) -> Array:
        """Whether each β is neither zero nor at its bound."""
        return (dual != 0) & (jnp.abs(dual) < self.limit())

    def constant_score(self) -> Array:
        """(lanes,): 0, or the middle of a tube that holds every y, which is then optimal."""
        if self.epsilon is None:
            return jnp.zeros_like(self.C)
        most = jnp.where(self.weight > 0, self.y, -jnp.inf).max(axis=-1)
        least = jnp.where(self.weight > 0, self.y, jnp.inf).min(axis=-1)
        return jnp.where(jnp.abs(most - least) <= 2 * self.epsilon, (most + least) / 2, 0)


KernelProblem = Problem[KernelMatrix]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LinearProblem(Problem[Any]):
    """φ(x) is x, held as `DenseFeatures` or `SparseFeatures`, and ‖w‖² is Σ penalty·w².

    Attributes:
        penalty: (lanes, d + 1). Scaling a feature by 1/s is a penalty of s². The last is 0.
    """

    penalty: Array

    def lanes(self, index: Array) -> Self:
        return replace(super().lanes(index), penalty=self.penalty[index])

    @property
    def is_factored(self) -> bool:
        """Whether Newton's systems are factored, and not left to conjugate gradients."""
        if not isinstance(self.features, DenseFeatures):
            return False
        return self.penalty.shape[1] - 1 <= self.y.size or self.features.shards is not WHOLE

    def squared_norm(self, params: Array) -> Array:
        """‖w‖² in the scaled features."""
        return ops.inner(self.penalty * params, params)

    def dual_squared_norm(self, pull: Array) -> Array:
        """‖Xᵀβ‖² in the scaled features."""
        return ops.row_sum(pull[..., :-1] * (pull[..., :-1] / self.penalty[:, :-1]))
