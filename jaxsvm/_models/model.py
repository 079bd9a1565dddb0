"""A fitted model, or a grid of them, as a pytree."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import (
    ArrayLike,
    as_array,
    float_dtype,
    is_staged,
    is_traced,
    namespace,
    pick,
    to_device,
    to_host,
)
from jaxsvm._backend.choice import follows_arrays
from jaxsvm._backend.float_pairs import to_pair
from jaxsvm._backend.memory import require_room
from jaxsvm._backend.shards import RowShards, row_axes
from jaxsvm._data.dataset import as_matrix, require_finite
from jaxsvm._data.sparse_input import is_sparse, sparse_scores
from jaxsvm._inputs.checks import match_columns
from jaxsvm._inputs.labels import Labels
from jaxsvm._models.calibration import Sigmoids
from jaxsvm._models.prediction import (
    Expansion,
    Weights,
    combine_scores,
    score_in_blocks,
    support_rows,
)
from jaxsvm._models.sparse_prediction import score_with_kernel, take_rows
from jaxsvm._models.tables import describe
from jaxsvm._problem.status import FitInfo, combine_fits, has_model
from jaxsvm.kernels import Kernel


@partial(jax.jit, static_argnames=("shards", "strategy"))
def _score_on_shards(model: "Model", X: Array, shards: RowShards, strategy: str | None) -> Array:
    def score_own(X: Array, model: Model) -> Array:
        return shards.join(_score_rows(model, X, strategy).mT).mT

    return shards.run(score_own, X, model)


def _score_rows(model: "Model", X: Any, strategy: str | None) -> Any:
    """Checked rows' scores (..., n, machines) through any sigmoids, or by class by a strategy."""
    if found := row_axes(X):
        return as_array(_score_on_shards(model, X, RowShards.of(*found, len(X), len(X)), strategy))
    classes = 0 if model.labels is None else model.labels.values.size
    vectors = model.dual_coef if model.coef is None else model.coef
    weights = jax.tree.map(to_host, Weights(vectors, model.bias, model.sigmoids))
    if not model.has_machines:
        weights = jax.tree.map(
            lambda leaf: leaf[(*[slice(None)] * len(model.shape), None)], weights
        )
    zero_sum = model.fit_intercept and not model.one_class
    score = partial(score_in_blocks, strategy=strategy, classes=classes, zero_sum=zero_sum)
    if model.expansion is not None:
        return score_with_kernel(score, X, model.origin, weights, model.expansion)
    if not is_sparse(X):
        return score(X, model.origin, weights, None)
    scores = sparse_scores(X, model.origin, weights.vectors) + weights.bias[..., None]
    return combine_scores(scores, weights.sigmoids, strategy, classes)


def to_log_probabilities(calibrated: Any, by_class: bool) -> Any:
    """log P(class), (..., n, classes), from log-odds, or from what is that already."""
    library = namespace(calibrated)
    if by_class:
        return calibrated
    with np.errstate(invalid="ignore"):
        return -library.logaddexp(0, library.stack([calibrated, -calibrated], axis=-1))


def to_probabilities(calibrated: Any, by_class: bool) -> Any:
    """The same, as P(class)."""
    return namespace(calibrated).exp(to_log_probabilities(calibrated, by_class))


