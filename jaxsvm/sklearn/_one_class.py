"""`OneClassSVM`."""

from typing import Self

import numpy as np
from sklearn.base import OutlierMixin

from jaxsvm import fit_one_class
from jaxsvm._backend.arrays import ArrayLike
from jaxsvm._models.model import Model
from jaxsvm.sklearn._base import has_parameters
from jaxsvm.sklearn._kernel import CacheParameters, KernelSVM
from jaxsvm.sklearn._parameters import number


@has_parameters
class OneClassSVM(OutlierMixin, KernelSVM, CacheParameters):
    """An outlier detector, with the parameters and attributes of `sklearn.svm.OneClassSVM`.

    At most a share `nu` of the rows lie outside the boundary, and at least that share are support
    vectors. The other parameters, and `model_`, are those of `SVC`.
    """

    nu: float = 0.5

    def fit(self, X: ArrayLike, y: ArrayLike = None, sample_weight: ArrayLike = None) -> Self:
        """Fit rows (n, d), or a precomputed kernel (n, n). `y` is ignored."""
        X, nu = self._start_fit(X), number("nu", self.nu)
        self._fit(fit_one_class, X, self.gamma, nu=nu, sample_weight=sample_weight)
        self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """f(x), (n,), which is negative for an outlier."""
        return self._score(X, Model.decision_function).astype(float)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """f(x) without the intercept, (n,)."""
        return self.decision_function(X) + self.offset_

    def predict(self, X: ArrayLike) -> np.ndarray:
        """-1 for an outlier and 1 for any other row, (n,)."""
        return np.where(self.decision_function(X) < 0, -1, 1)
