"""The other linear SVM solvers, each at the loosest setting that reaches the accuracy.

All of them penalise the intercept, so each is judged on that problem, and not on jaxsvm's.
"""

import multiprocessing
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.metrics import accuracy_score, roc_auc_score
from threadpoolctl import threadpool_limits

from bench.measure import REPEAT_SECONDS, SPARSE_DENSITY, TimeLimit, best_time, timed

ACCURACY = 1e-3
TOLERANCES = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8)
UNLIMITED = 10**8
# Allowed on top of a quick fit's time limit, for its repeats and for checking it.
GRACE_SECONDS = 1.0
CORES = os.cpu_count() or 1


def _linear_svc(X: Any, y: np.ndarray, C: float, tol: float | None, threads: int) -> np.ndarray:
    from sklearn.svm import LinearSVC

    settings = {} if tol is None else {"tol": tol, "max_iter": UNLIMITED}
    model = LinearSVC(loss="hinge", C=C, random_state=0, **settings).fit(X, y)
    return np.append(model.coef_, model.intercept_)


def _liblinear(X: Any, y: np.ndarray, C: float, tol: float | None, threads: int) -> np.ndarray:
    from liblinear.liblinearutil import train

    model = train(y, X, f"-s 3 -B 1 -q -c {C} -e {tol} -m {threads}")
    return np.append(*model.get_decfun()) * model.get_labels()[0]


def _rehline(X: Any, y: np.ndarray, C: float, tol: float | None, threads: int) -> np.ndarray:
    from rehline import plqERM_Ridge

    model = plqERM_Ridge(loss={"name": "svm"}, C=C, tol=tol, max_iter=UNLIMITED)
    return np.asarray(model.fit(np.column_stack([X, np.ones(len(y))]), y).coef_)


def _snapml(X: Any, y: np.ndarray, C: float, tol: float | None, threads: int) -> np.ndarray:
    from snapml import SupportVectorMachine

    model = SupportVectorMachine(
        regularizer=1 / C,
        fit_intercept=True,
        tol=(tol or 1) / 10,
        max_iter=UNLIMITED,
        n_jobs=threads,
    ).fit(X, y)
    return np.append(model.coef_, model.intercept_)


class Peer(NamedTuple):
    """A solver, which returns w and then b, and the layout that it takes."""

    fit: Callable[..., np.ndarray]
    sparse_below: float = SPARSE_DENSITY
    dtype: type = np.float64


PEERS = {
    "LinearSVC": Peer(_linear_svc),
    "rehline": Peer(_rehline, sparse_below=0),
    "snapml": Peer(_snapml, dtype=np.float32),
    "liblinear-multicore": Peer(_liblinear, sparse_below=2),
}


class Attempt(NamedTuple):
    """One timed setting, and its worst relative error over the cells."""

    seconds: float
    error: float
    tol: float | None


def objective(X: Any, y: np.ndarray, C: float, params: np.ndarray) -> float:
    """The peers' objective, in float64."""
    params = params.astype(np.float64)
    return float(
        params @ params / 2 + C * np.maximum(1 - y * (X @ params[:-1] + params[-1]), 0).sum()
    )


def _attempt(run: Callable[[], Any], error: Callable[[Any], float], tol: float | None) -> Attempt:
    """Time a setting, and if it is accurate and quick, keep the best of several runs."""
    seconds, fits = timed(run)
    worst = float(error(fits))
    if worst <= ACCURACY and seconds < REPEAT_SECONDS:
        seconds = min(seconds, best_time(run)[0])
    return Attempt(seconds, worst, tol)


# Set before the workers fork, so that no task pays for copying or splitting the data.
_parts: list[tuple[Any, np.ndarray, Any, np.ndarray]] = []


def _fit_and_score(name: str, C: float, fold: int, tol: float | None) -> np.ndarray:
    X, y, X_test, y_test = _parts[fold]
    params = PEERS[name].fit(X, y, C, tol, 1)
    score = X_test @ params[:-1].astype(X_test.dtype) + params[-1]
    accuracy_score(y_test > 0, score > 0)
    roc_auc_score(y_test, score)
    return params


def _load(name: str, file: Path) -> tuple[Any, np.ndarray, np.ndarray]:
    warnings.simplefilter("ignore")
    data, peer = np.load(file), PEERS[name]
    X = data["X"].astype(peer.dtype)
    sparse = np.count_nonzero(X) < peer.sparse_below * X.size
    return scipy.sparse.csr_matrix(X) if sparse else X, 2.0 * data["y"] - 1, data["folds"]


def run_grid(
    name: str,
    file: Path,
    Cs: np.ndarray,
    optimum: np.ndarray,
    cap: float,
    racing: bool,
    defaults: bool,
) -> Iterator[Attempt | TimeLimit]:
    """Cross-validate on every core, tightening the tolerance until every cell is accurate."""
    X, y, folds = _load(name, file)
    _parts.extend(
        (X[folds != k], y[folds != k], X[folds == k], y[folds == k]) for k in np.unique(folds)
    )
    threadpool_limits(1)
    # The slowest cells go first, which balances the workers best.
    cells = [(c, fold) for c in np.argsort(-Cs) for fold in range(len(_parts))]

    with multiprocessing.get_context("fork").Pool(CORES) as pool:

        def attempt(cells: list[tuple[int, int]], tol: float | None) -> Attempt:
            def error(fits: list[np.ndarray]) -> float:
                return max(
                    objective(*_parts[fold][:2], Cs[c], params) / optimum[c, fold] - 1
                    for (c, fold), params in zip(cells, fits, strict=True)
                )

            tasks = [(name, Cs[c], fold, tol) for c, fold in cells]
            return _attempt(lambda: pool.starmap(_fit_and_score, tasks, chunksize=1), error, tol)

        pool.starmap(_fit_and_score, [(name, Cs.min(), 0, TOLERANCES[0])] * CORES, chunksize=1)
        probing = not defaults
        for tol in [None] if defaults else TOLERANCES:
            # Two of the five hardest cells in half the leader's time rule a peer out of a race.
            yield TimeLimit(cap / 2 if probing and racing else cap)
            if probing:
                # One of the hardest cells on each core rules out a tolerance at less cost.
                probe = attempt(cells[:CORES], tol)
                if probe.error > ACCURACY and probe.seconds < cap / 8:
                    continue
                probing = False
                yield TimeLimit(cap)
            result = attempt(cells, tol)
            yield result
            if result.error <= ACCURACY:
                return
        if probing:
            yield probe


def run_fits(
    name: str, file: Path, Cs: np.ndarray, optima: np.ndarray, caps: list[float]
) -> Iterator[Attempt | TimeLimit]:
    """One fit on all rows for each C, tightening the tolerance until it is accurate."""
    X, y, _ = _load(name, file)
    fit = PEERS[name].fit
    few = np.r_[np.flatnonzero(y > 0)[:50], np.flatnonzero(y < 0)[:50]]
    fit(X[few], y[few], 0.01, 1.0, CORES)
    for C, optimum, cap in zip(Cs, optima, caps, strict=True):

        def error(params: np.ndarray, C: float = C, optimum: float = optimum) -> float:
            return objective(X, y, C, params) / optimum - 1

        for tol in TOLERANCES:
            yield TimeLimit(cap + GRACE_SECONDS)
            result = _attempt(partial(fit, X, y, C, tol, CORES), error, tol)
            if result.error <= ACCURACY or result.seconds > cap:
                break
        yield result
