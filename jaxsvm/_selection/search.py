"""Choose C and the other parameters by cross-validation, and refit."""

from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, as_array, is_traced, namespace, pick, to_device
from jaxsvm._backend.progress import Progress, tracking
from jaxsvm._fit.fitting import fit_job
from jaxsvm._fit.grid import Grid
from jaxsvm._fit.job import FitOptions, Job, prepare
from jaxsvm._inputs.checks import require
from jaxsvm._inputs.keys import Key
from jaxsvm._models import tables
from jaxsvm._models.model import Model
from jaxsvm._problem.status import warn_unless_converged
from jaxsvm._selection.cross_validation import (
    CrossValidation,
    split_job,
    validate_job,
    warn_about,
)
from jaxsvm._selection.svm_metrics import default_metrics, suit_metrics
from jaxsvm.metrics._registry import Metric, MetricLike, Metrics, resolve

# Ten values from 0.001 to 100, evenly spaced in the logarithm.
DEFAULT_C = tuple(np.logspace(-3, 2, 10).tolist())


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Search:
    """The outcome of a grid search.

    Attributes:
        best_params: The best C, and by name any kernel parameters and epsilon.
        best_index: Their position in the flattened grid.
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

    def to_frame(self, *, per_fold: bool = False) -> Any:
        """`cv.to_frame()`, with a column that marks the best point."""
        return tables.to_frame(self.cv, self.best_index, per_fold=per_fold)

    def __repr__(self) -> str:
        return tables.describe(self)

    def __str__(self) -> str:
        return tables.describe(self, whole=True)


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


def search_metrics(
    job: Job, metric: MetricLike | None, others: Metrics | None
) -> tuple[str, dict[str, Metric]]:
    """The name of the metric that chooses, and all the metrics to report."""
    name, chooser = resolve(default_metrics(job)[0] if metric is None else metric)
    return name, suit_metrics(job, others) | suit_metrics(job, {name: chooser})


def choose_point(job: Job, cv: CrossValidation, name: str, metric: Metric) -> tuple[Any, Grid]:
    """The best candidate's flat index, and its values, with a C of NaN if there is none."""
    means = cv.mean(name)
    index, found = best_candidate(means, name, metric.lower_is_better)
    flat = {n: v.reshape(-1, *v.shape[means.ndim :]) for n, v in cv.params.items()}
    best = job.grid.with_values(pick(flat, index))
    return index, replace(best, C=namespace(index, best.C).where(found, best.C, np.nan))


def conclude(job: Job, cv: CrossValidation, name: str, metric: Metric) -> Search:
    """Refit the best candidate on all rows, and warn of what went wrong."""
    index, best = choose_point(job, cv, name, metric)
    model = fit_job(job._replace(grid=best))
    warn_about(cv)
    warn_unless_converged(model.info)
    means = as_array(cv.mean(name)).ravel()
    best_params = {n: v if is_traced(v) or v.ndim else v.item() for n, v in best.values.items()}
    return Search(best_params, to_device(index), to_device(means[index]), model, cv, name)


def grid_search(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = DEFAULT_C,
    *,
    metric: MetricLike | None = None,
    folds: int | ArrayLike = 5,
    key: Key = None,
    metrics: Metrics = (),
    fold_count: int | None = None,
    progress: Progress = False,
    **options: Unpack[FitOptions],
) -> Search:
    """Cross-validate a grid, and refit on all rows the point whose mean `metric` is best.

    The default is accuracy, or R² for regression, and a tie goes to the first. `metrics` are
    further ones to report, and the other arguments are those of `cross_validate`.
    """
    job = prepare(X, y, C, key, **options)
    name, suited = search_metrics(job, metric, metrics)
    parts = split_job(job, folds, fold_count, key)
    with tracking(progress, (job.grid.size * len(parts.rows) + 1) * job.machines):
        return conclude(job, validate_job(job, parts, suited), name, suited[name])
