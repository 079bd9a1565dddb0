"""`SVR` and `NuSVR`."""

from typing import ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin

from jaxsvm import fit
from jaxsvm._backend.arrays import ArrayLike
from jaxsvm._models.model import Model
from jaxsvm.sklearn._base import has_parameters
from jaxsvm.sklearn._kernel import CacheParameters, KernelSVM
from jaxsvm.sklearn._parameters import numbers
from jaxsvm.sklearn._targets import check_targets


@has_parameters
class BaseSVR(RegressorMixin, KernelSVM, CacheParameters):
    """A regressor, whose subclasses differ in what sets the width of the tube."""

    C: float = 1.0
    _tube_parameter: ClassVar[str]

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Fit rows (n, d), or a precomputed kernel (n, n), to targets (n,)."""
        return self._fit(
            fit,
            self._start_fit(X),
            self.gamma,
            y=check_targets(self, y),
            loss="epsilon_insensitive",
            sample_weight=sample_weight,
            **numbers(self, "C", self._tube_parameter),
        )

    def predict(self, X: ArrayLike) -> np.ndarray:
        """f(x), (n,)."""
        return self._score(X, Model.predict).astype(float)


@has_parameters
class SVR(BaseSVR):
    """A support vector regressor, with the parameters and attributes of `sklearn.svm.SVR`.

    `tol` is the relative duality gap that counts as converged, and `max_iter` counts this solver's
    steps. `shrinking` and `cache_size` have no effect. `model_` is the fitted `jaxsvm.Model`.
    """

    epsilon: float = 0.1
    _tube_parameter = "epsilon"


@has_parameters
class NuSVR(BaseSVR):
    """`SVR` with `nu` in place of epsilon, like `sklearn.svm.NuSVR`.

    At most a share `nu` of the rows lie outside the tube, and at least that share are support
    vectors. `model_.epsilon` is half the width that this gives the tube.
    """

    nu: float = 0.5
    _tube_parameter = "nu"
