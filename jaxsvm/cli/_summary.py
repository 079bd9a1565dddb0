"""Say what was read, and refuse labels that cannot be what the user meant."""

from typing import Any

import numpy as np

from jaxsvm._data.sparse_input import is_sparse
from jaxsvm._inputs.labels import looks_like_targets
from jaxsvm._models.tables import counted
from jaxsvm.cli._readers.cells import EXACT_WHOLE, find_spellings, spelt, whole_if_possible
from jaxsvm.cli._readers.columns import list_names
from jaxsvm.cli._readers.encoding import Columns, Indexed, Table
from jaxsvm.cli._terminal import Report

LISTED_CLASSES = 10
COUNTER_NOTE = " (a column that numbers the rows is no feature, unless --keep names it)"


def find_class(classes: np.ndarray, wanted: str, option: str) -> int:
    """The place of the class that an option names."""
    (place,) = find_spellings([wanted], names := list(map(spelt, classes.tolist())))
    if place < 0:
        raise ValueError(f"{option} {wanted} names no class: they are {list_names(names)}")
    return place


def as_inliers(table: Table, inlier: str, option: str) -> Table:
    """A table whose labels are a one-class SVM's: 1 for the inliers' class, and -1 for others."""
    classes, index = np.unique(table.y, return_inverse=True)
    return table._replace(y=np.where(index == find_class(classes, inlier, option), 1, -1))


def _where(label: str | None) -> str:
    return "the label" if label is None else f"label column {label}"


def _two_valued(table: Table) -> str | None:
    """The first feature with two values, in case that is the label."""
    if not isinstance(table.encoding, Columns):
        return None
    for feature, start in zip(table.encoding.features, table.encoding.starts(), strict=True):
        numbers = feature.categories is None and not is_sparse(table.X)
        if len(np.unique(table.X[:, start]) if numbers else feature.categories or ()) == 2:
            return feature.name
    return None


def check_labels(table: Table, name: str, folds: int, regression: bool) -> None:
    """Require targets, or classes that can fill the folds."""
    where, numeric = _where(table.label), table.y.dtype.kind != "U"
    if table.y.ndim == 2:
        if regression:
            raise ValueError(f"{name}: its rows have several labels, which are no targets")
        return
    if regression:
        if not numeric:
            raise ValueError(f"{name}: {where} holds text, and regression needs numbers")
        return
    if table.y.dtype.kind == "f" and np.abs(table.y).max() >= EXACT_WHOLE:
        raise ValueError(f"{name}: {where} has numbers too large to tell apart: --text reads them")
    classes, counts = np.unique(table.y, return_counts=True)
    if classes.size == 1 or looks_like_targets(classes, table.y.size):
        values = "one value" if classes.size == 1 else f"{classes.size:,} distinct values"
        fault = f"{where} has {values}, which cannot be classes"
        hints = []
    elif counts.min() < folds:
        rare = f"class {classes[counts.argmin()]} has {counted(counts.min(), 'row')}"
        fault = f"in {where}, {rare}, too few for {folds} folds"
        hints = [f"--folds {counts.min()}"] if counts.min() > 1 else []
    else:
        return
    hints += [f"--label {other}"] if (other := _two_valued(table)) else []
    hints += ["--regress"] * (classes.size > 2 and numeric)
    raise ValueError(f"{name}: {fault}" + f" (perhaps {' or '.join(hints)})" * bool(hints))


def describe_labels(
    label: str | None, y: np.ndarray, regression: bool, positive: Any = None
) -> tuple[str, dict[str, Any]]:
    """A line, and the same as JSON. Of two classes the larger is positive, unless one is named."""
    if regression:
        facts = {"targets": {"min": y.min(), "max": y.max()}}
        return f"{_where(label)}: targets from {y.min():g} to {y.max():g}", facts
    classes, counts = np.unique(y, return_counts=True)
    positive = classes[1] if positive is None and classes.size == 2 else positive
    if classes.size > LISTED_CLASSES:
        text = f"{classes.size} classes of {counts.min():,} to {counts.max():,} rows"
    else:
        text = ", ".join(
            f"{one} ({counted(count, 'row')}{', positive' * bool(one == positive)})"
            for one, count in zip(classes.tolist(), counts, strict=True)
        )
    return f"{_where(label)}: {text}", {"classes": classes, "counts": counts, "positive": positive}


def report_table(
    report: Report, name: str, table: Table, regression: bool, positive: Any = None
) -> None:
    """Say what a file held, and everything in it that was not taken as it stood."""
    (rows, width), (above, below) = table.X.shape, table.skipped
    features = table.encoding.features if isinstance(table.encoding, Columns) else []
    one_hot = {f.name: f.width for f in features if f.categories is not None}
    dates = [feature.name for feature in features if feature.date_order]
    notes = {
        "one-hot": list_names([f"{name} ({count:,})" for name, count in one_hot.items()]),
        "dates, as days since 1970": list_names(dates),
        "left out": list_names(table.left_out) + COUNTER_NOTE * table.counters,
        "skipped above the table": above and counted(above, "line"),
        "skipped below the table": below and counted(below, "line"),
        "imputed": table.empty and counted(table.empty, "empty cell"),
        "new to the model, and taken as zero": table.unseen and counted(table.unseen, "value"),
    }
    lines = [f"{name} ({table.format}): {counted(rows, 'row')}, {counted(width, 'feature')}"]
    lines += [f"{heading}: {text}" for heading, text in notes.items() if text]
    facts = {
        "file": name,
        "format": table.format,
        "rows": rows,
        "features": width,
        "one_hot": one_hot,
        "dates": dates,
        "left_out": table.left_out,
        "skipped_lines": above + below,
        "imputed_cells": table.empty,
        "unseen_values": table.unseen,
    }
    if isinstance(table.encoding, Indexed) and (labels := table.encoding.labels):
        counts = table.y.sum(axis=0)
        lines += [f"{len(labels):,} labels, each on {counts.min():,} to {counts.max():,} rows"]
        facts |= {"classes": whole_if_possible(np.array(labels)), "counts": counts}
    elif table.y is not None:
        line, about = describe_labels(table.label, table.y, regression, positive)
        lines, facts = [*lines, line], facts | {"label": table.label} | about
    report.add(*lines, data=facts)
