"""Cross-validate a grid of C, with every C and fold as a lane of one computation."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import jax
import numpy as np
from jax import Array

from jaxsvm.arrays import ArrayLike, as_array, namespace, to_device
from jaxsvm.checks import Validity
from jaxsvm.dataset import padded_rows
from jaxsvm.job import FitOptions, Job, check_C, prepare
from jaxsvm.keys import Key
from jaxsvm.lanes import Inputs, Outcome, Settings, solve_grid
from jaxsvm.metrics.registry import Metric, Metrics, resolve_all
from jaxsvm.selection.parts import NO_ROW, Parts, make_parts
from jaxsvm.selection.scoring import score_folds, warn_if_undefined
from jaxsvm.status import FitInfo, has_model, warn_unless_converged

DEFAULT_METRICS = ("accuracy", "roc_auc")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Held-out results. The leading axes (...) are those of C.

    Attributes:
        scores: Each metric on each fold, (..., folds). Repeats follow each other on the last axis.
        decision: Each row's out-of-fold score, (..., n), or (..., repeats, n).
        folds: Each row's fold, (n,) or (repeats, n), with -1 for a row that only trains.
        info: The proof of each fit, (..., folds). None for a model of the user's own.
    """

    scores: dict[str, Array]
    decision: Array
    folds: Array
    info: FitInfo | None

    def mean(self, metric: str) -> Array:
        """A metric's mean over the folds. It is NaN if any fold's value is."""
        return to_device(as_array(self.scores[metric]).mean(axis=-1))

    def std(self, metric: str) -> Array:
        """A metric's standard deviation over the folds."""
        return to_device(as_array(self.scores[metric]).std(axis=-1))


@partial(jax.jit, static_argnames="settings")
def _solve_folds(
    inputs: Inputs, settings: Settings, C: Array, rows: Array
) -> tuple[Array, FitInfo]:
    def keep(outcome: Outcome) -> tuple[Array, FitInfo]:
        return outcome.held_out_scores, outcome.solution.info

    lanes = solve_grid(inputs, settings, C.ravel(), rows, keep)
    return jax.tree.map(lambda leaf: leaf.reshape(C.shape + leaf.shape[1:]), lanes)


def svm_metrics(metrics: Metrics) -> dict[str, Metric]:
    """Resolve metrics, and refuse those that a classifier cannot feed."""
    resolved = resolve_all(metrics)
    for name, metric in resolved.items():
        if metric.takes not in ("scores", "labels"):
            raise ValueError(f"{name} takes {metric.takes}, but this model gives scores and labels")
    return resolved


def split_job(
    job: Job, folds: int | ArrayLike, fold_count: int | None, key: Key, groups: ArrayLike = None
) -> Parts:
    """The job's parts. Rows without weight are dealt separately, so that they unbalance nothing."""
    strata = job.index
    if job.sample_weight is not None:
        strata = namespace(strata, job.sample_weight).where(job.sample_weight > 0, strata, -1)
    return make_parts(folds, fold_count, key, strata, groups)


def solve_folds(job: Job, C: Any, rows: Any, valid: Validity) -> tuple[Any, FitInfo]:
    """Fit without each list of `rows` (parts, h). Returns their scores, and the proofs."""
    # Padded like X, so that data sets of similar size share the compiled program.
    width = rows.shape[1]
    rows = namespace(rows).pad(
        rows, ((0, 0), (0, padded_rows(width) - width)), constant_values=NO_ROW
    )
    inputs = job.inputs._replace(valid=job.inputs.valid & valid)
    held_out, info = _solve_folds(inputs, job.settings, C, rows)
    job.raise_if_invalid(info)
    return as_array(held_out)[..., :width], info


def _orient(metric: Metric, job: Job) -> tuple[Metric, Any]:
    """A metric for y as 0 and 1, and whether its bound `pos_label` names the negative class."""
    function = metric.function
    if not (isinstance(function, partial) and function.keywords.get("pos_label") is not None):
        return metric, None
    index, _ = job.labels.encode([function.keywords["pos_label"]], "pos_label")
    return metric._replace(function=partial(function, pos_label=1)), index[0] == 0


def score_decisions(
    job: Job, parts: Parts, metrics: Mapping[str, Metric], held_out: Any, info: FitInfo
) -> CrossValidation:
    """Results from held-out scores (..., parts, h)."""
    usable = has_model(info)
    xp = namespace(held_out, usable)
    finite = xp.where(usable[..., None], held_out, 0)
    scores: dict[str, Array] = {}
    for name, metric in metrics.items():
        metric, flip = _orient(metric, job)
        truth, labels, oriented = job.index, (finite > 0).astype(np.int32), finite
        if flip is not None:
            sign = (1 - 2 * flip).astype(finite.dtype)
            truth, labels, oriented = truth ^ flip, labels ^ flip, sign * oriented
        predictions = {"scores": oriented, "labels": labels}
        scores |= score_folds({name: metric}, parts, truth, predictions, job.sample_weight, usable)
    decision = parts.scatter(xp.where(usable[..., None], held_out, xp.nan))
    return CrossValidation(scores, to_device(decision), to_device(parts.folds), info)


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
    metrics: Metrics = DEFAULT_METRICS,
    fold_count: int | None = None,
    **options: Unpack[FitOptions],
) -> CrossValidation:
    """Fit each C without each fold, and score it there.

    Scaling and balanced class weights are learnt from each training part alone. Sample weights
    count in the scores as well as in the fits.

    Args:
        X: (n, d).
        y: (n,), any two labels.
        C: A number or an array, whose shape leads the results.
        folds: A number of stratified folds, fold numbers (n,) or (repeats, n) in which -1 marks a
            row that only trains, or a mask of test rows.
        key: A JAX key or an integer seed, for drawing the folds. The default is the seed 0.
        metrics: Names, functions or `Metric`s, or a dict that names them. A function of your own
            is given y as 0 and 1, and the scores.
        fold_count: The number of folds, needed only when the fold numbers are traced.
        **options: Any other keyword of `fit`.
    """
    resolved = svm_metrics(metrics)
    job = prepare(X, y, **options)
    C = check_C(C, job.origin.dtype)
    parts = split_job(job, folds, fold_count, key)
    held_out, info = solve_folds(job, C, parts.rows, parts.valid)
    result = score_decisions(job, parts, resolved, held_out, info)
    warn_about(result)
    return result
