"""Cross-validate a grid, with every point and fold as a lane of one computation."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, as_array, is_traced, namespace, pick, to_device
from jaxsvm._backend.progress import Progress, tracking
from jaxsvm._backend.threads import spread
from jaxsvm._backend.xla import padded_rows
from jaxsvm._fit.fitting import model_of_part
from jaxsvm._fit.job import FitOptions, Job, prepare
from jaxsvm._fit.terms import Fits
from jaxsvm._inputs.checks import Validity
from jaxsvm._inputs.keys import Key
from jaxsvm._inputs.labels import to_strata
from jaxsvm._models import tables
from jaxsvm._models.prediction import decide
from jaxsvm._problem.status import FitInfo, combine_machines, has_model, warn_unless_converged
from jaxsvm._selection.held_out import NO_ROW, Parts, make_parts
from jaxsvm._selection.scoring import warn_if_undefined
from jaxsvm._selection.svm_metrics import score_decisions, suit_metrics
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
    info: FitInfo | None
    params: dict[str, Any] = field(default_factory=dict, kw_only=True)

    def mean(self, metric: str) -> Array:
        """A metric's mean over the folds. It is NaN if any fold's value is."""
        return to_device(as_array(self.scores[metric]).mean(axis=-1))

    def std(self, metric: str) -> Array:
        """A metric's standard deviation over the folds."""
        return to_device(as_array(self.scores[metric]).std(axis=-1))

    def to_frame(self, *, per_fold: bool = False) -> Any:
        """A pandas DataFrame with a row for each point of the grid, or for each point and fold."""
        return tables.to_frame(self, per_fold=per_fold)

    def __repr__(self) -> str:
        return tables.describe(self)

    def __str__(self) -> str:
        return tables.describe(self, whole=True)


def split_job(
    job: Job, folds: int | ArrayLike, fold_count: int | None, key: Key, groups: ArrayLike = None
) -> Parts:
    """The job's parts. Rows without weight are dealt separately, so that they unbalance nothing."""
    present = None if job.sample_weight is None else job.sample_weight > 0
    strata = to_strata(job.y, job.labels is not None, present)
    return make_parts(folds, fold_count, key, strata, groups)


def _solve_pairs(job: Job, rows: Any, valid: Validity) -> tuple[Any, FitInfo]:
    """A pair scores only its own rows as it fits, so here the models score the held-out ones."""
    keep = ("coef" if job.grid.kernel is None else "dual", "bias")
    fits, scaling = job.solve(rows, keep, valid)
    X = as_array(job.inputs.data.X)[:, :-1]
    origin = to_device(np.zeros(job.origin.shape, X.dtype))

    def score_part(part: Any) -> Array:
        model = model_of_part(job, fits, scaling, part)
        held_out = pick(X, pick(rows, part).clip(max=job.y.size - 1))
        return replace(model, origin=origin).decide(held_out)

    decision = spread(score_part, len(rows), 1, traced=is_traced(fits))
    return namespace(decision).moveaxis(decision, 0, -3), combine_machines(fits.info)


def pad_held_out(rows: Any) -> Any:
    """Lists of rows (parts, h), padded like X, so that similar data sets share a program."""
    padding = (0, 0), (0, padded_rows(rows.shape[1]) - rows.shape[1])
    return namespace(rows).pad(rows, padding, constant_values=NO_ROW)


def to_decisions(job: Job, fits: Fits) -> tuple[Any, FitInfo]:
    """The machines' held-out scores and proofs, as those of whole models."""
    if job.multiclass:
        decision = decide(fits.scores, fits.sigmoids, job.multiclass, job.class_count)
        return as_array(decision).swapaxes(-1, -2), combine_machines(fits.info)
    if job.labels is None:
        # On the host this sum is in float64, so targets far from zero are scored in full.
        return fits.scores + job.y_origin, fits.info
    return fits.scores if fits.sigmoids is None else fits.sigmoids.log_odds(fits.scores), fits.info


def solve_folds(job: Job, rows: Any, valid: Validity) -> tuple[Any, FitInfo]:
    """Fit without each list of `rows` (parts, h). Returns their scores, and the proofs."""
    width, rows = rows.shape[1], pad_held_out(rows)
    if job.gathers_pairs:
        decision, info = _solve_pairs(job, rows, valid)
        return decision[..., :width, :], info
    fits, _ = job.solve(rows, ("scores",), valid)
    return to_decisions(job, fits._replace(scores=fits.scores[..., :width]))


def summarise_folds(
    job: Job, parts: Parts, metrics: Mapping[str, Metric], held_out: Any, info: FitInfo
) -> CrossValidation:
    """Results from held-out scores (..., parts, h), or (..., parts, h, classes)."""
    usable = has_model(info)
    xp = namespace(held_out, usable, parts.place)
    mask = usable.reshape(usable.shape + (1,) * (held_out.ndim - usable.ndim))
    # Equal log-probabilities are a harmless stand-in for every kind of metric.
    filler = -float(np.log(job.class_count)) if job.multiclass else 0
    scores = score_decisions(job, parts, metrics, xp.where(mask, held_out, filler), usable)
    decision = xp.where(mask, held_out, xp.nan)
    if job.multiclass:
        decision = xp.moveaxis(parts.scatter(xp.moveaxis(decision, -1, 0)), 0, -1)
    else:
        decision = parts.scatter(decision)
    decision, folds, info = jax.tree.map(to_device, (decision, parts.folds, info))
    return CrossValidation(scores, decision, folds, info)


def validate_job(job: Job, parts: Parts, metrics: Mapping[str, Metric]) -> CrossValidation:
    """Cross-validate prepared data, without warnings."""
    result = summarise_folds(job, parts, metrics, *solve_folds(job, parts.rows, parts.valid))
    points = job.grid.at(np.arange(job.grid.size).reshape(job.grid.shape))
    return replace(result, params=points.values)


def warn_about(result: CrossValidation) -> None:
    """Warn of fits that did not converge, and of metrics that had no value although a fit did."""
    if result.info is not None:
        warn_unless_converged(result.info)
    warn_if_undefined(result.scores, True if result.info is None else has_model(result.info))


def cross_validate(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
    *,
    folds: int | ArrayLike = 5,
    key: Key = None,
    metrics: Metrics | None = None,
    fold_count: int | None = None,
    progress: Progress = False,
    **options: Unpack[FitOptions],
) -> CrossValidation:
    """Fit each point of the grid without each fold, and score it there.

    Scaling, balanced class weights and calibration are learnt from each training part alone.
    Sample weights count in the scores as well as in the fits.

    Args:
        X: (n, d).
        y: (n,), labels or targets.
        C: A number or an array, whose shape leads the results.
        folds: A number of folds, which keep the class shares; fold numbers (n,) or (repeats, n), in
            which -1 marks a row that only trains; or a mask of test rows.
        key: A JAX key or an integer seed, for drawing the folds. The default is the seed 0.
        metrics: Names, functions or `Metric`s, or a dict that names them. A function of your own
            is given the classes as 0, 1, ..., and the scores. The default is accuracy and ROC AUC,
            or R² and RMSE.
        fold_count: The number of folds, needed only when the fold numbers are traced.
        progress: True for a bar on stderr, or a function of the fits done and their total.
        **options: Any other keyword of `fit`.
    """
    job = prepare(X, y, C, key, **options)
    suited = suit_metrics(job, metrics)
    parts = split_job(job, folds, fold_count, key)
    with tracking(progress, job.grid.size * len(parts.rows) * job.machines):
        result = validate_job(job, parts, suited)
    warn_about(result)
    return result
