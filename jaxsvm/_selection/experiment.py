"""An experiment: checked jobs and the splits that they share. `cross_validate` runs one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsvm._backend.arrays import ArrayLike, is_staged, is_traced, to_device
from jaxsvm._backend.progress import tracking
from jaxsvm._fit.arguments import prepare
from jaxsvm._fit.job import Job
from jaxsvm._fit.options import FitOptions, takes_fit_options
from jaxsvm._inputs.keys import Key
from jaxsvm._inputs.labels import to_strata
from jaxsvm._problem.status import has_model, warn_unless_converged
from jaxsvm._selection.cross_validation import CrossValidation, solve_splits, summarise_splits
from jaxsvm._selection.held_out import (
    FEWEST_BLOCKS,
    Folds,
    Splits,
    blocks_of,
    is_listed,
    is_splitter,
    join_trees,
    make_splits,
)
from jaxsvm._selection.scoring import warn_if_undefined
from jaxsvm._selection.several_kernels import join_kernels, name_kernels
from jaxsvm._selection.support import leaves_out_single_rows, solve_leaving_one_out
from jaxsvm._selection.svm_metrics import suit_metrics
from jaxsvm.metrics._registry import Metric, Metrics

Result = TypeVar("Result", bound=CrossValidation)
Preprocess = Callable[[Any, np.ndarray], ArrayLike] | None


class Experiment(NamedTuple):
    """What is fitted, and on which rows.

    Attributes:
        jobs: One for each kernel. Their groups are those that inner splits have to keep whole.
        splits: The splits.
        options: The keywords that made the jobs.
        kernel_names: One for each job, if the user listed several kernels.
        jobs_of_split: Makes a split's own jobs from its training rows, or None if they share them.
    """

    jobs: Sequence[Job]
    splits: Splits
    options: FitOptions
    kernel_names: Sequence[str] = ()
    jobs_of_split: Callable[[Any], Sequence[Job]] | None = None

    @property
    def job(self) -> Job:
        """The first job, which has the labels, weights and groups of them all."""
        return self.jobs[0]

    @property
    def fits_per_split(self) -> int:
        """The two-sided problems that one split needs, as a progress bar counts them."""
        return sum(job.grid.size * job.machines for job in self.jobs)

    def only_job(self, caller: str) -> Job:
        """The job, for a function that cannot take several kernels."""
        if self.kernel_names:
            raise ValueError(f"{caller} takes one kernel, not several: call it for each")
        return self.job

    def candidate(self, index: Any) -> Job:
        """The job for one point, by its flat index in the results."""
        if len(self.jobs) > 1 and is_traced(index):
            raise ValueError(
                "Models of different kernels have different shapes, so a search cannot choose "
                "among them under a JAX transformation: use cross_validate, or one kernel"
            )
        for job in self.jobs:
            if job is self.jobs[-1] or index < job.grid.size:
                break
            index = index - job.grid.size
        return job._replace(grid=job.grid.at(index))


def strata_of(job: Job) -> Any:
    """(n,), what random splits balance. Rows without weight go apart, and so unbalance nothing."""
    present = None if job.sample_weight is None else job.sample_weight > 0
    return to_strata(job.y, job.labels is not None, present)


def split_job(job: Job, folds: Folds, fold_count: int | None, key: Key) -> Splits:
    """The job's splits."""
    present = None if job.sample_weight is None else job.sample_weight > 0
    return make_splits(folds, fold_count, key, strata_of(job), job.groups, present)


def _implied_groups(job: Job, splits: Splits, key: Key) -> Any:
    """A user's own folds may keep groups whole, so inner splits keep those folds whole too."""
    count, rows = len(splits.rows), np.arange(len(job.y), dtype=np.int32)
    if count < FEWEST_BLOCKS:
        return None
    blocks = blocks_of(splits.folds)
    if splits.folds.ndim > 1 or count > rows.size:
        return blocks
    # The very folds that a count would have drawn are known to hide no groups.
    drawn = (splits.folds == split_job(job, count, None, key).folds).all()
    if is_traced(drawn):
        return jnp.where(drawn, rows, blocks)
    return None if drawn else blocks


def prepare_experiment(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike,
    folds: Folds,
    fold_count: int | None,
    options: FitOptions,
    *,
    preprocess: Preprocess = None,
    nested: bool = False,
) -> Experiment:
    """Check the arguments that all cross-validation shares."""
    if y is None:
        raise ValueError("Cross-validation needs y to score the held-out rows")
    names, kernels = name_kernels(options.kernel)

    def prepare_jobs(X: ArrayLike) -> list[Job]:
        return [prepare(X, y, C, replace(options, kernel=kernel)) for kernel in kernels]

    jobs = prepare_jobs(X if preprocess is None else preprocess(X, np.ones(np.shape(y)[0], bool)))
    folds = folds.split(X, y, options.groups) if is_splitter(folds) else folds
    splits = split_job(jobs[0], folds, fold_count, options.key)
    drawn = not is_listed(folds) and np.ndim(folds) == 0
    if options.groups is None and not drawn and (nested or options.probability):
        groups = _implied_groups(jobs[0], splits, options.key)
        jobs = [job._replace(groups=groups) for job in jobs]
    if preprocess is None:
        return Experiment(jobs, splits, options, names)

    def jobs_of_split(training: Any) -> list[Job]:
        pairs = zip(prepare_jobs(preprocess(X, training)), jobs, strict=True)
        return [own._replace(grid=job.grid, groups=job.groups) for own, job in pairs]

    return Experiment(jobs, splits, options, names, jobs_of_split)


