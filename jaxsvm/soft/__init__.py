"""Smooth counterparts of the exact metrics, and ranking losses, for training by gradient.

Each metric has the exact one's name and arguments, takes scores where that takes labels, and
tends to it as `temperature` falls. With `straight_through=True` it gives the exact value and the
smooth gradient.
"""

from jaxsvm.soft._classification import (
    accuracy,
    balanced_accuracy,
    cohen_kappa,
    confusion_matrix,
    f_score,
    false_positive_rate,
    mcc,
    precision,
    recall,
    sensitivity,
    specificity,
    top_k_accuracy,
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
    equal_error_rate,
    multilabel_pr_auc,
    multilabel_roc_auc,
    one_vs_rest_auc,
    one_vs_rest_pr_auc,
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
    "cohen_kappa",
    "confusion_matrix",
    "counterpart",
    "equal_error_rate",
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
    "one_vs_rest_pr_auc",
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
    "top_k_accuracy",
    "true_positive_rate",
]
