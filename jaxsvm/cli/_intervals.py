"""Every metric that some predictions allow, with its interval from a stratified bootstrap."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm import metrics
from jaxsvm.cli._scoring import Predictions
from jaxsvm.metrics._registry import BY_NAME

OF_VALUES = ("r2", "rmse", "mse", "mae", "rae", "pearson", "spearman")
RATES = ("precision", "recall", "specificity", "false_positive_rate", "f_score")
OF_LABELS = ("accuracy", "balanced_accuracy", *RATES, "mcc")
OF_SCORES, OF_PROBABILITIES = ("roc_auc", "pr_auc"), ("log_loss", "brier_score")
POOLED = ("precision", "recall", "f_score", "jaccard", *OF_SCORES)
# The cells of all the confusion matrices that are drawn at once.
BATCH_CELLS = 2**22


class Resampling(NamedTuple):
    """How many draws to take, their seed, and the coverage of the intervals."""

    draws: int
    seed: int
    level: float


class Estimate(NamedTuple):
    """A metric on the rows as given, and its percentile interval."""

    estimate: float
    low: float
    high: float


# Each gives some metrics' values on the rows as given, and in every draw.
Step = Callable[[], dict[str, tuple[Any, Any]]]


@partial(jax.jit, static_argnames="classes")
def _label_metrics(truth: Any, predicted: Any, counts: Any, classes: int) -> dict[str, Any]:
    average = {"average": "binary" if classes == 2 else "macro"}
    keywords = {
        name: {"classes": classes} | (average if name in RATES else {}) for name in OF_LABELS
    }
    keywords["accuracy"] = {}
    return {n: BY_NAME[n].function(truth, predicted, counts, **keywords[n]) for n in OF_LABELS}


def _draw_labels(matrix: np.ndarray, plan: Resampling) -> dict[str, tuple[Any, Any]]:
    """These metrics see only the confusion matrix, so its cells are drawn in place of the rows."""
    random, (truth, predicted) = np.random.default_rng(plan.seed), np.nonzero(matrix)
    rows = (row[row > 0] for row in matrix if row.any())
    drawn = np.hstack([random.multinomial(row.sum(), row / row.sum(), plan.draws) for row in rows])
    counts = np.vstack([matrix[truth, predicted], drawn]).astype(np.float32)
    size = max(BATCH_CELLS // matrix.size, 1)
    batches = [
        _label_metrics(truth, predicted, counts[start : start + size], len(matrix))
        for start in range(0, len(counts), size)
    ]
    values = {name: np.concatenate([batch[name] for batch in batches]) for name in OF_LABELS}
    return {name: (found[0], found[1:]) for name, found in values.items()}


def _draw_rows(name: str, y: Any, given: Any, plan: Resampling, **more: Any) -> dict[str, Any]:
    function = f"multilabel_{name}" if y.ndim == 2 and name != "hamming_loss" else name
    found = metrics.bootstrap(function, y, given, key=plan.seed, draws=plan.draws, **more)
    return {name: (np.asarray(found.estimate), np.asarray(found.values))}


def _steps(y: Any, found: Predictions, matrix: Any, plan: Resampling) -> Iterator[Step]:
    if found.classes is None:
        yield from (partial(_draw_rows, name, y, found.predicted, plan) for name in OF_VALUES)
        return
    if y.ndim == 2:
        for name in ("accuracy", "hamming_loss", *POOLED):
            given = found.scores if name in OF_SCORES else found.predicted
            more = {"average": "micro"} if name in POOLED else {}
            yield partial(_draw_rows, name, y, given, plan, **more)
        return
    if matrix is not None:
        yield partial(_draw_labels, matrix, plan)
    for name in OF_SCORES * (found.scores is not None):
        if found.scores.ndim == 1:
            yield partial(_draw_rows, name, y == 1, found.scores, plan)
            continue
        # Without strata every class meets the same draws, in which they can then be averaged.
        for one in np.unique(y):
            yield partial(_draw_rows, name, y == one, found.scores[:, one], plan, stratify=False)
    for name in OF_PROBABILITIES * (found.probabilities is not None):
        # A probability that rounds to 0 would make one row's log loss infinite.
        shares = found.probabilities.clip(np.finfo(np.float64).eps, None)
        if found.classes.size == 2 and name != "log_loss":
            yield partial(_draw_rows, name, y == 1, shares[:, 1], plan)
        else:
            yield partial(_draw_rows, name, y, shares, plan, classes=found.classes.size)


def _without_variation(name: str, value: float, y: Any, matrix: Any, tail: float) -> Any:
    """The interval where all draws agree: for a rate of 0 or 1, Clopper and Pearson's (1934)."""
    if value not in (0, 1) or name not in ("accuracy", "balanced_accuracy", "roc_auc", *RATES[:-1]):
        return np.nan, np.nan
    sizes = matrix.sum(axis=0) if name == "precision" else np.unique(y, return_counts=True)[1]
    # A mean over the classes, or over pairs of rows, rests on at least the smallest class.
    trials = y.size if name == "accuracy" else max(sizes.min(), 1)
    if name in RATES and len(matrix) == sizes.size == 2:
        trials = max(sizes[int(name in ("precision", "recall"))], 1)
    least = tail ** (1 / trials)
    return (least, 1.0) if value else (0.0, 1 - least)


def estimate_metrics(
    y: Any, found: Predictions, matrix: Any, plan: Resampling, show: Callable[[int, int], object]
) -> dict[str, Estimate]:
    """The metrics for targets y, or for each row's place among the classes."""
    steps, results = list(_steps(y, found, matrix, plan)), dict[str, list[Any]]()
    for done, step in enumerate(steps):
        show(done, len(steps))
        for name, result in step().items():
            results.setdefault(name, []).append(result)
    estimates, tails = {}, [(1 - plan.level) / 2, (1 + plan.level) / 2]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for name, by_class in results.items():
            values, draws = zip(*by_class, strict=True)
            value, interval = np.mean(values), np.nanquantile(np.nanmean(draws, axis=0), tails)
            if interval[0] == interval[1] and y.ndim == 2:
                interval = np.full(2, np.nan)
            elif interval[0] == interval[1]:
                interval = _without_variation(name, round(value, 6), y, matrix, tails[0])
            estimates[name] = Estimate(float(value), *np.where(np.isnan(value), np.nan, interval))
    return estimates