def needs_plain_scores(metrics: Mapping[str, Metric]) -> bool:
    """Whether some metric reads the scores before any calibration."""
    return any(metric.takes == "fold" for metric in metrics.values())


def grid_points(job: Job) -> dict[str, Any]:
    """Each parameter's value at every point of the grid."""
    return job.grid.at(np.arange(job.grid.size).reshape(job.grid.shape)).values


def _solve_jobs(experiment: Experiment, plain: bool) -> list[Any]:
    jobs, splits, jobs_of_split = experiment.jobs, experiment.splits, experiment.jobs_of_split
    if jobs_of_split is None:
        solve = solve_leaving_one_out if leaves_out_single_rows(splits) else solve_splits
        return [solve(job, splits, plain) for job in jobs]
    by_split = [
        [solve_splits(job, splits.only(split), plain) for job in jobs_of_split(~left_out)]
        for split, left_out in enumerate(map(splits.leaves_out, range(len(splits.rows))))
    ]
    return [
        join_trees(solved, len(job.grid.shape))
        for job, *solved in zip(jobs, *by_split, strict=True)
    ]


def validate(experiment: Experiment, metrics: Mapping[str, Metric]) -> CrossValidation:
    """Cross-validate every candidate. The results are on the host, and nothing warns."""
    solved = _solve_jobs(experiment, needs_plain_scores(metrics))
    results = [
        replace(summarise_splits(job, experiment.splits, metrics, *own), params=grid_points(job))
        for job, own in zip(experiment.jobs, solved, strict=True)
    ]
    if not experiment.kernel_names:
        return results[0]
    # Text cannot leave a transformation, so there a kernel is known by its place in the list.
    hidden = is_staged() or is_traced(results)
    return join_kernels(results, range(len(results)) if hidden else experiment.kernel_names)


def warn_of_failures(
    experiment: Experiment, metrics: Mapping[str, Metric], scores: Any, info: Any
) -> None:
    """Warn of fits that failed, and of metrics (..., splits) that had no value."""
    job = experiment.job
    if experiment.options.warn:
        warn_unless_converged(info)
    warn_if_undefined(
        scores, has_model(info), metrics, experiment.splits, job.truth, job.sample_weight
    )


def publish(experiment: Experiment, metrics: Mapping[str, Metric], result: Result) -> Result:
    """Warn of what went wrong, and give the results as JAX arrays."""
    warn_of_failures(experiment, metrics, result.scores, result.info)
    # Predictions of targets far from zero stay in NumPy, with all their digits.
    names = ["scores", "folds", "info"] + ["decision"] * (not experiment.job.has_far_targets)
    return replace(result, **jax.tree.map(to_device, {n: getattr(result, n) for n in names}))


@takes_fit_options
def cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
    *,
    folds: Folds = 5,
    metrics: Metrics | None = None,
    fold_count: int | None = None,
    preprocess: Preprocess = None,
    **options: Any,
) -> CrossValidation:
    """Fit each point of the grid without each fold, and score it there.

    Scaling, balanced class weights and calibration are learnt from each training set alone.
    Sample weights count in the scores as well as in the fits.

    Args:
        X: (n, d).
        y: (n,) or (n, k), as for `fit`.
        C: A number or an array, whose shape leads the results.
        folds: A number of folds, which keep the class shares and any `groups`; fold numbers (n,)
            or (repeats, n), in which -1 marks a row that only trains; a mask of test rows; a
            scikit-learn splitter; or a list of (train, test) rows.
        metrics: Names, functions or `Metric`s, or a dict that names them. A function of your own
            is given the classes as 0, 1, ..., and the scores. The default is accuracy and ROC AUC,
            or R² and RMSE.
        fold_count: The number of folds, needed only when the fold numbers are traced.
        preprocess: `preprocess(X, training)` gives a split's X, from its mask of training rows.
        **options: Any keyword of `fit`. `key` also draws the folds. `kernel` may be a list, or a
            dict that names its kernels. Their grids then follow each other on one flat axis.

    Example:
        >>> X, y = np.arange(12.0)[:, None], [0] * 6 + [1] * 6
        >>> cross_validate(X, y, C=[1, 10], folds=3).mean("roc_auc").tolist()
        [1.0, 1.0]
    """
    given = FitOptions(**options)
    experiment = prepare_experiment(X, y, C, folds, fold_count, given, preprocess=preprocess)
    suited = suit_metrics(experiment.job, metrics)
    with tracking(given.progress, experiment.fits_per_split * len(experiment.splits.rows)):
        return publish(experiment, suited, validate(experiment, suited))
