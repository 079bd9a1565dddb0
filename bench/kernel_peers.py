"""The peers of the kernel benchmark, with a large cache and at matched accuracy."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, PredefinedSplit

from bench.measure import REPEAT_SECONDS, TimeLimit, best_time, timed

CACHE_MB, CORES = 2000, os.cpu_count() or 1
# Allowed for the predictions that follow a timed fit.
GRACE_SECONDS = 30
ACCURACY, TOLERANCES = 1e-3, (0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5)


def _load(peer: str, file: Path, tol: float = 1e-3) -> tuple[Any, ...]:
    X, y, folds, gamma = (np.load(file)[name] for name in ("X", "y", "folds", "gamma"))
    module: Any = svm
    if peer.startswith("intelex"):
        from sklearnex import svm as module
    model = module.SVR() if y.dtype.kind == "f" else module.SVC()
    return X, y, folds, model.set_params(gamma=float(gamma), cache_size=CACHE_MB, tol=tol)


def _objective(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    """The primal objective of a fitted regressor or two-class model, in float64."""
    dual, vectors = np.ravel(model.dual_coef_), X[model.support_].astype(float)
    blocks = np.array_split(X.astype(float), len(X) // 1000 + 1)
    pull = np.concatenate([rbf_kernel(rows, vectors, model.gamma) @ dual for rows in blocks])
    scores = pull + model.intercept_[0]
    slack = abs(y - scores) - model.epsilon if y.dtype.kind == "f" else 1 - (2 * y - 1) * scores
    return float(dual @ pull[model.support_] / 2 + model.C * np.maximum(slack, 0).sum())


def find_tolerance(peer: str, cap: float, file: Path, C: float, in_grid: bool) -> Iterator[Any]:
    """Ever tighter tolerances, of which the last puts a fit within ACCURACY of its optimum.

    The fit is to the first two classes, and `in_grid` without the first fold.
    """
    # The other children start sooner without it.
    import jaxsvm

    X, y, folds, model = _load(peer, file)
    rows = ((y < 2) | (y.dtype.kind == "f")) & ((folds > 0) | (not in_grid))
    X, y, loss = X[rows], y[rows], "epsilon_insensitive" if y.dtype.kind == "f" else "hinge"
    # This lies a little above the optimum, which favours the peer.
    optimum = jaxsvm.fit(X, y, C, kernel=jaxsvm.kernels.RBF(model.gamma), loss=loss).info.objective
    promising = np.inf
    for tol in TOLERANCES:
        if tol > promising:
            continue
        yield tol
        yield TimeLimit(cap)
        error = _objective(model.set_params(C=C, tol=tol).fit(X, y), X, y) / float(optimum) - 1
        if error <= ACCURACY:
            return
        # The error falls no faster than the tolerance's square.
        promising = tol * (ACCURACY / error) ** 0.5


def _precomputed_grid(X: Any, y: Any, folds: Any, model: Any, Cs: np.ndarray) -> np.ndarray:
    """One kernel matrix, cut once for each fold. LIBSVM lets threads run side by side."""
    K = rbf_kernel(X.astype(np.float64), gamma=model.gamma)

    def score_fold(train: np.ndarray) -> list[float]:
        blocks = list(pool.map(lambda rows: K[np.ix_(rows, train)], (train, ~train)))

        def score(C: float) -> float:
            fitted = type(model)(C=C, kernel="precomputed", cache_size=CACHE_MB, tol=model.tol)
            return float(fitted.fit(blocks[0], y[train]).score(blocks[1], y[~train]))

        # The slowest go first, so that the threads finish together.
        return list(pool.map(score, Cs[::-1]))[::-1]

    with ThreadPoolExecutor(CORES) as pool:
        scores = [score_fold(folds != fold) for fold in np.unique(folds)]
    return np.mean(scores, axis=0)


def run_grid(peer: str, cap: float, file: Path, Cs: np.ndarray, tol: float) -> Iterator[Any]:
    """The seconds for the grid, and each C's mean score."""
    X, y, folds, model = _load(peer, file, tol)

    def search(rows: Any, Cs: Any) -> np.ndarray:
        if peer == "precomputed":
            return _precomputed_grid(X[rows], y[rows], folds[rows], model, Cs)
        jobs, split = 1 if peer == "intelex" else CORES, PredefinedSplit(folds[rows])
        found = GridSearchCV(model, {"C": Cs}, cv=split, n_jobs=jobs, refit=False)
        return found.fit(X[rows], y[rows]).cv_results_["mean_test_score"]

    search(slice(None, None, max(len(y) // 500, 1)), Cs[:2])  # Starts the workers.
    yield TimeLimit(cap)
    yield timed(lambda: search(slice(None), Cs))


def run_fit(peer: str, cap: float, file: Path, C: float, tol: float) -> Iterator[Any]:
    """The seconds for one fit, and its predictions, with tied votes settled by the scores."""
    X, y, _, model = _load(peer, file, tol)
    # This starts intelex's threads.
    model.fit(X[:: len(X) // 300], y[:: len(X) // 300])
    yield TimeLimit(cap + REPEAT_SECONDS)
    seconds, fitted = best_time(lambda: model.set_params(C=C).fit(X, y))
    yield TimeLimit(cap + GRACE_SECONDS)
    fitted.break_ties = True
    yield seconds, fitted.predict(np.load(file)["new"])


def run_predict(peer: str, cap: float, file: Path, rows: int) -> Iterator[Any]:
    """The seconds to predict many rows on every core."""
    X, y, _, model = _load(peer, file)
    model.fit(X, y).predict(X[:100])
    many = np.array_split(X[np.arange(rows) % len(X)], 1 if peer == "intelex" else CORES)
    yield TimeLimit(cap)
    with ThreadPoolExecutor(CORES) as pool:
        yield best_time(lambda: len(list(pool.map(model.predict, many))))
