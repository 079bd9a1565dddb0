"""Which metrics suit a job's model, and how its held-out scores are fed to them."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import namespace
from jaxsvm._fit.job import Job
from jaxsvm._models.model import to_class_index, to_probabilities
from jaxsvm._selection.held_out import Parts
from jaxsvm._selection.scoring import score_folds
from jaxsvm.metrics import _ranking as ranking
from jaxsvm.metrics._registry import Metric, Metrics, built_in, resolve_all


def default_metrics(job: Job) -> tuple[str, ...]:
    """What is reported unless the user says otherwise. The first chooses in a search."""
    return ("r2", "rmse") if job.labels is None else ("accuracy", "roc_auc")


def _split(metric: Metric) -> tuple[Any, dict[str, Any]]:
    function = metric.function
    return (function.func, function.keywords) if isinstance(function, partial) else (function, {})


def _for_many_classes(name: str, metric: Metric, job: Job) -> Metric:
    """A built-in metric that knows the classes, and averages over them unless told how."""
    function, keywords = _split(metric)
    function = ranking.one_vs_rest_auc if function is ranking.roc_auc else function
    accepted = inspect.signature(function).parameters
    if "pos_label" in keywords or (metric.takes == "scores" and "classes" not in accepted):
        raise ValueError(f"{name} is for two classes, and y has {job.class_count}")
    defaults: dict[str, Any] = {"average": "macro"} | keywords | {"classes": job.class_count}
    bound = {key: value for key, value in defaults.items() if key in accepted or key in keywords}
    return metric._replace(function=partial(function, **bound))


def suit_metrics(job: Job, metrics: Metrics | None) -> dict[str, Metric]:
    """Resolve metrics, and refuse those that the job's model cannot feed."""
    suited = resolve_all(default_metrics(job) if metrics is None else metrics)
    for name, metric in suited.items():
        own = built_in(metric.function) is None
        if job.labels is None:
            if metric.takes != "values" and not (own and metric.takes == "scores"):
                raise ValueError(f"{name} takes {metric.takes}, but a regressor gives values")
        elif metric.takes == "values":
            raise ValueError(f"{name} takes values, but this model gives scores and labels")
        elif metric.takes == "probabilities" and job.inputs.calibration_key is None:
            raise ValueError(f"{name} takes probabilities: pass probability=True")
        elif job.multiclass and not own:
            suited[name] = _for_many_classes(name, metric, job)
    return suited


def _predictions(job: Job, decision: Any, kinds: set[str]) -> dict[str, Any]:
    by_class, found = bool(job.multiclass), {"scores": decision, "values": decision}
    if "labels" in kinds:
        found["labels"] = to_class_index(decision, by_class)
    if "probabilities" in kinds:
        shares = to_probabilities(decision, by_class)
        # A probability that rounded to 0 or 1 would make one row's log loss infinite.
        limits = np.finfo(shares.dtype)
        shares = shares.clip(limits.tiny, 1 - limits.epsneg)
        found["probabilities"] = shares if by_class else shares[..., 1]
    return found


def score_decisions(
    job: Job, parts: Parts, metrics: Mapping[str, Metric], decision: Any, usable: Any
) -> dict[str, Array]:
    """Each metric on each fold, from finite held-out scores (..., parts, h[, classes])."""
    plain = dict(metrics)
    scores: dict[str, Array] = {}

    def score(chosen: Mapping[str, Metric], truth: Any, decision: Any) -> dict[str, Array]:
        predictions = _predictions(job, decision, {metric.takes for metric in chosen.values()})
        weight, by_class = job.sample_weight, bool(job.multiclass)
        return score_folds(chosen, parts, truth, predictions, weight, usable, by_class)

    for name, metric in metrics.items():
        if job.labels is not None and (label := _split(metric)[1].get("pos_label")) is not None:
            # y reaches a metric as 0 and 1, so a bound label may have to swap the two.
            flip = job.labels.encode([label], "pos_label")[0][0] == 0
            oriented = namespace(flip, decision).where(flip, -decision, decision)
            chosen = metric._replace(function=partial(plain.pop(name).function, pos_label=1))
            scores |= score({name: chosen}, job.y ^ flip, oriented)
    scores |= score(plain, job.y, decision)
    return {name: scores[name] for name in metrics}
