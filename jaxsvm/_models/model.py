"""A fitted model, or a grid of them, as a pytree."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, as_array, is_traced, namespace, pick, to_device
from jaxsvm._backend.choice import ops
from jaxsvm._backend.memory import require_room
from jaxsvm._backend.shards import RowShards, row_axes
from jaxsvm._data.dataset import as_dense_matrix, as_matrix, centre, require_finite
from jaxsvm._data.sparse_input import is_sparse, sparse_scores
from jaxsvm._inputs.labels import Labels
from jaxsvm._models.calibration import Sigmoids
from jaxsvm._models.prediction import Expansion, Weights, decide, score_in_blocks
from jaxsvm._models.tables import describe
from jaxsvm._problem.status import FitInfo, combine_machines, has_model
from jaxsvm.kernels import Kernel


@jax.jit
def _linear_scores(X: Array, coef: Array, bias: Array) -> Array:
    return ops.einsum("...d,nd->...n", jnp.append(coef, bias[..., None], axis=-1), X)


@jax.jit
def _intercept(origin: Array, coef: Array, bias: Array) -> Array:
    origin = origin.reshape(origin.shape[:-2] + (1,) * (coef.ndim + 1 - origin.ndim) + (2, -1))
    return bias - (origin * coef[..., None, :]).sum(axis=(-2, -1))


@partial(jax.jit, static_argnames=("shards", "combine"))
def _decide_on_shards(model: "Model", X: Array, shards: RowShards, combine: bool) -> Array:
    def decide_own(X: Array, model: Model) -> Array:
        scores = model.decide(X, combine=combine)
        return shards.join(scores.mT).mT if model.multiclass else shards.join(scores)

    return shards.run(decide_own, X, model)


def to_probabilities(decision: Any, by_class: bool) -> Any:
    """P(class), (..., n, classes), from what a calibrated model's `decision_function` gives."""
    xp = namespace(decision)
    if by_class:
        return xp.exp(decision)
    with np.errstate(invalid="ignore"):
        return xp.exp(-xp.logaddexp(0, xp.stack([decision, -decision], axis=-1)))


