"""Nested cross-validation: the score of a whole search, on rows that it never saw."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, is_traced, pick, stack_trees, to_device
from jaxsvm._backend.progress import tracking
from jaxsvm._data.splits import can_keep_groups
from jaxsvm._fit.job import Job
from jaxsvm._fit.options import FitOptions, takes_fit_options
from jaxsvm._inputs.checks import whole_number
from jaxsvm._problem.status import warn_unless_converged
from jaxsvm._selection.cross_validation import CrossValidation, solve_splits, summarise_splits
from jaxsvm._selection.experiment import (
    Experiment,
    needs_plain_scores,
    prepare_experiment,
    publish,
    split_job,
    validate,
)
from jaxsvm._selection.held_out import Folds, Splits, is_splitter, join_trees
from jaxsvm._selection.search import DEFAULT_C, choose_candidate, search_metrics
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


def _split_by(splitter: Any, job: Job) -> list[tuple[Any, Any]]:
    """A splitter's (train, test) pairs among the rows that have weight."""
    if is_traced(job.y, job.groups, job.sample_weight):
        raise ValueError("A splitter cannot read traced labels or folds: give inner_folds a number")
    rows = np.flatnonzero(job.sample_weight > 0)
    pairs = splitter.split(rows[:, None], job.y[rows], pick(job.groups, rows))
    return [(rows[train], rows[test]) for train, test in pairs]


def _inner_experiment(outer: Experiment, split: int, inner_folds: Any) -> Experiment:
    """The search on one split's training rows."""
    jobs = [job.without(outer.splits.leaves_out(split)) for job in outer.jobs]
    job, guessed = jobs[0], outer.options.groups is None
    if guessed and job.groups is not None:
        # Groups that are only guessed from the folds give way, as for blocks of sorted rows.
        classes = job.y == np.arange(job.class_count)[:, None] if job.class_count else True
        kept = can_keep_groups(job.groups, (job.sample_weight > 0) & classes)
        if not (is_traced(kept) or kept):
            jobs = [job._replace(groups=None) for job in jobs]
    if is_splitter(inner_folds):
        folds: Folds = _split_by(inner_folds, job._replace(groups=None) if guessed else job)
    else:
        folds = _inner_count(jobs[0], inner_folds, outer.splits)
    return outer._replace(jobs=jobs, splits=split_job(jobs[0], folds, None, outer.options.key))


@takes_fit_options
def nested_cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = DEFAULT_C,
    *,
    metric: MetricLike | None = None,
    folds: Folds = 5,
    inner_folds: Any = 5,
    metrics: Metrics = (),
    fold_count: int | None = None,
    **options: Any,
) -> NestedCrossValidation:
    """Run `grid_search` inside each training set, and score its model on the fold left out.

    A search's own best score is optimistic, because it was chosen for being high. This one is not.

    Args:
        X: (n, d).
        y: (n,), labels or targets.
        C: As for `grid_search`, as are `metric`, `metrics` and `fold_count`.
        folds: The outer splits, in any form that `cross_validate` takes.
        inner_folds: A scikit-learn splitter for each training set, or a number of folds. Those
            keep any `groups` whole, or else the outer folds, if these are the user's own.
        **options: Any keyword of `fit`. `kernel` may be a list.

    Example:
        >>> X, y = np.arange(18.0)[:, None], [0] * 9 + [1] * 9
        >>> nested = nested_cross_validate(X, y, [1, 10], metric="roc_auc", folds=3, inner_folds=2)
        >>> float(nested.mean("roc_auc")), nested.best_params["C"].tolist()
        (1.0, [1.0, 1.0, 1.0])
    """
    if not is_splitter(inner_folds):
        whole_number("inner_folds, if it is no splitter,", inner_folds, 2)
    given = FitOptions(**options)
    outer = prepare_experiment(X, y, C, folds, fold_count, given, nested=True)
    job, splits, (name, suited) = (
        outer.job,
        outer.splits,
        search_metrics(outer.job, metric, metrics),
    )

    def searches() -> Iterator[Experiment]:
        return (_inner_experiment(outer, split, inner_folds) for split in range(len(splits.rows)))

    chosen, fits, proofs = [], [], []
    inner_splits = sum(len(inner.splits.rows) for inner in searches()) if given.progress else 0
    total = inner_splits * outer.fits_per_split + len(splits.rows) * job.machines
    with tracking(given.progress, total):
        for split, inner in enumerate(searches()):
            cv = validate(inner, {name: suited[name]})
            index, best = choose_candidate(cv, name, suited[name], outer.candidate)
            chosen.append(pick(cv.params, index) if outer.kernel_names else best.grid.values)
            proofs.append(jax.tree.map(lambda leaf: leaf.ravel(), cv.info))
            fits.append(solve_splits(best, splits.only(split), needs_plain_scores(suited)))

    if given.warn:
        warn_unless_converged(join_trees(proofs, 0))
    result = publish(outer, suited, summarise_splits(job, splits, suited, *join_trees(fits, 0)))
    params = {n: v if v.dtype.kind == "U" else to_device(v) for n, v in stack_trees(chosen).items()}
    return NestedCrossValidation(**vars(result), best_params=params)
