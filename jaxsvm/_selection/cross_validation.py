"""Fit a job on its splits, and score the held-out rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import is_traced, namespace, pick, to_device, to_host
from jaxsvm._backend.threads import spread
from jaxsvm._data.sparse import SparseRows
from jaxsvm._data.sparse_pairs import to_csr
from jaxsvm._fit.job import Job
from jaxsvm._fit.terms import Fits
from jaxsvm._models import tables
from jaxsvm._models.model import Model
from jaxsvm._models.prediction import combine_scores
from jaxsvm._problem.status import FitInfo, combine_fits, has_model
from jaxsvm._selection.held_out import Splits
from jaxsvm._selection.svm_metrics import Decisions, score_decisions
from jaxsvm.metrics._registry import Metric


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Held-out results. The leading axes (...) are those of the grid.

    Attributes:
        scores: Each metric on each fold, (..., folds). Repeats follow each other on the last axis.
        decision: Each row's out-of-fold score, (..., n), or (..., repeats, n), with a last axis
            of classes if there are more than two, or of the columns of a two-dimensional y.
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


def _decisions(job: Job, decide: Callable[[Any], Any], sigmoids: Any, plain: bool) -> Decisions:
    """`decide(sigmoids)` with and without the calibration, as far as each is needed."""
    plain = plain or sigmoids is None or job.weighs_classes
    return Decisions(decide(None) if plain else None, sigmoids and decide(sigmoids))


def to_decisions(job: Job, fits: Fits, plain: bool = False) -> tuple[Decisions, FitInfo]:
    """The machines' held-out scores and proofs, as those of whole models."""

    def decide(sigmoids: Any) -> Any:
        if job.multiclass:
            return to_host(combine_scores(fits.scores, sigmoids, job.multiclass, job.class_count))
        scores = fits.scores if sigmoids is None else sigmoids.log_odds(fits.scores)
        scores = scores.swapaxes(-1, -2) if job.outputs else scores
        # On the host this sum is in float64, so targets far from zero are scored in full.
        return scores + job.y_origin if job.labels is None else scores

    info = combine_fits(fits.info) if job.multiclass or job.outputs else fits.info
    return _decisions(job, decide, fits.sigmoids, plain), info


def _decide_rows(model: Model, X: Any, rows: Any, count: int) -> Any:
    """A model's scores by class on some of the `count` training rows, which are dense or sparse."""
    if not isinstance(X, SparseRows):
        return model.decide(pick(X, rows))
    if is_traced(rows):
        return jnp.take(model.decide(to_csr(X, np.arange(count))), rows, axis=-2)
    return model.decide(to_csr(X, rows))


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
        rows = pick(splits.rows, split).clip(max=job.y.size - 1)

        def decide(sigmoids: Any) -> Any:
            return _decide_rows(replace(model, sigmoids=sigmoids), X, rows, job.y.size)

        return _decisions(job, decide, model.sigmoids, plain)

    found = spread(score_split, len(splits.rows), 1, traced=is_traced(fits), fetch=to_host)
    found = jax.tree.map(lambda leaf: namespace(leaf).moveaxis(leaf, 0, -3), found)
    return found, combine_fits(fits.info)


def summarise_splits(
    job: Job, splits: Splits, metrics: Mapping[str, Metric], found: Decisions, info: FitInfo
) -> CrossValidation:
    """Results, from the held-out scores."""
    usable, decision = has_model(info), found.followed(job)
    xp = namespace(decision, usable, splits.place)
    mask = usable.reshape(usable.shape + (1,) * (decision.ndim - usable.ndim))
    if is_traced(usable) or not usable.all():
        # Equal log-probabilities are a harmless stand-in for every kind of metric.
        filler = -float(np.log(job.class_count)) if job.multiclass else 0
        found = jax.tree.map(lambda scores: xp.where(mask, scores, filler), found)
        decision = xp.where(mask, decision, xp.nan)
    scores = score_decisions(job, splits, metrics, found, usable)
    if job.multiclass or job.outputs:
        decision = splits.scatter(xp.moveaxis(decision, -1, 0))
        decision = namespace(decision).moveaxis(decision, 0, -1)
    else:
        decision = splits.scatter(decision)
    return CrossValidation(scores, decision, splits.folds, info)
