"""The permutation test: how a cross-validated score compares with those of shuffled labels."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, at_run_time, invert, namespace, pick, to_device
from jaxsvm._backend.progress import tracking
from jaxsvm._data.dataset import NO_ROW
from jaxsvm._data.splits import first_of_group
from jaxsvm._fit.job import Job
from jaxsvm._fit.options import FitOptions, takes_fit_options
from jaxsvm._inputs.checks import require, whole_number
from jaxsvm._inputs.keys import Key, key_words, scramble
from jaxsvm._problem.status import FitInfo, has_model, warn_unless_converged
from jaxsvm._selection.cross_validation import solve_splits, summarise_splits
from jaxsvm._selection.experiment import grid_points, needs_plain_scores, prepare_experiment
from jaxsvm._selection.held_out import Folds, Splits, in_batches, join_trees
from jaxsvm._selection.scoring import warn_if_undefined
from jaxsvm._selection.search import search_metrics
from jaxsvm.metrics._registry import MetricLike

# Apart from the streams of random numbers that draw folds.
FIRST_STREAM = 2**31
# Means of the same scores in another order differ by up to this many roundings, and still tie.
TIE_ROUNDINGS = 4


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PermutationTest:
    """A score beside those of shuffled labels. The leading axes (...) are those of the grid.

    Attributes:
        score: (...), the mean over the folds with the true labels.
        null: (..., permutations), the same with each shuffle.
        p_value: (...), the share of all these scores, the true one included, that are at least
            as good as the true one.
        info: The proof of each fit, (..., 1 + permutations, folds), with the true labels first.
        params: Each parameter's value at every point of the grid, (...).
        metric: The metric's name.
    """

    score: Array
    null: Array = field(repr=False)
    p_value: Array
    info: FitInfo = field(repr=False)
    params: dict[str, Any] = field(repr=False)
    metric: str = field(metadata={"static": True})


def _blocks(job: Job, grouped: bool) -> Any:
    """(n,), numbers that rows share if they may swap labels. A row without weight swaps none."""
    blocks = job.groups if grouped else np.zeros(len(job.y), np.int32)
    if job.sample_weight is None:
        return blocks
    own = -1 - np.arange(len(job.y), dtype=np.int32)
    return namespace(blocks, job.sample_weight).where(job.sample_weight > 0, blocks, own)


def _can_change_labels(y: Any, blocks: Any) -> Any:
    return (pick(y, first_of_group(blocks)) != y).any()


def shuffles(key: Key, blocks: Any, numbers: np.ndarray) -> Any:
    """Permutations (numbers, n) of the rows within their `blocks`. Number 0 moves nothing."""
    words, rows = at_run_time(key_words(key), blocks), blocks.size
    streams: Any = FIRST_STREAM + numbers[:, None].astype(np.uint32)
    noise = scramble(words, rows, streams)
    xp = namespace(noise, blocks)
    noise = xp.where(numbers[:, None] > 0, noise, xp.arange(rows, dtype=noise.dtype))
    order = xp.argsort(noise)
    order = xp.take_along_axis(order, xp.argsort(pick(blocks, order), stable=True), axis=1)
    return order[:, invert(xp.argsort(blocks, stable=True))].astype(np.int32)


def _shuffled(job: Job, splits: Splits, sources: Any) -> tuple[Job, Splits]:
    """Every split once for each shuffle, in which row i has the label of row `sources[:, i]`.

    A label takes its place in the splits along, so stratified folds stay stratified. Folds that
    were balanced for the true labels alone would lower the other scores, and so the p-value.
    """
    xp, count = namespace(sources, splits.left_out), len(sources)
    targets = xp.argsort(sources).astype(np.int32)

    def moved(rows: Any) -> Any:
        found = xp.where(rows == NO_ROW, NO_ROW, targets[:, xp.minimum(rows, len(job.y) - 1)])
        return found.reshape(-1, rows.shape[1])

    shuffled = Splits(
        moved(splits.rows),
        moved(splits.left_out),
        splits.sizes and splits.sizes * count,
        valid=splits.valid,
        label_rows=xp.tile(splits.rows, (count, 1)),
    )
    data, sources = job.data, xp.pad(sources, ((0, 0), (0, job.data.weight.size - len(job.y))))
    if job.outputs:
        data = data._replace(table=pick(data.table.T, sources[0]).T)
    y = pick(data.y, sources).repeat(len(splits.rows), axis=0)
    return job._replace(data=data, split_y=y), shuffled


def _p_value(means: Any, lower_is_better: bool) -> Any:
    """The first score's rank as a share (Phipson and Smyth, 2010). NaN is the worst score."""
    merit, xp = -means if lower_is_better else means, namespace(means)
    bar = merit[..., :1] - TIE_ROUNDINGS * np.finfo(means.dtype).eps * abs(merit[..., :1])
    share = (merit >= bar).sum(axis=-1) / means.shape[-1]
    return xp.where(xp.isnan(merit[..., 0]), np.nan, share)


