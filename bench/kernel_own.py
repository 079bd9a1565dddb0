"""jaxsvm's side of the kernel benchmark."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxsvm
from bench import datasets
from bench.measure import best_time, cold_time, peak_bytes, resident_bytes, timed

# Single fits are compared on this many rows, moved a little off the training rows.
COMPARED_ROWS, NUDGE = 2000, 0.3


def compared_rows(X: np.ndarray) -> np.ndarray:
    """Rows that no contestant has fitted."""
    random = np.random.default_rng(0)
    first, second = random.integers(len(X), size=(2, COMPARED_ROWS))
    return (1 - NUDGE) * X[first] + NUDGE * X[second]


def run(file: Path, Cs: np.ndarray, single_Cs: tuple[float, ...], rows: int) -> Iterator[Any]:
    """Time the grid cold and warm, and single fits and prediction warm."""
    imported = resident_bytes()
    X, y, folds, gamma, new = (np.load(file)[name] for name in ("X", "y", "folds", "gamma", "new"))
    loss, metric = ("epsilon_insensitive", "r2") if y.dtype.kind == "f" else ("hinge", "accuracy")
    options: dict[str, Any] = {"kernel": jaxsvm.kernels.RBF(gamma), "loss": loss}

    def grid() -> Any:
        result = jaxsvm.cross_validate(X, y, Cs, folds=folds, metrics=metric, **options)
        return jax.block_until_ready(result)

    cold, (peak, result) = cold_time(lambda: peak_bytes(grid))
    warm = best_time(grid)[0]

    fits, fit = {}, partial(jaxsvm.fit, X, y, **options)
    model, many = fit(1.0), X[np.arange(rows) % len(X)]
    for C in single_Cs:

        def finished(C: float = C) -> Any:
            return jax.block_until_ready(fit(C))

        first, (seconds, fitted) = cold_time(finished)[0], best_time(finished)
        fits[C] = first, seconds, np.asarray(fitted.predict(new))

    def predict() -> Any:
        return jax.block_until_ready(model.predict(many))

    yield {
        "cold": cold,
        "warm": warm,
        "gap": float(result.info.gap.max()),
        "scores": np.asarray(result.mean(metric)),
        "peak_bytes": peak - imported,
        "fits": fits,
        "first": cold_time(predict)[0],
        "predict": best_time(predict)[0],
    }


def fit_large(rows: int) -> Iterator[tuple[float, int, bool]]:
    """One cold fit on generated rows: its seconds, the process's peak, and whether it converged."""
    X, y = datasets.generate(rows, 20)
    seconds, (peak, model) = timed(lambda: peak_bytes(lambda: jaxsvm.fit(X, y, kernel="rbf")))
    yield seconds, peak, bool(model.info.converged)
