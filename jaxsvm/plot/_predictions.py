"""The scores to draw, from an array or from cross-validated results."""

from typing import Any

import numpy as np

from jaxsvm import CrossValidation, Search
from jaxsvm._backend.arrays import ArrayLike, to_host
from jaxsvm._inputs.checks import as_labels, as_numbers, check_per_row


def per_row(y: ArrayLike, sample_weight: ArrayLike) -> tuple[np.ndarray, np.ndarray | None]:
    """Labels (n,), and their weights if there are any."""
    if np.ndim(y) == 2 and np.shape(y)[1] > 1:
        raise ValueError("A picture takes one label a row: pass one column of y, and its scores")
    y = to_host(as_labels("y", y))
    check_per_row("y", y, y.size)
    if sample_weight is None:
        return y, None
    weight = to_host(as_numbers("sample_weight", sample_weight))
    return y, check_per_row("sample_weight", weight, y.size)


def held_out_scores(result: CrossValidation | Search, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The scores (repeats, n[, classes]) of the best or only point, and the folds (repeats, n)."""
    cv = result.cv if isinstance(result, Search) else result
    decision, folds = to_host(cv.decision), to_host(cv.folds)
    if folds.shape[-1] != rows:
        raise ValueError(f"y has {rows} rows, but the results {folds.shape[-1]}")
    per_fold: Any = next(iter(cv.scores.values())) if cv.info is None else cv.info.gap
    points = decision.reshape(-1, *decision.shape[per_fold.ndim - 1 :])
    chosen = to_host(result.best_index) if isinstance(result, Search) else np.arange(len(points))
    if chosen.size != 1:
        raise ValueError(
            f"The results hold {chosen.size} models: pass a Search, or pick one's scores, as in "
            "cv.decision[0], with folds=cv.folds"
        )
    scores, folds = points[chosen.item()], folds.reshape(-1, rows)
    return scores.reshape(*folds.shape, *scores.shape[cv.folds.ndim :]), folds
