"""Fill a table's empty cells with medians. An empty text is simply a category of its own."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxsvm._data.sparse_input import is_sparse
from jaxsvm.cli._readers.encoding import Columns, Encoding, Table


def learn_fills(table: Table, rows: Any = slice(None), *, every: bool = False) -> Encoding:
    """The encoding, with the median of some rows for each column with gaps, or for `every` one."""
    X, encoding = table.X, table.encoding
    if not (isinstance(encoding, Columns) and encoding.impute):
        return encoding
    features = []
    for feature, start in zip(encoding.features, encoding.starts(), strict=True):
        if feature.categories is None:
            column = X[:, [start]].toarray()[:, 0] if is_sparse(X) else X[:, start]
            if every or np.isnan(column).any():
                known = column[rows][~np.isnan(column[rows])]
                feature = replace(feature, fill=float(np.median(known)) if known.size else 0.0)
        features.append(feature)
    return replace(encoding, features=features)


def filled(table: Table, encoding: Encoding) -> Any:
    """X, with an encoding's values in the empty cells."""
    if not (table.empty and isinstance(encoding, Columns)):
        return table.X
    X, fills = table.X, np.zeros(encoding.width)
    fills[encoding.starts()] = [feature.fill or 0 for feature in encoding.features]
    if not is_sparse(X):
        return np.where(np.isnan(X), fills, X)
    X = X.copy()
    X.data = np.where(np.isnan(X.data), fills[X.indices], X.data)
    return X
