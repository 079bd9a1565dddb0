"""A metric over a grid of parameters, as curves or as a heat map."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from jaxsvm import CrossValidation, Search
from jaxsvm._backend.arrays import to_host
from jaxsvm._inputs.checks import choose, require
from jaxsvm._models.tables import HEADINGS, format_number, format_params
from jaxsvm.metrics._registry import BY_NAME
from jaxsvm.plot._canvas import (
    BAND_OPACITY,
    MOST_ENTRIES,
    PLAIN,
    add_to_legend,
    axes_or_new,
    caption,
    draw_cells,
    name_axes,
)

# Values that span more than this ratio go on a logarithmic axis.
WIDE_RANGE = 20
_UPWARDS: dict[str, Any] = {"origin": "lower", "aspect": "auto"}


class _Points(NamedTuple):
    """A metric at each point of a grid, flat.

    Attributes:
        heading: The metric's name, for an axis.
        params: Each parameter's values.
        best: The search's choice, or else the point with the best mean.
    """

    heading: str
    lower_is_better: bool
    params: dict[str, np.ndarray]
    mean: np.ndarray
    std: np.ndarray
    best: int

    def along(self, name: str, argument: str) -> np.ndarray:
        """The values of a parameter that has one at each point."""
        choose(argument, name, [key for key, values in self.params.items() if values.ndim == 1])
        return self.params[name]

    @property
    def usual_x(self) -> str:
        """C, or ν where it takes C's place."""
        return "C" if "C" in self.params else "nu"

    def others(self, *names: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The other parameters that vary, and a number for each point's combination of them."""
        varying = {n: v for n, v in self.params.items() if n not in names and (v != v[0]).any()}
        table = np.column_stack([np.zeros(self.mean.size), *varying.values()])
        return varying, np.unique(table, axis=0, return_inverse=True)[1].ravel()


def _points(result: CrossValidation | Search, metric: str | None) -> _Points:
    cv = result.cv if isinstance(result, Search) else result
    if not cv.params or not cv.scores:
        raise ValueError("These results have no grid: use grid_search or cross_validate")
    if metric is None:
        metric = result.metric if isinstance(result, Search) else next(iter(cv.scores))
    choose("metric", metric, cv.scores)
    mean, std = to_host(cv.mean(metric)), to_host(cv.std(metric))
    params = {name: to_host(values) for name, values in cv.params.items()}
    params = {name: v.reshape(mean.size, *v.shape[mean.ndim :]) for name, v in params.items()}
    lower = metric in BY_NAME and BY_NAME[metric].lower_is_better
    require(~np.isnan(mean).all(), f"{metric} is undefined at every point of the grid")
    best: Any = np.nanargmin(mean) if lower else np.nanargmax(mean)
    best = result.best_index if isinstance(result, Search) else best
    if np.ndim(best):
        raise ValueError("These are the results of several searches: pick one with jax.tree.map")
    heading = HEADINGS.get(metric, metric)
    return _Points(heading, lower, params, mean.ravel(), std.ravel(), int(best))


def _at(params: dict[str, np.ndarray], index: Any) -> str:
    return format_params({name: values[index] for name, values in params.items()})


def validation_curve(
    result: CrossValidation | Search,
    metric: str | None = None,
    *,
    x: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A metric's mean over the folds against C, in a band of one standard deviation.

    Args:
        result: Cross-validated results. Each combination of their other parameters gets a line.
        metric: One that they hold. By default the search's, or else the first.
        x: The parameter to draw against. By default C, or the ν that takes its place.
        ax: Where to draw.

    Example:
        >>> import jaxsvm
        >>> X, y = np.arange(10.0)[:, None], [0] * 5 + [1] * 5
        >>> validation_curve(jaxsvm.cross_validate(X, y, C=[0.1, 1, 10])).get_ylabel()
        'accuracy'
    """
    points = _points(result, metric)
    x = points.usual_x if x is None else x
    values, (others, line_of) = points.along(x, "x"), points.others(x)
    if values.dtype.kind == "U" or not np.isfinite(values).any():
        raise ValueError(f"{x} has no finite value to draw")
    finite, count = np.isfinite(values), line_of.max() + 1
    positions = np.unique(values[finite])
    wide = positions[0] > 0 and positions[-1] > WIDE_RANGE * positions[0]
    # A hard margin is drawn one step past the last finite C.
    step = max(positions[-1] - positions[0], 1) / positions.size
    beyond = positions[-1] * 10 if wide else positions[-1] + step
    # A kernel that lacks the parameter has NaN for it, and is not drawn.
    infinite = np.isinf(values)
    values = np.where(infinite, beyond, values)

    ax, entries = axes_or_new(ax), []
    ax.set_xscale("log" if wide else "linear")
    for number in range(count):
        own = np.flatnonzero(line_of == number)
        own = own[np.argsort(values[own])]
        mean, std = points.mean[own], points.std[own]
        colour = colormaps["viridis"](0.9 * number / (count - 1)) if count > 1 else None
        (line,) = ax.plot(values[own], mean, marker=".", color=colour)
        band: dict[str, Any] = {"alpha": BAND_OPACITY / count**0.5, "color": line.get_color()}
        ax.fill_between(values[own], mean - std, mean + std, linewidth=0, **band)
        listed = others and not np.isnan(values[own]).all()
        if listed and (count <= MOST_ENTRIES or line_of[points.best] == number):
            entries.append((line, _at(others, own[0])))
    if infinite.any():
        ax.axvline(beyond, color="grey", linestyle=":", linewidth=1)
        ax.annotate(" ∞", (beyond, 0.02), xycoords=ax.get_xaxis_transform())
    best = values[points.best], points.mean[points.best]
    (star,) = ax.plot(*best, "*", color="crimson", markersize=12, zorder=3)
    entries.append((star, f"best: {_at({x: points.params[x]} | others, points.best)}"))
    name_axes(ax, x, points.heading)
    add_to_legend(ax, entries)
    return ax


def heat_map(
    result: CrossValidation | Search,
    metric: str | None = None,
    *,
    x: str | None = None,
    y: str = "gamma",
    ax: Axes | None = None,
) -> Axes:
    """A metric's mean over two parameters, brighter where it is better, with the best outlined.

    Args:
        result: Cross-validated results. Any other parameters are held at their best values.
        metric: One that they hold. By default the search's, or else the first.
        x: The parameter of the columns. By default C, or the ν that takes its place.
        y: The parameter of the rows.
        ax: Where to draw.

    Example:
        >>> import jaxsvm
        >>> X, y = np.arange(10.0)[:, None], [0] * 5 + [1] * 5
        >>> cv = jaxsvm.cross_validate(X, y, C=[1, 10], kernel=jaxsvm.kernels.RBF([0.1, 1]))
        >>> heat_map(cv).get_ylabel()
        'gamma'
    """
    points = _points(result, metric)
    x = points.usual_x if x is None else x
    columns, column = np.unique(points.along(x, "x"), return_inverse=True)
    rows, row = np.unique(points.along(y, "y"), return_inverse=True)
    others, sheet = points.others(x, y)
    shown = sheet == sheet[points.best]
    if "kernel" in (x, y):
        # Kernels share no sheet, so each cell has the best of its points, which is written last.
        shown, others = np.argsort(points.mean * (-1) ** points.lower_is_better), {}
        shown = shown[~np.isnan(points.mean[shown])]
    means = np.full((rows.size, columns.size), np.nan)
    means[row[shown], column[shown]] = points.mean[shown]

    ax, colours = axes_or_new(ax), "viridis_r" if points.lower_is_better else "viridis"
    ticks = ([format_number(value) for value in values] for values in (columns, rows))
    style = ".3f" if 0.01 <= np.nanmax(np.abs(means), initial=0) < 10 else ".3g"
    image = draw_cells(ax, means, next(ticks), next(ticks), style, cmap=colours, **_UPWARDS)
    corner = column[points.best] - 0.5, row[points.best] - 0.5
    ax.add_patch(Rectangle(corner, 1, 1, fill=False, color="crimson", linewidth=2, clip_on=False))
    ax.figure.colorbar(image, ax=ax).set_label(caption(points.heading), **PLAIN)
    name_axes(ax, x, y)
    if others:
        ax.set_title(f"at {_at(others, points.best)}", **PLAIN)
    return ax
