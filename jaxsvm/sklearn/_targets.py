"""Labels, targets and their weights, checked as scikit-learn checks them."""

from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from jaxsvm._inputs.checks import as_labels, as_numbers, choose, list_values
from jaxsvm._inputs.labels import distinct_labels, positions


def _as_column(estimator: Any, y: Any) -> np.ndarray:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None"
        )
    plain = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biufU"
    return y if plain else column_or_1d(y, warn=True)


def check_targets(estimator: Any, y: Any) -> np.ndarray:
    """A regressor's y, as finite floats (n,)."""
    y = np.asarray(as_numbers("y", _as_column(estimator, y)), float)
    if not np.isfinite(y).all():
        assert_all_finite(y, input_name="y")
    return y


def check_labels(estimator: Any, y: Any) -> dict[str, Any]:
    """Set a classifier's `classes_`. Returns the core's keywords `y` and `classes`."""
    y = _as_column(estimator, y)
    discrete = y.dtype.kind in "biuU"
    if not discrete:
        assert_all_finite(y, input_name="y")
    labels = as_labels("y", y)
    classes = distinct_labels(labels)
    if not discrete:
        # The distinct labels tell the type far sooner. Once each, they would draw a warning.
        check_classification_targets(classes.astype(y.dtype).repeat(2))
    if classes.size < 2:
        raise ValueError(f"y has one class ({list_values(classes)}): a fit needs two")
    estimator.classes_ = classes.astype(y.dtype)
    return {"y": labels, "classes": classes}


def balanced_weights(classes: np.ndarray, y: np.ndarray, sample_weight: Any) -> np.ndarray:
    """The factors that give the same total to each class that has any weight."""
    totals = np.bincount(positions(classes, y)[0], sample_weight)
    return np.divide(totals[totals > 0].mean(), totals, np.zeros(classes.size), where=totals > 0)


def class_weights(class_weight: Any, classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each class's weight. As in `sklearn.svm.SVC`, "balanced" counts rows, not their weights."""
    if isinstance(class_weight, dict):
        return compute_class_weight(class_weight, classes=classes, y=classes)
    choose("class_weight, if it is no dict,", class_weight, (None, "balanced"))
    return np.ones(classes.size) if class_weight is None else balanced_weights(classes, y, None)


def refuse_weightless(sample_weight: Any, labels: Any) -> None:
    """Raise scikit-learn's own error, which its users know, if too few rows have any weight."""
    if sample_weight is None:
        return
    weight = np.asarray(as_numbers("sample_weight", sample_weight))
    if weight.ndim != 1 or np.isnan(weight).any():
        return
    if not (weight > 0).any():
        cause = "all samples have zero or negative weights."
    elif np.shape(labels) == weight.shape and np.unique(labels[weight > 0]).size == 1:
        cause = "all samples with positive weights belong to the same class."
    else:
        return
    raise ValueError(f"Invalid input - {cause} Check sample_weight") from None
