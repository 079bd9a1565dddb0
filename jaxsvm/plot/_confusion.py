"""The confusion matrix."""

import numpy as np
from matplotlib.axes import Axes

from jaxsvm import CrossValidation, Search, metrics
from jaxsvm._backend.arrays import ArrayLike, to_host
from jaxsvm._inputs.checks import as_labels, check_per_row, require
from jaxsvm._inputs.labels import MOST_FITTED_CLASSES, as_classes, distinct_labels
from jaxsvm.plot._canvas import MOST_WRITTEN_CELLS, axes_or_new, draw_cells, name_axes
from jaxsvm.plot._predictions import held_out_scores, per_row


def _held_out_labels(
    y: np.ndarray, result: CrossValidation | Search, weight: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The truth, prediction and weight of every row that has a score, in every repeat."""
    score, classes = held_out_scores(result, y.size)[0], distinct_labels(y)
    columns = score.shape[2] if score.ndim == 3 else 2
    require(classes.size == columns, f"y has {classes.size} classes, but the results {columns}")
    repeat, row = np.nonzero(~np.isnan(score).reshape(len(score), y.size, -1).any(axis=-1))
    score = score[repeat, row]
    predicted = classes[score.argmax(axis=-1) if score.ndim == 2 else (score > 0).astype(int)]
    return y[row], predicted, None if weight is None else weight[row]


def confusion_matrix(
    y: ArrayLike,
    predicted: ArrayLike | CrossValidation | Search,
    sample_weight: ArrayLike = None,
    *,
    classes: ArrayLike = None,
    normalize: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """How often each true class (row) is taken for each class (column).

    Args:
        y: (n,), labels.
        predicted: (n,), labels. Cross-validated results stand for their held-out predictions,
            and a search for those of its best point.
        sample_weight: (n,).
        classes: The labels in the order to show. By default, those seen, ascending.
        normalize: Whether to show each cell as a share of its true class.
        ax: Where to draw.

    Example:
        >>> ax = confusion_matrix(["ham", "spam", "spam"], ["ham", "ham", "spam"])
        >>> [cell.get_text() for cell in ax.texts]
        ['1', '0', '1', '1']
    """
    y, weight = per_row(y, sample_weight)
    if isinstance(predicted, CrossValidation | Search):
        y, predicted, weight = _held_out_labels(y, predicted, weight)
    predicted = check_per_row("predicted", to_host(as_labels("predicted", predicted)), y.size)
    classes = distinct_labels(y, predicted) if classes is None else to_host(as_classes(classes))
    require(
        classes.size <= MOST_FITTED_CLASSES,
        f"There are {classes.size:,} labels, and at most {MOST_FITTED_CLASSES:,} can be drawn",
    )
    matrix = to_host(metrics.confusion_matrix(y, predicted, weight, classes=classes)).astype(float)
    style = ",.0f" if (matrix == matrix.round()).all() else ".3g"
    if normalize:
        with np.errstate(invalid="ignore"):
            matrix, style = matrix / matrix.sum(axis=1, keepdims=True), ".2f"

    ax, names = axes_or_new(ax), classes.tolist()
    top = 1 if normalize else None
    image = draw_cells(ax, matrix, names, names, style, cmap="Blues", vmin=0, vmax=top)
    if classes.size > MOST_WRITTEN_CELLS:
        ax.figure.colorbar(image, ax=ax)
    name_axes(ax, "predicted class", "true class")
    return ax
