"""The scores to draw, from an array or from cross-validated results."""

from typing import Any

import numpy as np

from jaxsvm._backend.arrays import ArrayLike, as_array
from jaxsvm._inputs.checks import as_labels, as_numbers, check_per_row
from jaxsvm._selection.cross_validation import CrossValidation
from jaxsvm._selection.search import Search


def on_host(values: ArrayLike) -> np.ndarray:
    """Values from any device."""
    return np.asarray(as_array(values))


def per_row(y: ArrayLike, sample_weight: ArrayLike) -> tuple[np.ndarray, np.ndarray | None]:
    """Labels (n,), and their weights if there are any."""
    y = on_host(as_labels("y", y))
    check_per_row("y", y, y.size)
    if sample_weight is None:
        return y, None
    weight = on_host(as_numbers("sample_weight", sample_weight))
    return y, check_per_row("sample_weight", weight, y.size)


def held_out_scores(result: CrossValidation | Search, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The scores (repeats, n[, classes]) of the best or only point, and the folds (repeats, n)."""
    cv = result.cv if isinstance(result, Search) else result
    decision, folds = on_host(cv.decision), on_host(cv.folds)
    if folds.shape[-1] != rows:
        raise ValueError(f"y has {rows} rows, but the results {folds.shape[-1]}")
    per_fold: Any = next(iter(cv.scores.values())) if cv.info is None else cv.info.gap
    points = decision.reshape(-1, *decision.shape[per_fold.ndim - 1 :])
    chosen = on_host(result.best_index) if isinstance(result, Search) else np.arange(len(points))
    if chosen.size != 1:
        raise ValueError(
            f"The results hold {chosen.size} models: pass a Search, or pick one's scores, as in "
            "cv.decision[0], with folds=cv.folds"
        )
    scores, folds = points[chosen.item()], folds.reshape(-1, rows)
    return scores.reshape(*folds.shape, *scores.shape[cv.folds.ndim :]), folds
