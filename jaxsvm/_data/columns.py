"""Some of the columns of X, for NumPy, whose arrays need not keep their shapes."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxsvm._data.dense import DenseFeatures
from jaxsvm._data.stacked import Stacked
from jaxsvm._data.through_origin import ThroughOrigin

# Sparse columns become dense, and so can be factored, if their Gram matrix takes this few products.
MOST_GRAM_PRODUCTS = 2**24
# A sparse column's size is its mean square on the rows that count, plus this share of that on all.
OTHER_ROWS = 0.1


def is_stacked(features: Any) -> bool:
    """Whether the lanes have matrices of their own, which are read only through products."""
    return isinstance(
        features.features if isinstance(features, ThroughOrigin) else features, Stacked
    )


def on_columns(features: Any, columns: Any, weight: Any) -> Any:
    """The features of these columns, which end with that of b, for rows of this `weight`."""
    if isinstance(features, ThroughOrigin):
        return ThroughOrigin(on_columns(features.features, columns, weight))
    X, square = features.X[:, columns], features.mean_square[:, columns]
    if isinstance(features, DenseFeatures):
        return DenseFeatures(X, square, features.typical_square[:, columns])
    if X.shape[0] * columns.size**2 <= MOST_GRAM_PRODUCTS:
        return DenseFeatures(X.toarray().astype(square.dtype), square, square)
    shares = weight / np.maximum(weight.sum(axis=1, keepdims=True), 1)
    square = (shares @ X.power(2) + OTHER_ROWS * square).astype(square.dtype)
    return replace(features, X=X, mean_square=square, typical_square=square)
