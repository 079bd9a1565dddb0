"""A classifier of two features, in their plane."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxsvm import Model, Search, functional_margins, support_vectors
from jaxsvm._backend.arrays import ArrayLike, to_host
from jaxsvm._data.dataset import as_dense_matrix
from jaxsvm._inputs.checks import check_per_row, require
from jaxsvm.kernels import Precomputed
from jaxsvm.plot._canvas import add_to_legend, axes_or_new, caption, name_axes
from jaxsvm.plot._predictions import per_row

# The model is scored on a square of this side, which extends past the rows by this share.
SIDE, BORDER = 256, 0.1
# Ten strong colours, and then their pale partners.
COLOURS = colormaps["tab20"](np.r_[0:20:2, 1:20:2])
# Markers have this area up to FEW_ROWS, and then shrink.
MARKER_AREA, FEW_ROWS = 20, 300
BOUNDARY: dict[str, Any] = {"color": "black", "linewidth": 1.2, "linestyle": "-"}
MARGIN: dict[str, Any] = {"color": "dimgrey", "linewidth": 0.8, "linestyle": "--"}


def _check_model(model: Model) -> None:
    if model.labels is None:
        raise ValueError("A regressor has no boundary")
    if model.outputs:
        raise ValueError("A model of several labels has a boundary for each: fit one column of y")
    if model.shape:
        raise ValueError(f"This is a grid of shape {model.shape}: pick one model, as in grid[0]")
    if isinstance(model.kernel, Precomputed):
        raise ValueError("A precomputed kernel has no features to draw")
    if (features := model.origin.shape[-1]) != 2:
        raise ValueError(f"A boundary is drawn for two features, and the model has {features}")
    if model.classes.size > len(COLOURS):
        raise ValueError(f"The model has {model.classes.size} classes: {len(COLOURS)} can be drawn")


def _span(values: np.ndarray) -> np.ndarray:
    low, high = float(values.min()), float(values.max())
    border = BORDER * (high - low) or max(abs(high) * BORDER, 1)
    return np.linspace(low - border, high + border, SIDE)


def _trace(ax: Axes, plane: Any, values: np.ndarray, style: dict[str, Any]) -> None:
    """Draw the line on which the values are zero, if there is one."""
    if values.min() < 0 < values.max():
        plural: dict[str, Any] = {f"{name}s": [value] for name, value in style.items()}
        ax.contour(*plane, values, [0], **plural)


def boundary(
    model: Model | Search,
    X: ArrayLike,
    y: ArrayLike = None,
    sample_weight: ArrayLike = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The rows, each class's region, the margins, and rings around the support vectors.

    Args:
        model: A classifier of two features, or a search that refitted one.
        X: (n, 2), usually the training rows. A DataFrame's columns name the axes.
        y: (n,), labels. A one-class SVM needs none: its rows then have the colour of their side.
            Of two labels, it takes the larger for the inliers.
        sample_weight: (n,). Rows of weight 0 are left out.
        ax: Where to draw.

    Example:
        >>> import jaxsvm
        >>> X, y = [[0, 0], [1, 0], [3, 2], [4, 4]], [0, 0, 1, 1]
        >>> boundary(jaxsvm.fit(X, y), X, y).get_xlabel()
        'feature 1'
    """
    model = model.model if isinstance(model, Search) else model
    _check_model(model)
    names = list(getattr(X, "columns", ("feature 1", "feature 2")))
    X = to_host(as_dense_matrix(X))
    if y is None and not model.one_class:
        raise ValueError("y is missing: only a one-class SVM needs none")
    y, weight = per_row(model.predict(X) if y is None else y, sample_weight)
    check_per_row("y", y, len(X))
    if weight is not None:
        X, y = X[weight > 0], y[weight > 0]
    support, classes = to_host(support_vectors(model, X, y).mask), to_host(model.classes)
    if model.one_class and not np.isin(y, classes).all():
        classes = np.unique(y)
        require(classes.size == 2, "y must have two labels, of which the larger marks an inlier")

    plane = np.meshgrid(_span(X[:, 0]), _span(X[:, 1]))
    mesh = np.column_stack([side.ravel() for side in plane])
    scores = to_host(model.decision_function(mesh)).reshape(SIDE, SIDE, -1)
    scores = scores if model.multiclass else np.concatenate([-scores, scores], axis=-1)

    ax, area = axes_or_new(ax), MARKER_AREA * min(FEW_ROWS / len(X), 1) ** 0.5
    entries: list[tuple[Any, str]] = []
    for index, (label, colour) in enumerate(zip(classes, COLOURS, strict=False)):
        lead = scores[..., index] - np.delete(scores, index, axis=-1).max(axis=-1)
        if lead.max() > 0:
            ax.contourf(*plane, lead, [0, np.inf], colors=[colour], alpha=0.15)
        _trace(ax, plane, lead, BOUNDARY)
        # A one-class SVM's margin is its boundary.
        if not model.one_class:
            margins = to_host(functional_margins(model, mesh, np.full(len(mesh), label)))
            _trace(ax, plane, margins.reshape(SIDE, SIDE) - 1, MARGIN)
        dots = ax.scatter(
            X[y == label, 0], X[y == label, 1], area, color=colour, linewidths=0, zorder=3
        )
        entries.append((dots, caption(label)))
    ring: dict[str, Any] = {"facecolors": "none", "edgecolors": "black", "linewidths": 0.6}
    rings = ax.scatter(X[support, 0], X[support, 1], 3 * area, zorder=3, **ring)
    entries.append((rings, "support vectors"))
    entries.append((Line2D([], [], **BOUNDARY), "boundary"))
    entries += [(Line2D([], [], **MARGIN), "margin")] * (not model.one_class)
    ax.set(xlim=plane[0][0, [0, -1]], ylim=plane[1][[0, -1], 0])
    name_axes(ax, *names)
    add_to_legend(ax, entries)
    return ax
