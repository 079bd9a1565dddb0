"""Nested cross-validation: the score of a whole search, on rows that it never saw."""

from dataclasses import dataclass
from typing import Any, Unpack

import jax
from jax import Array

from jaxsvm.arrays import ArrayLike, namespace, to_device
from jaxsvm.checks import as_numbers, whole_number
from jaxsvm.job import FitOptions, prepare
from jaxsvm.keys import Key
from jaxsvm.metrics.registry import MetricLike, Metrics
from jaxsvm.selection.cross_validation import (
    CrossValidation,
    score_decisions,
    solve_folds,
    split_job,
    warn_about,
)
from jaxsvm.selection.search import DEFAULT_C, choose_C, search_metrics
from jaxsvm.status import warn_unless_converged


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class NestedCrossValidation(CrossValidation):
    """The outer folds' results.

    Attributes:
        best_params: {"C": the value that the search chose in each outer training part}.
    """

    best_params: dict[str, Array]


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: namespace(*leaves).stack(leaves), *trees)


def nested_cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = DEFAULT_C,
    *,
    metric: MetricLike = "accuracy",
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
    name, resolved = search_metrics(metric, metrics)
    whole_number("inner_folds", inner_folds, 2)
    C = as_numbers("C", C)
    job = prepare(X, y, **options)
    outer = split_job(job, folds, fold_count, key, groups)

    chosen, fits, searches = [], [], []
    for part in range(outer.rows.shape[0]):
        inner_job = job.without(outer.held_out_mask(part))
        inner = split_job(inner_job, inner_folds, None, key, groups)
        cv, _, best = choose_C(inner_job, C, inner, name, {name: resolved[name]})
        chosen.append(best)
        searches.append(cv.info)
        fits.append(
            solve_folds(
                job, best.astype(job.origin.dtype), outer.rows[part : part + 1], outer.valid
            )
        )

    held_out, info = jax.tree.map(lambda leaf: leaf[:, 0], _stack(fits))
    result = score_decisions(job, outer, resolved, held_out, jax.tree.map(to_device, info))
    warn_unless_converged(_stack(searches))
    warn_about(result)
    return NestedCrossValidation(**vars(result), best_params={"C": to_device(_stack(chosen))})
