"""What the estimators share: checking X, calling the core, and LIBSVM's attributes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import scipy.sparse
from sklearn import exceptions, get_config
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsvm import fit
from jaxsvm._data.sparse_input import is_sparse
from jaxsvm._models.model import Model
from jaxsvm._models.storage import from_bytes, to_bytes
from jaxsvm._problem import status
from jaxsvm._problem.status import FitInfo, Status, has_model, warn_unless_converged
from jaxsvm.sklearn import _parameters as parameters
from jaxsvm.sklearn._precision import in_float64, lacks_digits, needs_float64, with_enough_digits

FLOATS = (np.float64, np.float32)
REMEDIES = status.REMEDIES | {
    Status.STEP_LIMIT: "raise max_iter, or scale X, as with StandardScaler",
    Status.PRECISION_LIMIT: "scale X, as with StandardScaler, or use a smaller C",
    Status.INDEFINITE_KERNEL: (
        "the kernel's matrix is not shown to be positive semidefinite, so the model is a "
        "stationary point, as LIBSVM's would be, and has no proof"
    ),
}

T = TypeVar("T")


class ConvergenceWarning(status.ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter on either library's class catches it."""


def _as_csr(values: Any) -> Any:
    """In the sparse class that scikit-learn is set to return."""
    arrays = get_config().get("sparse_interface") == "sparray"
    return (scipy.sparse.csr_array if arrays else scipy.sparse.csr_matrix)(values)


class BaseSVM(BaseEstimator):
    """A fitted `Model`, as `model_`, behind the interface of scikit-learn's LIBSVM estimators."""

    kernel: Any
    degree: int
    gamma: Any
    coef0: float
    tol: float
    max_iter: int
    verbose: bool | int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"model_": to_bytes(self.model_)} if "model_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Release 0.1 pickled the model itself.
        if isinstance(saved := state.get("model_"), bytes):
            # In a float32 process, a float64 model would be narrowed.
            with in_float64(True):
                state = state | {"model_": from_bytes(saved)}
        super().__setstate__(state)

    def _check_rows(self, X: Any, *, fitting: bool) -> Any:
        """X as floats, or as given for a kernel function. The core finds entries that are NaN."""
        if callable(self.kernel):
            return X
        # scikit-learn's checks take as long as a small prediction, and these rows pass them all.
        plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype in FLOATS and X.size > 0
        if plain and fitting and len(X) > 1:
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
            return X
        named = hasattr(self, "feature_names_in_")
        if plain and not (fitting or named) and X.shape[1] == self.n_features_in_:
            return X
        return validate_data(
            self,
            X,
            reset=fitting,
            dtype=FLOATS,
            accept_sparse=self.kernel != "precomputed" and "csr",
            ensure_all_finite=False,
            ensure_min_samples=1 + fitting,
        )

    def _start_fit(self, X: Any, y: Any) -> Any:
        """Forget any earlier fit, and check X."""
        self.__dict__.pop("model_", None)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        return self._check_rows(X, fitting=True)

    def _kernel_rows(self, X: Any) -> Any:
        """What the core takes for X: a kernel function's matrix, or else X itself."""
        if not callable(self.kernel):
            return X
        K = self.kernel(X, self._fitted_rows)
        return K.toarray() if is_sparse(K) else np.asarray(K)

    def _refuse_non_finite(self, X: Any) -> None:
        """Raise scikit-learn's own error, which its users know, if X has NaN or infinity."""
        try:
            assert_all_finite(X, input_name="X", estimator_name=type(self).__name__)
        except ValueError as error:
            raise error from None

    def _call_core(
        self,
        function: Callable[..., T],
        info_of: Callable[[T], FitInfo],
        X: Any,
        *given: Any,
        gamma: Any,
        **options: Any,
    ) -> T:
        """`fit` or `grid_search` on checked rows, in float32 unless that is too coarse."""
        self._fitted_rows = X if callable(self.kernel) else None
        coef0, degree, tol = (
            parameters.number(name, getattr(self, name)) for name in ("coef0", "degree", "tol")
        )
        kernel = parameters.make_kernel(self.kernel, gamma=gamma, coef0=coef0, degree=degree)
        options |= {"kernel": kernel, "tol": tol, "max_steps": parameters.max_steps(self.max_iter)}
        X = self._kernel_rows(X)

        def attempt(wide: bool) -> T:
            rows = X.astype(float, copy=False) if wide else X
            return function(rows, *given, progress=bool(self.verbose), warn=False, **options)

        def falls_short(outcome: T) -> bool:
            return lacks_digits(info_of(outcome), self.max_iter != -1)

        try:
            return with_enough_digits(attempt, falls_short, needs_float64(tol, gamma))
        except ValueError:
            self._refuse_non_finite(X)
            raise

    def _fit(self, X: Any, y: Any, C: Any, gamma: Any, **options: Any) -> None:
        """Fit checked rows, and set the attributes."""
        gamma = parameters.gamma_value(gamma, X) if parameters.takes_gamma(self.kernel) else 1.0
        model = self._call_core(fit, lambda m: m.machine_info, X, y, C, gamma=gamma, **options)
        if not has_model(info := model.info):
            ending = Status(int(info.status))
            raise ValueError(f"The fit found no model ({ending.label}): {REMEDIES[ending]}")
        names = getattr(self, "feature_names_in_", None)
        self._set_attributes(
            X, y, replace(model, feature_names=names if names is None else tuple(names))
        )
        warn_unless_converged(info, REMEDIES, ConvergenceWarning)

    def _set_attributes(self, X: Any, y: Any, model: Model) -> None:
        # LIBSVM makes a pair's smaller label positive, which scikit-learn undoes for two classes.
        sign = -1.0 if model.multiclass else 1.0
        dual = np.atleast_2d(model.dual_coef)
        support = np.flatnonzero(dual.any(axis=0)).astype(np.int32)
        self.n_support_ = np.array([support.size], np.int32)
        if model.labels is not None:
            own_class = model.labels.encode(y[support])[0].astype(np.int16)
            support = support[np.argsort(own_class, kind="stable")]
            self.n_support_ = np.bincount(own_class, minlength=len(model.classes)).astype(np.int32)
        self.support_ = support
        self.shape_fit_ = (len(y),) * 2 if callable(self.kernel) else X.shape
        self.dual_coef_ = sign * dual.take(support, axis=1).astype(float)
        bias = model.bias if model.exact_bias is None else np.asarray(model.exact_bias, float).sum()
        self.intercept_ = sign * np.array(bias, float, ndmin=1)
        self._coef = None
        if model.coef is not None:
            self._coef = sign * np.array(model.coef, float, ndmin=2)
            # In float64, so that the two rebuild the scores of rows that lie far from zero.
            self.intercept_ -= self._coef @ np.asarray(model.origin, float).sum(axis=0)
        if callable(self.kernel) or self.kernel == "precomputed":
            self.support_vectors_ = np.empty((0, 0))
        elif is_sparse(X):
            self.support_vectors_, self.dual_coef_ = _as_csr(X[support]), _as_csr(self.dual_coef_)
        else:
            self.support_vectors_ = X[support]
        steps = np.array(model.machine_info.steps, np.int32, ndmin=1)
        self.n_iter_ = steps.item() if model.labels is None else steps
        self.fit_status_ = int(not np.asarray(model.machine_info.converged).all())
        self.model_ = model

    @property
    def coef_(self) -> Any:
        """w for each pair of classes, (pairs, d). Only the linear kernel has it."""
        check_is_fitted(self)
        if self._coef is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        if is_sparse(self.dual_coef_):
            return _as_csr(self._coef)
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
