"""`LinearSVC` and `LinearSVR`."""

from dataclasses import field
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from jaxsvm import fit
from jaxsvm._backend.arrays import ArrayLike
from jaxsvm._data.sparse_input import is_sparse
from jaxsvm._inputs.checks import choose
from jaxsvm._models.model import to_class_index
from jaxsvm.sklearn._base import BaseSVM, as_csr, has_parameters, plane_of
from jaxsvm.sklearn._parameters import flag, number
from jaxsvm.sklearn._targets import check_labels, check_targets, class_weights


@has_parameters
class LinearSVM(BaseSVM):
    """The interface of scikit-learn's LIBLINEAR estimators.

    They predict from `coef_` and `intercept_`, which users may change, or set without a fit.
    """

    C: float = 1.0
    tol: float = 1e-4
    fit_intercept: bool = True
    intercept_scaling: float = 1
    dual: bool | str = "auto"
    verbose: bool | int = 0
    random_state: Any = None
    max_iter: int = 1000
    _sign_of_fit = "coef_"

    def _fit(self, X: Any, **options: Any) -> Self:
        """Fit checked rows, and set the attributes."""
        if not (isinstance(self.dual, str) and self.dual == "auto"):
            flag("dual, if it is not 'auto',", self.dual)
        if not number("intercept_scaling", self.intercept_scaling) > 0:
            raise ValueError(f"intercept_scaling must be positive, not {self.intercept_scaling}")
        options["fit_intercept"] = flag("fit_intercept", self.fit_intercept)
        self.model_ = self._fit_model(fit, X, C=number("C", self.C), **options)
        self.n_iter_ = int(np.max(np.asarray(self.model_.machine_info.steps)))
        coef, intercept = plane_of(self.model_)
        self.intercept_ = intercept if self.fit_intercept else 0.0
        self.coef_ = coef if "classes" in options else coef[0]
        return self

    def _score(self, X: Any) -> np.ndarray:
        """f(x), as (n,), or (n, classes) for many classes."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        X = self._check_rows(X, fitting=False)
        self._refuse_non_finite(X)
        scores = X @ self.coef_.T
        scores = (scores.toarray() if is_sparse(scores) else scores) + self.intercept_
        return scores[:, 0] if scores.shape[1:] == (1,) else scores


@has_parameters
class LinearSVC(ClassifierMixin, LinearSVM):
    """A linear classifier, with the parameters and attributes of `sklearn.svm.LinearSVC`.

    The intercept is never penalised, so `intercept_scaling` has no effect. Nor have `dual` and
    `random_state`. `tol` is the relative duality gap that counts as converged, and `max_iter`
    counts this solver's steps. `model_` is the fitted `jaxsvm.Model`.
    """

    penalty: str = field(default="l2", kw_only=False)
    loss: str = field(default="squared_hinge", kw_only=False)
    multi_class: str = "ovr"
    class_weight: Any = None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Fit rows (n, d) to labels (n,)."""
        X, options = self._start_fit(X), check_labels(self, y)
        choose("penalty", self.penalty, ("l1", "l2"))
        choose("loss", self.loss, ("hinge", "squared_hinge"))
        choose("multi_class", self.multi_class, ("ovr", "crammer_singer"))
        if self.multi_class == "ovr":
            options |= {"multiclass": "one_vs_rest", "loss": self.loss, "penalty": self.penalty}
            # LIBLINEAR applies a class's weight only in that class's own machine.
            options["weigh_rest"] = False
        else:
            # As in scikit-learn, it has a loss and a penalty of its own.
            options["multiclass"] = "crammer_singer"
        # Here scikit-learn's "balanced" counts sample weights, as the core's does.
        options["class_weight"] = self.class_weight
        if isinstance(self.class_weight, dict):
            classes = options["classes"]
            weights = class_weights(self.class_weight, classes, options["y"])
            options["class_weight"] = dict(zip(classes, weights, strict=True))
        return self._fit(X, sample_weight=sample_weight, **options)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """f(x), as (n,), or (n, classes) for many classes."""
        return self._score(X)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Each row's label."""
        scores = self.decision_function(X)
        return self.classes_.take(to_class_index(scores, scores.ndim > 1))

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix, which is smaller after an L1 penalty."""
        check_is_fitted(self)
        self.coef_ = as_csr(self.coef_)
        return self

    def densify(self) -> Self:
        """Undo `sparsify`."""
        check_is_fitted(self)
        if is_sparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self


@has_parameters
class LinearSVR(RegressorMixin, LinearSVM):
    """A linear regressor, with the parameters and attributes of `sklearn.svm.LinearSVR`.

    It differs from its namesake as `LinearSVC` does: above all, the intercept is never penalised.
    """

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"
    intercept_scaling: float = 1.0

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Fit rows (n, d) to targets (n,)."""
        X, y = self._start_fit(X), check_targets(self, y)
        choose("loss", self.loss, ("epsilon_insensitive", "squared_epsilon_insensitive"))
        epsilon = number("epsilon", self.epsilon)
        return self._fit(X, y=y, loss=self.loss, epsilon=epsilon, sample_weight=sample_weight)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """f(x), (n,)."""
        return self._score(X)
