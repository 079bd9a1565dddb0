"""Metrics by name: what each takes, and which way is better."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

from jaxsvm.metrics import _calibration as calibration
from jaxsvm.metrics import _classification as classification
from jaxsvm.metrics import _multilabel as multilabel
from jaxsvm.metrics import _probability as probability
from jaxsvm.metrics import _ranking as ranking
from jaxsvm.metrics import _regression as regression


class Metric(NamedTuple):
    """A function `(y, prediction, sample_weight=None)`, and how to use it.

    Attributes:
        function: The metric.
        takes: Its prediction: "scores", "labels", "probabilities" or "values". In the
            cross-validation of an SVM it may also take a whole `jaxsvm.Fold`, as "fold".
        lower_is_better: Whether a search minimises it.
    """

    function: Callable[..., Any]
    takes: Literal["scores", "labels", "probabilities", "values", "fold"] = "scores"
    lower_is_better: bool = False


MetricLike = str | Metric | Callable[..., Any]
Metrics = MetricLike | Iterable[MetricLike] | Mapping[str, MetricLike]

BY_NAME: dict[str, Metric] = {
    "accuracy": Metric(classification.accuracy, "labels"),
    "balanced_accuracy": Metric(classification.balanced_accuracy, "labels"),
    "precision": Metric(classification.precision, "labels"),
    "recall": Metric(classification.recall, "labels"),
    "true_positive_rate": Metric(classification.true_positive_rate, "labels"),
    "sensitivity": Metric(classification.sensitivity, "labels"),
    "specificity": Metric(classification.specificity, "labels"),
    "false_positive_rate": Metric(classification.false_positive_rate, "labels", True),
    "f_score": Metric(classification.f_score, "labels"),
    "mcc": Metric(classification.mcc, "labels"),
    "cohen_kappa": Metric(classification.cohen_kappa, "labels"),
    "top_k_accuracy": Metric(classification.top_k_accuracy),
    "roc_auc": Metric(ranking.roc_auc),
    "pr_auc": Metric(ranking.pr_auc),
    "partial_auc": Metric(ranking.partial_auc),
    "one_vs_rest_auc": Metric(ranking.one_vs_rest_auc),
    "one_vs_rest_pr_auc": Metric(ranking.one_vs_rest_pr_auc),
    "equal_error_rate": Metric(ranking.equal_error_rate, "scores", True),
    "log_loss": Metric(probability.log_loss, "probabilities", True),
    "brier_score": Metric(probability.brier_score, "probabilities", True),
    "calibration_error": Metric(calibration.calibration_error, "probabilities", True),
    "mae": Metric(regression.mae, "values", True),
    "mse": Metric(regression.mse, "values", True),
    "rmse": Metric(regression.rmse, "values", True),
    "rae": Metric(regression.rae, "values", True),
    "r2": Metric(regression.r2, "values"),
    "pearson": Metric(regression.pearson, "values"),
    "spearman": Metric(regression.spearman, "values"),
}
# These take y, and what is predicted, as tables (..., rows, labels).
MULTILABEL: dict[str, Metric] = {
    "multilabel_accuracy": Metric(multilabel.multilabel_accuracy, "labels"),
    "hamming_loss": Metric(multilabel.hamming_loss, "labels", True),
    "multilabel_precision": Metric(multilabel.multilabel_precision, "labels"),
    "multilabel_recall": Metric(multilabel.multilabel_recall, "labels"),
    "multilabel_f_score": Metric(multilabel.multilabel_f_score, "labels"),
    "multilabel_jaccard": Metric(multilabel.multilabel_jaccard, "labels"),
    "multilabel_roc_auc": Metric(multilabel.multilabel_roc_auc),
    "multilabel_pr_auc": Metric(multilabel.multilabel_pr_auc),
}
BY_NAME |= MULTILABEL

# Other libraries' names, where they are too far from ours to be found by their spelling.
OTHER_NAMES = {
    "f_score": ("f", "f1", "fbeta", "f_measure"),
    "roc_auc": ("auc", "auroc", "roc"),
    "pr_auc": ("ap", "auprc", "average_precision"),
    "one_vs_rest_auc": ("roc_auc_ovr",),
    "accuracy": ("acc",),
    "mcc": ("matthews_corrcoef",),
    "cohen_kappa": ("kappa",),
    "top_k_accuracy": ("top_k",),
    "equal_error_rate": ("eer",),
    "calibration_error": ("ece",),
    "recall": ("tpr",),
    "false_positive_rate": ("fpr",),
    "log_loss": ("cross_entropy", "nll"),
    "mae": ("mean_absolute_error",),
    "mse": ("mean_squared_error",),
    "rmse": ("root_mean_squared_error",),
    "multilabel_accuracy": ("subset_accuracy", "exact_match"),
    "multilabel_jaccard": ("jaccard",),
    "multilabel_pr_auc": ("map",),
}


def _unknown(name: str) -> str:
    """A message that offers the likeliest spelling."""
    words = re.split(r"[\W_]+", name.lower())
    averages = [word for word in words if word in multilabel.AVERAGES]
    stem = "_".join(word for word in words if word not in ("neg", "score", *averages))
    spellings = {known.removesuffix("_score"): known for known in BY_NAME}
    spellings |= {other: known for known, others in OTHER_NAMES.items() for other in others}
    close = difflib.get_close_matches(stem, spellings, 1, 0.7)
    offer = ""
    if close:
        meant = spellings[close[0]]
        if "samples" in averages and f"multilabel_{meant}" in MULTILABEL:
            meant = f"multilabel_{meant}"
        bound = averages and f"functools.partial(metrics.{meant}, average={averages[0]!r})"
        offer = f" Did you mean {bound or repr(meant)}?"
    return f"Unknown metric {name!r}.{offer} The names are {', '.join(BY_NAME)}"


def built_in(function: Callable[..., Any]) -> Metric | None:
    """The entry for one of the library's metrics, perhaps with keywords bound by `partial`."""
    bare = function.func if isinstance(function, partial) else function
    return next((metric for metric in BY_NAME.values() if metric.function is bare), None)


