"""Estimators with scikit-learn's parameters, attributes and conventions."""

from jaxsvm._inputs.extras import import_extra

import_extra("sklearn", "sklearn")

from jaxsvm.sklearn._classifier import SVC, NuSVC  # noqa: E402
from jaxsvm.sklearn._linear import LinearSVC, LinearSVR  # noqa: E402
from jaxsvm.sklearn._one_class import OneClassSVM  # noqa: E402
from jaxsvm.sklearn._regressor import SVR, NuSVR  # noqa: E402
from jaxsvm.sklearn._search import SVCCV  # noqa: E402

__all__ = ["SVC", "SVCCV", "SVR", "LinearSVC", "LinearSVR", "NuSVC", "NuSVR", "OneClassSVM"]

# Pickles then name these classes where users find them.
for _name in __all__:
    globals()[_name].__module__ = __name__
