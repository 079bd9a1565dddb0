"""`SVCCV`: the batched search as an estimator."""

from typing import Any, Self

import numpy as np
from sklearn.model_selection import check_cv

from jaxsvm._backend.arrays import ArrayLike
from jaxsvm._fit.job import Job
from jaxsvm._inputs.checks import as_numbers, whole_number
from jaxsvm._models.model import Model
from jaxsvm._problem.status import FitInfo
from jaxsvm._selection.search import DEFAULT_C, best_candidate
from jaxsvm.sklearn import _parameters as parameters
from jaxsvm.sklearn._classifier import BaseSVC
from jaxsvm.sklearn._held_out import HeldOut, list_splits


def _values_of_C(Cs: Any) -> np.ndarray:
    if isinstance(Cs, int | np.integer):
        return np.geomspace(DEFAULT_C[0], DEFAULT_C[-1], whole_number("Cs", Cs, 1))
    if np.ndim(Cs) != 1:
        raise ValueError(f"Cs must be a count or a list of values, not {Cs!r}")
    return np.array(as_numbers("Cs", Cs), float)


def _column(values: list[Any]) -> np.ndarray:
    return np.array(values, object if any(isinstance(value, str) for value in values) else None)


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

    def __init__(
        self,
        *,
        Cs: int | ArrayLike = 10,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: Any = "scale",
        coef0: float = 0.0,
        cv: Any = None,
        scoring: Any = None,
        probability: bool = False,
        tol: float = 1e-3,
        class_weight: Any = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
    ) -> None:
        self.Cs = Cs
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.cv = cv
        self.scoring = scoring
        self.probability = probability
        self.tol = tol
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state

    def _gammas(self) -> list[Any]:
        return list(self.gamma) if np.ndim(self.gamma) else [self.gamma]

    def _gamma_values(self, X: Any) -> Any:
        return np.array([parameters.gamma_value(gamma, X) for gamma in self._gammas()])

    def _record(self, scores: np.ndarray) -> None:
        """Set the search's attributes from the scores (candidates, splits)."""
        candidates: list[dict[str, Any]] = [{"C": C} for C in self.Cs_.tolist()]
        if parameters.takes_gamma(self.kernel):
            candidates = [c | {"gamma": gamma} for c in candidates for gamma in self._gammas()]
        with np.errstate(invalid="ignore"):
            mean, std = scores.mean(axis=1), scores.std(axis=1)
        self.best_index_ = int(best_candidate(mean, "scoring")[0])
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
        checked = self._start_fit(X, y)
        # A splitter or a scorer may read a DataFrame's index or columns.
        X = X if hasattr(X, "columns") else checked
        y, options = self._check_classes(y)
        if self.class_weight == "balanced":
            # The core then learns them from each training part alone, counting sample weights.
            options["class_weight"] = "balanced"
        self.Cs_ = _values_of_C(self.Cs)
        splitter = check_cv(self.cv, y, classifier=True)
        rows, sizes = list_splits(splitter.split(X, y, groups), y.size)

        def search(job: Job) -> tuple[Model, list[FitInfo]]:
            held_out = HeldOut(self, job, rows, sizes)
            self._record(held_out.score(self.scoring, X, y))
            best = job._replace(grid=job.grid.at(self.best_index_))
            return self._fit_once(best)[0], held_out.proofs

        self._fit(checked, y, self.Cs_, search, sample_weight=sample_weight, **options)
        if self.class_weight == "balanced" and sample_weight is not None:
            self.class_weight_ = parameters.balanced_weights(options["classes"], y, sample_weight)
        return self
