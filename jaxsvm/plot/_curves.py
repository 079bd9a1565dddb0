"""ROC and precision-recall curves."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jaxsvm import CrossValidation, Search, metrics
from jaxsvm._backend.arrays import ArrayLike, float_dtype, to_host
from jaxsvm._inputs.checks import as_numbers, check_weights, list_values, require
from jaxsvm._inputs.labels import distinct_labels
from jaxsvm.plot._canvas import (
    BAND_OPACITY,
    MOST_ENTRIES,
    add_to_legend,
    axes_or_new,
    caption,
    name_axes,
    unit_square,
)
from jaxsvm.plot._predictions import held_out_scores, per_row

# Folds' curves are averaged at these rates, which are finer than a screen's pixels.
RATES = np.linspace(0, 1, 2001)
# More folds than this would hide their mean, and more classes would repeat the colours too often.
MOST_DRAWN_FOLDS, MOST_CURVES = 20, 100


class _Duel(NamedTuple):
    """One class against the rest, on the held-out rows (h,), fold by fold. Of two, unnamed."""

    name: str | None
    positive: np.ndarray
    score: np.ndarray
    weight: np.ndarray
    fold: np.ndarray

    def folds(self) -> list[Any]:
        """The labels, scores and weights of each fold, or of all as one if any lacks a class."""
        share = np.bincount(self.fold, self.positive) / np.bincount(self.fold)
        cuts: Any = np.flatnonzero(np.diff(self.fold)) + 1 if (share % 1 > 0).all() else []
        return [*zip(*(np.split(rows, cuts) for rows in self[1:4]), strict=True)]


def _points(roc: bool, *rows: np.ndarray) -> np.ndarray:
    """x and y of a ROC curve, or else of a precision-recall curve."""
    curve = metrics.roc_curve(*rows)[:2] if roc else metrics.pr_curve(*rows)[1::-1]
    return np.array(curve, float)


def _heights(roc: bool, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    if roc:
        return np.interp(RATES, x, y)
    # Precision at a recall of zero is only a convention, so the first step is extended.
    return y[np.searchsorted(x, RATES.clip(x[x > 0][0], x[-1]))]


def _scores_and_folds(score: Any, folds: ArrayLike, rows: int) -> tuple[np.ndarray, Any]:
    """Scores as (repeats, n[, classes]), and their folds as (repeats, n), with -1 for none."""
    if isinstance(score, CrossValidation | Search):
        if folds is not None:
            raise ValueError("Cross-validated results bring their own folds: leave folds out")
        return held_out_scores(score, rows)
    score = to_host(as_numbers("score", score))
    lead = (rows,) if folds is None else np.shape(folds)
    if not lead or lead[-1] != rows:
        raise ValueError(f"folds must hold a fold number for each of the {rows} rows")
    if score.shape[: len(lead)] != lead or score.ndim > len(lead) + 1:
        raise ValueError(f"score must have shape {lead}, or a last axis of classes too")
    score = score.reshape(-1, rows, *score.shape[len(lead) :])
    folds = np.zeros(rows) if folds is None else to_host(as_numbers("folds", folds))
    folds = folds - 1 if folds.dtype == bool else folds
    require((folds >= -1) & (folds % 1 == 0), "folds must hold whole numbers from -1 up")
    return score, folds.reshape(-1, rows)


def _duels(
    y: ArrayLike, score: Any, sample_weight: ArrayLike, folds: ArrayLike, pos_label: Any
) -> list[_Duel]:
    y, weight = per_row(y, sample_weight)
    favours_larger = isinstance(score, CrossValidation | Search)
    score, folds = _scores_and_folds(score, folds, y.size)
    classes, columns = distinct_labels(y), score.shape[2] if score.ndim == 3 else 2
    if classes.size != columns:
        found = f"y has {classes.size} classes ({list_values(classes)})"
        raise ValueError(f"{found}, but the scores are for {columns}")
    chosen = list(range(columns)) if score.ndim == 3 else [1]
    if pos_label is not None:
        chosen = [at for at, label in enumerate(classes.tolist()) if label == pos_label]
        require(bool(chosen), f"pos_label={pos_label!r} is none of {list_values(classes)}")
    require(len(chosen) <= MOST_CURVES, f"{columns} classes are too many to draw: pass pos_label")

    weight = np.ones(y.size, np.float32) if weight is None else weight
    check_weights("sample_weight", weight, float_dtype(weight))
    repeat, row = np.nonzero((folds >= 0) & (weight > 0))
    score, fold = score[repeat, row], folds[repeat, row].astype(int) * len(folds) + repeat
    # A fit that failed leaves a fold without scores.
    scored = ~np.isnan(score if score.ndim == 1 else score[:, 0])
    kept = np.flatnonzero(np.isin(fold, fold[scored]))
    kept = kept[np.argsort(fold[kept], kind="stable")]
    y, score, weight = y[row[kept]], score[kept], weight[row[kept]]
    fold = np.unique(fold[kept], return_inverse=True)[1]
    if score.ndim == 1:
        score = -score if favours_larger and chosen == [0] else score
        return [_Duel(None, y == classes[chosen[0]], score, weight, fold)]
    return [_Duel(caption(classes[c]), y == classes[c], score[:, c], weight, fold) for c in chosen]


def _draw_duel(ax: Axes, roc: bool, duel: _Duel, alone: bool) -> tuple[Any, str]:
    """Draw one class's curve. Returns the line, and its area in words."""
    if duel.positive.all() or not duel.positive.any():
        raise ValueError("A curve needs scored rows with weight both in a class and outside it")
    folds, drawstyle = duel.folds(), "default" if roc else "steps-pre"
    curves = [_points(roc, *fold) for fold in folds]
    areas = np.array([(metrics.roc_auc if roc else metrics.pr_auc)(*fold) for fold in folds])
    text = f"{'AUC' if roc else 'AP'} {areas.mean():.3f}"
    if len(folds) == 1:
        return ax.plot(*curves[0], drawstyle=drawstyle)[0], text

    heights = np.array([_heights(roc, *curve) for curve in curves])
    mean, std = heights.mean(axis=0), heights.std(axis=0)
    (line,) = ax.plot([0, *RATES], [0 if roc else mean[0], *mean], linewidth=2)
    faint: dict[str, Any] = {"color": line.get_color(), "zorder": 1}
    low, high = (mean - std).clip(0, 1), (mean + std).clip(0, 1)
    ax.fill_between(RATES, low, high, alpha=BAND_OPACITY, linewidth=0, **faint)
    for curve in curves if alone and len(curves) <= MOST_DRAWN_FOLDS else ():
        ax.plot(*curve, drawstyle=drawstyle, linewidth=0.6, alpha=0.4, **faint)
    return line, f"{text} ± {areas.std():.3f}"


