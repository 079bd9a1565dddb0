"""Nested cross-validation: the score of a whole search, on rows that it never saw."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, is_traced, namespace, stack_trees, to_device
from jaxsvm._backend.progress import tracking
from jaxsvm._fit.job import Job
from jaxsvm._fit.options import FitOptions, takes_fit_options
from jaxsvm._inputs.checks import whole_number
from jaxsvm._problem.status import warn_unless_converged
from jaxsvm._selection.cross_validation import (
    CrossValidation,
    Study,
    prepare_study,
    publish,
    solve_splits,
    split_job,
    summarise_splits,
    validate,
)
from jaxsvm._selection.held_out import Folds, Splits
from jaxsvm._selection.search import DEFAULT_C, choose_point, search_metrics
from jaxsvm.metrics._registry import MetricLike, Metrics


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class NestedCrossValidation(CrossValidation):
    """The outer folds' results.

    Attributes:
        best_params: Each parameter's value, as the search chose it in each outer training set.
    """

    best_params: dict[str, Array]


def _inner_count(job: Job, wanted: int, outer: Splits) -> int:
    """The number of inner folds, each of which needs a group."""
    if job.groups is None:
        return wanted
    if is_traced(job.groups, job.sample_weight):
        return min(wanted, max(len(outer.rows) - 1, 2))
    return min(wanted, max(np.unique(job.groups[job.sample_weight > 0]).size, 2))


def _can_keep_groups(job: Job) -> bool:
    """Whether every class has rows in two groups, as a split that keeps them whole needs."""
    if job.groups is None or is_traced(job.groups, job.sample_weight, job.y):
        return True
    present = np.asarray(job.sample_weight) > 0
    groups, classes = np.asarray(job.groups)[present], np.asarray(job.y)[present]
    classes = classes * (job.labels is not None)
    return all(np.ptp(groups[classes == one]) > 0 for one in np.unique(classes))


@takes_fit_options
def nested_cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = DEFAULT_C,
    *,
    metric: MetricLike | None = None,
    folds: Folds = 5,
    inner_folds: int = 5,
    metrics: Metrics = (),
    fold_count: int | None = None,
    **options: Any,
) -> NestedCrossValidation:
    """Run `grid_search` inside each training set, and score its model on the fold left out.

    A search's own best score is optimistic, because it was chosen for being high. This one is not.
    The inner folds keep any `groups` whole, or else the outer folds, if those are the user's own.
    The other arguments are those of `grid_search`.
    """
    whole_number("inner_folds", inner_folds, 2)
    study = prepare_study(X, y, C, folds, fold_count, given := FitOptions(**options), nested=True)
    job, outer, (name, suited) = study.job, study.splits, search_metrics(study.job, metric, metrics)
    plain = any(one.takes == "fold" for one in suited.values())

    chosen, fits = [], []
    searches: list[Any] = []
    total = len(outer.rows) * (inner_folds * job.grid.size + 1) * job.machines
    with tracking(given.progress, total):
        for split in range(len(outer.rows)):
            inner_job = job.without(outer.leaves_out(split))
            # Groups that are only guessed from the folds give way, as for blocks of sorted rows.
            if given.groups is None and not _can_keep_groups(inner_job):
                inner_job = inner_job._replace(groups=None)
            inner = split_job(
                inner_job, _inner_count(inner_job, inner_folds, outer), None, given.key
            )
            cv = validate(Study(inner_job, inner, given), {name: suited[name]})
            _, best = choose_point(job, cv, name, suited[name])
            chosen.append(best.values)
            searches.append(jax.tree.map(lambda leaf: leaf.ravel(), cv.info))
            fits.append(solve_splits(job._replace(grid=best), outer.only(split), plain))

    found, info = jax.tree.map(lambda leaf: leaf[:, 0], stack_trees(fits))
    if given.warn:
        warn_unless_converged(
            jax.tree.map(lambda *one: namespace(*one).concatenate(one), *searches)
        )
    result = publish(study, suited, summarise_splits(job, outer, suited, found, info))
    best_params = jax.tree.map(to_device, stack_trees(chosen))
    return NestedCrossValidation(**vars(result), best_params=best_params)
