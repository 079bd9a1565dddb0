"""What the pictures share: axes, plain text, legends and tables of coloured cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from jaxsvm._models.tables import printable

# Without these, matplotlib reads dollar signs as mathematics, or hands the text to TeX.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
# What stays legible in a figure of the default size.
LONGEST_LABEL, MOST_ENTRIES, MOST_TICKS, MOST_WRITTEN_CELLS, UPRIGHT_CHARACTERS = 40, 12, 30, 12, 45
SLANTED: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
BAND_OPACITY = 0.2
RATE_LIMITS = (-0.02, 1.02)


def axes_or_new(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def caption(label: Any) -> str:
    """A user's label as one short line."""
    text = printable(label)
    return text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"


def name_axes(ax: Axes, x: Any, y: Any) -> None:
    """Label both axes."""
    ax.set_xlabel(caption(x), **PLAIN)
    ax.set_ylabel(caption(y), **PLAIN)


def unit_square(ax: Axes, guide: tuple[float, float] | None) -> None:
    """Show rates from 0 to 1 both ways, with a dotted line between these heights."""
    if guide is not None:
        ax.plot((0, 1), guide, color="grey", linestyle=":", linewidth=1, zorder=0)
    ax.set(xlim=RATE_LIMITS, ylim=RATE_LIMITS)


def add_to_legend(ax: Axes, entries: Sequence[tuple[Any, str]], location: Any = "best") -> None:
    """List (artist, text) pairs after those that the axes have, unless a text is there."""
    # Left to collect the labels itself, matplotlib would drop those that start with "_".
    listed = dict(zip(*reversed(ax.get_legend_handles_labels()), strict=True))
    if (old := ax.get_legend()) is not None:
        texts = (text.get_text() for text in old.get_texts())
        listed = dict(zip(texts, old.legend_handles, strict=True)) | listed
    for artist, text in entries:
        artist.set_label(text)
    new = [(text, artist) for artist, text in entries if text not in listed]
    labels, handles = zip(*listed.items(), *new, strict=True)
    legend = ax.legend(handles, labels, loc=location, fontsize="small")
    for shown in legend.get_texts():
        shown.set(**PLAIN)


def draw_cells(
    ax: Axes,
    values: np.ndarray,
    columns: Sequence[Any],
    rows: Sequence[Any],
    style: str,
    **options: Any,
) -> AxesImage:
    """A matrix as colours, with named rows and columns, and its numbers where there is room."""
    image = ax.imshow(values, interpolation="nearest", **options)
    for axis, names in ((ax.xaxis, columns), (ax.yaxis, rows)):
        places = range(0, len(names), -(-len(names) // MOST_TICKS))
        labels = [caption(names[place]) for place in places]
        crowded = axis is ax.xaxis and len(labels) * max(map(len, labels)) > UPRIGHT_CHARACTERS
        axis.set_ticks(places, labels, **PLAIN, **(SLANTED if crowded else {}))
    ax.grid(False)
    if max(values.shape) <= MOST_WRITTEN_CELLS:
        size = "medium" if values.shape[1] <= MOST_WRITTEN_CELLS // 2 else "x-small"
        for (row, column), value in np.ndenumerate(values):
            missing = np.isnan(value)
            light = missing or np.dot(image.to_rgba(value)[:3], (0.3, 0.59, 0.11)) > 0.5
            text, colour = "–" if missing else f"{value:{style}}", "black" if light else "white"
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=size)
    return image
