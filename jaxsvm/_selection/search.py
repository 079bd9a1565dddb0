"""Choose C and the other parameters by cross-validation, and refit."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, is_traced, namespace, pick, to_device, to_host
from jaxsvm._backend.progress import tracking
from jaxsvm._fit.grid import Grid
from jaxsvm._fit.job import Job
from jaxsvm._fit.options import FitOptions, takes_fit_options
from jaxsvm._models import tables
from jaxsvm._models.model import Model
from jaxsvm._problem.status import warn_unless_converged
from jaxsvm._selection.cross_validation import (
    CrossValidation,
    Preprocess,
    Study,
    prepare_study,
    publish,
    validate,
)
from jaxsvm._selection.held_out import Folds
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
        model: The model refitted on all rows, or None if the search was told not to refit.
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


class NoBestCandidateError(ValueError):
    """The metric is undefined for every candidate. Their results are `cv`."""

    cv: CrossValidation


def best_candidate(means: Any, lower_is_better: bool = False) -> tuple[Any, Any]:
    """The flat index of the first best mean, which is never a NaN, and whether there is one."""
    means = to_host(means).ravel()
    xp = namespace(means)
    defined = ~xp.isnan(means)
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
    means = cv.scores[name].mean(axis=-1)
    index, found = best_candidate(means, metric.lower_is_better)
    if not (is_traced(found) or found):
        error = NoBestCandidateError(
            f"{name} is undefined for every candidate, so none is best: a fold may lack a class, a "
            "class may never be predicted, or no fit had a solution"
        )
        error.cv = cv
        raise error
    flat = {n: v.reshape(-1, *v.shape[means.ndim :]) for n, v in cv.params.items()}
    best = job.grid.with_values(pick(flat, index))
    return index, replace(best, C=namespace(index, best.C).where(found, best.C, np.nan))


def conclude(
    study: Study, cv: CrossValidation, name: str, metrics: dict[str, Metric], refit: bool = True
) -> Search:
    """Choose the best candidate, refit it on all rows, and warn of what went wrong."""
    published = publish(study, metrics, cv)
    index, best = choose_point(study.job, cv, name, metrics[name])
    model: Any = study.job._replace(grid=best).fit() if refit else None
    if refit and study.options.warn:
        warn_unless_converged(model.info)
    score = to_device(pick(cv.scores[name].mean(axis=-1).ravel(), index))
    best_params = {n: v if is_traced(v) or v.ndim else v.item() for n, v in best.values.items()}
    return Search(best_params, to_device(index), score, model, published, name)


@takes_fit_options
def grid_search(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = DEFAULT_C,
    *,
    metric: MetricLike | None = None,
    folds: Folds = 5,
    metrics: Metrics | None = (),
    fold_count: int | None = None,
    preprocess: Preprocess = None,
    refit: bool = True,
    **options: Any,
) -> Search:
    """Cross-validate a grid, and refit on all rows the point whose mean `metric` is best.

    The default is accuracy, or R² for regression, and a tie goes to the first. `metrics` are
    further ones to report, and `refit=False` leaves out the last fit. The other arguments are
    those of `cross_validate`.
    """
    study = prepare_study(X, y, C, folds, fold_count, FitOptions(**options), preprocess=preprocess)
    job, (name, suited) = study.job, search_metrics(study.job, metric, metrics)
    fits = (job.grid.size * len(study.splits.rows) + refit) * job.machines
    with tracking(study.options.progress, fits):
        return conclude(study, validate(study, suited), name, suited, refit)
