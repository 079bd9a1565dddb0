"""The learning curve: training and test scores against the number of training rows."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import (
    ArrayLike,
    invert,
    is_traced,
    namespace,
    pick,
    to_device,
    to_host,
)
from jaxsvm._backend.progress import tracking
from jaxsvm._data.dataset import NO_ROW
from jaxsvm._data.splits import deal
from jaxsvm._fit.job import Job
from jaxsvm._fit.options import FitOptions, takes_fit_options
from jaxsvm._inputs.checks import Validity, as_numbers, list_values, require
from jaxsvm._inputs.keys import Key
from jaxsvm._problem.status import FitInfo
from jaxsvm._selection.cross_validation import solve_splits, summarise_splits
from jaxsvm._selection.experiment import (
    grid_points,
    needs_plain_scores,
    prepare_experiment,
    strata_of,
    warn_of_failures,
)
from jaxsvm._selection.held_out import Folds, Splits
from jaxsvm._selection.svm_metrics import suit_metrics
from jaxsvm.metrics._registry import Metrics

DEFAULT_SIZES = (0.1, 0.325, 0.55, 0.775, 1.0)
# Apart from the streams of random numbers that draw folds.
ORDER_STREAM = 2**30


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LearningCurve:
    """Scores against the number of training rows. The leading axes (...) are those of the grid.

    Attributes:
        sizes: (sizes,), the numbers of training rows.
        train_scores: Each metric on the rows that were fitted, (..., sizes, folds).
        test_scores: Each metric on the split's test rows, in the same shape.
        info: The proof of each fit, in the same shape.
        params: Each parameter's value at every point of the grid, (...).
    """

    sizes: Array
    train_scores: dict[str, Array]
    test_scores: dict[str, Array]
    info: FitInfo = field(repr=False)
    params: dict[str, Any] = field(repr=False)


def _count_rows(sizes: ArrayLike, available: Any) -> tuple[Any, Validity]:
    """Sizes as numbers of rows, where floats are shares of those `available`."""
    sizes = to_host(as_numbers("sizes", sizes))
    if sizes.ndim != 1 or not sizes.size:
        raise ValueError(f"sizes must be a list of numbers, not an array of shape {sizes.shape}")
    shares, valid = sizes.dtype.kind == "f", True
    if shares:
        message = "sizes must be shares in (0, 1], or integers that count rows"
        valid = require(((sizes > 0) & (sizes <= 1)).all(), message)
    rows = (sizes * available).astype(np.int32).clip(min=2) if shares else sizes
    possible = (rows >= 2) & (rows <= available)
    return rows.astype(np.int32), valid & require(
        possible.all(),
        lambda: (
            f"sizes must be from 2 to {available}, the training rows of the smallest split, not "
            f"{list_values(rows[~possible])}"
        ),
    )


def _stratified_order(job: Job, training: Any, key: Key) -> Any:
    """(splits, n): each split's training rows, in a random order that keeps the class shares."""
    strata = strata_of(job)
    by_class = invert(deal(key, strata, stratify=True, stream=ORDER_STREAM))
    xp = namespace(by_class, training)
    strata, training = pick(strata, by_class), xp.asarray(training)[:, by_class]
    starts, ends = (xp.searchsorted(strata, strata, side=side) for side in ("left", "right"))
    before = xp.pad(training.cumsum(axis=1), ((0, 0), (1, 0)))
    # The share of its class that comes before a row, so that every class has one of the first.
    share = (before[:, :-1] - before[:, starts]) / (before[:, ends] - before[:, starts]).clip(min=1)
    return by_class[xp.argsort(xp.where(training, share, np.inf), stable=True)]


def _first_rows(splits: Splits, order: Any, sizes: Any) -> tuple[Splits, Splits]:
    """For each size and split, the first rows in `order` as a training set. It is scored twice."""
    xp, (count, rows) = namespace(order, sizes, splits.rows), order.shape
    kept = xp.arange(rows) < xp.asarray(sizes)[:, None, None]
    train, left_out = (xp.where(side, order, NO_ROW).reshape(-1, rows) for side in (kept, ~kept))
    train_sizes = None
    if not is_traced(sizes):
        train, train_sizes = train[:, : sizes.max()], sizes.repeat(count).tolist()
    test, test_sizes = (
        xp.tile(splits.rows, (len(sizes), 1)),
        splits.sizes and splits.sizes * len(sizes),
    )
    return Splits(train, left_out, train_sizes), Splits(test, left_out, test_sizes)


@takes_fit_options
def learning_curve(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
    *,
    sizes: ArrayLike = DEFAULT_SIZES,
    shuffle: bool = True,
    folds: Folds = 5,
    metrics: Metrics | None = None,
    fold_count: int | None = None,
    **options: Any,
) -> LearningCurve:
    """Fit growing parts of each split's training rows, and score them and the split's test rows.

    Args:
        X: (n, d).
        y: (n,), labels or targets.
        C: A number or an array, whose shape leads the results.
        sizes: Integers that count training rows, or floats that are shares of those in the
            smallest split.
        shuffle: Whether the parts are drawn at random with the class shares kept, or are the
            first rows of X that the split trains on. Each holds the smaller ones.
        folds: As for `cross_validate`, as are `metrics` and `fold_count`.
        **options: Any keyword of `fit`. `key` draws the parts and the folds.

    Example:
        >>> X, y = np.arange(30.0)[:, None], [0] * 15 + [1] * 15
        >>> curve = learning_curve(X, y, sizes=[0.5, 1.0], folds=3)
        >>> curve.sizes.tolist(), curve.test_scores["roc_auc"].mean(axis=-1).tolist()
        ([10, 20], [1.0, 1.0])
    """
    given = FitOptions(**options)
    experiment = prepare_experiment(X, y, C, folds, fold_count, given)
    job, splits = experiment.only_job("learning_curve"), experiment.splits
    suited, training = suit_metrics(job, metrics), splits.training(job.sample_weight)
    sizes, valid = _count_rows(sizes, training.sum(axis=1).min())
    if shuffle:
        order = _stratified_order(job, training, given.key)
    else:
        order = namespace(training).argsort(~training, stable=True).astype(np.int32)
    train, test = _first_rows(splits, order, sizes)
    scored = namespace(train.rows, test.rows).hstack([train.rows, test.rows])
    with tracking(given.progress, len(scored) * experiment.fits_per_split):
        both = Splits(scored, train.left_out, valid=splits.valid & valid)
        found, info = solve_splits(job, both, needs_plain_scores(suited))

    def score(part: Splits, columns: slice) -> Any:
        own = pick(found, (*[slice(None)] * info.gap.ndim, columns))
        return summarise_splits(job, part, suited, own, info).scores

    width, shape = train.rows.shape[1], (*job.grid.shape, len(sizes), len(splits.rows))
    results = score(train, slice(width)), score(test, slice(width, None)), info
    results = jax.tree.map(lambda leaf: leaf.reshape(shape), results)
    warn_of_failures(experiment, suited, *results[1:])
    train_scores, test_scores, info = jax.tree.map(to_device, results)
    return LearningCurve(to_device(sizes), train_scores, test_scores, info, grid_points(job))