def to_class_index(decision: Any, by_class: bool) -> Any:
    """The predicted class of each row, from what `decision_function` gives."""
    return (decision.argmax(axis=-1) if by_class else decision > 0).astype(np.int32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Model:
    """A classifier or a regressor. A grid adds leading axes (...).

    A model of more than two classes is made of machines, each of which sets one class against
    another or against the rest. They add the next axis to `coef`, `bias` and `machine_info`. So do
    the machines of a two-dimensional y, one for each column.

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
        epsilon: Half the width of a regressor's tube, which broadcasts against `bias`.
        multiclass: "one_vs_one" or "one_vs_rest", or None if there is one machine. Or
            "crammer_singer", which has a score for each class and one proof for them all.
        exact_bias: (..., 3), terms whose sum is `bias` with all its digits, for a regressor of
            targets far from zero. None otherwise.
        feature_names: Those of the columns, if X was a DataFrame.
        weighs_classes: Whether a calibrated model was given class weights. Its probabilities stay
            true to the data, so its predictions follow f(x) instead.
        one_class: Whether it is a one-class SVM, whose classes are -1 for outliers and +1.
        fit_intercept: False if b was held at zero.
        outputs: The columns of a two-dimensional y, or 0.
    """

    coef: Array | None
    bias: Any
    dual_coef: Array
    machine_info: FitInfo
    origin: Any
    labels: Labels | None
    expansion: Expansion | None = None
    kernel_norm: Array | None = None
    sigmoids: Sigmoids | None = None
    epsilon: Array | None = None
    multiclass: str | None = field(default=None, metadata={"static": True})
    exact_bias: Any = None
    feature_names: tuple[str, ...] | None = field(default=None, metadata={"static": True})
    weighs_classes: bool = field(default=False, metadata={"static": True})
    one_class: bool = field(default=False, metadata={"static": True})
    fit_intercept: bool = field(default=True, metadata={"static": True})
    outputs: int = field(default=0, metadata={"static": True})

    @property
    def has_machines(self) -> bool:
        """Whether there is a score for each class, pair of classes, or column of y."""
        return bool(self.multiclass or self.outputs)

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading axes: () for one model, and the grid's shape for a grid."""
        return self.bias.shape[:-1] if self.has_machines else self.bias.shape

    @property
    def is_stacked(self) -> bool:
        """Whether the model came out of a vmap, so that even its classes have a leading axis."""
        return self.origin.ndim > 2

    @property
    def info(self) -> FitInfo:
        """The proof of the fit, (...): the machines' summed objective, and their largest gap."""
        if not self.has_machines:
            return self.machine_info
        return jax.tree.map(to_device, combine_fits(self.machine_info))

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
    def intercept(self) -> Any:
        """(...), b."""
        origin, coef, bias, exact = jax.tree.map(
            to_host, (self.origin, self.coef, self.bias, self.exact_bias)
        )
        traced = is_traced(origin, coef, bias)
        if not traced:
            origin, bias = (
                origin.astype(float),
                bias if exact is None else exact.astype(float).sum(-1),
            )
        if coef is not None:
            leading = origin.shape[:-2] + (1,) * (coef.ndim + 1 - origin.ndim)
            bias = bias - (origin.reshape(*leading, 2, -1) * coef[..., None, :]).sum(axis=(-2, -1))
        return bias if traced or exact is not None else to_device(bias.astype(self.bias.dtype))

    def uncalibrated(self) -> "Model":
        """The same model without its probabilities, so that it predicts by f(x)."""
        return self if self.sigmoids is None else replace(self, sigmoids=None, weighs_classes=False)

    def decide(self, X: Any, *, combine: bool = True) -> Any:
        """The scores of checked rows, through any calibration, and by class if `combine`."""
        scores = _score_rows(self, X, self.multiclass if combine else None)
        return scores if self.has_machines else scores[..., 0]

    def _score(self, X: ArrayLike, *, combine: bool) -> Any:
        if self.bias.dtype.itemsize > float_dtype().itemsize and not (is_traced(X) or is_staged()):
            # A float64 model keeps its digits in a process that has float64 turned off.
            with jax.enable_x64(True):
                return to_host(self._score(X, combine=combine))
        X, features = as_matrix(match_columns(X, self.feature_names)), self.origin.shape[-1]
        if X.shape[1] != features:
            raise ValueError(f"X has {X.shape[1]} features, but the model {features}")
        if self.exact_bias is not None and not is_traced(self, X):
            # Scores without b are small, and b is added to them on the host, in float64.
            centred = replace(
                self, bias=np.zeros(self.bias.shape, self.bias.dtype), exact_bias=None
            )
            scores = to_host(centred._score(X, combine=combine))
            if not is_traced(scores):
                bias = np.asarray(self.exact_bias, float).sum(axis=-1)
                return scores + np.expand_dims(bias, len(self.shape))
        if not self.bias.size:
            columns = self.bias.shape[len(self.shape) :]
            columns = self.classes.shape[-1:] if self.multiclass and combine else columns
            return np.zeros((*self.shape, X.shape[0], *columns), self.bias.dtype)
        if self.is_stacked:
            return jax.vmap(lambda model: model._score(X, combine=combine))(self)
        needed = 2 * self.bias.size * X.shape[0] * self.bias.dtype.itemsize
        if self.multiclass and combine:
            needed = needed * self.classes.size // self.bias.shape[-1]
        require_room("Keeping the scores", needed, "predict fewer rows or models at a time")
        scores = self.decide(X, combine=combine)
        if not is_traced(scores):
            self._explain_missing_scores(X, np.asarray(scores))
        return scores

    def _explain_missing_scores(self, X: Any, scores: np.ndarray) -> None:
        missing = ~np.isfinite(scores)
        # A kernel can turn an infinite entry into a finite score.
        if missing.any() or (self.expansion is not None and not row_axes(X)):
            require_finite(X, self.bias.dtype)
        if missing.any() and self.expansion and missing[np.asarray(has_model(self.info))].any():
            raise ValueError("The kernel overflows on X, whose rows lie far from the training rows")

    def _result(self, scores: Any) -> Any:
        wide = self.exact_bias is not None or self.bias.dtype.itemsize > float_dtype().itemsize
        return scores if wide and self.labels is None else to_device(scores)

    def _decision(self, X: ArrayLike) -> Any:
        return (self.uncalibrated() if self.weighs_classes else self)._score(X, combine=True)

    def _log_probabilities(self, X: ArrayLike) -> Any:
        if self.sigmoids is None:
            raise ValueError("This model is not calibrated: fit it with probability=True")
        logarithms = to_log_probabilities(self._score(X, combine=True), bool(self.multiclass))
        return logarithms[..., 1] if self.outputs else logarithms

    @follows_arrays
    def machine_scores(self, X: ArrayLike) -> Array:
        """f(x) before any voting or calibration, as (..., n), or (..., n, machines)."""
        return self._result(self.uncalibrated()._score(X, combine=False))

    @follows_arrays
    def decision_function(self, X: ArrayLike) -> Array:
        """The scores that `predict` follows, as (..., n), or (..., n, k) for k classes or columns.

        They are f(x), or for pairs the votes. A calibrated model without class weights gives the
        log-odds of the positive class, or with many classes each one's log-probability.

        Args:
            X: (n, d), dense or sparse, as for every method that scores rows.

        Example:
            >>> import jaxsvm
            >>> model = jaxsvm.fit([[0.0], [2.0]], ["no", "yes"])
            >>> print(f"{model.decision_function([[3.0]])[0]:.1f}", model.predict([[3.0]]))
            2.0 ['yes']
        """
        return self._result(self._decision(X))

    @follows_arrays
    def predict_log_proba(self, X: ArrayLike) -> Array:
        """log P(class | x), as (..., n, classes)."""
        return to_device(self._log_probabilities(X))

    @follows_arrays
    def predict_proba(self, X: ArrayLike) -> Array:
        """P(class | x), as (..., n, classes). For many labels, P(label | x) for each."""
        logarithms = self._log_probabilities(X)
        return to_device(namespace(logarithms).exp(logarithms))

    @follows_arrays
    def predict(self, X: ArrayLike) -> Any:
        """Each row's label, or a regressor's value, as (..., n), or (..., n, k) for k columns."""
        if self.labels is None:
            return self.decision_function(X)
        if self.is_stacked and self.labels.names is None:
            return jax.vmap(lambda model: model.predict(X))(self)
        # Scores that differ in their last place can round to equal probabilities.
        if self.sigmoids is not None and not (self.weighs_classes or self.outputs):
            return self.labels.decode(to_class_index(to_host(self.predict_proba(X)), True))
        return self.labels.decode(to_class_index(to_host(self._decision(X)), bool(self.multiclass)))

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
            return to_device(pick(to_host(leaf).reshape(places.size, *leaf.shape[axes:]), chosen))

        own = "coef", "bias", "dual_coef", "machine_info", "kernel_norm", "sigmoids", "exact_bias"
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


def with_intercept_offset(model: Model, offset: Any, far: bool) -> Model:
    """A regressor with a number added to b. If that is `far` from zero, b keeps all its digits."""
    dtype = model.bias.dtype
    if not far:
        return replace(model, bias=(to_host(model.bias) + offset).astype(dtype))
    head = np.asarray(offset).astype(dtype)
    middle, tail = to_pair(np.asarray(offset - head), dtype)
    terms = head, middle, tail + to_host(model.bias)
    xp = namespace(terms[-1])
    exact = xp.stack(xp.broadcast_arrays(*terms), -1)
    return replace(model, bias=head + (terms[1] + terms[2]), exact_bias=exact)


def for_keeping(model: Model) -> Model:
    """A model in NumPy arrays, which holds no training rows but its support vectors."""
    model = jax.tree.map(to_host, model)
    if model.expansion is None:
        return model
    support = support_rows(model.dual_coef)
    rows, row_class = (
        take_rows(model.expansion.rows, support),
        pick(model.expansion.row_class, support),
    )
    expansion = model.expansion._replace(rows=rows, row_class=row_class)
    return replace(model, dual_coef=model.dual_coef[..., support], expansion=expansion)
