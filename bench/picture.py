"""`python -m bench.picture OUT.png RESULTS.json ...`: draw the ratios, warm and cold."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

WARM, COLD = "#1f6fb2", "#d9822b"
# Warm calls are drawn this far above their line, and first calls below it.
OFFSET = 0.16


def draw(rows: list[dict[str, Any]]) -> Figure:
    """One line for each kind of work, with a mark for each data set."""
    works = defaultdict(list)
    for row in rows:
        if row["cold"] is not None:
            works[row["work"]].append(row)
    figure = Figure((8.5, 1.2 + 0.3 * len(works)), layout="constrained")
    axes = figure.subplots()
    for line, own in enumerate(works.values()):
        for row in own:
            marker = ">" if row["lower_bound"] else "o"
            for key, colour, offset in ("seconds", WARM, -OFFSET), ("cold", COLD, OFFSET):
                ratio = row["peer_seconds"] / row[key]
                axes.plot(ratio, line + offset, marker, color=colour, markersize=5, alpha=0.8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="the peer's time over jaxsvm's", ylim=(len(works) - 0.5, -0.5))
    axes.set_yticks(range(len(works)), list(works))
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.grid(color="0.9")
    keys = (WARM, "o", "warm"), (COLD, "o", "first call"), ("0.4", ">", "at least: peer stopped")
    marks = [Line2D([], [], color=c, marker=m, linestyle="", label=label) for c, m, label in keys]
    figure.legend(handles=marks, loc="outside upper right", ncols=len(marks), frameon=False)
    return figure


if __name__ == "__main__":
    picture, *results = sys.argv[1:]
    found = [row for file in results for row in json.loads(Path(file).read_text())["rows"]]
    draw(found).savefig(picture, dpi=110)
