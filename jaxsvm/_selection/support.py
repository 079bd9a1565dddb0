"""Spare the fits that would change nothing: a model stays optimal without a row whose β is 0."""

from typing import Any

import jax
import numpy as np

from jaxsvm._backend.arrays import is_traced
from jaxsvm._backend.progress import tracking, watch_tasks
from jaxsvm._data.dataset import NO_ROW
from jaxsvm._fit.job import NO_ROWS, Job
from jaxsvm._problem.status import FitInfo
from jaxsvm._selection.cross_validation import solve_splits
from jaxsvm._selection.held_out import Splits, join_trees
from jaxsvm._selection.svm_metrics import Decisions


def rows_that_matter(job: Job, left_out: Any) -> np.ndarray:
    """(splits, n): the rows whose removal could change some model of a split.

    They are the support vectors, unless something else is learnt from every row: the scaling,
    balanced class weights, a calibration, or the total weight of which ν is a share.
    """
    settings, shape = job.settings, (len(left_out), len(job.y))
    learnt = settings.scale or settings.balanced or job.calibration_key is not None
    if learnt or settings.form.nu or is_traced(job, left_out):
        return np.ones(shape, bool)
    with tracking(False, 0):
        dual = job.solve(("dual",), left_out, left_out[:, :0])[0].dual
    if is_traced(dual):
        return np.ones(shape, bool)
    # A fit that failed is NaN throughout, and so spares no row.
    used = np.moveaxis(dual != 0, len(job.grid.shape), 0)
    return used.reshape(shape[0], -1, shape[1]).any(axis=1)


def count_as_done(job: Job, splits: int) -> None:
    """Tell a progress bar of the splits that needed no fit."""
    watch_tasks(splits * job.grid.size * job.machines, 1, is_traced(job))(None)


def leaves_out_single_rows(splits: Splits) -> bool:
    """Whether the splits are those of leave-one-out, or some of them."""
    several = splits.sizes is not None and len(splits.sizes) > 1 and not is_traced(splits)
    return several and bool((splits.left_out[:, 1:] == NO_ROW).all())


def solve_leaving_one_out(job: Job, splits: Splits, plain: bool) -> tuple[Decisions, FitInfo]:
    """`solve_splits`, where the model of all the rows stands in for every split that it can."""
    rows, axis = splits.rows[:, 0], len(job.grid.shape)
    refitted = rows_that_matter(job, NO_ROWS)[0, rows]
    if refitted.all() or not refitted.any():
        return solve_splits(job, splits, plain)
    own = solve_splits(job, splits.only(refitted), plain)
    with tracking(False, 0):
        found, info = solve_splits(job, Splits(rows[None, ~refitted], NO_ROWS), plain)
    count_as_done(job, spared := int((~refitted).sum()))

    def by_split(scores: Any) -> Any:
        return scores.swapaxes(axis, axis + 1).repeat(splits.rows.shape[1], axis + 1)

    shared = jax.tree.map(by_split, found), jax.tree.map(lambda v: v.repeat(spared, axis), info)
    place = np.where(refitted, refitted.cumsum(), refitted.sum() + (~refitted).cumsum()) - 1
    return jax.tree.map(lambda leaf: leaf.take(place, axis), join_trees([own, shared], axis))
