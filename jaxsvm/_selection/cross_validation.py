"""Cross-validate a grid, with all its points and folds in one computation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, is_traced, namespace, pick, to_device, to_host
from jaxsvm._backend.progress import tracking
from jaxsvm._backend.threads import spread
from jaxsvm._fit.arguments import prepare
from jaxsvm._fit.job import Job
from jaxsvm._fit.options import FitOptions, takes_fit_options
from jaxsvm._fit.terms import Fits
from jaxsvm._inputs.keys import Key
from jaxsvm._inputs.labels import to_strata
from jaxsvm._models import tables
from jaxsvm._models.prediction import combine_scores
from jaxsvm._problem.status import FitInfo, combine_fits, has_model, warn_unless_converged
from jaxsvm._selection.held_out import (
    FEWEST_BLOCKS,
    Folds,
    Splits,
    blocks_of,
    is_listed,
    is_splitter,
    make_splits,
)
from jaxsvm._selection.scoring import warn_if_undefined
from jaxsvm._selection.svm_metrics import Decisions, score_decisions, suit_metrics
from jaxsvm.metrics._registry import Metric, Metrics


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Held-out results. The leading axes (...) are those of the grid.

    Attributes:
        scores: Each metric on each fold, (..., folds). Repeats follow each other on the last axis.
        decision: Each row's out-of-fold score, (..., n), or (..., repeats, n), with a last axis
            of classes if there are more than two.
        folds: Each row's fold, (n,) or (repeats, n), with -1 for a row that only trains.
        info: The proof of each fit, (..., folds). None for a model of the user's own.
        params: Each parameter's value at every point of the grid, (...).
    """

    scores: dict[str, Array]
    decision: Array
    folds: Array
    info: Any
    params: dict[str, Any] = field(default_factory=dict, kw_only=True)

    def mean(self, metric: str) -> Array:
        """A metric's mean over the folds. It is NaN if any fold's value is."""
        return to_device(to_host(self.scores[metric]).mean(axis=-1))

    def std(self, metric: str) -> Array:
        """A metric's standard deviation over the folds."""
        return to_device(to_host(self.scores[metric]).std(axis=-1))

    def to_frame(self, *, per_fold: bool = False) -> Any:
        """A pandas DataFrame with a row for each point of the grid, or for each point and fold."""
        return tables.to_frame(self, per_fold=per_fold)

    def __repr__(self) -> str:
        return tables.describe(self)

    def __str__(self) -> str:
        return tables.describe(self, whole=True)


Result = TypeVar("Result", bound=CrossValidation)
Preprocess = Callable[[Any, np.ndarray], ArrayLike] | None


class Study(NamedTuple):
    """A job and its splits.

    Attributes:
        job: The job, whose groups are those that its inner splits have to keep whole.
        splits: The splits.
        options: The keywords that made the job.
        job_of_split: Makes a split's own job from its training rows, or None if they share one.
    """

    job: Job
    splits: Splits
    options: FitOptions
    job_of_split: Callable[[Any], Job] | None = None


def split_job(job: Job, folds: Folds, fold_count: int | None, key: Key) -> Splits:
    """The job's splits. Rows without weight are dealt separately, and so unbalance nothing."""
    present = None if job.sample_weight is None else job.sample_weight > 0
    strata = to_strata(job.y, job.labels is not None, present)
    return make_splits(folds, fold_count, key, strata, job.groups, present)


def _implied_groups(job: Job, splits: Splits, key: Key) -> Any:
    """A user's own folds may keep groups whole, so inner splits keep those folds whole too."""
    count, rows = len(splits.rows), np.arange(job.y.size, dtype=np.int32)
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


def prepare_study(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike,
    folds: Folds,
    fold_count: int | None,
    options: FitOptions,
    *,
    preprocess: Preprocess = None,
    nested: bool = False,
) -> Study:
    """Check the arguments that all cross-validation shares."""
    everything = X if preprocess is None else preprocess(X, np.ones(len(y), bool))
    job = prepare(everything, y, C, options)
    folds = folds.split(X, y, options.groups) if is_splitter(folds) else folds
    splits = split_job(job, folds, fold_count, options.key)
    drawn = not is_listed(folds) and np.ndim(folds) == 0
    if job.groups is None and not drawn and (nested or options.probability):
        job = job._replace(groups=_implied_groups(job, splits, options.key))
    if preprocess is None:
        return Study(job, splits, options)

    def job_of_split(training: Any) -> Job:
        own = prepare(preprocess(X, training), y, C, options)
        return own._replace(grid=job.grid, groups=job.groups)

    return Study(job, splits, options, job_of_split)


def _decisions(job: Job, decide: Callable[[Any], Any], sigmoids: Any, plain: bool) -> Decisions:
    """`decide(sigmoids)` with and without the calibration, as far as each is needed."""
    plain = plain or sigmoids is None or job.weighs_classes
    return Decisions(decide(None) if plain else None, sigmoids and decide(sigmoids))


