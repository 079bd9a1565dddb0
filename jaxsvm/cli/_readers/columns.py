"""A table's columns, whatever its format: their names, and their cells as numbers or as text."""

import contextlib
import re
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from jaxsvm._inputs.extras import import_extra
from jaxsvm.cli._readers import cells
from jaxsvm.cli._readers.cells import GROUPED, Column, Text, holds_numbers, tidy, to_number
from jaxsvm.cli._readers.encoding import Columns

# A program that writes decimal commas separates its cells with something else.
POINT_SEPARATORS = (",", " ")
PLAIN_NUMBER = r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
SAMPLE_ROWS, SAMPLE_CELLS, THREADS = 20, 8192, 4
MOST_COLUMNS, LISTED_COLUMNS = 100_000, 12


class Dialect(NamedTuple):
    """How a file is written. None is for what the file itself has to show."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    first_index: int | None = None
    dates: str | None = None
    encoding: str | None = None
    sheet: str | None = None


class Source(NamedTuple):
    """A table whose cells are yet to be given a meaning."""

    format: str
    names: list[str]
    named: bool  # Or else the names are positions.
    columns: list[Any]  # NumPy's numbers, or Arrow's text.
    separator: str | None = None  # Only a text table has one, which is empty for a single column.
    skipped: tuple[int, int] = (0, 0)  # The lines of text above and below the table.
    nominal: Sequence[str] = ()  # The columns that the file declares to be categories.
    matrix: tuple[list[str], np.ndarray] | None = None  # Columns that need no copying together.

    def find(self, wanted: str) -> str:
        """A column by its name, or by its position from 1, or from -1 at the end."""
        (place,) = cells.find_spellings([tidy(wanted)], self.names)
        if place >= 0:
            return self.names[place]
        if re.fullmatch(r"-?\d{1,9}", wanted) and 0 < abs(int(wanted)) <= len(self.names):
            return self.names[int(wanted) - (int(wanted) > 0)]
        listed = f"its {len(self.names):,} columns are {list_names(self.names)}"
        raise ValueError(f"it has no column {wanted!r}: {listed}")


def list_names(names: Sequence[str]) -> str:
    """The first few, for a message."""
    return ", ".join(names[:LISTED_COLUMNS]) + ", ..." * (len(names) > LISTED_COLUMNS)


def distinct_names(names: Sequence[str]) -> list[str]:
    """Names in which a blank one is its position, and a repeated one has its position added."""
    if len(names) > MOST_COLUMNS:
        limit = f"the limit of {MOST_COLUMNS:,}: use the LIBSVM format"
        raise ValueError(f"its {len(names):,} columns pass {limit}")
    found: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        name = tidy(name) or str(position)
        while name in found:
            name = f"{name}.{position}"
        found[name] = None
    return list(found)


def data_rows(source: Source, *, aligned: bool = False, impute: bool = False) -> Source:
    """A table less its blank rows. Output `aligned` with the file may skip only the last ones."""
    arrow, rows = import_extra("pyarrow.compute", "cli"), len(source.columns[0])
    aligned = aligned and source.separator != " "
    blank = np.arange(0 if source.separator is None or (aligned and impute) else rows)
    for text in source.columns:
        if blank.size:
            blank = blank[np.array(arrow.equal(arrow.utf8_trim_whitespace(text.take(blank)), ""))]
    if aligned:
        blank = blank[blank == np.arange(rows - blank.size, rows)]
    if blank.size == rows:
        raise ValueError("it has no data rows")
    if not blank.size:
        return source
    kept = np.delete(np.arange(rows), blank)
    return source._replace(columns=[text.take(kept) for text in source.columns])


def _convert(text: Any, decimal: str | None, in_doubt: bool) -> Column:
    """Text as numbers, if it all is. Arrow converts the plain ones, and Python only the rest."""
    arrow, plain = import_extra("pyarrow.compute", "cli"), text
    if in_doubt and arrow.any(arrow.match_substring_regex(text, r"\d\.\d")).as_py():
        return Text.of(text)
    if decimal == ",":
        plain = arrow.replace_substring(arrow.replace_substring(text, ".", "x"), ",", ".")
    with contextlib.suppress(ValueError):
        return np.asarray(plain.cast("float64"))
    plain = arrow.ascii_trim_whitespace(plain)
    is_plain = np.array(arrow.match_substring_regex(plain, PLAIN_NUMBER))
    values, codes = Text.of(text.filter(~is_plain))
    if None in (others := [to_number(value, decimal) for value in values]):
        return Text.of(text)
    numbers = np.empty(len(text))
    numbers[is_plain] = plain.filter(is_plain).cast("float64")
    numbers[~is_plain] = np.array(others)[codes]
    return numbers


def _shown_mark(columns: Iterable[Text]) -> str | None:
    """The mark that some number needs. 1,234 reads either way, and so tells nothing."""
    values = (value for column in columns for value in column.values)
    numbers = list(map(cells.without_unit, filter(cells.NUMBER_LIKE.fullmatch, values)))
    for mark, other in (".,", ",."):
        marked = (cell for cell in numbers if mark in cell)
        if any(to_number(c, mark) is not None and to_number(c, other) is None for c in marked):
            return mark
    return None


def _take_as_points(columns: dict[str, Text], suspect: bool) -> str | None:
    """Take 4.297 for a fraction, unless the file is `suspect` or has whole numbers beside it."""
    marks = set()
    for name, column in columns.items():
        bare = list(map(cells.without_unit, column.values))
        pointed = ["." in cell and bool(GROUPED[","].fullmatch(cell)) for cell in bare]
        if suspect or any(cell.lstrip("-+").isdecimal() for cell in bare):
            remedy = "pass --decimal comma if so, or --decimal point"
            column.refuse(name, pointed, f"where the point may mark thousands: {remedy}")
        marks |= {"."} if any(pointed) else set()
        marks |= {"," for cell in bare if "," in cell}
    return "." if marks == {"."} else None


def read_columns(
    source: Source,
    decimal: str | None,
    as_text: Collection[str] = (),
    unused: Collection[str] = (),
    learnt: Columns | None = None,
) -> tuple[dict[str, Column], Any]:
    """The columns, and the decimal mark: the user's, one that a number needs, or a model's.

    An `unused` column has no say in the mark, and is left out unless it is wanted `as_text`.
    """
    raw, usual = dict(zip(source.names, source.columns, strict=True)), learnt and learnt.separator
    separator, known = source.separator or usual or "", learnt.decimal if learnt else None
    # Another separator means another program, whose marks may differ too.
    remembered = known if separator == usual else None
    rows = max(SAMPLE_ROWS, SAMPLE_CELLS // len(raw))
    texts = [name for name in raw if name not in unused and not isinstance(raw[name], np.ndarray)]
    sample = {name: one for name in texts if holds_numbers(one := Text.of(raw[name][:rows]))}
    decimal = decimal or _shown_mark(sample.values())
    in_doubt = decimal is None and (separator not in POINT_SEPARATORS or remembered == ",")

    def read(name: str) -> Column:
        if name in sample and name not in as_text:
            return _convert(raw[name], decimal, in_doubt)
        is_numbers = isinstance(raw[name], np.ndarray) and name not in as_text
        return raw[name] if is_numbers else Text.of(raw[name])

    names = [name for name in raw if name in as_text or name not in unused]
    with ThreadPoolExecutor(THREADS) as pool:
        columns = dict(zip(names, pool.map(read, names), strict=True))
    if not in_doubt:
        return columns, decimal or remembered
    numbers = {n: c for n in texts if isinstance(c := columns[n], Text) and holds_numbers(c)}
    suspect = separator == ";" and (learnt is None or usual is not None)
    suspect |= known == "," or (known is None and separator == usual)
    return columns, _shown_mark(numbers.values()) or remembered or _take_as_points(numbers, suspect)
