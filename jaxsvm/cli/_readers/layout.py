"""Tell from the first lines of a text table how it is separated, and where its data starts.

DuckDB's own guesses pass over rows that it finds irregular, and take a first row of data for a
header if its types differ a little from the rest. Either loses data without a word.
"""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, pairwise
from typing import NamedTuple

from jaxsvm.cli._readers.cells import MISSING, NUMBER_LIKE, find_decimal_mark, quoted, tidy
from jaxsvm.cli._readers.source import Dialect, distinct_names, require_few_columns

# Of those that split the lines equally well the first wins, since a comma may be a decimal mark.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
SEPARATOR_SAMPLE_CELLS = 2000
YEARS = range(1900, 2100)

Row = list[str]


class Layout(NamedTuple):
    """How to read a text table.

    Attributes:
        separator: One character.
        decimal: The decimal mark, if it is known.
        names: Of the columns.
        named: Whether there is a header.
        numeric: Whether each column starts with numbers.
        gaps: Whether it starts with some cells that have no value.
        titles: The lines with text above the table.
        skip: All the lines above the data.
    """

    separator: str
    decimal: str | None
    names: list[str]
    named: bool
    numeric: list[bool]
    gaps: list[bool]
    titles: int
    skip: int


def split_lines(
    lines: Iterable[str], separator: str, *, whole: bool = False
) -> Iterator[tuple[int, Row]]:
    """The rows that are not blank, each after the number of its last line.

    In a `whole` file every quotation has to be closed, or it would swallow the rows after it.
    """
    lines = (line.strip(" \n") + "\n" for line in lines) if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=whole)
    line = 0
    try:
        for row in reader:
            line = reader.line_num
            if "".join(row).strip():
                yield line, row
    except csv.Error:
        raise ValueError(f"line {line + 1:,} has a stray quotation mark, or a huge cell") from None


def fits(row: Row, width: int) -> bool:
    """Whether a row has this many cells, and then only empty ones."""
    return len(row) == width or (len(row) > width and not "".join(row[width:]).strip())


def misfit(line: int, row: Row, width: int, separator: str) -> ValueError:
    """The error for a row of another length."""
    unclosed = ", and perhaps an unclosed quotation mark" * any("\n" in cell for cell in row)
    return ValueError(
        f"most lines have {width:,} cells, but line {line:,} has {len(row):,}{unclosed}: "
        + quoted(separator.join(row))
    )


def _usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells, or of equally common ones the latest, and its rows."""
    return Counter(map(len, reversed(rows))).most_common(1)[0] if rows else (1, 0)


def _choose_separator(lines: list[str]) -> str:
    def merit(separator: str) -> tuple[bool, int, int]:
        try:
            rows = [row for _, row in split_lines(lines, separator)]
        except ValueError:
            rows = []
        width, count = _usual_width(rows)
        if width == 1:
            return False, -1, separator == ","
        sample = islice((cell for row in rows for cell in row), SEPARATOR_SAMPLE_CELLS)
        return separator != " ", sum(_is_number(tidy(cell)) for cell in sample), count

    return max(SEPARATORS, key=merit)


@lru_cache(2**16)
def _is_number(cell: str) -> bool:
    return bool(NUMBER_LIKE.fullmatch(cell))


def _is_word(cell: str) -> bool:
    return not _is_number(cell) and cell.lower() not in MISSING


def _columns(rows: Sequence[Row], width: int) -> list[Counter[str]]:
    whole = [row[:width] for row in rows if fits(row, width)]
    return [Counter(cells) for cells in zip(*whole, strict=True)] or [Counter()] * width


def _lean(column: Counter[str]) -> int:
    """How many more numbers than words a column has."""
    return sum(count * (_is_number(cell) - _is_word(cell)) for cell, count in column.items())


def _has_header(rows: Sequence[Row], width: int, usual: bool | None) -> bool:
    """Whether the first row has words above most columns of numbers. `usual` settles a doubt."""
    first = list(zip(rows[0], _columns(rows[1:], width), strict=False))
    above = [_is_word(c) for c, column in first if c.lower() not in MISSING and _lean(column) > 0]
    if 2 * sum(above) > len(above):
        return True
    numbers = [cell for cell in rows[0] if _is_number(cell)]
    run = [int(cell) for cell in numbers if cell.isdecimal() and len(cell) < 9]
    counts_up = len(run) == len(numbers) > 2 and all(b == a + 1 for a, b in pairwise(run))
    if counts_up and (run[0] < 2 or run[0] in YEARS):
        if usual is None and not any(above):
            raise ValueError(
                "its first line may be data or column numbers: pass --header yes or no"
            )
        return any(above) or bool(usual)
    if numbers:
        return False
    # Categories recur, and names do not.
    return not any(cell and cell in column for cell, column in first) and usual is not False


def _find_start(rows: list[Row], width: int, header: bool | None, usual: bool | None) -> int:
    """The first row of the table. Only a header below them proves longer lines to be titles."""

    def is_note(row: Row) -> bool:
        short = bool(row[0]) and sum(map(bool, row)) <= min(2, width / 2)
        return not _is_number(row[0]) and (short or not fits(row, width))

    def is_title(row: Row) -> bool:
        return not fits(row, width) and (row[0][:1] == "#" or (len(row) == 1 and _is_word(row[0])))

    start = next((place for place, row in enumerate(rows) if not is_note(row)), 0)
    if start and header is not False and _has_header(rows[start:], width, usual):
        return start
    return next(place for place, row in enumerate(rows) if not is_title(row))


def find_layout(lines: list[str], dialect: Dialect, usual_header: bool | None) -> Layout:
    """The layout that some first lines show, where the user has not given it."""
    separator = dialect.separator or _choose_separator(lines)
    numbered = list(split_lines(lines, separator))
    if not numbered:
        raise ValueError("it is empty")
    width = _usual_width([row for _, row in numbered])[0]
    require_few_columns(width)
    rows = [list(map(tidy, row)) for _, row in numbered]
    start = _find_start(rows, width, dialect.header, usual_header)
    first, body = rows[start], rows[start + 1 :]
    if len(first) == width - 1 > 1 and all(map(_is_word, first)):
        # R gives its row names no heading, and some programs end only data rows with a separator.
        first = ["", *first] if any(row[-1] for row in body) else [*first, ""]
    if not fits(first, width):
        raise misfit(numbered[start][0], first, width, separator)
    named = dialect.header
    if named is None:
        named = _has_header([first, *body], width, usual_header)
    columns = _columns(body if named else [first, *body], width)
    names = [first[0].removeprefix("# "), *first[1:width]] if named else [""] * width
    while len(names) > 1 and not names[-1] and not any(columns[-1]):
        del names[-1], columns[-1]
    return Layout(
        separator,
        dialect.decimal or find_decimal_mark(cell for column in columns for cell in column),
        distinct_names(names),
        named,
        [_lean(column) >= 0 for column in columns],
        [any(cell.lower() in MISSING for cell in column) for column in columns],
        start,
        numbered[start + named - 1][0] if start + named else 0,
    )
