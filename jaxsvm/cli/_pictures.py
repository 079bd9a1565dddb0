"""`--plot`: the pictures that suit a result, side by side in one file."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxsvm._inputs.extras import import_extra
from jaxsvm._models.model import Model, to_class_index
from jaxsvm._models.storage.atomic import replacing
from jaxsvm._problem.losses import LOSSES
from jaxsvm._selection.search import Search
from jaxsvm.cli._readers.encoding import Columns
from jaxsvm.cli._scoring import Predictions
from jaxsvm.cli._terminal import Report, complain
from jaxsvm.cli._tuning import Study

# Draws on the axes that it is given as `ax`.
Panel = Callable[..., Any]

FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
PANEL_INCHES, DOTS_PER_INCH = (5.2, 4.2), 120
# Drawing more points takes longer and shows no more.
MOST_POINTS = 20_000


def _plot() -> Any:
    """`jaxsvm.plot`, which takes long to import."""
    return import_extra("jaxsvm.plot", "plot")


def check_picture(options: argparse.Namespace) -> None:
    """Fail before the work, if the picture could not be drawn after it."""
    if options.plot:
        if options.plot.suffix.lower() not in FORMATS:
            options.refuse(f"--plot needs a name that ends in one of {', '.join(FORMATS)}")
        _plot()


def _scatter(y: np.ndarray, predicted: np.ndarray, ax: Any) -> None:
    step = -(-y.size // MOST_POINTS)
    ax.scatter(y[::step], predicted[::step], 8, alpha=0.4, linewidths=0, rasterized=True)
    ax.axline((y[0], y[0]), slope=1, color="grey", linestyle=":")
    ax.set(xlabel="true value", ylabel="predicted value")


def _threshold(scores: np.ndarray, predicted: Any) -> float | None:
    """A threshold that gives the predicted labels, and a usual one if possible, or None."""
    if predicted is None:
        return None
    candidates = 0, 0.5, np.min(scores[predicted == 1], initial=np.inf)
    return next((one for one in candidates if np.array_equal(scores >= one, predicted)), None)


def prediction_panels(y: np.ndarray, found: Predictions, folds: Any = None) -> list[Panel]:
    """For targets y, or for each row's place among the classes."""
    if y.ndim == 2:
        # Several labels are pooled into one yes-or-no problem.
        pooled = Predictions(np.arange(2), found.predicted.ravel(), found.scores.ravel())
        return prediction_panels(y.ravel(), pooled)
    plot, classes, panels = _plot(), found.classes, list[Panel]()
    if classes is None:
        return [partial(_scatter, y, found.predicted)]
    present = np.unique(y)
    if found.scores is not None and present.size > 1:
        scores, keywords = found.scores, {"folds": folds}
        if classes.size > 2:
            scores = scores[:, present]
        else:
            keywords |= {"pos_label": classes[1], "threshold": _threshold(scores, found.predicted)}
        for curve in (plot.roc_curve, plot.pr_curve):
            panels.append(partial(curve, classes[y], scores, **keywords))
    if found.predicted is not None:
        predicted = classes[found.predicted]
        panels.append(partial(plot.confusion_matrix, classes[y], predicted, classes=classes))
    return panels


def search_panels(study: Study, search: Search) -> list[Panel]:
    """The score over the grid, and the best point's held-out predictions."""
    plot, cv, metric, y = _plot(), search.cv, search.metric, study.table.y
    varied = [name for name, values in cv.params.items() if np.unique(values).size > 1]
    panels: list[Panel] = []
    if len(varied) > 1:
        panels.append(partial(plot.heat_map, cv, metric, x=varied[0], y=varied[1]))
    elif varied:
        panels.append(partial(plot.validation_curve, cv, metric, x=varied[0]))
    # In time order the first rows are never held out.
    tested = (folds := np.asarray(cv.folds)) >= 0
    best = np.unravel_index(int(search.best_index), cv.mean(metric).shape)
    scores = np.asarray(cv.decision)[best][tested]
    if LOSSES[study.arguments["loss"]].regression:
        return panels + prediction_panels(y[tested], Predictions(None, scores))
    classes, index = np.unique(y, return_inverse=True)
    found = Predictions(classes, to_class_index(scores, classes.size > 2), scores)
    return panels + prediction_panels(index.reshape(y.shape)[tested], found, folds[tested])


def boundary_panels(study: Study, model: Model) -> list[Panel]:
    """The boundary of a classifier of two features, with their names."""

    def boundary(ax: Any) -> None:
        _plot().boundary(model, study.X, study.table.y, ax=ax)
        if isinstance(study.encoding, Columns) and len(study.encoding.features) == 2:
            _plot()._canvas.name_axes(ax, *(feature.name for feature in study.encoding.features))

    return [boundary]


def draw(path: Path, panels: list[Panel], report: Report) -> None:
    """Write the panels as one picture, with no window. One that cannot be drawn says why."""
    from matplotlib.figure import Figure

    rows = 1 if len(panels) < 4 else 2
    columns = max(-(-len(panels) // rows), 1)
    figure = Figure((PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows), layout="constrained")
    for place, panel in enumerate(panels, 1):
        ax = figure.add_subplot(rows, columns, place)
        try:
            panel(ax=ax)
        except ValueError as error:
            complain(f"a picture is left out: {error}")
            ax.remove()
    if not figure.axes:
        raise ValueError("these results give nothing to draw")
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=DOTS_PER_INCH)
    report.add(f"Drew {path}", plot=str(path))
