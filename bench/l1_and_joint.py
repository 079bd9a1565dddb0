"""The L1 penalty and Crammer-Singer, beside LIBLINEAR. With no intercept the problems are equal."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import LinearSVC

import jaxsvm
from bench import datasets
from bench.measure import TimeLimit, best_time, in_child, timed
from bench.report import Row, Verdict, speed_verdict

GRID, FOLDS = np.logspace(-3, 1.5, 10), 5
# LIBLINEAR gets the loosest tolerance that puts it this near the optimum at C = 1.
TOLERANCES, MATCHED_ERROR = (1, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4), 1e-3
# One fit has a target only if it takes the peer the first of these seconds.
SHORTEST_FIT, LONGEST_FIT = 0.05, 2


class Family(NamedTuple):
    """A model's keywords on both sides, and its data sets."""

    ours: dict[str, Any]
    peer: dict[str, Any]
    sets: tuple[str, ...]


FAMILIES = {
    "L1": Family(
        {"penalty": "l1", "loss": "squared_hinge"},
        {"penalty": "l1"},
        ("generated_50k", "a9a", "spambase", "mnist_5k", "debian_minilm", "debian_sections"),
    ),
    "Crammer-Singer": Family(
        {"multiclass": "crammer_singer"},
        {"multi_class": "crammer_singer"},
        ("letter", "mnist_digits", "debian_minilm", "debian_sections"),
    ),
}


def _load(family: str, name: str, folder: Any) -> tuple[Any, np.ndarray]:
    if not name.startswith("debian"):
        return datasets.load(name, folder)
    X, labels = datasets.debian(name, folder)
    y = np.unique(labels, return_inverse=True)[1]
    y = (y == np.bincount(y).argmax()).astype(int) if family == "L1" else y
    return X.astype(np.float32), y


def _objective(X: Any, y: np.ndarray, w: np.ndarray) -> float:
    """At C = 1. One row of w is an L1 model's, and several are Crammer and Singer's."""
    scores = X @ w.T
    if len(w) == 1:
        return float(abs(w).sum() + (np.maximum(1 - (2 * y - 1) * scores[:, 0], 0) ** 2).sum())
    own = y[:, None] == np.arange(len(w))
    return float((w**2).sum() / 2 + ((scores + ~own).max(axis=1) - scores[own]).sum())


def time_peer(family: str, X: Any, y: np.ndarray, optimum: float, cap: float) -> Iterator[Any]:
    """The seconds of one matched fit, and then of a grid at the same tolerance."""
    warnings.simplefilter("ignore")
    os.environ["PYTHONWARNINGS"] = "ignore"
    for tol in TOLERANCES:
        peer = LinearSVC(fit_intercept=False, tol=tol, random_state=0, **FAMILIES[family].peer)
        yield TimeLimit(cap)
        seconds = best_time(partial(peer.fit, X, y))[0]
        if (error := _objective(X, y, peer.coef_) / optimum - 1) <= MATCHED_ERROR:
            break
    yield seconds, f"peer at tol {tol:g}, {error:.0e} above the optimum"
    folds = PredefinedSplit(np.arange(len(y)) % FOLDS)
    search = GridSearchCV(peer, {"C": GRID}, cv=folds, n_jobs=-1, refit=False)
    # This starts its workers.
    GridSearchCV(peer, {"C": GRID[:1]}, cv=folds, n_jobs=-1, refit=False).fit(X, y)
    yield TimeLimit(cap)
    yield timed(lambda: search.fit(X, y))[0], f"peer at tol {tol:g}"


def _warm(call: Callable[[], Any]) -> float:
    call()
    return best_time(call)[0]


def _measure(family: str, name: str, folder: Path | None, cap: float) -> Iterator[Row]:
    X, y = _load(family, name, folder)
    options: Any = FAMILIES[family].ours | {"fit_intercept": False}
    folds = np.arange(len(y)) % FOLDS

    def fit() -> Any:
        return jaxsvm.fit(X, y, **options)

    def grid() -> Any:
        return jaxsvm.cross_validate(X, y, GRID, folds=folds, metrics="accuracy", **options)

    with mock.patch.dict(os.environ, JAXSVM_BACKEND=""):
        first, model = timed(fit)
        # A grid is 50 fits, so it is left out where one takes long.
        calls = (fit, grid) if first < LONGEST_FIT else (fit,)
        info, colds = model.info, [first, *(timed(call)[0] for call in calls[1:])]
    # Text never compiles, as NumPy reads only the entries of X that a step needs.
    ours = colds if X.shape[1] > X.shape[0] else [*map(_warm, calls)]
    lower = float(info.objective * (1 - info.gap / 2))
    peer = in_child("bench.l1_and_joint.time_peer", family, X, y, lower, cap)
    finished = (message for message in peer if not isinstance(message, TimeLimit))
    found = [*islice(finished, len(calls))]
    for at, work in enumerate(("fit", "grid")[: len(calls)]):
        seconds, note = found[at] if at < len(found) else (cap, "peer stopped")
        work = f"{family} {'short fit' if seconds < SHORTEST_FIT else work}"
        yield Row(work, name, ours[at], "LIBLINEAR", seconds, at >= len(found), note, colds[at])


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Measure one fit and a grid of each model, on the named sets or all that can be had."""
    rows: list[Row] = []
    verdicts: list[Verdict] = []
    for family, (_, _, sets) in FAMILIES.items():
        for name in sets:
            if (folder or name in datasets.GENERATED) and (not names or name in names):
                print(f"{family}, {name}", file=sys.stderr, flush=True)
                rows += _measure(family, name, folder, cap)
        verdicts += speed_verdict(rows, f"{family} fit", least=2)
        verdicts += speed_verdict(rows, f"{family} grid", least=4)
    return rows, verdicts
