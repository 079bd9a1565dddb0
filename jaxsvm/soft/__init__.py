"""Smooth counterparts of the exact metrics, and ranking losses, for training by gradient.

Each metric has the exact one's name and arguments, takes scores where that takes labels, and
tends to it as `temperature` falls. With `straight_through=True` it gives the exact value and the
smooth gradient.
"""

from jaxsvm.soft._classification import (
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
from jaxsvm.soft._losses import area_under_min, pairwise_hinge, pairwise_squared_hinge
from jaxsvm.soft._multilabel import (
    hamming_loss,
    multilabel_accuracy,
    multilabel_f_score,
    multilabel_jaccard,
    multilabel_precision,
    multilabel_recall,
)
from jaxsvm.soft._ranking import (
    multilabel_pr_auc,
    multilabel_roc_auc,
    one_vs_rest_auc,
    partial_auc,
    pr_auc,
    roc_auc,
    spearman,
)
from jaxsvm.soft._registry import counterpart

__all__ = [
    "accuracy",
    "area_under_min",
    "balanced_accuracy",
    "confusion_matrix",
    "counterpart",
    "f_score",
    "false_positive_rate",
    "hamming_loss",
    "mcc",
    "multilabel_accuracy",
    "multilabel_f_score",
    "multilabel_jaccard",
    "multilabel_pr_auc",
    "multilabel_precision",
    "multilabel_recall",
    "multilabel_roc_auc",
    "one_vs_rest_auc",
    "pairwise_hinge",
    "pairwise_squared_hinge",
    "partial_auc",
    "pr_auc",
    "precision",
    "recall",
    "roc_auc",
    "sensitivity",
    "spearman",
    "specificity",
    "true_positive_rate",
]
