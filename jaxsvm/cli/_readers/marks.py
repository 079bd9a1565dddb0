"""Read a table's columns, and settle whether 4.297 and 4,297 are about four or four thousand."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from jaxsvm.cli._readers.cells import (
    GROUPED,
    NUMBER_LIKE,
    Column,
    Text,
    holds_numbers,
    to_number,
)
from jaxsvm.cli._readers.encoding import Columns, Indexed
from jaxsvm.cli._readers.source import Request, Source

# A program that writes decimal commas separates its cells with something else.
POINT_SEPARATORS = (",", " ")


class Content(NamedTuple):
    """A table's columns, its decimal mark if that is known, and its rows of empty cells alone."""

    columns: dict[str, Column]
    decimal: str | None
    blank: np.ndarray


def _shown_mark(columns: Iterable[Iterable[str]]) -> str | None:
    """The mark that some number needs. 1,234 reads either way, and so tells nothing."""
    numbers = [cell for column in columns for cell in column if NUMBER_LIKE.fullmatch(cell)]
    for mark, other in (".,", ",."):
        marked = (cell for cell in numbers if mark in cell)
        if any(to_number(c, mark) is not None and to_number(c, other) is None for c in marked):
            return mark
    return None


def _take_as_points(columns: dict[str, Text], suspect: bool) -> str | None:
    """Take 4.297 for a fraction, unless the file is `suspect` or has whole numbers beside it."""
    marks = set()
    for name, column in columns.items():
        pointed = ["." in cell and bool(GROUPED[","].fullmatch(cell)) for cell in column.values]
        if suspect or any(cell.lstrip("-+").isdecimal() for cell in column.values):
            remedy = "pass --decimal comma if so, or --decimal point"
            column.refuse(name, pointed, f"where the point may mark thousands: {remedy}")
        marks |= {"."} if any(pointed) else set()
        marks |= {"," for cell in column.values if "," in cell}
    return "." if marks == {"."} else None


def read_content(
    source: Source,
    as_text: Collection[str] = (),
    unused: Collection[str] = (),
    learnt: Columns | Indexed | None = None,
) -> Content:
    """Every column. The mark is the user's, one that a number needs, or the training file's.

    The columns `as_text` come as `Text`, and the `unused` ones have no say in the mark.
    """
    usual = learnt.marks if isinstance(learnt, Columns) else None
    separator = source.separator or (usual.separator if usual else "")
    # Another separator means another program, whose marks may differ too.
    remembered = usual.decimal if usual and usual.separator == separator else None
    telling = [name for name in source.names if name not in unused]
    decimal = source.dialect.decimal or _shown_mark(source.sample.get(n, ()) for n in telling)
    in_doubt = decimal is None and (separator not in POINT_SEPARATORS or remembered == ",")
    columns, blank = source.read(Request(as_text, decimal, in_doubt))
    if decimal is None:
        texts = {n: c for n in telling if isinstance(c := columns[n], Text) and holds_numbers(c)}
        decimal = _shown_mark(column.values for column in texts.values()) if in_doubt else None
        if not (decimal := decimal or remembered) and in_doubt:
            suspect = separator == ";" and (learnt is None or usual is not None)
            suspect |= usual is not None and (usual.decimal == "," or usual == (separator, None))
            decimal = _take_as_points(texts, suspect)
    return Content(columns, decimal, blank)
