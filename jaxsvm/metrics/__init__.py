"""Exact metrics as pure JAX functions.

The truth comes first, the last axis holds the rows, and leading axes broadcast. A weight of zero
removes a row. An undefined value is NaN.

Rows that may each have several labels are held as a table (rows, labels), and are scored by the
`multilabel_` functions and `hamming_loss`.
"""

from jaxsvm.metrics._calibration import CalibrationCurve, calibration_curve, calibration_error
from jaxsvm.metrics._classification import (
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
from jaxsvm.metrics._curves import (
    OperatingPoint,
    PrCurve,
    RocCurve,
    best_f_threshold,
    least_cost_threshold,
    pr_curve,
    roc_curve,
    threshold_at_fpr,
    threshold_at_precision,
)
from jaxsvm.metrics._inference import (
    Comparison,
    Interval,
    corrected_t_test,
    delong_interval,
    delong_test,
)
from jaxsvm.metrics._multilabel import (
    hamming_loss,
    multilabel_accuracy,
    multilabel_confusion_matrix,
    multilabel_f_score,
    multilabel_jaccard,
    multilabel_pr_auc,
    multilabel_precision,
    multilabel_recall,
    multilabel_roc_auc,
)
from jaxsvm.metrics._probability import brier_score, log_loss
from jaxsvm.metrics._ranking import (
    equal_error_rate,
    one_vs_rest_auc,
    one_vs_rest_pr_auc,
    partial_auc,
    pr_auc,
    roc_auc,
)
from jaxsvm.metrics._registry import Metric
from jaxsvm.metrics._regression import mae, mse, pearson, r2, rae, rmse, spearman
from jaxsvm.metrics._resampling import Bootstrap, bootstrap
from jaxsvm.metrics._streaming.auc import AucState, Bounded
from jaxsvm.metrics._streaming.confusion import ConfusionState
from jaxsvm.metrics._streaming.regression import RegressionState
from jaxsvm.metrics._streaming.totals import merge_across, merge_all

__all__ = [
    "AucState",
    "Bootstrap",
    "Bounded",
    "CalibrationCurve",
    "Comparison",
    "ConfusionState",
    "Interval",
    "Metric",
    "OperatingPoint",
    "PrCurve",
    "RegressionState",
    "RocCurve",
    "accuracy",
    "balanced_accuracy",
    "best_f_threshold",
    "bootstrap",
    "brier_score",
    "calibration_curve",
    "calibration_error",
    "cohen_kappa",
    "confusion_matrix",
    "corrected_t_test",
    "delong_interval",
    "delong_test",
    "equal_error_rate",
    "f_score",
    "false_positive_rate",
    "hamming_loss",
    "least_cost_threshold",
    "log_loss",
    "mae",
    "mcc",
    "merge_across",
    "merge_all",
    "mse",
    "multilabel_accuracy",
    "multilabel_confusion_matrix",
    "multilabel_f_score",
    "multilabel_jaccard",
    "multilabel_pr_auc",
    "multilabel_precision",
    "multilabel_recall",
    "multilabel_roc_auc",
    "one_vs_rest_auc",
    "one_vs_rest_pr_auc",
    "partial_auc",
    "pearson",
    "pr_auc",
    "pr_curve",
    "precision",
    "r2",
    "rae",
    "recall",
    "rmse",
    "roc_auc",
    "roc_curve",
    "sensitivity",
    "spearman",
    "specificity",
    "threshold_at_fpr",
    "threshold_at_precision",
    "top_k_accuracy",
    "true_positive_rate",
]
