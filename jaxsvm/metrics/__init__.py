"""Exact metrics as pure JAX functions.

The truth comes first, the last axis holds the rows, and leading axes broadcast. A weight of zero
removes a row. An undefined value is NaN.
"""

from jaxsvm.metrics.classification import (
    accuracy,
    balanced_accuracy,
    confusion_matrix,
    f_score,
    false_positive_rate,
    mcc,
    precision,
    recall,
    sensitivity,
    specificity,
    true_positive_rate,
)
from jaxsvm.metrics.ranking import one_vs_rest_auc, partial_auc, pr_auc, roc_auc
from jaxsvm.metrics.registry import Metric

__all__ = [
    "Metric",
    "accuracy",
    "balanced_accuracy",
    "confusion_matrix",
    "f_score",
    "false_positive_rate",
    "mcc",
    "one_vs_rest_auc",
    "partial_auc",
    "pr_auc",
    "precision",
    "recall",
    "roc_auc",
    "sensitivity",
    "specificity",
    "true_positive_rate",
]
