"""Each row's influence on a held-out loss, found by fitting without it.

A gradient in the row's weight will not do: under the hinge it is zero for the rows on the margin.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, is_traced, namespace, to_device
from jaxsvm._backend.progress import tracking
from jaxsvm._data.dataset import NO_ROW
from jaxsvm._fit.job import Job
from jaxsvm._fit.options import FitOptions, takes_fit_options
from jaxsvm._problem.status import has_model, warn_unless_converged
from jaxsvm._selection.cross_validation import solve_splits, summarise_splits
from jaxsvm._selection.experiment import grid_points, needs_plain_scores, prepare_experiment
from jaxsvm._selection.held_out import Folds, Splits, in_batches, join_trees
from jaxsvm._selection.scoring import warn_if_undefined
from jaxsvm._selection.search import search_metrics
from jaxsvm._selection.support import rows_that_matter
from jaxsvm.metrics._registry import Metric, MetricLike


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Influence:
    """What each row does to a held-out metric. The leading axes (...) are those of the grid.

    Attributes:
        change: (..., n), `score` with the row left out of training, less `score`. For a loss,
            it is negative where the model is better off without the row.
        score: (...), the metric's mean over the folds.
        params: Each parameter's value at every point of the grid, (...).
        metric: The metric's name.
    """

    change: Array = field(repr=False)
    score: Array
    params: dict[str, Any] = field(repr=False)
    metric: str = field(metadata={"static": True})


def hinge_loss(y: Any, scores: Any, sample_weight: Any = None) -> Any:
    """The mean slack. With many classes, a row's margin is its lead over the best other class."""
    xp = namespace(y, scores, sample_weight)
    if scores.ndim == y.ndim:
        margin = (2 * y - 1).astype(scores.dtype) * scores
    else:
        own = y[:, None] == xp.arange(scores.shape[-1])
        margin = (scores * own).sum(axis=-1) - xp.where(own, -np.inf, scores).max(axis=-1)
    slack = xp.maximum(1 - margin, 0).reshape(len(y), -1).mean(axis=1)
    return xp.average(slack, weights=sample_weight)


def _score_without(
    job: Job, splits: Splits, numbers: np.ndarray, rows: np.ndarray, metrics: Mapping[str, Metric]
) -> Any:
    """Scores and proofs (..., fits) of the splits with these `numbers`, less one more row each."""
    xp, axis = namespace(splits.left_out), len(job.grid.shape)
    left_out = xp.hstack([splits.left_out[numbers], rows[:, None]])
    lanes = Splits(splits.rows[numbers], left_out, valid=splits.valid)
    solved = solve_splits(job, lanes, needs_plain_scores(metrics))

    def score(number: int) -> Any:
        # Fits that share their test rows are scored as candidates on one split.
        own = np.flatnonzero(numbers == number)[:, None]
        found = jax.tree.map(lambda leaf: leaf.take(own, axis), solved)
        cv = summarise_splits(job, splits.only(number), metrics, *found)
        return jax.tree.map(lambda leaf: leaf[..., 0], (*cv.scores.values(), cv.info))

    return join_trees([*map(score, np.unique(numbers))], -1)


@takes_fit_options
def influence(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
    *,
    metric: MetricLike | None = None,
    folds: Folds = 5,
    fold_count: int | None = None,
    **options: Any,
) -> Influence:
    """How a held-out loss would change if each row were left out of training.

    Only support vectors are refitted, since no other row changes the model. Every row is, if
    `scale`, balanced class weights, `probability` or `nu` make it count, or under a trace.

    Args:
        X: (n, d).
        y: (n,), labels or targets.
        C: A number or an array, whose shape leads the results.
        metric: Any that `cross_validate` takes. The default is the hinge loss, or for regression
            the mean squared error.
        folds: As for `cross_validate`, as is `fold_count`. A mask of rows gives one test set.
        **options: Any keyword of `fit`.

    Example:
        >>> X, y = np.arange(20.0)[:, None], np.arange(20) >= 10
        >>> y[8] = True
        >>> int(influence(X, y, folds=np.arange(20) % 2 == 1).change.argmin())
        8
    """
    given = FitOptions(**options)
    experiment = prepare_experiment(X, y, C, folds, fold_count, given)
    job, splits = experiment.only_job("influence"), experiment.splits
    default = "mse" if job.labels is None else Metric(hinge_loss, lower_is_better=True)
    name, suited = search_metrics(job, default if metric is None else metric, ())
    refitted, training = rows_that_matter(job, splits.left_out), splits.training(job.sample_weight)
    refitted = refitted if is_traced(training) else refitted & training

    # Each split's first fit leaves out no further row.
    fitted = np.column_stack([np.ones(len(refitted), bool), refitted])
    numbers, columns = np.nonzero(fitted)
    rows = np.where(columns > 0, columns - 1, NO_ROW).astype(np.int32)
    with tracking(given.progress, rows.size * experiment.fits_per_split):
        batches = in_batches(rows.size, len(job.y))
        each = [_score_without(job, splits, numbers[own], rows[own], suited) for own in batches]
    scores, info = join_trees(each, -1)
    if given.warn:
        warn_unless_converged(info)
    places = fitted.cumsum().reshape(fitted.shape) - 1
    whole, usable = scores[..., places[:, 0]], has_model(info)[..., places[:, 0]]
    warn_if_undefined({name: whole}, usable, suited, splits, job.truth, job.sample_weight)
    without = scores[..., np.where(fitted, places, places[:, :1])[:, 1:]]
    change = (without - whole[..., None]).mean(axis=-2)
    return Influence(to_device(change), to_device(whole.mean(axis=-1)), grid_points(job), name)
