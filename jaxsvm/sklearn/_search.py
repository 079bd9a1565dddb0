"""`SVCCV`: the batched search as an estimator."""

from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.model_selection import check_cv

from jaxsvm import fit, grid_search
from jaxsvm._backend.arrays import ArrayLike
from jaxsvm._inputs.checks import as_numbers, whole_number
from jaxsvm._problem.status import warn_unless_converged
from jaxsvm._selection.held_out import FEWEST_BLOCKS, blocks_of
from jaxsvm._selection.search import DEFAULT_C, Search
from jaxsvm.sklearn import _parameters as parameters
from jaxsvm.sklearn._base import REMEDIES, ConvergenceWarning, has_parameters
from jaxsvm.sklearn._classifier import BaseSVC, is_calibrated
from jaxsvm.sklearn._precision import is_extreme
from jaxsvm.sklearn._scorers import as_metric
from jaxsvm.sklearn._targets import balanced_weights


def _values_of_C(Cs: Any) -> np.ndarray:
    if isinstance(Cs, int | np.integer):
        return np.geomspace(DEFAULT_C[0], DEFAULT_C[-1], whole_number("Cs", Cs, 1))
    if np.ndim(Cs) != 1:
        raise ValueError(f"Cs must be a count or a list of values, not {Cs!r}")
    return np.array(as_numbers("Cs", Cs), float)


def _column(values: list[Any]) -> np.ndarray:
    return np.array(values, object if any(isinstance(value, str) for value in values) else None)


@has_parameters
class SVCCV(BaseSVC):
    """`SVC` with C and gamma chosen by cross-validation, in which all the fits are one batch.

    Args:
        Cs: The values of C, or how many to space evenly in the logarithm from 0.001 to 100.
        gamma: As for `SVC`, or a list of such values. "scale" is worked out once, from all rows.
        cv: As for `GridSearchCV`: a number of stratified folds, a splitter, or a list of splits.
        scoring: The name of one of scikit-learn's scorers, or a scorer. The default is accuracy.

    The other parameters are those of `SVC`, as are the attributes of the refitted model.

    Attributes:
        C_: The best C.
        Cs_: All that were tried.
        best_params_, best_score_, best_index_, cv_results_, n_splits_: As in `GridSearchCV`.
    """

    Cs: int | ArrayLike = 10
    cv: Any = None
    scoring: Any = None

    def _gammas(self) -> list[Any]:
        return list(self.gamma) if np.ndim(self.gamma) else [self.gamma]

    def _record(self, search: Search) -> None:
        """Set the attributes that `GridSearchCV` has."""
        scores = np.asarray(search.cv.scores[search.metric], float)
        scores = scores.reshape(-1, scores.shape[-1])
        candidates: list[dict[str, Any]] = [{"C": C} for C in self.Cs_.tolist()]
        if parameters.takes_gamma(self.kernel):
            candidates = [c | {"gamma": gamma} for c in candidates for gamma in self._gammas()]
        with np.errstate(invalid="ignore"):
            mean, std = scores.mean(axis=1), scores.std(axis=1)
        self.best_index_ = int(search.best_index)
        self.best_params_ = candidates[self.best_index_]
        self.best_score_, self.C_ = float(mean[self.best_index_]), self.best_params_["C"]
        self.n_splits_ = scores.shape[1]
        self.cv_results_: dict[str, Any] = {
            **{f"param_{name}": _column([c[name] for c in candidates]) for name in candidates[0]},
            "params": candidates,
            **{f"split{split}_test_score": column for split, column in enumerate(scores.T)},
            "mean_test_score": mean,
            "std_test_score": std,
            # NaN sorts last, and equal scores share the first of their places.
            "rank_test_score": np.searchsorted(np.sort(-mean), -mean).astype(np.int32) + 1,
        }

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None, groups: ArrayLike = None
    ) -> Self:
        """Search, and refit on all rows. Weights count in the scores too. `groups` go to `cv`."""
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be one name or one scorer, not {self.scoring!r}")
        checked = self._start_fit(X)
        # A splitter or a scorer may read a DataFrame's index or columns.
        X = X if hasattr(X, "columns") else checked
        options = self._check_classes(y)
        y = options["y"]
        if self.class_weight == "balanced":
            # The core then learns them from each split's training rows, counting sample weights.
            options["class_weight"] = "balanced"
        self.Cs_ = _values_of_C(self.Cs)
        splits = [*check_cv(self.cv, y, classifier=True).split(X, y, groups)]
        if groups is None and isinstance(self.cv, Integral | None):
            # Such folds hide no groups that the calibration would have to keep whole.
            groups = np.arange(y.size)
        options |= {"sample_weight": sample_weight, "groups": groups}
        metric = as_metric(self, self.scoring, X, y)
        gammas = self._gammas() if parameters.takes_gamma(self.kernel) else [1.0]
        gamma = np.array([parameters.gamma_value(gamma, checked) for gamma in gammas])
        search = self._call_core(
            partial(grid_search, folds=splits, metric=metric, refit=False),
            lambda search: search.cv.info,
            self._kernel_rows(checked),
            is_extreme(gamma),
            C=self.Cs_,
            kernel=self._core_kernel(gamma),
            **options | {"probability": is_calibrated(self) and metric.takes == "fold"},
        )
        self._record(search)
        warn_unless_converged(search.cv.info, REMEDIES, ConvergenceWarning)
        if groups is None and len(splits) >= FEWEST_BLOCKS:
            options["groups"] = blocks_of(np.asarray(search.cv.folds))
        self._fit(fit, checked, self.best_params_.get("gamma"), C=self.C_, **options)
        if self.class_weight == "balanced" and sample_weight is not None:
            self.class_weight_ = balanced_weights(options["classes"], y, sample_weight)
        return self