def _draw(
    roc: bool, duels: list[_Duel], threshold: float | None, label: str | None, ax: Axes | None
) -> Axes:
    ax, entries = axes_or_new(ax), []
    rates = (
        (metrics.false_positive_rate, metrics.recall)
        if roc
        else (metrics.recall, metrics.precision)
    )
    for duel in duels:
        line, area = _draw_duel(ax, roc, duel, alone=len(duels) == 1)
        names = ", ".join(name for name in (label and caption(label), duel.name) if name)
        entries.append((line, f"{names}: {area}" if names else area))
        # Among many classes the largest column wins, which no threshold on one of them shows.
        if threshold is not None and duel.name is None:
            point = [rate(duel.positive, duel.score >= threshold, duel.weight) for rate in rates]
            (dot,) = ax.plot(*point, "o", color=line.get_color(), markeredgecolor="black", zorder=3)
            entries.append((dot, f"threshold {threshold:.3g}"))
    share = float(np.average(duels[0].positive, weights=duels[0].weight))
    unit_square(ax, (0, 1) if roc else (share, share) if len(duels) == 1 else None)
    name_axes(
        ax, *(("false positive rate", "true positive rate") if roc else ("recall", "precision"))
    )
    if len(entries) <= MOST_ENTRIES:
        add_to_legend(ax, entries, "lower right" if roc else "lower left")
    return ax


def roc_curve(
    y: ArrayLike,
    score: ArrayLike | CrossValidation | Search,
    sample_weight: ArrayLike = None,
    *,
    folds: ArrayLike = None,
    pos_label: Any = None,
    threshold: float | None = 0.0,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The ROC curve. With folds it is their mean, in a band of one standard deviation.

    If a fold lacks a class, as in leave-one-out, the folds are pooled into one curve.

    Args:
        y: (n,), labels.
        score: (n,), or (n, classes) for each class against the rest. Cross-validated results stand
            for their held-out scores and folds, and a search for those of its best point.
        sample_weight: (n,).
        folds: Each row's fold number, (n,), or (repeats, n) if the scores have that axis too.
        pos_label: The class that a high score points to, or the only one of many to draw.
        threshold: For two classes, where to mark the operating point. None leaves it out.
        label: A name for the legend.
        ax: Where to draw.

    Example:
        >>> ax = roc_curve([0, 1, 0, 1], [-2, -1, 1, 2])
        >>> ax.get_legend().get_texts()[0].get_text()
        'AUC 0.750'
    """
    return _draw(True, _duels(y, score, sample_weight, folds, pos_label), threshold, label, ax)


def pr_curve(
    y: ArrayLike,
    score: ArrayLike | CrossValidation | Search,
    sample_weight: ArrayLike = None,
    *,
    folds: ArrayLike = None,
    pos_label: Any = None,
    threshold: float | None = 0.0,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Precision against recall, in steps whose area is the average precision.

    Folds are drawn as in `roc_curve`.

    Args:
        y: (n,), labels.
        score: (n,), (n, classes), cross-validated results or a search.
        sample_weight: (n,).
        folds: Each row's fold number.
        pos_label: The class that a high score points to, or the only one of many to draw.
        threshold: For two classes, where to mark the operating point. None leaves it out.
        label: A name for the legend.
        ax: Where to draw.

    Example:
        >>> ax = pr_curve([0, 1, 0, 1], [-2, -1, 1, 2])
        >>> ax.get_legend().get_texts()[0].get_text()
        'AP 0.833'
    """
    return _draw(False, _duels(y, score, sample_weight, folds, pos_label), threshold, label, ax)
