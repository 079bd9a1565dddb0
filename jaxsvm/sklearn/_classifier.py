"""`SVC` and `NuSVC`, and what `SVCCV` shares with them."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jaxsvm import fit
from jaxsvm._backend.arrays import ArrayLike
from jaxsvm._inputs.checks import choose
from jaxsvm._models.model import Model, to_class_index
from jaxsvm.sklearn import _parameters as parameters
from jaxsvm.sklearn._base import has_parameters
from jaxsvm.sklearn._kernel import CacheParameters, KernelSVM
from jaxsvm.sklearn._targets import check_labels, class_weights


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


@has_parameters
class BaseSVC(ClassifierMixin, KernelSVM):
    """Classes, their weights, and prediction by LIBSVM's rules."""

    probability: bool = False
    class_weight: Any = None
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Any = None

    def _check_classes(self, y: Any, *, weighted: bool = True) -> dict[str, Any]:
        """Set `classes_` and `class_weight_`. Returns the keywords of the fit, `y` among them."""
        choose("decision_function_shape", self.decision_function_shape, ("ovr", "ovo"))
        parameters.flag("break_ties", self.break_ties)
        options = check_labels(self, y)
        classes = options["classes"]
        self.class_weight_ = class_weights(self.class_weight, classes, options["y"])
        if weighted and self.class_weight is not None:
            options["class_weight"] = dict(zip(classes, self.class_weight_, strict=True))
        if is_calibrated(self):
            seed = check_random_state(self.random_state).randint(np.iinfo(np.int32).max)
            options |= {"probability": True, "key": seed}
        return options

    def _class_index(self, decision: np.ndarray) -> np.ndarray:
        """The class that uncalibrated scores choose."""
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
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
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


@has_parameters
class SVC(BaseSVC, CacheParameters):
    """A support vector classifier, with the parameters and attributes of `sklearn.svm.SVC`.

    `tol` is the relative duality gap that counts as converged, and `max_iter` counts this solver's
    steps. `shrinking` and `cache_size` have no effect. `model_` is the fitted `jaxsvm.Model`.
    """

    C: float = 1.0

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Fit rows (n, d), or a precomputed kernel (n, n), to labels (n,)."""
        X, options = self._start_fit(X), self._check_classes(y)
        C = parameters.number("C", self.C)
        return self._fit(fit, X, self.gamma, C=C, sample_weight=sample_weight, **options)


@has_parameters
class NuSVC(BaseSVC, CacheParameters):
    """`SVC` with `nu` in place of C, like `sklearn.svm.NuSVC`.

    At most a share `nu` of the rows lie inside the margin, and at least that share are support
    vectors. As in scikit-learn, `class_weight` does not change the fit, but `sample_weight` does.
    """

    nu: float = 0.5

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Fit rows (n, d), or a precomputed kernel (n, n), to labels (n,)."""
        X, options = self._start_fit(X), self._check_classes(y, weighted=False)
        nu = parameters.number("nu", self.nu)
        return self._fit(fit, X, self.gamma, nu=nu, sample_weight=sample_weight, **options)
