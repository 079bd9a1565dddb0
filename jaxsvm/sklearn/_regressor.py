"""`SVR`."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import assert_all_finite, column_or_1d

from jaxsvm._backend.arrays import ArrayLike
from jaxsvm._inputs.checks import as_numbers
from jaxsvm._models.model import Model
from jaxsvm.sklearn._base import BaseSVM
from jaxsvm.sklearn._parameters import number


class SVR(RegressorMixin, BaseSVM):
    """A support vector regressor, with the parameters and attributes of `sklearn.svm.SVR`.

    `tol` is the relative duality gap that counts as converged, and `max_iter` counts this solver's
    steps. `shrinking` and `cache_size` have no effect. `model_` is the fitted `jaxsvm.Model`.
    """

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool | int = False,
        max_iter: int = -1,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Fit rows (n, d), or a precomputed kernel (n, n), to targets (n,)."""
        X = self._start_fit(X, y)
        if not (type(y) is np.ndarray and y.ndim == 1 and y.size):
            y = column_or_1d(y, warn=True)
        y = np.asarray(as_numbers("y", y), float)
        if not np.isfinite(y).all():
            assert_all_finite(y, input_name="y")
        self._fit(
            X,
            y,
            number("C", self.C),
            self.gamma,
            loss="epsilon_insensitive",
            epsilon=number("epsilon", self.epsilon),
            sample_weight=sample_weight,
        )
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """f(x), (n,)."""
        return self._score(X, Model.predict).astype(float)
