"""What every table offers, whatever its format, and what the user says about reading it."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from jaxsvm.cli._readers.cells import Column, find_spellings, tidy

MOST_COLUMNS = 100_000
LISTED_COLUMNS = 12


class Dialect(NamedTuple):
    """How a file is written. None is for what the file itself has to show."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    first_index: int | None = None
    dates: str | None = None


class Request(NamedTuple):
    """The columns to give as `Text`, and the decimal mark. `in_doubt`, so are any with a point."""

    as_text: Collection[str]
    decimal: str | None
    in_doubt: bool


# Every column by name, and the rows of a text file that have only empty cells.
Cells = tuple[dict[str, Column], np.ndarray]
NO_ROWS = np.zeros(0, int)


class Source(NamedTuple):
    """A table whose columns are known, and whose rows are yet to be read.

    Attributes:
        format: Its name, for the user.
        names: Of the columns. Those that have none are numbered from 1.
        named: Whether the file gives names.
        read: Gives its cells.
        titles: The lines above the table.
        matrix: Some columns' names and their one array, which spares copying them together.
        separator: Of a text table's cells, if it has several columns.
        sample: The first cells of a text table's columns of numbers.
        dialect: What the user says about the file.
    """

    format: str
    names: list[str]
    named: bool
    read: Callable[[Request], Cells]
    titles: int = 0
    matrix: tuple[list[str], np.ndarray] | None = None
    separator: str = ""
    sample: Mapping[str, Iterable[str]] = MappingProxyType({})
    dialect: Dialect = Dialect()

    def find(self, wanted: str) -> str:
        """A column by its name, or by its position from 1, or from -1 at the end."""
        (place,) = find_spellings([tidy(wanted)], self.names)
        if place >= 0:
            return self.names[place]
        if re.fullmatch(r"-?\d{1,9}", wanted) and 0 < abs(int(wanted)) <= len(self.names):
            return self.names[int(wanted) - (int(wanted) > 0)]
        listed = f"its {len(self.names):,} columns are {list_names(self.names)}"
        raise ValueError(f"it has no column {wanted!r}: {listed}")


def list_names(names: Sequence[str]) -> str:
    """The first few, for a message."""
    return ", ".join(names[:LISTED_COLUMNS]) + ", ..." * (len(names) > LISTED_COLUMNS)


def require_few_columns(count: int) -> None:
    """Refuse a table that is wider than any real one."""
    if count > MOST_COLUMNS:
        raise ValueError(
            f"its {count:,} columns pass the limit of {MOST_COLUMNS:,}: use the LIBSVM format"
        )


def distinct_names(names: Sequence[str]) -> list[str]:
    """Names in which a blank one is its position, and a repeated one has its position added."""
    found: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = tidy(name) or str(position)
        while name in found:
            name = f"{name}.{position}"
        found[name] = None
    return list(found)
