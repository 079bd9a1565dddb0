"""jaxsvm's side of the linear benchmark, and the optima against which everyone is checked."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.sparse import csr_array

import jaxsvm
from bench.measure import (
    SPARSE_DENSITY,
    best_time,
    cold_time,
    peak_bytes,
    release_freed_memory,
    resident_bytes,
    timed,
)


def _bounds(
    X: np.ndarray, y: np.ndarray, weight: Any, Cs: np.ndarray, grid: Any
) -> tuple[Any, Any]:
    """The primal and dual objectives of a grid of models, recomputed in float64."""
    X, sign = X.astype(np.float64), 2.0 * y - 1
    w, b, dual = (np.asarray(a, np.float64) for a in (grid.coef, grid.intercept, grid.dual_coef))
    loss = (weight * np.maximum(1 - sign * (w @ X.T + b[:, None]), 0)).sum(axis=1)
    return (w * w).sum(axis=1) / 2 + Cs * loss, dual @ sign - ((dual @ X) ** 2).sum(axis=1) / 2


def run(file: Path, Cs: np.ndarray, single_Cs: np.ndarray) -> Iterator[dict[str, Any]]:
    """Time the grid cold and warm, and single fits warm. Errors are against float64 dual bounds."""
    imported = resident_bytes()
    X, y, folds = (np.load(file)[name] for name in ("X", "y", "folds"))

    def grid() -> Any:
        return jax.block_until_ready(jaxsvm.cross_validate(X, y, Cs, folds=folds))

    cold, result = cold_time(grid)
    warm = min(best_time(grid)[0], best_time(grid)[0]) if cold < 5 else timed(grid)[0]
    release_freed_memory()
    compiled = resident_bytes()
    peak = peak_bytes(grid)[0]
    allowance = 3 * X.nbytes + 12 * 4 * len(y) * result.info.gap.size

    # One fit is so quick that the layout decides it, so jaxsvm gets the same one as LIBLINEAR.
    fits, given = {}, csr_array(X) if np.count_nonzero(X) < SPARSE_DENSITY * X.size else X
    for C in single_Cs:

        def fit(C: float = C) -> Any:
            return jax.block_until_ready(jaxsvm.fit(given, y, C))

        first, (seconds, model) = cold_time(fit)[0], best_time(fit)
        primal, dual = _bounds(X, y, 1, C, jax.tree.map(lambda leaf: leaf[None], model))
        error = float(1 - dual[0] / primal[0])
        fits[float(C)] = {"cold": first, "seconds": seconds, "error": error}

    errors = []
    for fold in np.unique(folds):
        train = folds != fold
        primal, dual = _bounds(X, y, train, Cs, jaxsvm.fit(X, y, Cs, sample_weight=train))
        errors.append(1 - dual / np.maximum(primal, np.asarray(result.info.objective)[:, fold]))
    yield {
        "cold": cold,
        "warm": warm,
        "error": float(np.max(errors)),
        "converged": bool(result.info.converged.all()),
        "peak_bytes": peak - imported,
        "call_bytes": peak - compiled,
        "allowed_bytes": allowance,
        "fits": fits,
    }


def peer_optima(file: Path, Cs: np.ndarray, single_Cs: np.ndarray) -> Iterator[tuple[Any, Any]]:
    """The optimum with a penalised intercept, for each cell and for each single fit.

    Rows z = y[x, 1] in one class and -z in the other have an optimal intercept of 0, and at
    half the C pose the peers' problem. The primal value errs on the side that favours the peer.
    """
    X, y, folds = (np.load(file)[name] for name in ("X", "y", "folds"))
    Z = np.column_stack([X, np.ones(len(y), X.dtype)]) * (2 * y[:, None] - 1).astype(X.dtype)
    Z, side = np.concatenate([Z, -Z]), np.repeat([1, 0], len(y))
    cells = jaxsvm.cross_validate(Z, side, Cs / 2, folds=np.tile(folds, 2), metrics=(), tol=2e-4)
    singles = [jaxsvm.fit(Z, side, C / 2, tol=2e-4).info.objective for C in single_Cs]
    assert cells.info is not None
    yield np.asarray(cells.info.objective, np.float64), np.asarray(singles, np.float64)
