"""Metrics by name: what each takes, and which way is better."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

from jaxsvm.metrics import _classification as classification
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
    "roc_auc": Metric(ranking.roc_auc),
    "pr_auc": Metric(ranking.pr_auc),
    "partial_auc": Metric(ranking.partial_auc),
    "one_vs_rest_auc": Metric(ranking.one_vs_rest_auc),
    "log_loss": Metric(probability.log_loss, "probabilities", True),
    "brier_score": Metric(probability.brier_score, "probabilities", True),
    "mae": Metric(regression.mae, "values", True),
    "mse": Metric(regression.mse, "values", True),
    "rmse": Metric(regression.rmse, "values", True),
    "rae": Metric(regression.rae, "values", True),
    "r2": Metric(regression.r2, "values"),
    "pearson": Metric(regression.pearson, "values"),
    "spearman": Metric(regression.spearman, "values"),
}


def built_in(function: Callable[..., Any]) -> Metric | None:
    """The entry for one of the library's metrics, perhaps with keywords bound by `partial`."""
    bare = function.func if isinstance(function, partial) else function
    return next((metric for metric in BY_NAME.values() if metric.function is bare), None)


def resolve(metric: MetricLike) -> tuple[str, Metric]:
    """A metric's name and description."""
    if isinstance(metric, str):
        if metric not in BY_NAME:
            raise ValueError(f"Unknown metric {metric!r}: choose from {', '.join(BY_NAME)}")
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
