"""Which metrics suit a job's model, and how its held-out scores are fed to them."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm._backend.arrays import namespace
from jaxsvm._fit.job import Job
from jaxsvm._models.model import to_class_index, to_probabilities
from jaxsvm._selection.held_out import Splits
from jaxsvm._selection.scoring import Fold, score_folds
from jaxsvm.metrics import _ranking as ranking
from jaxsvm.metrics._classification import top_k_accuracy
from jaxsvm.metrics._registry import (
    MULTILABEL,
    Metric,
    Metrics,
    built_in,
    for_many_labels,
    is_multilabel,
    resolve_all,
)

# What an area of two classes stands for among more.
AGAINST_THE_REST = {
    ranking.roc_auc: ranking.one_vs_rest_auc,
    ranking.pr_auc: ranking.one_vs_rest_pr_auc,
}
NEED_CLASS_SCORES = (*AGAINST_THE_REST.values(), top_k_accuracy)


def default_metrics(job: Job) -> tuple[str, ...]:
    """What is reported unless the user says otherwise. The first chooses in a search."""
    return ("r2", "rmse") if job.labels is None else ("accuracy", "roc_auc")


def _split(metric: Metric) -> tuple[Any, dict[str, Any]]:
    function = metric.function
    return (function.func, function.keywords) if isinstance(function, partial) else (function, {})


def _for_many_classes(name: str, metric: Metric, job: Job) -> Metric:
    """A built-in metric that knows the classes, and averages over them unless told how."""
    function, keywords = _split(metric)
    function = AGAINST_THE_REST.get(function, function)
    accepted = inspect.signature(function).parameters
    if "pos_label" in keywords or (metric.takes == "scores" and "classes" not in accepted):
        raise ValueError(f"{name} is for two classes, and y has {job.class_count}")
    defaults: dict[str, Any] = {"average": "macro"} | keywords | {"classes": job.class_count}
    bound = {key: value for key, value in defaults.items() if key in accepted or key in keywords}
    return metric._replace(function=partial(function, **bound))


def _for_many_labels(name: str, metric: Metric) -> Metric:
    """A metric's form for a table of labels. One that has none is averaged over the columns."""
    function, keywords = _split(metric)
    if "pos_label" in keywords:
        raise ValueError(f"{name} cannot have a pos_label: each of many labels is positive at 1")
    has_form = f"multilabel_{getattr(function, '__name__', '')}" in MULTILABEL
    return for_many_labels(metric) if has_form else metric


def suit_metrics(job: Job, metrics: Metrics | None) -> dict[str, Metric]:
    """Resolve metrics, and refuse those that the job's model cannot feed."""
    suited = resolve_all(default_metrics(job) if metrics is None else metrics)
    for name, metric in suited.items():
        own = built_in(metric.function) is None
        if job.labels is None:
            if metric.takes != "values" and not (own and metric.takes in ("scores", "fold")):
                raise ValueError(f"{name} takes {metric.takes}, but a regressor gives values")
        elif metric.takes == "values":
            raise ValueError(f"{name} takes values, but this model gives scores and labels")
        elif metric.takes == "probabilities" and job.calibration_key is None:
            raise ValueError(f"{name} takes probabilities: pass probability=True")
        elif not job.multiclass and _split(metric)[0] in NEED_CLASS_SCORES:
            raise ValueError(f"{name} needs a y with one label a row, and more than two classes")
        elif job.outputs:
            suited[name] = _for_many_labels(name, metric)
        elif is_multilabel(metric.function):
            raise ValueError(f"{name} is for rows with several labels, and y has one for each")
        elif job.multiclass and not own:
            suited[name] = _for_many_classes(name, metric, job)
    return suited


class Decisions(NamedTuple):
    """Held-out scores, (..., splits, h) or with a last axis of classes.

    Attributes:
        plain: f(x) or the votes, or None if nothing needs them.
        calibrated: Log-odds or log-probabilities, or None if there is no calibration.
    """

    plain: Any
    calibrated: Any = None

    def followed(self, job: Job) -> Any:
        """Those that the model's predictions follow."""
        return self.plain if self.calibrated is None or job.weighs_classes else self.calibrated


def _predictions(job: Job, splits: Splits, found: Decisions, kinds: set[str]) -> dict[str, Any]:
    by_class, decision = bool(job.multiclass), found.followed(job)
    predictions = {"scores": decision, "values": decision}
    if "labels" in kinds:
        predictions["labels"] = to_class_index(decision, by_class)
    shares = None
    if found.calibrated is not None and kinds & {"probabilities", "fold"}:
        shares = to_probabilities(found.calibrated, by_class)
        # A probability that rounded to 0 or 1 would make one row's log loss infinite.
        limits = np.finfo(shares.dtype)
        shares = shares.clip(limits.tiny, 1 - limits.epsneg)
        predictions["probabilities"] = shares if by_class else shares[..., 1]
    if "fold" in kinds:
        shape = decision.shape[: -1 if by_class or job.outputs else None]
        rows = namespace(splits.rows).broadcast_to(splits.rows, shape)
        predictions["fold"] = Fold(
            rows, found.plain, predictions.get("probabilities") if job.outputs else shares
        )
    return predictions


def score_decisions(
    job: Job, splits: Splits, metrics: Mapping[str, Metric], found: Decisions, usable: Any
) -> dict[str, Any]:
    """Each metric on each fold, from finite held-out scores."""
    plain = dict(metrics)
    scores: dict[str, Any] = {}

    def score(chosen: Mapping[str, Metric], truth: Any, found: Decisions) -> dict[str, Any]:
        predictions = _predictions(job, splits, found, {m.takes for m in chosen.values()})
        weight, by_class = job.sample_weight, bool(job.multiclass)
        return score_folds(chosen, splits, truth, predictions, weight, usable, by_class)

    for name, metric in metrics.items():
        if job.labels is not None and (label := _split(metric)[1].get("pos_label")) is not None:
            # y reaches a metric as 0 and 1, so a bound label may have to swap the two.
            flip = job.labels.encode([label], "pos_label")[0][0] == 0
            oriented = jax.tree.map(partial(_negated_if, flip), found)
            chosen = metric._replace(function=partial(plain.pop(name).function, pos_label=1))
            scores |= score({name: chosen}, job.y ^ flip, oriented)
    scores |= score(plain, job.truth, found)
    return {name: scores[name] for name in metrics}


def _negated_if(flip: Any, scores: Any) -> Any:
    return namespace(flip, scores).where(flip, -scores, scores)
