"""Choose C by cross-validation, and refit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Unpack

import jax
import numpy as np
from jax import Array

from jaxsvm.arrays import ArrayLike, as_array, is_traced, namespace, to_device
from jaxsvm.checks import as_numbers, require
from jaxsvm.fitting import fit_job
from jaxsvm.job import FitOptions, Job, check_C, prepare
from jaxsvm.keys import Key
from jaxsvm.metrics.registry import Metric, MetricLike, Metrics, resolve
from jaxsvm.model import Model
from jaxsvm.selection.cross_validation import (
    CrossValidation,
    score_decisions,
    solve_folds,
    split_job,
    svm_metrics,
    warn_about,
)
from jaxsvm.selection.parts import Parts
from jaxsvm.status import warn_unless_converged

# Ten values from 0.001 to 100, evenly spaced in the logarithm.
DEFAULT_C = tuple(np.logspace(-3, 2, 10).tolist())


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Search:
    """The outcome of a grid search.

    Attributes:
        best_params: {"C": the best value}.
        best_index: Its position in the flattened grid.
        best_score: Its mean score. Having been chosen for it, it is a little optimistic.
        model: The model refitted on all rows.
        cv: Every candidate's results.
        metric: The name of the metric that chose.
    """

    best_params: dict[str, Any]
    best_index: Array
    best_score: Array
    model: Model
    cv: CrossValidation
    metric: str = field(metadata={"static": True})


def best_candidate(means: Any, name: str, lower_is_better: bool = False) -> tuple[Any, Any]:
    """The flat index of the first best mean, which is never a NaN, and whether there is one."""
    means = as_array(means).ravel()
    xp = namespace(means)
    defined = ~xp.isnan(means)
    require(
        defined.any(),
        f"{name} is undefined for every candidate, so none is best: a fold may lack a class, or "
        "no fit had a solution. Use fewer folds, another metric or other values of C",
    )
    merit = xp.where(defined, -means if lower_is_better else means, -xp.inf)
    return xp.argmax(defined & (merit == merit.max())), defined.any()


def search_metrics(metric: MetricLike, others: Metrics) -> tuple[str, dict[str, Metric]]:
    """The name of the metric that chooses, and all the metrics to report."""
    name, chooser = resolve(metric)
    return name, svm_metrics(others) | svm_metrics({name: chooser})


def choose_C(
    job: Job, C: Any, parts: Parts, name: str, metrics: Mapping[str, Metric]
) -> tuple[CrossValidation, Any, Any]:
    """Cross-validate prepared data. Returns the results, and the best C's index and value."""
    held_out, info = solve_folds(job, check_C(C, job.origin.dtype), parts.rows, parts.valid)
    cv = score_decisions(job, parts, metrics, held_out, info)
    index, found = best_candidate(cv.mean(name), name, metrics[name].lower_is_better)
    xp = namespace(index, C)
    return cv, index, xp.where(found, xp.asarray(C).ravel()[index], xp.nan)


def grid_search(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = DEFAULT_C,
    *,
    metric: MetricLike = "accuracy",
    folds: int | ArrayLike = 5,
    key: Key = None,
    metrics: Metrics = (),
    fold_count: int | None = None,
    **options: Unpack[FitOptions],
) -> Search:
    """Cross-validate every C, and refit the one whose mean `metric` is best on all rows.

    A tie goes to the first. `metrics` are further ones to report, and the other arguments are
    those of `cross_validate`.
    """
    name, resolved = search_metrics(metric, metrics)
    job = prepare(X, y, **options)
    parts = split_job(job, folds, fold_count, key)
    cv, index, best = choose_C(job, as_numbers("C", C), parts, name, resolved)
    model = fit_job(job, best.astype(job.origin.dtype))
    warn_about(cv)
    warn_unless_converged(model.info)
    means = as_array(cv.mean(name)).ravel()
    best_params = {"C": best if is_traced(best) else best.item()}
    return Search(best_params, to_device(index), to_device(means[index]), model, cv, name)
