"""A fitted model, or a grid of them, as a pytree."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm.arrays import ArrayLike, as_array, einsum, is_traced, to_device
from jaxsvm.dataset import as_matrix, centre, require_finite
from jaxsvm.labels import Labels
from jaxsvm.status import FitInfo


@jax.jit
def _linear_scores(X: Array, coef: Array, bias: Array) -> Array:
    return einsum("...d,nd->...n", jnp.append(coef, bias[..., None], axis=-1), X)


@jax.jit
def _intercept(origin: Array, coef: Array, bias: Array) -> Array:
    origin = origin.reshape(origin.shape[:-2] + (1,) * (coef.ndim + 1 - origin.ndim) + (2, -1))
    return bias - (origin * coef[..., None, :]).sum(axis=(-2, -1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Model:
    """A linear classifier, f(x) = coef·x + intercept. A grid of C adds leading axes.

    Attributes:
        coef: (..., d), in the units of the X given.
        bias: (...), the score at the origin.
        dual_coef: (..., n), α·y for every training row: the feasible point behind the gap.
        info: The proof of the fit.
        origin: (2, d), a point amid the training data, as a head and a tail. Scores are taken
            relative to it, so they keep their digits on data far from zero.
        labels: The classes.
    """

    coef: Array
    bias: Array
    dual_coef: Array
    info: FitInfo
    origin: Array
    labels: Labels

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading axes: () for one model, and the shape of C for a grid."""
        return self.bias.shape

    @property
    def is_stacked(self) -> bool:
        """Whether the model came out of a vmap, so that even its classes have a leading axis."""
        return self.origin.ndim > 2

    @property
    def classes(self) -> Any:
        """The two labels in ascending order. The second is the positive class."""
        return self.labels.classes

    @property
    def intercept(self) -> Array:
        """(...), b."""
        return _intercept(self.origin, self.coef, self.bias)

    def decision_function(self, X: ArrayLike) -> Array:
        """The score f(x) of each row, as (..., n)."""
        X = as_matrix(X)
        if X.shape[1] != self.coef.shape[-1]:
            raise ValueError(f"X has {X.shape[1]} features, but the model {self.coef.shape[-1]}")
        if self.is_stacked:
            return jax.vmap(lambda model: model.decision_function(X))(self)
        scores = _linear_scores(centre(X, self.origin), self.coef, self.bias)
        if not is_traced(scores) and not np.isfinite(as_array(scores)).all():
            require_finite(X, self.coef.dtype)
        return to_device(as_array(scores)[..., : X.shape[0]])

    def predict(self, X: ArrayLike) -> Any:
        """The label of each row, as (..., n): the positive class where the score is above 0."""
        if self.is_stacked and self.labels.names is None:
            return jax.vmap(lambda model: model.predict(X))(self)
        return self.labels.decode((as_array(self.decision_function(X)) > 0).astype(np.int32))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A single model has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator["Model"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: Any) -> "Model":
        """Index the leading axes."""
        if not self.shape:
            raise TypeError("A single model cannot be indexed: fit an array of C to get a grid")
        lanes = np.arange(np.prod(self.shape)).reshape(self.shape)
        # NumPy refuses an index out of range, where JAX would clip it.
        chosen = jnp.asarray(lanes)[index] if is_traced(index) else lanes[index]

        def take(leaf: Array, lane_axes: int) -> Array:
            lane = chosen // int(np.prod(self.shape[lane_axes:]))
            return jnp.reshape(leaf, (-1, *leaf.shape[lane_axes:]))[lane]

        own = self.coef, self.bias, self.dual_coef, self.info
        coef, bias, dual_coef, info = jax.tree.map(lambda leaf: take(leaf, len(self.shape)), own)
        model = replace(self, coef=coef, bias=bias, dual_coef=dual_coef, info=info)
        if not self.is_stacked:
            return model
        shared = self.origin, self.labels
        origin, labels = jax.tree.map(lambda leaf: take(leaf, self.origin.ndim - 2), shared)
        return replace(model, origin=origin, labels=labels)
