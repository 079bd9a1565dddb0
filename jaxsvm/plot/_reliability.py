"""The reliability diagram."""

from typing import Any

from matplotlib.axes import Axes

from jaxsvm import metrics
from jaxsvm._backend.arrays import ArrayLike, to_host
from jaxsvm._inputs.checks import as_numbers
from jaxsvm.plot._canvas import add_to_legend, axes_or_new, caption, name_axes, unit_square
from jaxsvm.plot._predictions import per_row

# The areas of a dot for a bin with no weight, and what all of the weight would add.
LEAST_AREA, WHOLE_AREA = 8, 400


def calibration_curve(
    y: ArrayLike,
    probability: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    bins: int = 10,
    strategy: str = "uniform",
    classes: ArrayLike = None,
    pos_label: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The reliability diagram: how often predictions come true, against their probability.

    True probabilities lie on the diagonal. A dot grows with its bin's share of the rows, and the
    legend gives the expected calibration error.

    Args:
        y: (n,), labels.
        probability: (n,) for the positive class, or (n, classes). Of three or more classes, each
            row's most probable one is drawn.
        sample_weight: (n,).
        bins: How many bins the rows are put in.
        strategy: "uniform" for bins of equal width, or "quantile" for bins of equal weight.
        classes: The label of each column. By default those seen, ascending.
        pos_label: The class that one probability a row is for. By default the larger label.
        label: A name for the legend.
        ax: Where to draw.

    Example:
        >>> ax = calibration_curve([0, 1, 1, 1], [0.25, 0.25, 0.75, 0.75])
        >>> ax.get_legend().get_texts()[0].get_text()
        'ECE 0.250'
    """
    y, weight = per_row(y, sample_weight)
    probability = to_host(as_numbers("probability", probability))
    if probability.shape[:1] != y.shape or probability.ndim > 2:
        raise ValueError(f"probability must have shape {y.shape}, or a last axis of classes too")
    how: Any = {"bins": bins, "strategy": strategy, "classes": classes, "pos_label": pos_label}
    curve = metrics.calibration_curve(y, probability, weight, **how)
    predicted, observed, share = (to_host(values)[to_host(curve.share) > 0] for values in curve)
    if not share.size:
        raise ValueError("sample_weight leaves no row to draw")

    ax = axes_or_new(ax)
    (line,) = ax.plot(predicted, observed)
    ax.scatter(
        predicted, observed, LEAST_AREA + WHOLE_AREA * share, color=line.get_color(), zorder=3
    )
    unit_square(ax, (0, 1))
    many = probability.ndim == 2 and probability.shape[1] > 2
    names = ("confidence", "accuracy") if many else ("predicted probability", "observed frequency")
    name_axes(ax, *names)
    error = f"ECE {share @ abs(observed - predicted):.3f}"
    add_to_legend(ax, [(line, f"{caption(label)}: {error}" if label else error)], "upper left")
    return ax
