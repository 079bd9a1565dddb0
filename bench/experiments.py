"""Permutation tests and learning curves, beside scikit-learn's on all the cores."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn import model_selection
from sklearn.svm import SVC

import jaxsvm
from bench import datasets
from bench.measure import cold_time, timed
from bench.report import Row, Verdict, speed_verdict

SETS, TARGET = ("spambase", "higgs", "magic", "mnist_5k"), 20
PERMUTATION, CURVE = "permutation test", "learning curve"
PERMUTATION_ROWS, PERMUTATIONS, CURVE_ROWS = 1000, 199, 4000
# scikit-learn's time is proportional to the shuffles, so it is given fewer, and scaled up.
PEER_PERMUTATIONS = 20
SIZES, FOLDS = np.linspace(0.1, 1, 10), model_selection.StratifiedKFold(5)


def _cold_and_warm(call: Callable[[], Any]) -> tuple[float, float, Any]:
    def finished() -> Any:
        return jax.block_until_ready(call())

    return cold_time(finished)[0], *timed(finished)


def _permutation_test(name: str, X: np.ndarray, y: np.ndarray, kernel: str) -> Row:
    options: dict[str, Any] = {"kernel": kernel, "folds": FOLDS, "permutations": PERMUTATIONS}
    cold, seconds, ours = _cold_and_warm(partial(jaxsvm.permutation_test, X, y, **options))
    peer = partial(model_selection.permutation_test_score, SVC(kernel=kernel), X, y, cv=FOLDS)
    peer_seconds, (score, null, _) = timed(
        lambda: peer(n_permutations=PEER_PERMUTATIONS, n_jobs=-1)
    )
    note = (
        f"score {ours.score:.3f} against {score:.3f}, null {ours.null.mean():.3f} against "
        f"{null.mean():.3f}; peer scaled from {PEER_PERMUTATIONS} shuffles"
    )
    peer_seconds *= (PERMUTATIONS + 1) / (PEER_PERMUTATIONS + 1)
    return Row(PERMUTATION, f"{name}, {kernel}", seconds, "SVC", peer_seconds, note=note, cold=cold)


def _learning_curve(name: str, X: np.ndarray, y: np.ndarray, kernel: str) -> Row:
    options: dict[str, Any] = {"kernel": kernel, "folds": FOLDS, "sizes": SIZES, "shuffle": False}
    cold, seconds, ours = _cold_and_warm(
        partial(jaxsvm.learning_curve, X, y, metrics="accuracy", **options)
    )
    peer = partial(model_selection.learning_curve, SVC(kernel=kernel), X, y, cv=FOLDS)
    peer_seconds, (_, _, scores) = timed(lambda: peer(train_sizes=SIZES, n_jobs=-1))
    error = abs(ours.test_scores["accuracy"].mean(axis=1) - scores.mean(axis=1)).max()
    note = f"accuracy within {error:.4f}"
    return Row(CURVE, f"{name}, {kernel}", seconds, "SVC", peer_seconds, note=note, cold=cold)


def _rows(name: str, folder: Path | None) -> Iterator[Row]:
    X, y = datasets.load(name, folder)
    order = np.random.default_rng(0).permutation(len(y))
    X, y = X[order[:CURVE_ROWS]], y[order[:CURVE_ROWS]]
    # This starts scikit-learn's workers, which is then not timed.
    model_selection.cross_val_score(SVC(), X[:100], y[:100], n_jobs=-1)
    for kernel in ("linear", "rbf"):
        yield _permutation_test(name, X[:PERMUTATION_ROWS], y[:PERMUTATION_ROWS], kernel)
        yield _learning_curve(name, X, y, kernel)


def run(names: list[str] | None, folder: Path | None, _: float) -> tuple[list[Row], list[Verdict]]:
    """Measure everything."""
    names = names or [*(SETS if folder else ["generated_50k"])]
    rows = [row for name in names for row in _rows(name, folder)]
    return rows, [*speed_verdict(rows, PERMUTATION, TARGET), *speed_verdict(rows, CURVE, TARGET)]