def to_class_index(decision: Any, by_class: bool) -> Any:
    """The predicted class of each row, from what `decision_function` gives."""
    return (decision.argmax(axis=-1) if by_class else decision > 0).astype(np.int32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Model:
    """A classifier or a regressor. A grid adds leading axes (...).

    A model of more than two classes is made of machines, each of which sets one class against
    another or against the rest. They add the next axis to `coef`, `bias` and `machine_info`.

    Attributes:
        coef: (..., d), w in the units of the X given. None for a kernel.
        bias: (...), the score at the origin, or b for a kernel.
        dual_coef: (..., n), α·y for every training row: the feasible point behind the gap. With
            many classes it is (..., classes, n), or for pairs (..., classes - 1, n), which holds
            each row's coefficient against each other class, in ascending order.
        machine_info: The proof of each machine.
        origin: (2, d), a point amid the training data, as a head and a tail. Scores are taken
            relative to it, so they keep their digits on data far from zero.
        labels: The classes, or None for a regressor.
        expansion: The kernel and the training rows, or None for a linear model.
        kernel_norm: (...), ‖w‖ in the kernel's feature space.
        sigmoids: The calibration, if there is one.
        epsilon: Half the width of a regressor's tube, which broadcasts against (...).
        multiclass: "one_vs_one" or "one_vs_rest", or None if there is one machine.
    """

    coef: Array | None
    bias: Array
    dual_coef: Array
    machine_info: FitInfo
    origin: Array
    labels: Labels | None
    expansion: Expansion | None = None
    kernel_norm: Array | None = None
    sigmoids: Sigmoids | None = None
    epsilon: Array | None = None
    multiclass: str | None = field(default=None, metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading axes: () for one model, and the grid's shape for a grid."""
        return self.bias.shape[:-1] if self.multiclass else self.bias.shape

    @property
    def is_stacked(self) -> bool:
        """Whether the model came out of a vmap, so that even its classes have a leading axis."""
        return self.origin.ndim > 2

    @property
    def info(self) -> FitInfo:
        """The proof of the fit, (...): the machines' summed objective, and their largest gap."""
        if not self.multiclass:
            return self.machine_info
        return jax.tree.map(to_device, combine_machines(self.machine_info))

    @property
    def classes(self) -> Any:
        """The labels in ascending order. Of two, the second is the positive class."""
        if self.labels is None:
            raise AttributeError("A regressor has no classes")
        return self.labels.classes

    @property
    def kernel(self) -> Kernel | None:
        """The kernel, with any default gamma worked out, or None for a linear model."""
        return None if self.expansion is None else self.expansion.kernel

    @property
    def intercept(self) -> Array:
        """(...), b."""
        return self.bias if self.coef is None else _intercept(self.origin, self.coef, self.bias)

    def decide(self, X: Any, *, combine: bool = True) -> Any:
        """`decision_function` without its checks, or unless `combine`, `machine_scores`."""
        sigmoids, strategy = (self.sigmoids, self.multiclass) if combine else (None, None)
        classes = 0 if self.labels is None else self.labels.values.size
        if found := row_axes(X):
            shards = RowShards.of(*found, len(X), len(X))
            scores = as_array(_decide_on_shards(self, X, shards, combine))
        elif is_sparse(X):
            scores = sparse_scores(X, self.origin, self.coef) + as_array(self.bias)[..., None]
            if self.multiclass:
                scores = as_array(decide(scores, sigmoids, strategy, classes)).swapaxes(-1, -2)
            elif sigmoids is not None:
                scores = jax.tree.map(as_array, sigmoids).log_odds(scores)
        elif self.coef is not None and not self.multiclass and sigmoids is None:
            scores = _linear_scores(centre(X, self.origin), self.coef, self.bias)
            scores = as_array(scores)[..., : X.shape[0]]
        else:
            vectors = self.dual_coef if self.coef is None else self.coef
            weights = jax.tree.map(as_array, Weights(vectors, self.bias, sigmoids))
            if not self.multiclass:
                lanes = (slice(None),) * len(self.shape)
                weights = jax.tree.map(lambda leaf: leaf[(*lanes, None)], weights)
            scores = score_in_blocks(X, self.origin, weights, self.expansion, strategy, classes)
            scores = scores if self.multiclass else scores[..., 0]
        return scores

    def _score(self, X: ArrayLike, *, combine: bool) -> Array:
        X, features = as_matrix(X), self.origin.shape[-1]
        if X.shape[1] != features:
            raise ValueError(f"X has {X.shape[1]} features, but the model {features}")
        if self.is_stacked:
            return jax.vmap(lambda model: model._score(X, combine=combine))(self)
        needed = 2 * self.bias.size * X.shape[0] * self.bias.dtype.itemsize
        if self.multiclass and combine:
            needed = needed * self.classes.size // self.bias.shape[-1]
        require_room("Keeping the scores", needed, "predict fewer rows or models at a time")
        X = as_dense_matrix(X) if self.coef is None and is_sparse(X) else X
        scores = self.decide(X, combine=combine)
        if not is_traced(scores):
            self._explain_missing_scores(X, np.asarray(scores))
        return to_device(scores)

    def _explain_missing_scores(self, X: Any, scores: np.ndarray) -> None:
        missing = ~np.isfinite(scores)
        # A kernel can turn an infinite entry into a finite score.
        if missing.any() or (self.expansion is not None and not row_axes(X)):
            require_finite(X, self.bias.dtype)
        if missing.any() and self.expansion and missing[np.asarray(has_model(self.info))].any():
            raise ValueError("The kernel overflows on X, whose rows lie far from the training rows")

    def machine_scores(self, X: ArrayLike) -> Array:
        """f(x) before any voting or calibration, as (..., n), or (..., n, machines)."""
        return self._score(X, combine=False)

    def decision_function(self, X: ArrayLike) -> Array:
        """The scores that `predict` follows, as (..., n), or (..., n, classes) for many classes.

        They are f(x), or for pairs the votes. A calibrated model gives the log-odds of the
        positive class, or with many classes each one's log-probability.
        """
        return self._score(X, combine=True)

    def predict_proba(self, X: ArrayLike) -> Array:
        """P(class | x), as (..., n, classes)."""
        if self.sigmoids is None:
            raise ValueError("This model is not calibrated: fit it with probability=True")
        decision = as_array(self.decision_function(X))
        return to_device(to_probabilities(decision, bool(self.multiclass)))

    def predict(self, X: ArrayLike) -> Any:
        """Each row's label, or its value for a regressor, as (..., n)."""
        if self.labels is None:
            return self.decision_function(X)
        if self.is_stacked and self.labels.names is None:
            return jax.vmap(lambda model: model.predict(X))(self)
        # Scores that differ in their last place can round to equal probabilities.
        if self.sigmoids is not None:
            return self.labels.decode(to_class_index(as_array(self.predict_proba(X)), True))
        decision = as_array(self.decision_function(X))
        return self.labels.decode(to_class_index(decision, bool(self.multiclass)))

    def __repr__(self) -> str:
        return describe(self)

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

        def take(leaf: Array, axes: int = len(self.shape), keep_shared: bool = False) -> Array:
            """Index a leaf whose first `axes` broadcast against the leading ones."""
            places = np.arange(math.prod(leaf.shape[:axes])).reshape(leaf.shape[:axes])
            places = places.reshape(places.shape + (1,) * (len(self.shape) - axes))
            # NumPy refuses an index out of range, where JAX would clip it.
            chosen = pick(np.broadcast_to(places, self.shape), index)
            if keep_shared and not is_traced(chosen):
                for axis in range(chosen.ndim):
                    first = np.take(chosen, [0], axis=axis) if chosen.size else chosen
                    chosen = first if (chosen == first).all() else chosen
            return to_device(pick(as_array(leaf).reshape(places.size, *leaf.shape[axes:]), chosen))

        own = "coef", "bias", "dual_coef", "machine_info", "kernel_norm", "sigmoids"
        taken = jax.tree.map(take, {name: getattr(self, name) for name in own})
        kernel, epsilon = jax.tree.map(
            lambda leaf: take(leaf, keep_shared=not self.is_stacked), (self.kernel, self.epsilon)
        )
        shared = self.origin, self.labels, self.expansion and self.expansion._replace(kernel=None)  # type: ignore[arg-type]
        if self.is_stacked:
            shared = jax.tree.map(lambda leaf: take(leaf, self.origin.ndim - 2), shared)
        origin, labels, expansion = shared
        expansion = expansion and expansion._replace(kernel=kernel)
        return replace(
            self, **taken, origin=origin, labels=labels, expansion=expansion, epsilon=epsilon
        )


def for_keeping(model: Model) -> Model:
    """A model in NumPy arrays, which holds no training rows but its support vectors."""
    model = jax.tree.map(lambda leaf: np.asarray(as_array(leaf)), model)
    if model.expansion is None:
        return model
    # A fit that failed is NaN throughout, and needs no rows to stay so.
    used = (np.abs(model.dual_coef) > 0).reshape(-1, model.dual_coef.shape[-1]).any(axis=0)
    support = np.flatnonzero(used) if used.any() else np.zeros(1, int)
    rows, row_class = pick((model.expansion.rows, model.expansion.row_class), support)
    expansion = model.expansion._replace(rows=rows, row_class=row_class)
    return replace(model, dual_coef=model.dual_coef[..., support], expansion=expansion)
