"""How the rows are split: at random, by group, or in time order."""

import argparse
from itertools import pairwise
from typing import Any

import numpy as np

from jaxsvm.cli._readers.cells import Text
from jaxsvm.cli._readers.encoding import Table
from jaxsvm.cli._readers.tabular import count_empty


def forward_splits(times: np.ndarray, folds: int, gap: int = 0) -> list[tuple[Any, Any]]:
    """scikit-learn's `TimeSeriesSplit` of the sorted rows, but rows of one time stay together."""
    order = np.argsort(times, kind="stable")
    times, size = times[order], times.size // (folds + 1)
    starts = np.searchsorted(times, times[-size * np.arange(folds, 0, -1)])
    if not size or starts[0] <= gap or not np.diff(starts).all():
        raise ValueError(
            f"{times.size:,} rows at {np.unique(times).size:,} different times cannot fill "
            f"{folds} folds in time order: pass fewer --folds" + ", or a smaller --gap" * bool(gap)
        )
    return [
        (order[: start - gap], order[start:end]) for start, end in pairwise([*starts, times.size])
    ]


def groups_of(options: argparse.Namespace, table: Table) -> np.ndarray | None:
    """Each row's group as a number, if a column gives them."""
    if options.group is None:
        return None
    count_empty(options.group, table.kept["group"], ": every row needs a group")
    return table.kept["group"].codes


def folds_of(options: argparse.Namespace, table: Table) -> Any:
    """The library's `folds`: their number, or a list of training and test rows."""
    if options.time is None and not options.time_order:
        return options.folds
    times = np.arange(table.X.shape[0]) if options.time is None else table.kept["time"]
    if isinstance(times, Text):
        raise ValueError(f"--time needs dates or numbers, and column {options.time} holds text")
    count_empty(options.time, times, ": every row needs a time")
    return forward_splits(times, options.folds, options.gap)


def describe_splits(options: argparse.Namespace) -> str:
    """Such as "5 folds by patient"."""
    if options.group is not None:
        return f"{options.folds} folds by {options.group}"
    return f"{options.folds} folds" + " in time order" * bool(options.time or options.time_order)
