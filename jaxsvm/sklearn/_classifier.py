"""`SVC`, and what `SVCCV` shares with it."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import assert_all_finite, check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from jaxsvm._backend.arrays import ArrayLike
from jaxsvm._inputs.checks import as_labels, choose, list_values
from jaxsvm._inputs.labels import distinct_labels
from jaxsvm._models.model import Model, to_class_index
from jaxsvm.sklearn import _parameters as parameters
from jaxsvm.sklearn._base import BaseSVM


def _uncalibrated(model: Model, X: Any) -> Any:
    return model.uncalibrated().decision_function(X)


def to_shares(probabilities: np.ndarray) -> np.ndarray:
    """Probabilities that sum to 1 in float64."""
    shares = probabilities.astype(float)
    return shares / shares.sum(axis=-1, keepdims=True)


def is_calibrated(estimator: Any) -> bool:
    """Whether an estimator is set to give probabilities."""
    # scikit-learn 1.9 writes its default, which is False, as "deprecated".
    probability = estimator.probability
    return probability != "deprecated" and parameters.flag("probability", probability)


def _offers_probabilities(estimator: Any) -> bool:
    if not is_calibrated(estimator):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class BaseSVC(ClassifierMixin, BaseSVM):
    """Classes, their weights, and prediction by LIBSVM's rules."""

    class_weight: Any
    probability: bool
    decision_function_shape: str
    break_ties: bool
    random_state: Any

    def _check_classes(self, y: Any) -> tuple[np.ndarray, dict[str, Any]]:
        """Set `classes_` and `class_weight_`. Returns the labels, and the keywords of the fit."""
        choose("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        parameters.flag("break_ties", self.break_ties)
        if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuU"):
            y = column_or_1d(y, warn=True)
            assert_all_finite(y, input_name="y")
        labels = as_labels("y", y)
        classes = distinct_labels(labels)
        if y.dtype.kind not in "biuU":
            # The distinct labels tell the type far sooner. Once each, they would draw a warning.
            check_classification_targets(classes.astype(y.dtype).repeat(2))
        if classes.size < 2:
            raise ValueError(f"y has one class ({list_values(classes)}): a fit needs two")
        self.classes_ = classes.astype(y.dtype)
        self.class_weight_ = parameters.class_weights(self.class_weight, classes, labels)
        options: dict[str, Any] = {"classes": classes}
        if self.class_weight is not None:
            options["class_weight"] = dict(zip(classes, self.class_weight_, strict=True))
        if is_calibrated(self):
            seed = check_random_state(self.random_state).randint(np.iinfo(np.int32).max)
            options |= {"probability": True, "key": seed}
        return labels, options

    def _class_index(self, decision: np.ndarray) -> np.ndarray:
        """The class that uncalibrated scores choose."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        many = self.classes_.size > 2
        # Rounding leaves the bare votes, of which the first class takes a tie.
        return to_class_index(decision.round() if many and not self.break_ties else decision, many)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """f(x), (n,). For many classes the votes (n, classes), or with "ovo" each pair's score."""
        if self.decision_function_shape == "ovr":
            return self._score(X, _uncalibrated).astype(float)
        scores = self._score(X, Model.machine_scores).astype(float)
        return scores if scores.ndim == 1 else -scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Each row's label. As in scikit-learn, it takes no account of the probabilities."""
        index = self._class_index(self._score(X, _uncalibrated))
        return self.classes_.take(index)

    @available_if(_offers_probabilities)
    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """P(class | x), (n, classes). It needs `probability=True`."""
        check_is_fitted(self)
        if self.model_.sigmoids is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )
        return to_shares(np.exp(self._score(X, Model.predict_log_proba).astype(float)))

    @available_if(_offers_probabilities)
    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


class SVC(BaseSVC):
    """A support vector classifier, with the parameters and attributes of `sklearn.svm.SVC`.

    `tol` is the relative duality gap that counts as converged, and `max_iter` counts this solver's
    steps. `shrinking` and `cache_size` have no effect. `model_` is the fitted `jaxsvm.Model`.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Fit rows (n, d), or a precomputed kernel (n, n), to labels (n,)."""
        X = self._start_fit(X, y)
        y, options = self._check_classes(y)
        C = parameters.number("C", self.C)
        self._fit(X, y, C, self.gamma, sample_weight=sample_weight, **options)
        return self
