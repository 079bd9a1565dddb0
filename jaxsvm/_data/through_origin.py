"""X for a model with no intercept."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from jaxsvm._backend.choice import ops


def _without_bias(values: Array) -> Array:
    return ops.set(values, (..., -1), 0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ThroughOrigin:
    """Dense or sparse features whose column of ones reads as zeros.

    Nothing then pulls on b, so every solver leaves it at zero.
    """

    features: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "features"), name)

    def lanes(self, index: Array) -> "ThroughOrigin":
        """The features of the listed lanes."""
        return ThroughOrigin(self.features.lanes(index))

    def scores(self, params: Array) -> Array:
        """Xw as (lanes, n)."""
        return self.features.scores(_without_bias(params))

    def pull(self, dual: Array) -> Array:
        """Xᵀβ, and then 0."""
        return _without_bias(self.features.pull(dual))

    def exact_pull(self, dual: Array, needed: Array) -> tuple[Array, Array]:
        """`pull` with no rounding in its sums, and each column's reach."""
        pull, reach = self.features.exact_pull(dual, needed)
        return _without_bias(pull), reach

    def gram_operator(self, weight: Array) -> Callable[[Array], Array]:
        """The product with each lane's Σ weight·xxᵀ."""
        multiply = self.features.gram_operator(weight)
        return lambda params: _without_bias(multiply(_without_bias(params)))

    def add_gram(self, *terms: Any) -> Array:
        """Add each lane's Σ weight·xxᵀ to a matrix."""
        return ops.set(_without_bias(self.features.add_gram(*terms)), (slice(None), -1), 0)
