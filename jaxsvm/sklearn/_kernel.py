"""What the estimators with a kernel share: its parameters, and LIBSVM's attributes."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxsvm._data.dataset import as_matrix
from jaxsvm._data.sparse_input import is_sparse
from jaxsvm._models.model import Model
from jaxsvm.sklearn import _parameters as parameters
from jaxsvm.sklearn._base import BaseSVM, as_csr, has_parameters, plane_of
from jaxsvm.sklearn._precision import in_float64, is_extreme


@has_parameters
class CacheParameters:
    """LIBSVM's switches for speed, which are accepted and have no effect."""

    shrinking: bool = True
    cache_size: float = 200


@has_parameters
class KernelSVM(BaseSVM):
    """The interface of scikit-learn's LIBSVM estimators."""

    kernel: Any = "rbf"
    degree: int = 3
    gamma: Any = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    verbose: bool | int = False
    max_iter: int = -1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def _check_rows(self, X: Any, *, fitting: bool) -> Any:
        """A kernel function takes X as it was given."""
        if fitting:
            self._fitted_rows = X if callable(self.kernel) else None
        if self.kernel == "precomputed" and is_sparse(X):
            raise TypeError("Sparse precomputed kernels are not supported: pass X.toarray()")
        return X if callable(self.kernel) else super()._check_rows(X, fitting=fitting)

    def _kernel_rows(self, X: Any) -> Any:
        """What the core takes for X: a kernel function's matrix, or else X itself."""
        if not callable(self.kernel):
            return X
        K = self.kernel(X, self._fitted_rows)
        return as_matrix(K.toarray() if is_sparse(K) else np.asarray(K))

    def _core_kernel(self, gamma: Any) -> Any:
        others = parameters.numbers(self, "coef0", "degree")
        return parameters.make_kernel(self.kernel, gamma=gamma, **others)

    def _fit(self, function: Callable[..., Model], X: Any, gamma: Any, **options: Any) -> Self:
        """Fit checked rows with a function of the core, and set the attributes."""
        gamma = parameters.gamma_value(gamma, X) if parameters.takes_gamma(self.kernel) else 1.0
        kernel, rows = self._core_kernel(gamma), self._kernel_rows(X)
        model = self._fit_model(function, rows, is_extreme(gamma), kernel=kernel, **options)
        self._set_attributes(rows, model, options["y"] if "classes" in options else None)
        self.model_ = model
        return self

    def _set_attributes(self, X: Any, model: Model, labels: Any) -> None:
        # LIBSVM makes a pair's smaller label positive, which scikit-learn undoes for two classes.
        sign = -1.0 if model.multiclass else 1.0
        dual = np.atleast_2d(model.dual_coef)
        support = np.flatnonzero(dual.any(axis=0)).astype(np.int32)
        self.n_support_ = np.array([support.size], np.int32)
        if labels is not None and model.labels is not None:
            own_class = model.labels.encode(labels[support])[0].astype(np.int16)
            support = support[np.argsort(own_class, kind="stable")]
            self.n_support_ = np.bincount(own_class, minlength=len(model.classes)).astype(np.int32)
        self.support_, self.shape_fit_ = support, X.shape
        self.dual_coef_ = sign * dual.take(support, axis=1).astype(float)
        coef, intercept = plane_of(model)
        self._coef, self.intercept_ = None if coef is None else sign * coef, sign * intercept
        if callable(self.kernel) or self.kernel == "precomputed":
            self.support_vectors_ = np.empty((0, 0))
        elif is_sparse(X):
            self.support_vectors_, self.dual_coef_ = as_csr(X[support]), as_csr(self.dual_coef_)
        else:
            self.support_vectors_ = X[support]
        steps = np.array(model.machine_info.steps, np.int32, ndmin=1)
        self.n_iter_ = steps.item() if labels is None else steps
        self.fit_status_ = int(not np.asarray(model.machine_info.converged).all())

    @property
    def coef_(self) -> Any:
        """w, as (1, d), or (pairs, d) for many classes. Only the linear kernel has it."""
        check_is_fitted(self)
        if self._coef is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        if is_sparse(self.dual_coef_):
            return as_csr(self._coef)
        # Prediction would not see a change to it.
        coef = self._coef.view()
        coef.flags.writeable = False
        return coef

    def _score(self, X: Any, score: Callable[[Model, Any], Any]) -> np.ndarray:
        """`score(model, X)` on checked rows, in the precision of the fit."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        X = self._kernel_rows(self._check_rows(X, fitting=False))
        try:
            with in_float64(self.model_.bias.dtype == np.float64):
                return np.asarray(score(self.model_, X))
        except ValueError:
            self._refuse_non_finite(X)
            raise
