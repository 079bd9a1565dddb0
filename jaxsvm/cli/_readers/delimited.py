"""Text tables: how one is separated, where its data lies, and its cells.

A library's own guesses pass over rows that it finds irregular, and take a first row of data for a
header if its types differ a little from the rest. Either loses data without a word.
"""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any

from jaxsvm._inputs.extras import import_extra
from jaxsvm.cli._readers.cells import MISSING, NUMBER_LIKE, find_spellings, quoted, tidy, to_number
from jaxsvm.cli._readers.columns import Dialect, Source, distinct_names
from jaxsvm.cli._readers.dates import is_date
from jaxsvm.cli._readers.encoding import Columns, Encoding, Indexed

# The first lines show a file's layout. There are enough once both of these are reached.
HEAD_LINES, HEAD_CHARACTERS, MOST_HEAD_LINES, MOST_LINE_BYTES = 20, 2**15, 100_000, 2**26
# Arrow reads in blocks, which have to hold many rows of even the widest table.
BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN = 2**22, 2**13
# Of those that split the lines equally well the first wins, since a comma may be a decimal mark.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
SEPARATOR_SAMPLE_CELLS, MOST_NOTES, YEARS = 2000, 20, range(1900, 2100)
# Two numbers with spaces between them, unlike 1 234.
TWO_NUMBERS = re.compile(r"(?m)^\s*[-+.\deE]*\d\.? +(?!\d{3}\b)[-+.\d]|\d\.\d* +[-+.\d]")
PROSE = re.compile(r"[#*]|[^:]*:\s|(\S+ ){4}")

Row = list[str]


def _split_lines(
    lines: Iterable[str], separator: str, skipped: int | None = None
) -> Iterator[tuple[int, Row]]:
    """The rows that are not blank, each after the number of its last line.

    If the lines are all but the `skipped` first ones, blank rows come too, and every quotation has
    to be closed, or it would swallow the rows after it.
    """
    if separator == " ":
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    whole, line = skipped is not None, skipped or 0
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=whole)
    try:
        for row in reader:
            line = reader.line_num + (skipped or 0)
            if whole or "".join(row).strip():
                yield line, row
    except csv.Error:
        raise ValueError(f"line {line + 1:,} has a stray quotation mark, or a huge cell") from None


def _fits(row: Row, width: int) -> bool:
    return len(row) == width or (len(row) > width and not "".join(row[width:]).strip())


def _require_width(line: int, row: Row, width: int, separator: str) -> None:
    """Refuse a row unless it has this many cells, and then only empty ones."""
    if not _fits(row, width):
        unclosed = ", and perhaps an unclosed quotation mark" * any("\n" in cell for cell in row)
        fault = f"most lines have {width:,} cells, but line {line:,} has {len(row):,}{unclosed}"
        raise ValueError(f"{fault}: {quoted(separator.join(row))}")