def is_multilabel(function: Callable[..., Any]) -> bool:
    """Whether a function is one of the library's metrics of tables (..., rows, labels)."""
    return built_in(function) in MULTILABEL.values()


def for_many_labels(metric: Metric) -> Metric:
    """The form of a metric for a y of (rows, labels): `multilabel_f_score` for `f_score`.

    Bound keywords are kept, and a user's own metric is left as it is.
    """
    entry = built_in(metric.function)
    if entry is None or is_multilabel(entry.function):
        return metric
    name = entry.function.__name__
    if f"multilabel_{name}" not in MULTILABEL:
        raise ValueError(
            f"{name} takes one label a row, and y has several: choose from {', '.join(MULTILABEL)}"
        )
    function = MULTILABEL[f"multilabel_{name}"].function
    if isinstance(metric.function, partial):
        function = partial(function, **metric.function.keywords)
    return metric._replace(function=function)


def resolve(metric: MetricLike) -> tuple[str, Metric]:
    """A metric's name and description."""
    if isinstance(metric, str):
        if metric not in BY_NAME:
            raise ValueError(_unknown(metric))
        return metric, BY_NAME[metric]
    if not isinstance(metric, Metric):
        if not callable(metric):
            raise ValueError(f"A metric is a name, a function or a Metric, not {metric!r}")
        metric = (built_in(metric) or Metric(metric))._replace(function=metric)
    function = metric.function.func if isinstance(metric.function, partial) else metric.function
    return getattr(function, "__name__", "metric"), metric


def resolve_all(metrics: Metrics) -> dict[str, Metric]:
    """One metric, a list of them, or a dict that names them, as such a dict."""
    if isinstance(metrics, Mapping):
        return {name: resolve(metric)[1] for name, metric in metrics.items()}
    single = isinstance(metrics, str | Metric) or not isinstance(metrics, Iterable)
    listed: list[Any] = [metrics] if single else list(metrics)  # type: ignore[arg-type]
    named = [resolve(metric) for metric in listed]
    by_name = dict(named)
    if any(by_name[name] != metric for name, metric in named):
        raise ValueError("Two metrics have the same name: pass a dict to name them")
    return by_name
