"""Estimators with scikit-learn's parameters, attributes and conventions."""

from jaxsvm.extras import import_extra

import_extra("sklearn", "sklearn")

from jaxsvm.sklearn.classifier import SVC  # noqa: E402
from jaxsvm.sklearn.regressor import SVR  # noqa: E402
from jaxsvm.sklearn.search import SVCCV  # noqa: E402

__all__ = ["SVC", "SVCCV", "SVR"]