def _usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells, or of equally common ones the latest, and its rows."""
    return Counter(map(len, reversed(rows))).most_common(1)[0] if rows else (1, 0)


def _choose_separator(lines: list[str], learnt: Columns | None) -> str:
    """The one that splits the lines into the most numbers."""
    if learnt and learnt.decimal == "," and len(learnt.features) == 1:
        cells = list(map(tidy, lines[1:]))
        # A single column has no separator, and its commas are those of the training file.
        if all("," not in cell or to_number(cell, ",") is not None for cell in cells):
            return learnt.separator or ";"
    widths: dict[str, set[int]] = {}

    def merit(separator: str) -> tuple[bool, int, int]:
        try:
            rows = [row for _, row in _split_lines(lines, separator)]
        except ValueError:
            rows = []
        (width, count), widths[separator] = _usual_width(rows), set(map(len, rows))
        if width == 1:
            return False, -1, separator == ","
        sample = islice((cell for row in rows for cell in row), SEPARATOR_SAMPLE_CELLS)
        return separator != " ", sum(_is_number(tidy(cell)) for cell in sample), count

    best = max(SEPARATORS, key=merit)
    # Tabs may only help spaces to align the columns.
    aligned = len(widths["\t"] - {1}) > 1 or any(map(TWO_NUMBERS.search, lines))
    return " " if best == "\t" and len(widths[" "]) == 1 and aligned else best


@lru_cache(2**16)
def _is_number(cell: str) -> bool:
    return bool(NUMBER_LIKE.fullmatch(cell))


def _is_word(cell: str) -> bool:
    return not _is_number(cell) and cell.lower() not in MISSING


def _columns_of(rows: Sequence[Row], width: int) -> list[Counter[str]]:
    whole = [row[:width] for row in rows if _fits(row, width)]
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
    first = list(zip(rows[0], _columns_of(rows[1:], width), strict=False))
    above = [_is_word(c) for c, column in first if c.lower() not in MISSING and _lean(column) > 0]
    if 2 * sum(above) > len(above) or (
        learnt and learnt.header and _repeats_names(rows[0], learnt)
    ):
        return True
    numbers = [cell for cell in rows[0] if _is_number(cell)]
    words = [(cell, column) for cell, column in first if _is_word(cell)]
    # Categories recur, and names do not.
    recurs = any(cell in column for cell, column in words)
    run = [int(cell) for cell in numbers if cell.isdecimal() and len(cell) < 9]
    steps = {b - a for a, b in pairwise(run)} if len(run) == len(numbers) > 2 else set()
    counts_up = steps == {1} and (run[0] < 2 or run[0] in YEARS)
    if counts_up and (any(above) or (learnt and learnt.header)):
        return True
    if numbers or not words:
        # Even steps, such as wavelengths, may be names: above fractions, or beside a new word.
        even = len(steps) == 1 and 0 not in steps and not recurs
        fractions = (any(_is_number(c) and "." in c for c in column) for _, column in first)
        heads = any(column and min(column.values()) > 1 for _, column in words)
        if not ((counts_up and not learnt) or (even and (heads or 2 * sum(fractions) > width))):
            return False
    elif recurs or learnt is None or learnt.header:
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
        return not _is_number(row[0]) and (short or not _fits(row, width))

    def is_title(row: Row) -> bool:
        return not _fits(row, width) and (row[0][:1] == "#" or (len(row) == 1 and _is_word(row[0])))

    start = next((place for place, row in enumerate(rows) if not is_note(row)), 0)
    if start and header is not False and _has_header(rows[start:], width, learnt):
        return start
    return next(place for place, row in enumerate(rows) if not is_title(row))


def _find_end(text: bytes, separator: str, columns: list[Counter[str]]) -> tuple[int, int]:
    """The byte at which a table ends, and the lines of notes below it."""
    end, notes, stop, width = len(text), 0, len(text), len(columns)
    while width > 1 and notes < MOST_NOTES and (start := text.rfind(b"\n", 0, stop - 1) + 1):
        line, stop = text[start:stop].decode(), start
        for _, (first, *rest) in _split_lines([line], separator):
            first, alone = tidy(first), not "".join(rest).strip()
            # In a first column of text, a word alone may be a row whose other cells are empty.
            foreign = _lean(columns[0]) > 0 or PROSE.match(line) or not rest
            is_note = foreign and _is_word(first) and columns[0][first] < 2 and not is_date(first)
            if not is_note or line.count('"') % 2 or (_fits([first, *rest], width) and not alone):
                return end, notes
            end, notes = start, notes + 1
    return (end, notes) if notes < MOST_NOTES else (len(text), 0)


def first_lines(text: bytes) -> list[str]:
    """As many as show a file's layout."""
    lines, filled, size = list[str](), 0, 0
    for line in io.BytesIO(text):
        if len(line) > MOST_LINE_BYTES:
            raise ValueError(f"a line passes the limit of {MOST_LINE_BYTES:,} bytes")
        lines.append(line.decode())
        filled, size = filled + (not line.isspace()), size + len(line)
        if (size >= HEAD_CHARACTERS and filled >= HEAD_LINES) or len(lines) == MOST_HEAD_LINES:
            break
    return lines