def to_decisions(job: Job, fits: Fits, plain: bool = False) -> tuple[Decisions, FitInfo]:
    """The machines' held-out scores and proofs, as those of whole models."""

    def decide(sigmoids: Any) -> Any:
        if job.multiclass:
            return to_host(combine_scores(fits.scores, sigmoids, job.multiclass, job.class_count))
        if job.labels is None:
            # On the host this sum is in float64, so targets far from zero are scored in full.
            return fits.scores + job.y_origin
        return fits.scores if sigmoids is None else sigmoids.log_odds(fits.scores)

    info = combine_fits(fits.info) if job.multiclass else fits.info
    return _decisions(job, decide, fits.sigmoids, plain), info


def solve_splits(job: Job, splits: Splits, plain: bool = False) -> tuple[Decisions, FitInfo]:
    """Fit each split, and score its test rows. `plain` asks for uncalibrated scores in any case."""
    if not job.gathers_pairs:
        fits, _ = job.solve(("scores",), splits.left_out, splits.rows, splits.valid)
        return to_decisions(job, fits, plain)
    # A pair scores only its own rows as it fits, so here the models score the held-out ones.
    keep = ("coef" if job.grid.kernel is None else "dual", "bias")
    fits, scaling = job.solve(keep, splits.left_out, splits.rows[:, :0], splits.valid)
    X, origin = job.data.centred_rows(job.y.size), np.zeros(job.origin.shape, job.grid.dtype)

    def score_split(split: Any) -> Decisions:
        model = replace(job.model_of_split(fits, scaling, split), origin=origin)
        rows = pick(X, pick(splits.rows, split).clip(max=job.y.size - 1))
        return _decisions(
            job, lambda own: replace(model, sigmoids=own).decide(rows), model.sigmoids, plain
        )

    found = spread(score_split, len(splits.rows), 1, traced=is_traced(fits), fetch=to_host)
    found = jax.tree.map(lambda leaf: namespace(leaf).moveaxis(leaf, 0, -3), found)
    return found, combine_fits(fits.info)


def summarise_splits(
    job: Job, splits: Splits, metrics: Mapping[str, Metric], found: Decisions, info: FitInfo
) -> CrossValidation:
    """Results on the host, from the held-out scores."""
    usable, decision = has_model(info), found.followed(job)
    xp = namespace(decision, usable, splits.place)
    mask = usable.reshape(usable.shape + (1,) * (decision.ndim - usable.ndim))
    # Equal log-probabilities are a harmless stand-in for every kind of metric.
    filler = -float(np.log(job.class_count)) if job.multiclass else 0
    finite = jax.tree.map(lambda scores: xp.where(mask, scores, filler), found)
    scores = score_decisions(job, splits, metrics, finite, usable)
    decision = xp.where(mask, decision, xp.nan)
    if job.multiclass:
        decision = xp.moveaxis(splits.scatter(xp.moveaxis(decision, -1, 0)), 0, -1)
    else:
        decision = splits.scatter(decision)
    return CrossValidation(scores, decision, splits.folds, info)


def validate(study: Study, metrics: Mapping[str, Metric]) -> CrossValidation:
    """Cross-validate every point of the grid. The results are on the host, and nothing warns."""
    job, splits, _, job_of_split = study
    plain = any(metric.takes == "fold" for metric in metrics.values())
    if job_of_split is None:
        solved = solve_splits(job, splits, plain)
    else:
        each = [
            solve_splits(job_of_split(~splits.leaves_out(split)), splits.only(split), plain)
            for split in range(len(splits.rows))
        ]
        axis = len(job.grid.shape)
        solved = jax.tree.map(lambda *leaves: namespace(*leaves).concatenate(leaves, axis), *each)
    points = job.grid.at(np.arange(job.grid.size).reshape(job.grid.shape))
    return replace(summarise_splits(job, splits, metrics, *solved), params=points.values)


def publish(study: Study, metrics: Mapping[str, Metric], result: Result) -> Result:
    """Warn of fits that failed, and of metrics that had no value. Gives results as JAX arrays."""
    job, splits, options, _ = study
    if options.warn:
        warn_unless_converged(result.info)
    usable = has_model(result.info)
    warn_if_undefined(result.scores, usable, metrics, splits, job.y, job.sample_weight)
    # Predictions of targets far from zero stay in NumPy, with all their digits.
    names = ["scores", "folds", "info"] + ["decision"] * (not job.has_far_targets)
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
        y: (n,), labels or targets.
        C: A number or an array, whose shape leads the results.
        folds: A number of folds, which keep the class shares and any `groups`; fold numbers (n,)
            or (repeats, n), in which -1 marks a row that only trains; a mask of test rows; a
            scikit-learn splitter; or a list of (train, test) rows.
        metrics: Names, functions or `Metric`s, or a dict that names them. A function of your own
            is given the classes as 0, 1, ..., and the scores. The default is accuracy and ROC AUC,
            or R² and RMSE.
        fold_count: The number of folds, needed only when the fold numbers are traced.
        preprocess: `preprocess(X, training)` gives a split's X, from its mask of training rows.
        **options: Any keyword of `fit`. `key` also draws the folds.
    """
    study = prepare_study(X, y, C, folds, fold_count, FitOptions(**options), preprocess=preprocess)
    job, suited = study.job, suit_metrics(study.job, metrics)
    with tracking(study.options.progress, job.grid.size * len(study.splits.rows) * job.machines):
        return publish(study, suited, validate(study, suited))
