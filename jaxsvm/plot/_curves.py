"""ROC and precision-recall curves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from jaxsvm import metrics
from jaxsvm._backend.arrays import ArrayLike
from jaxsvm._inputs.checks import as_numbers, list_values, require
from jaxsvm._inputs.labels import distinct_labels
from jaxsvm._selection.cross_validation import CrossValidation
from jaxsvm._selection.held_out import make_parts
from jaxsvm._selection.search import Search
from jaxsvm.plot._canvas import (
    BAND_OPACITY,
    MOST_ENTRIES,
    add_to_legend,
    axes_or_new,
    caption,
    name_axes,
)
from jaxsvm.plot._predictions import held_out_scores, on_host, per_row

# Folds' curves are averaged at these rates, which are finer than a screen's pixels.
RATES = np.linspace(0, 1, 2001)
# More folds than this would hide their mean, and more classes would repeat the colours too often.
MOST_DRAWN_FOLDS, MOST_CURVES = 20, 100
LIMITS = (-0.02, 1.02)


class _Kind(NamedTuple):
    """What sets the two pictures apart.

    Attributes:
        points: x and y of the curve, from (positive, score, weight).
        area_name: What the legend calls the area.
        drawstyle: How matplotlib joins the points.
    """

    points: Callable[..., tuple[Any, Any]]
    area_name: str
    drawstyle: str

    @property
    def in_steps(self) -> bool:
        return self.drawstyle != "default"

    def area(self, x: np.ndarray, y: np.ndarray) -> Any:
        heights = y[..., 1:] if self.in_steps else (y[..., 1:] + y[..., :-1]) / 2
        return (np.diff(x) * heights).sum(axis=-1)

    def heights(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if not self.in_steps:
            return np.interp(RATES, x, y)
        # Precision at a recall of zero is only a convention, so the first step is extended.
        return y[np.searchsorted(x, RATES.clip(x[x > 0][0], x[-1]))]


_ROC = _Kind(lambda *rows: metrics.roc_curve(*rows)[:2], "AUC", "default")
_PR = _Kind(lambda *rows: metrics.pr_curve(*rows)[1::-1], "AP", "steps-pre")


class _Duel(NamedTuple):
    """One class against the rest, on each part's held-out rows (parts, h). Of two, unnamed."""

    name: str | None
    positive: np.ndarray
    score: np.ndarray
    weight: np.ndarray

    def total(self, rows: np.ndarray) -> np.ndarray:
        return (self.weight * rows).sum(axis=-1, dtype=float)

    def pooled(self) -> "_Duel":
        return _Duel(self.name, *(rows.reshape(1, -1) for rows in self[1:]))


def _scores_and_folds(score: Any, folds: ArrayLike, rows: int) -> tuple[np.ndarray, Any]:
    """Scores as (repeats, n[, classes]), and their folds as (repeats, n), if there are any."""
    if isinstance(score, CrossValidation | Search):
        if folds is not None:
            raise ValueError("Cross-validated results bring their own folds: leave folds out")
        return held_out_scores(score, rows)
    score = on_host(as_numbers("score", score))
    lead = (rows,) if folds is None else np.shape(folds)
    if not lead or lead[-1] != rows:
        raise ValueError(f"folds must hold a fold number for each of the {rows} rows")
    if score.shape[: len(lead)] != lead or score.ndim > len(lead) + 1:
        raise ValueError(f"score must have shape {lead}, or a last axis of classes too")
    score = score.reshape(-1, rows, *score.shape[len(lead) :])
    return score, None if folds is None else on_host(folds).reshape(-1, rows)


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
    if folds is None:
        y, weight = y[None], weight[None]
    else:
        parts = make_parts(folds, None, None, y)
        repeat = np.arange(len(parts.rows))[:, None] * len(folds) // len(parts.rows)
        score = score[repeat, parts.gather(np.arange(y.size))]
        y, weight = parts.gather(y), parts.weights(weight)
        # A fit that failed leaves a fold without scores.
        weight = weight * ~np.isnan(score.reshape(len(score), -1)).all(axis=1, keepdims=True)

    if score.ndim == 2:
        score = -score if favours_larger and chosen == [0] else score
        return [_Duel(None, y == classes[chosen[0]], score, weight)]
    return [_Duel(caption(classes[c]), y == classes[c], score[..., c], weight) for c in chosen]