@takes_fit_options
def permutation_test(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
    *,
    permutations: int = 999,
    metric: MetricLike | None = None,
    folds: Folds = 5,
    fold_count: int | None = None,
    **options: Any,
) -> PermutationTest:
    """Test whether a cross-validated score is better than chance (Ojala and Garriga, 2010).

    The whole cross-validation is repeated with shuffled labels, all as one batch of fits.

    Args:
        X: (n, d).
        y: (n,), labels or targets, or (n, k), whose rows are shuffled whole.
        C: A number, or an array whose every point is tested on the same shuffles.
        permutations: The number of shuffles. The least p-value is 1 / (permutations + 1).
        metric: By default accuracy, or R² for regression.
        folds: As for `cross_validate`, as is `fold_count`.
        **options: Any keyword of `fit`. With `groups`, labels are shuffled within each group.
            `key` draws the shuffles and the folds. Sample weights stay with their rows of X.

    Example:
        >>> X, y = np.arange(20.0)[:, None], [0] * 10 + [1] * 10
        >>> test = permutation_test(X, y, permutations=19, folds=2)
        >>> round(float(test.p_value), 2), test.null.shape
        (0.05, (19,))
    """
    total, given = 1 + whole_number("permutations", permutations, 1), FitOptions(**options)
    experiment = prepare_experiment(X, y, C, folds, fold_count, given)
    job, splits = experiment.only_job("permutation_test"), experiment.splits
    name, suited = search_metrics(job, metric, ())
    grouped = given.groups is not None
    blocks, axis = _blocks(job, grouped), len(job.grid.shape)
    require(
        _can_change_labels(job.truth, blocks),
        "No shuffle would change y, which is constant" + " within each group" * grouped,
    )

    def score(numbers: np.ndarray) -> Any:
        own, shuffled = _shuffled(job, splits, shuffles(given.key, blocks, numbers))
        solved = solve_splits(own, shuffled, needs_plain_scores(suited))
        cv = summarise_splits(own, shuffled, suited, *solved)
        shape = *job.grid.shape, numbers.size, len(splits.rows)
        return jax.tree.map(lambda leaf: leaf.reshape(shape), (cv.scores[name], cv.info))

    with tracking(given.progress, total * len(splits.rows) * experiment.fits_per_split):
        batches = in_batches(total, len(splits.rows) * len(job.y))
        if job.outputs:
            # The splits of a batch share a two-dimensional y, so each shuffle is a batch.
            batches = [*np.arange(total)[:, None]]
        scores, info = join_trees([*map(score, batches)], axis)
    if given.warn:
        warn_unless_converged(info)
    true = {name: scores[..., 0, :]}, has_model(info)[..., 0, :]
    warn_if_undefined(*true, suited, splits, job.truth, job.sample_weight)
    means = scores.mean(axis=-1)
    results = means[..., 0], means[..., 1:], _p_value(means, suited[name].lower_is_better), info
    return PermutationTest(*jax.tree.map(to_device, results), grid_points(job), name)  # type: ignore[call-arg]
