"""What all the estimators share: checking the data, calling the core, and pickling."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar, dataclass_transform

import numpy as np
import scipy.sparse
from sklearn import exceptions, get_config
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import validate_data

from jaxsvm._data.sparse_input import is_sparse
from jaxsvm._inputs.checks import warn_caller
from jaxsvm._models.model import Model
from jaxsvm._models.storage import from_bytes, to_bytes
from jaxsvm._problem import status
from jaxsvm._problem.status import FitInfo, Status, has_model, warn_unless_converged
from jaxsvm.sklearn import _parameters as parameters
from jaxsvm.sklearn._precision import (
    FINEST_FLOAT32_TOL,
    in_float64,
    is_small,
    lacks_digits,
    safely_held,
    with_enough_digits,
)
from jaxsvm.sklearn._targets import refuse_weightless

FLOATS = (np.float64, np.float32)
REMEDIES = status.REMEDIES | {
    Status.STEP_LIMIT: "raise max_iter, or scale X, as with StandardScaler",
    Status.PRECISION_LIMIT: "scale X, as with StandardScaler, or use a smaller C or a larger nu",
    Status.INDEFINITE_KERNEL: (
        "the kernel's matrix is not shown to be positive semidefinite, so the model is a "
        "stationary point, as LIBSVM's would be, and has no proof"
    ),
}
NO_MARGIN = (
    "nu leaves no margin, for at least one pair of classes or from the origin. The best w is then "
    "zero, and its scores are constant: raise nu, or use another kernel."
)
# Programs filter scikit-learn's warning by its words, so this one begins with them.
STOPPED_EARLY = (
    "Solver terminated early (max_iter={}).  Consider pre-processing your data with StandardScaler "
    "or MinMaxScaler. Or raise max_iter: the duality gap is still {:.2g}."
)

T = TypeVar("T")


class ConvergenceWarning(status.ConvergenceWarning, exceptions.ConvergenceWarning):
    """A filter on either library's class catches it."""


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(field,))
def has_parameters(estimator: type[T]) -> type[T]:
    """Give a class the `__init__` that stores its fields, and those of its bases."""
    return dataclass(estimator, kw_only=True, eq=False, repr=False)


def as_csr(values: Any) -> Any:
    """In the sparse class that scikit-learn is set to return."""
    arrays = get_config().get("sparse_interface") == "sparray"
    return (scipy.sparse.csr_array if arrays else scipy.sparse.csr_matrix)(values)


def plane_of(model: Model) -> tuple[Any, np.ndarray]:
    """w as (machines, d), or None for a kernel, and b as (machines,)."""
    bias = model.bias if model.exact_bias is None else np.asarray(model.exact_bias, float).sum()
    intercept = np.array(bias, float, ndmin=1)
    if model.coef is None:
        return None, intercept
    # In float64, so that the two rebuild the scores of rows that lie far from zero.
    coef = np.array(model.coef, float, ndmin=2)
    return coef, intercept - coef @ np.asarray(model.origin, float).sum(axis=0)


class BaseSVM(BaseEstimator):
    """A fitted `Model`, as `model_`, behind scikit-learn's interface."""

    tol: float
    max_iter: int
    verbose: bool | int
    # The attribute that prediction needs, and that a fit sets last.
    _sign_of_fit: ClassVar[str] = "model_"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return self._sign_of_fit in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"model_": to_bytes(state["model_"])} if "model_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Release 0.1 pickled the model itself.
        if isinstance(saved := state.get("model_"), bytes):
            # In a float32 process, a float64 model would be narrowed.
            with in_float64(True):
                state = state | {"model_": safely_held(from_bytes(saved))}
        super().__setstate__(state)

    def _check_rows(self, X: Any, *, fitting: bool) -> Any:
        """X as floats, dense or CSR. Entries that are NaN are looked for only after a failure."""
        # scikit-learn's checks take as long as a small prediction, and these rows pass them all.
        plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype in FLOATS and X.size > 0
        if plain and fitting and len(X) > 1:
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
            return X
        unnamed = not (fitting or hasattr(self, "feature_names_in_"))
        if plain and unnamed and X.shape[1] == getattr(self, "n_features_in_", None):
            return X
        return validate_data(
            self,
            X,
            reset=fitting,
            dtype=FLOATS,
            accept_sparse="csr",
            ensure_all_finite=False,
            ensure_min_samples=1 + fitting,
        )

    def _start_fit(self, X: Any) -> Any:
        """Forget any earlier fit, and check X."""
        for name in ("model_", self._sign_of_fit):
            self.__dict__.pop(name, None)
        return self._check_rows(X, fitting=True)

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
        wide: bool,
        **options: Any,
    ) -> T:
        """A function of the core on checked rows, in float32 unless `wide` or short of digits."""
        tol = parameters.number("tol", self.tol)
        options |= {"tol": tol, "max_steps": parameters.max_steps(self.max_iter)}
        if is_sparse(X) and is_small(X):
            X = X.toarray()

        def attempt(wide: bool) -> T:
            rows = X.astype(float, copy=False) if wide else X
            return function(rows, progress=bool(self.verbose), warn=False, **options)

        def falls_short(outcome: T) -> bool:
            return lacks_digits(info_of(outcome), self.max_iter != type(self).max_iter)

        try:
            return with_enough_digits(attempt, falls_short, wide or tol < FINEST_FLOAT32_TOL)
        except ValueError:
            self._refuse_non_finite(X)
            labels = options["y"] if "classes" in options else None
            refuse_weightless(options["sample_weight"], labels)
            raise

    def _report(self, info: FitInfo, *, by_nu: bool) -> None:
        """Raise for a fit that left no model, and warn of one that did not converge."""
        ending = Status(int(info.status))
        if by_nu and ending is Status.NOT_SEPARABLE:
            # LIBSVM returns a model too, and the other pairs of classes may be sound.
            warn_caller(ConvergenceWarning(NO_MARGIN))
        elif not has_model(info):
            raise ValueError(f"The fit found no model ({ending.label}): {REMEDIES[ending]}")
        elif ending is Status.STEP_LIMIT and self.max_iter > 0:
            warn_caller(ConvergenceWarning(STOPPED_EARLY.format(self.max_iter, float(info.gap))))
        else:
            warn_unless_converged(info, REMEDIES, ConvergenceWarning)

    def _fit_model(
        self, function: Callable[..., Model], X: Any, wide: bool = False, **options: Any
    ) -> Model:
        """One model of checked rows, with a warning unless it converged."""
        wide = wide or is_small(X)
        model = safely_held(self._call_core(function, lambda m: m.machine_info, X, wide, **options))
        self._report(model.info, by_nu="nu" in options)
        names = getattr(self, "feature_names_in_", None)
        return replace(model, feature_names=names if names is None else tuple(names))
