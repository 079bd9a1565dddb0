"""Penalties on a linear model's w."""

from typing import NamedTuple

from jax import Array

from jaxsvm._backend.choice import ops


class L2(NamedTuple):
    """½ Σ factor·w². Dividing a feature by s is the same as a factor of s².

    Attributes:
        factors: (lanes, d + 1). The last is that of b, which is 0.
    """

    factors: Array

    def squared_norm(self, params: Array) -> Array:
        """‖w‖² in the scaled features."""
        return ops.inner(self.factors * params, params)

    def dual_squared_norm(self, pull: Array) -> Array:
        """‖Xᵀβ‖² in the scaled features."""
        return ops.row_sum(pull[..., :-1] * (pull[..., :-1] / self.factors[:, :-1]))

    def gradient(self, params: Array) -> Array:
        """The penalty's slope in (w, b)."""
        return self.factors * params
