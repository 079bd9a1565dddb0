"""The peers of the kernel benchmark, at their default tolerance and with a large cache."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, PredefinedSplit

from bench.kernel_own import compared_rows
from bench.measure import TimeLimit, best_time, timed

CACHE_MB, CORES = 2000, os.cpu_count() or 1


def _load(peer: str, file: Path) -> tuple[Any, ...]:
    X, y, folds, gamma = (np.load(file)[name] for name in ("X", "y", "folds", "gamma"))
    module: Any = svm
    if peer.startswith("intelex"):
        from sklearnex import svm as module
    model = module.SVR() if y.dtype.kind == "f" else module.SVC()
    return X, y, folds, model.set_params(gamma=float(gamma), cache_size=CACHE_MB)


def _precomputed_grid(X: Any, y: Any, folds: Any, model: Any, Cs: np.ndarray) -> np.ndarray:
    """One kernel matrix, cut once for each fold. LIBSVM lets threads run side by side."""
    K = rbf_kernel(X.astype(np.float64), gamma=model.gamma)

    def score_fold(train: np.ndarray) -> list[float]:
        blocks = list(pool.map(lambda rows: K[np.ix_(rows, train)], (train, ~train)))

        def score(C: float) -> float:
            fitted = type(model)(C=C, kernel="precomputed", cache_size=CACHE_MB)
            return float(fitted.fit(blocks[0], y[train]).score(blocks[1], y[~train]))

        # The slowest go first, so that the threads finish together.
        return list(pool.map(score, Cs[::-1]))[::-1]

    with ThreadPoolExecutor(CORES) as pool:
        scores = [score_fold(folds != fold) for fold in np.unique(folds)]
    return np.mean(scores, axis=0)


def run_grid(peer: str, cap: float, file: Path, Cs: np.ndarray) -> Iterator[Any]:
    """The seconds for the grid, and each C's mean score."""
    X, y, folds, model = _load(peer, file)

    def search(rows: Any, Cs: Any) -> np.ndarray:
        if peer == "precomputed":
            return _precomputed_grid(X[rows], y[rows], folds[rows], model, Cs)
        jobs, split = 1 if peer == "intelex" else CORES, PredefinedSplit(folds[rows])
        found = GridSearchCV(model, {"C": Cs}, cv=split, n_jobs=jobs, refit=False)
        return found.fit(X[rows], y[rows]).cv_results_["mean_test_score"]

    search(slice(None, None, max(len(y) // 500, 1)), Cs[:2])  # Starts the workers.
    yield TimeLimit(cap)
    yield timed(lambda: search(slice(None), Cs))


def run_fit(peer: str, cap: float, file: Path, C: float) -> Iterator[Any]:
    """The seconds for one fit, and its predictions, with tied votes settled by the scores."""
    X, y, _, model = _load(peer, file)
    yield TimeLimit(cap)
    seconds, fitted = best_time(lambda: model.set_params(C=C).fit(X, y))
    yield TimeLimit(cap)
    fitted.break_ties = True
    yield seconds, fitted.predict(compared_rows(X))


def run_predict(peer: str, cap: float, file: Path, rows: int) -> Iterator[Any]:
    """The seconds to predict many rows on every core."""
    X, y, _, model = _load(peer, file)
    model.fit(X, y).predict(X[:100])
    many = np.array_split(X[np.arange(rows) % len(X)], 1 if peer == "intelex" else CORES)
    yield TimeLimit(cap)
    with ThreadPoolExecutor(CORES) as pool:
        yield best_time(lambda: len(list(pool.map(model.predict, many))))
