"""Some of the columns of X, for NumPy, whose arrays need not keep their shapes."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxsvm._data.dense import DenseFeatures
from jaxsvm._data.scipy_sparse import ScipyFeatures
from jaxsvm._data.through_origin import ThroughOrigin

# Sparse columns become dense, and so can be factored, if their Gram matrix takes this few products.
MOST_GRAM_PRODUCTS = 2**24


def on_columns(features: Any, columns: np.ndarray) -> Any:
    """The features of these columns, which end with that of b."""
    if isinstance(features, ThroughOrigin):
        return ThroughOrigin(on_columns(features.features, columns))
    X = features.X[:, columns]
    sizes = {
        name: getattr(features, name)[:, columns] for name in ("mean_square", "typical_square")
    }
    if isinstance(features, ScipyFeatures) and X.shape[0] * columns.size**2 <= MOST_GRAM_PRODUCTS:
        return DenseFeatures(X.toarray().astype(features.mean_square.dtype), **sizes)
    return replace(features, X=X, **sizes)
