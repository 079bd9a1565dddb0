"""scikit-learn's scorers, as metrics that `grid_search` takes."""

import inspect
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing
from sklearn.utils.metaestimators import available_if

from jaxsvm import Fold
from jaxsvm.metrics import Metric, roc_auc
from jaxsvm.sklearn._classifier import BaseSVC, to_shares


class _Fitted(ClassifierMixin, BaseEstimator):
    """Stands in, before a scorer, for one candidate fitted on one split."""

    def __init__(self, owner: BaseSVC, fold: Fold, rows: Any) -> None:
        self.owner, self.fold, self.rows = owner, fold, rows

    @property
    def classes_(self) -> np.ndarray:
        return self.owner.classes_

    def _fold_of(self, X: Any) -> Fold:
        if X is not self.rows:
            raise ValueError("SVCCV lets a scorer predict only the X that it is given")
        return self.fold

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.owner._class_index(self._fold_of(X).scores)]

    def decision_function(self, X: Any) -> np.ndarray:
        return self._fold_of(X).scores.astype(float)

    @available_if(lambda self: self.fold.probabilities is not None)
    def predict_proba(self, X: Any) -> np.ndarray:
        return to_shares(self._fold_of(X).probabilities)


def as_metric(owner: BaseSVC, scoring: Any, X: Any, y: np.ndarray) -> Metric:
    """The metric for a scorer or its name. Only one that takes a "fold" can read probabilities."""

    def accuracy(truth: np.ndarray, scores: np.ndarray, sample_weight: Any = None) -> Any:
        weight = np.ones(truth.size) if sample_weight is None else sample_weight.astype(float)
        return weight @ (owner._class_index(scores) == truth) / (weight.sum() or np.nan)

    # A scorer costs a millisecond a call, so the commonest two do without it.
    if scoring in (None, "accuracy"):
        return Metric(accuracy)
    if scoring == "roc_auc" and owner.classes_.size == 2:
        return Metric(roc_auc)
    scorer = get_scorer(scoring)
    accepted = inspect.signature(scorer).parameters.values()
    takes_weight = any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in accepted)

    def score(_: Any, fold: Fold, **weights: Any) -> Any:
        rows = _safe_indexing(X, fold.rows)
        keywords = weights if takes_weight else {}
        return scorer(_Fitted(owner, fold, rows), rows, y[fold.rows], **keywords)

    return Metric(score, "fold")
