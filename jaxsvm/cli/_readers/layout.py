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

from jaxsvm.cli._readers.cells import MISSING, NUMBER_LIKE, find_spellings, quoted, tidy, to_number
from jaxsvm.cli._readers.dates import is_date
from jaxsvm.cli._readers.encoding import Columns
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
        names: Of the columns.
        named: Whether there is a header.
        sample: The first cells of each column that starts with numbers.
        gaps: Whether each column starts with some cells that have no value.
        titles: The lines with text above the table.
        skip: All the lines above the data.
    """

    separator: str
    names: list[str]
    named: bool
    sample: dict[str, Counter[str]]
    gaps: list[bool]
    titles: int
    skip: int


def split_lines(
    lines: Iterable[str], separator: str, *, whole: bool = False
) -> Iterator[tuple[int, Row]]:
    """The rows, each after the number of its last line. Only a `whole` file gives blank ones.

    In a `whole` file every quotation has to be closed, or it would swallow the rows after it.
    """
    lines = (line.strip(" \n") + "\n" for line in lines) if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=whole)
    line = 0
    try:
        for row in reader:
            line = reader.line_num
            if whole or "".join(row).strip():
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


def _choose_separator(lines: list[str], learnt: Columns | None) -> str:
    if learnt and learnt.marks and learnt.marks.decimal == "," and len(learnt.features) == 1:
        cells = [tidy(line) for line in lines]
        # A single column has no separator, and its commas are those of the training file.
        if all("," not in cell or to_number(cell, ",") is not None for cell in cells[1:]):
            return learnt.marks.separator or ";"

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


def _repeats_names(row: Row, learnt: Columns) -> bool:
    """Whether a row names all of a model's features, or most of them and nothing twice."""
    names = [feature.name for feature in learnt.features]
    found = len(set(find_spellings(row, names)) - {-1})
    return found == len(names) or (found > max(2, len(names) / 2) and len(set(row)) == len(row))


def _has_header(rows: Sequence[Row], width: int, learnt: Columns | None) -> bool:
    """Whether the first row has the training file's names, or words above most of the numbers."""
    first = list(zip(rows[0], _columns(rows[1:], width), strict=False))
    above = [_is_word(c) for c, column in first if c.lower() not in MISSING and _lean(column) > 0]
    if 2 * sum(above) > len(above) or (learnt and learnt.named and _repeats_names(rows[0], learnt)):
        return True
    numbers = [cell for cell in rows[0] if _is_number(cell)]
    words = [(cell, column) for cell, column in first if _is_word(cell)]
    # Categories recur, and names do not.
    recurs = any(cell in column for cell, column in words)
    run = [int(cell) for cell in numbers if cell.isdecimal() and len(cell) < 9]
    steps = {b - a for a, b in pairwise(run)} if len(run) == len(numbers) > 2 else set()
    counts_up = steps == {1} and (run[0] < 2 or run[0] in YEARS)
    if counts_up and (any(above) or (learnt and learnt.named)):
        return True
    if numbers or not words:
        # Even steps, such as wavelengths, may be names: above fractions, or beside a new word.
        even = len(steps) == 1 and 0 not in steps and not recurs
        fractions = (any(_is_number(c) and "." in c for c in column) for _, column in first)
        heads = any(column and min(column.values()) > 1 for _, column in words)
        if not ((counts_up and not learnt) or (even and (heads or 2 * sum(fractions) > width))):
            return False
    elif recurs or learnt is None or learnt.named:
        return not recurs
    else:
        known = [word for feature in learnt.features for word in feature.categories or ()]
        if width == 1 or max(find_spellings(rows[0], known)) >= 0 or any(map(is_date, rows[0])):
            return False
    raise ValueError("its first line may be data or a header: pass --header yes or no")


def _find_start(rows: list[Row], width: int, header: bool | None, learnt: Columns | None) -> int:
    """The first row of the table. Only a header below them proves longer lines to be titles."""

    def is_note(row: Row) -> bool:
        short = bool(row[0]) and sum(map(bool, row)) <= min(2, width / 2)
        return not _is_number(row[0]) and (short or not fits(row, width))

    def is_title(row: Row) -> bool:
        return not fits(row, width) and (row[0][:1] == "#" or (len(row) == 1 and _is_word(row[0])))

    start = next((place for place, row in enumerate(rows) if not is_note(row)), 0)
    if start and header is not False and _has_header(rows[start:], width, learnt):
        return start
    return next(place for place, row in enumerate(rows) if not is_title(row))


def find_layout(lines: list[str], dialect: Dialect, learnt: Columns | None) -> Layout:
    """The layout that some first lines show, where the user has not given it."""
    separator = dialect.separator or _choose_separator(lines, learnt)
    numbered = list(split_lines(lines, separator))
    if not numbered:
        raise ValueError("it is empty")
    width = _usual_width([row for _, row in numbered])[0]
    require_few_columns(width)
    rows = [list(map(tidy, row)) for _, row in numbered]
    start = _find_start(rows, width, dialect.header, learnt)
    first, body = rows[start], rows[start + 1 :]
    if len(first) == width - 1 > 1 and all(map(_is_word, first)):
        # R gives its row names no heading, and some programs end only data rows with a separator.
        first = ["", *first] if any(row[-1] for row in body) else [*first, ""]
    if not fits(first, width):
        raise misfit(numbered[start][0], first, width, separator)
    named = dialect.header
    if named is None:
        named = _has_header([first, *body], width, learnt)
    columns = _columns(body if named else [first, *body], width)
    names = [first[0].removeprefix("# "), *first[1:width]] if named else [""] * width
    least = max(len(learnt.names) - 1, 1) if learnt and not named else 1
    while len(names) > least and not names[-1] and not any(columns[-1]):
        del names[-1], columns[-1]
    names = distinct_names(names)
    return Layout(
        separator,
        names,
        named,
        {name: column for name, column in zip(names, columns, strict=True) if _lean(column) >= 0},
        [any(cell.lower() in MISSING for cell in column) for column in columns],
        start,
        numbered[start + named - 1][0] if start + named else 0,
    )
