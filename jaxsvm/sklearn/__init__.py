"""Estimators with scikit-learn's parameters, attributes and conventions."""

from jaxsvm._inputs.extras import import_extra

import_extra("sklearn", "sklearn")

from jaxsvm.sklearn._classifier import SVC  # noqa: E402
from jaxsvm.sklearn._regressor import SVR  # noqa: E402
from jaxsvm.sklearn._search import SVCCV  # noqa: E402

__all__ = ["SVC", "SVCCV", "SVR"]


# Pickles then name these classes where users find them.
SVC.__module__ = SVCCV.__module__ = SVR.__module__ = __name__
