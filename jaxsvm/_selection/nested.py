"""Nested cross-validation: the score of a whole search, on rows that it never saw."""

from dataclasses import dataclass
from typing import Any, Unpack

import jax
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, stack_trees, to_device
from jaxsvm._fit.job import FitOptions, prepare
from jaxsvm._inputs.checks import whole_number
from jaxsvm._inputs.keys import Key
from jaxsvm._problem.status import warn_unless_converged
from jaxsvm._selection.cross_validation import (
    CrossValidation,
    solve_folds,
    split_job,
    summarise_folds,
    validate_job,
    warn_about,
)
from jaxsvm._selection.search import DEFAULT_C, choose_point, search_metrics
from jaxsvm.metrics._registry import MetricLike, Metrics


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class NestedCrossValidation(CrossValidation):
    """The outer folds' results.

    Attributes:
        best_params: Each parameter's value, as the search chose it in each outer training part.
    """

    best_params: dict[str, Array]


def nested_cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = DEFAULT_C,
    *,
    metric: MetricLike | None = None,
    folds: int | ArrayLike = 5,
    inner_folds: int = 5,
    groups: ArrayLike = None,
    key: Key = None,
    metrics: Metrics = (),
    fold_count: int | None = None,
    **options: Unpack[FitOptions],
) -> NestedCrossValidation:
    """Run `grid_search` inside each training part, and score its model on the fold left out.

    A search's own best score is optimistic, because it was chosen for being high. This one is not.
    `groups` (n,) keeps each group whole in the inner folds, and in the outer ones if they are
    drawn here. The other arguments are those of `grid_search`.
    """
    whole_number("inner_folds", inner_folds, 2)
    job = prepare(X, y, C, key, **options)
    name, suited = search_metrics(job, metric, metrics)
    outer = split_job(job, folds, fold_count, key, groups)

    chosen, fits = [], []
    searches: list[Any] = []
    for part in range(outer.rows.shape[0]):
        inner_job = job.without(outer.held_out_mask(part))
        inner = split_job(inner_job, inner_folds, None, key, groups)
        cv = validate_job(inner_job, inner, {name: suited[name]})
        _, best = choose_point(job, cv, name, suited[name])
        chosen.append(best.values)
        searches.append(cv.info)
        fits.append(solve_folds(job._replace(grid=best), outer.rows[part : part + 1], outer.valid))

    held_out, info = jax.tree.map(lambda leaf: leaf[:, 0], stack_trees(fits))
    result = summarise_folds(job, outer, suited, held_out, info)
    warn_unless_converged(stack_trees(searches))
    warn_about(result)
    best_params = jax.tree.map(to_device, stack_trees(chosen))
    return NestedCrossValidation(**vars(result), best_params=best_params)
