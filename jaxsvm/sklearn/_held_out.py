"""A grid's predictions on scikit-learn's splits, and their scores by its scorers."""

import inspect
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing
from sklearn.utils.metaestimators import available_if

from jaxsvm import metrics
from jaxsvm._backend.progress import tracking
from jaxsvm._fit.job import Job
from jaxsvm._problem.status import FitInfo, has_model
from jaxsvm._selection.cross_validation import solve_folds
from jaxsvm._selection.held_out import NO_ROW
from jaxsvm._selection.scoring import warn_if_undefined
from jaxsvm.sklearn._classifier import BaseSVC, is_calibrated


def list_splits(splits: Iterable[tuple[Any, Any]], rows: int) -> tuple[np.ndarray, list[int]]:
    """The rows that each split leaves out (splits, h), tested ones first, and their count."""
    every_row, listed, sizes = np.arange(rows, dtype=np.int32), [], []
    for train, test in splits:
        train, test = every_row[train], every_row[test]
        uses = np.bincount(np.concatenate([train, test]), minlength=rows)
        if not (train.size and test.size) or uses.max() > 1:
            raise ValueError("Each split of cv needs training and test rows, and no row twice")
        listed.append(np.concatenate([test, every_row[uses == 0]]))
        sizes.append(test.size)
    if not listed:
        raise ValueError("cv gave no splits: an iterator of them can be used only once")
    # The metrics take an axis of one row for a mistaken column.
    padded = np.full((len(listed), max(2, *map(len, listed))), NO_ROW, np.int32)
    for place, held_out in zip(padded, listed, strict=True):
        place[: held_out.size] = held_out
    return padded, sizes


class HeldOut:
    """Every candidate on every split. Calibrated fits are made only if a scorer asks for them."""

    def __init__(self, owner: BaseSVC, job: Job, rows: np.ndarray, sizes: list[int]) -> None:
        self.owner, self.job, self.rows, self.sizes = owner, job, rows, sizes
        self.proofs: list[FitInfo] = []

    def _solve(self, job: Job) -> np.ndarray:
        """Scores as (candidates, splits, h[, classes]), with zeros where a fit failed."""
        with tracking(bool(self.owner.verbose), job.grid.size * len(self.rows) * job.machines):
            scores, info = solve_folds(job, self.rows, True)
        self.proofs.append(info)
        scores = np.asarray(scores).reshape(-1, *scores.shape[len(job.grid.shape) :])
        usable = np.asarray(has_model(info)).reshape(scores.shape[:2] + (1,) * (scores.ndim - 2))
        return scores if usable.all() else np.where(usable, scores, 0)

    @cached_property
    def decision(self) -> np.ndarray:
        """What `decision_function` gives."""
        return self._solve(self.job._replace(inputs=self.job.inputs._replace(calibration_key=None)))

    @cached_property
    def class_index(self) -> np.ndarray:
        """The place of each prediction among the classes."""
        return self.owner._class_index(self.decision)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """What `predict_proba` gives."""
        return self.owner._shares(self._solve(self.job))

    def _by_scorer(self, scorer: Any, X: Any, y: np.ndarray) -> np.ndarray:
        accepted = inspect.signature(scorer).parameters.values()
        takes_weight = any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in accepted)
        weight = self.job.sample_weight if takes_weight else None
        scores = np.empty((self.job.grid.size, len(self.sizes)))
        for split, size in enumerate(self.sizes):
            test = self.rows[split, :size]
            rows, keywords = _safe_indexing(X, test), {}
            if weight is not None:
                keywords["sample_weight"] = np.asarray(weight)[test]
            for candidate in range(len(scores)):
                fitted = _Fitted(self, (candidate, split, slice(size)), rows)
                scores[candidate, split] = scorer(fitted, rows, y[test], **keywords)
        return scores

    def score(self, scoring: Any, X: Any, y: np.ndarray) -> np.ndarray:
        """(candidates, splits), with NaN where a fit failed."""
        gathered = self.rows.clip(max=y.size - 1)
        truth, weight = np.asarray(self.job.y)[gathered], self.job.sample_weight
        tested = np.arange(self.rows.shape[1]) < np.array(self.sizes)[:, None]
        weight = tested if weight is None else tested * np.asarray(weight, float)[gathered]
        # A scorer costs a millisecond a call, so the commonest two run for the whole grid at once.
        if scoring in (None, "accuracy"):
            with np.errstate(invalid="ignore"):
                scores = ((self.class_index == truth) * weight).sum(axis=-1) / weight.sum(axis=-1)
        elif scoring == "roc_auc" and not self.job.multiclass:
            scores = np.asarray(metrics.roc_auc(truth == 1, self.decision, weight), float)
        else:
            scores = self._by_scorer(get_scorer(scoring), X, y)
        usable = np.ones(scores.shape, bool)
        for info in self.proofs:
            usable &= np.asarray(has_model(info)).reshape(scores.shape)
        warn_if_undefined({"The score": scores}, usable)
        return np.where(usable, scores, np.nan)


class _Fitted(ClassifierMixin, BaseEstimator):
    """Stands in, before a scorer, for one candidate fitted on one split."""

    def __init__(self, held_out: HeldOut, place: tuple[Any, ...], rows: Any) -> None:
        self.held_out, self.place, self.rows = held_out, place, rows

    @property
    def classes_(self) -> np.ndarray:
        return self.held_out.owner.classes_

    def _look_up(self, values: np.ndarray, X: Any) -> np.ndarray:
        if X is not self.rows:
            raise ValueError("SVCCV lets a scorer predict only the X that it is given")
        return values[self.place]

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self._look_up(self.held_out.class_index, X)]

    def decision_function(self, X: Any) -> np.ndarray:
        return self._look_up(self.held_out.decision, X).astype(float)

    @available_if(lambda self: is_calibrated(self.held_out.owner))
    def predict_proba(self, X: Any) -> np.ndarray:
        return self._look_up(self.held_out.probabilities, X)
