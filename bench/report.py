"""The rows of the benchmark's table, and the targets that sum them up."""

from collections.abc import Iterable
from statistics import geometric_mean
from typing import NamedTuple


class Row(NamedTuple):
    """One comparison.

    Attributes:
        work: What was timed.
        data: On what.
        seconds: jaxsvm's time.
        peer: The fastest peer.
        peer_seconds: Its time.
        lower_bound: Whether that peer was stopped before it reached the accuracy.
        note: Errors, settings and memory.
        cold: The time of jaxsvm's first call, if that was measured.
    """

    work: str
    data: str
    seconds: float
    peer: str
    peer_seconds: float
    lower_bound: bool = False
    note: str = ""
    cold: float | None = None

    @property
    def ratio(self) -> float:
        """How many times faster jaxsvm is."""
        return self.peer_seconds / self.seconds


class Verdict(NamedTuple):
    """A target beside what was measured."""

    work: str
    target: str
    measured: str
    met: bool


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _time(seconds: float) -> str:
    return f"{_figure(seconds)} s" if seconds >= 1 else f"{_figure(seconds * 1e3)} ms"


def speed_verdict(rows: list[Row], work: str, mean: float = 0, least: float = 0) -> list[Verdict]:
    """Judge the rows of one kind of work by their geometric mean, their worst ratio, or both."""
    chosen = [row for row in rows if row.work == work]
    if not chosen:
        return []
    bound = "≥ " if any(row.lower_bound for row in chosen) else ""
    average, worst = (
        geometric_mean(row.ratio for row in chosen),
        min(chosen, key=lambda row: row.ratio),
    )
    target = [f"geometric mean {mean:g}x"] * bool(mean) + [f"none under {least:g}x"] * bool(least)
    measured = f"{bound}{_figure(average)}x; least {_figure(worst.ratio)}x ({worst.data})"
    return [Verdict(work, ", ".join(target), measured, average >= mean and worst.ratio >= least)]


def _markdown(heading: list[str], lines: Iterable[list[str]]) -> str:
    return "\n".join(
        f"| {' | '.join(line)} |" for line in (heading, ["---"] * len(heading), *lines)
    )


def format_report(rows: list[Row], verdicts: list[Verdict]) -> str:
    """The comparisons, grouped by work, and then the targets."""
    works = list(dict.fromkeys(row.work for row in rows))
    comparisons = (
        [
            row.work,
            row.data,
            _time(row.seconds),
            "" if row.cold is None else _time(row.cold),
            row.peer,
            "> " * row.lower_bound + _time(row.peer_seconds),
            "> " * row.lower_bound + f"{_figure(row.ratio)}x",
            row.note,
        ]
        for row in sorted(rows, key=lambda row: works.index(row.work))
    )
    targets = ([*verdict[:3], "yes" if verdict.met else "NO"] for verdict in verdicts)
    return "\n\n".join(
        [
            _markdown(
                ["work", "data", "jaxsvm", "cold", "fastest peer", "its time", "ratio", "notes"],
                comparisons,
            ),
            _markdown(["work", "target", "measured", "met"], targets),
        ]
    )