def _parse(text: bytes | memoryview, separator: str, width: int, quotes: bool = True) -> list[Any]:
    arrow, reader = import_extra("pyarrow", "cli"), import_extra("pyarrow.csv", "cli")
    names, block = list(map(str, range(width))), max(BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN * width)
    return reader.read_csv(
        arrow.BufferReader(text),
        reader.ReadOptions(column_names=names, block_size=block),
        reader.ParseOptions(
            delimiter=separator, newlines_in_values=quotes, ignore_empty_lines=width > 1
        ),
        reader.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, "string")),
    ).columns


def _read(text: bytes, separator: str, width: int, spare: int, skip: int, end: int) -> list[Any]:
    """The columns, from after `skip` lines up to a byte. Rows may end in `spare` empty cells."""
    arrow, file = import_extra("pyarrow.compute", "cli"), io.BytesIO(text)
    start = sum(len(file.readline()) for _ in range(skip))
    quotes = text.find(b'"', start) >= 0
    with contextlib.suppress(ValueError):
        columns = _parse(memoryview(text)[start:end], separator, width + spare, quotes)
        # Arrow lets a stray quotation mark swallow cells and rows, so Python checks such a file.
        doubts = [(cells, '["\n]') for cells in columns] if quotes else []
        doubts += [(cells, r"\S") for cells in columns[width:]]
        if not any(arrow.any(arrow.match_substring_regex(*one)).as_py() for one in doubts):
            return columns[:width]
    writer = csv.writer(clean := io.TextIOWrapper(io.BytesIO(), "utf-8", newline=""))
    for line, row in _split_lines(map(bytes.decode, io.BytesIO(text[start:end])), separator, skip):
        if width == 1 or len(row) >= width or "".join(row).strip():
            _require_width(line, row or [""], width, separator)
            writer.writerow(row[:width])
    if not clean.tell():
        raise ValueError("it has no data rows")
    return _parse(clean.detach().getvalue(), ",", width)


def open_delimited(text: bytes, dialect: Dialect, encoding: Encoding | None) -> Source:
    """A table in the layout that its first lines show, where the user has not given it."""
    learnt = Columns([], False, "", []) if isinstance(encoding, Indexed) else encoding
    lines = first_lines(text)
    separator = dialect.separator or _choose_separator(lines, learnt)
    numbered = list(_split_lines(lines, separator))
    if not numbered:
        raise ValueError("it is empty")
    rows = [list(map(tidy, row)) for _, row in numbered]
    width = _usual_width(rows)[0]
    start = _find_start(rows, width, dialect.header, learnt)
    first, body = rows[start], rows[start + 1 :]
    if len(first) == width - 1 > 1 and all(map(_is_word, first)):
        # R gives its row names no heading, and some programs end only data rows with a separator.
        first = ["", *first] if any(row[-1] for row in body) else [*first, ""]
    _require_width(numbered[start][0], first, width, separator)
    named = dialect.header
    named = _has_header([first, *body], width, learnt) if named is None else named
    columns = _columns_of(body if named else [first, *body], width)
    names = [first[0].removeprefix("# "), *first[1:width]] if named else [""] * width
    least = max(len(learnt.columns) - 1, 1) if learnt and not named else 1
    while len(names) > least and not names[-1] and not any(columns[-1]):
        del names[-1], columns[-1]
    end, notes = _find_end(text, separator, columns)
    skip = numbered[start + named - 1][0] if start + named else 0
    form = f"separated by {SEPARATORS.get(separator, repr(separator))}" + ", no header" * (
        not named
    )
    names = distinct_names(names)
    cells = _read(text, separator, len(names), width - len(names), skip, end)
    return Source(form, names, named, cells, separator * (len(names) > 1), (start, notes))