def _draw_duel(ax: Axes, kind: _Kind, duel: _Duel, alone: bool) -> tuple[Any, str]:
    """Draw one class's curve. Returns the line, and its area in words."""
    weighed = duel.total(np.ones_like(duel.positive)) > 0
    complete = (duel.total(duel.positive) > 0) & (duel.total(~duel.positive) > 0)
    if not complete[weighed].all():
        duel, complete = duel.pooled(), np.ones(1, bool)
    if not (duel.total(duel.positive).any() and duel.total(~duel.positive).any()):
        raise ValueError("A curve needs scored rows with weight both in a class and outside it")
    rows = (duel.positive, duel.score, duel.weight)
    x, y = (on_host(side).astype(float) for side in kind.points(*(r[complete] for r in rows)))
    areas = kind.area(x, y)
    text = f"{kind.area_name} {areas.mean():.3f}"
    if len(x) == 1:
        return ax.plot(x[0], y[0], drawstyle=kind.drawstyle)[0], text

    heights = np.array([kind.heights(*curve) for curve in zip(x, y, strict=True)])
    mean, std = heights.mean(axis=0), heights.std(axis=0)
    start = mean[0] if kind.in_steps else 0
    (line,) = ax.plot([0, *RATES], [start, *mean], linewidth=2)
    faint: dict[str, Any] = {"color": line.get_color(), "zorder": 1}
    low, high = (mean - std).clip(0, 1), (mean + std).clip(0, 1)
    ax.fill_between(RATES, low, high, alpha=BAND_OPACITY, linewidth=0, **faint)
    if alone and len(x) <= MOST_DRAWN_FOLDS:
        ax.plot(x.T, y.T, drawstyle=kind.drawstyle, linewidth=0.6, alpha=0.4, **faint)
    return line, f"{text} ± {areas.std():.3f}"


def _operating_point(kind: _Kind, duel: _Duel, predicted: np.ndarray) -> tuple[float, float]:
    hits, alarms = (duel.total(predicted & side).sum() for side in (duel.positive, ~duel.positive))
    recall = hits / duel.total(duel.positive).sum()
    if kind is _ROC:
        return alarms / duel.total(~duel.positive).sum(), recall
    return recall, hits / (hits + alarms) if hits + alarms else np.nan


def _draw(
    kind: _Kind,
    y: ArrayLike,
    score: Any,
    sample_weight: ArrayLike,
    folds: ArrayLike,
    pos_label: Any,
    threshold: float | None,
    label: str | None,
    ax: Axes | None,
) -> Axes:
    duels = _duels(y, score, sample_weight, folds, pos_label)
    ax, entries = axes_or_new(ax), []
    for duel in duels:
        line, area = _draw_duel(ax, kind, duel, alone=len(duels) == 1)
        names = ", ".join(name for name in (label and caption(label), duel.name) if name)
        entries.append((line, f"{names}: {area}" if names else area))
        # Among many classes the largest column wins, which no threshold on one of them shows.
        if threshold is not None and duel.name is None:
            point = _operating_point(kind, duel, duel.score >= threshold)
            (dot,) = ax.plot(*point, "o", color=line.get_color(), markeredgecolor="black", zorder=3)
            entries.append((dot, f"threshold {threshold:.3g}"))
    if kind is _ROC or len(duels) == 1:
        everything = duels[0].pooled()
        share = everything.total(everything.positive)[0] / everything.weight.sum()
        chance = (0, 1) if kind is _ROC else (share, share)
        ax.plot((0, 1), chance, color="grey", linestyle=":", linewidth=1, zorder=0)
    ax.set(xlim=LIMITS, ylim=LIMITS)
    if kind is _ROC:
        name_axes(ax, "false positive rate", "true positive rate")
    else:
        name_axes(ax, "recall", "precision")
    if len(entries) <= MOST_ENTRIES:
        add_to_legend(ax, entries, "lower right" if kind is _ROC else "lower left")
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
    """
    return _draw(_ROC, y, score, sample_weight, folds, pos_label, threshold, label, ax)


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
    """Precision against recall, in steps whose area is the average precision. See `roc_curve`."""
    return _draw(_PR, y, score, sample_weight, folds, pos_label, threshold, label, ax)
