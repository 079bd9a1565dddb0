"""What a cell means: a number, no value, or a word, however it is spelt."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress, count
from typing import Any, NamedTuple

import numpy as np

# What stands for no value among numbers. Among words these are words, as NA is for Namibia.
MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null")
# Digits with any of the signs that spreadsheets put around and between them.
NUMBER_LIKE = re.compile(r"[-+−($€£¥ ]*[.,]?\d[\d.,'\s]*+([eE][-+]?\d+)?[-%)$€£¥\s]*")
# Numbers with their thousands marked, for each decimal mark.
GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d+)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. ']\d{3})+(,\d+)?"),
}


def tidy(cell: str) -> str:
    """A cell without its padding or single quotes, and with its accents in one form."""
    cell = unicodedata.normalize("NFC", cell.replace("\0", "").strip())
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == "'" else cell


def plain_spelling(word: str) -> str:
    """What is left of a word without its letter case, its letters' width, and a final period."""
    return unicodedata.normalize("NFKC", word).casefold().removesuffix(".")


def find_spellings(words: Iterable[str], known: Sequence[str]) -> list[int]:
    """Each word's place among known ones, or that of the only one spelt like it, or else -1."""
    exact, alike = {word: place for place, word in enumerate(known)}, dict[str, int]()
    for place, word in enumerate(map(plain_spelling, known)):
        alike[word] = -1 if word in alike else place
    return [exact.get(word, alike.get(plain_spelling(word), -1)) for word in words]


def to_number(cell: str, decimal: str | None) -> float | None:
    """A tidy cell's number, NaN for no value, or None. Thousands need a known decimal mark."""
    if cell.lower() in MISSING:
        return np.nan
    cell = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")
    if decimal and GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-\d{decimal}]", "", cell)
    if "_" in cell or (decimal == "," and "." in cell):
        return None
    try:
        return float(cell.replace(",", ".") if decimal == "," else cell)
    except ValueError:
        return None


def find_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that some number needs. 1,234 reads either way, and so tells nothing."""
    numbers = [cell for cell in cells if NUMBER_LIKE.fullmatch(cell)]
    for mark, other in (".,", ",."):
        marked = (cell for cell in numbers if mark in cell)
        if any(to_number(c, mark) is not None and to_number(c, other) is None for c in marked):
            return mark
    return None


class Text(NamedTuple):
    """A column as its distinct tidy cells in order, and each row's place among them."""

    values: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, column: Any) -> "Text":
        """From an array of strings or of numbers, in which NaN is an empty cell."""
        cells = column.tolist() if column.dtype.kind != "f" else np.ma.fix_invalid(column).tolist()
        places: dict[Any, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))
        if column.dtype.kind == "f":
            return cls([], codes).renamed(
                ["" if cell is None else repr(cell).removesuffix(".0") for cell in places]
            )
        return cls([], codes).renamed(["" if cell is None else tidy(str(cell)) for cell in places])

    def renamed(self, names: Sequence[str]) -> "Text":
        """The column with a new name for each value. Those that get the same one merge."""
        values = sorted(set(names))
        places = {value: place for place, value in enumerate(values)}
        return Text(values, np.array([places[name] for name in names], np.int32)[self.codes])

    def counts(self) -> np.ndarray:
        """The rows of each value."""
        return np.bincount(self.codes, minlength=len(self.values))

    def empty(self) -> np.ndarray:
        """A mask of the empty cells, which has no entries at all if there are none."""
        return self.codes == 0 if self.values[:1] == [""] else np.zeros(0, bool)

    def first_row(self, chosen: Sequence[bool]) -> int:
        """The first row that holds one of the chosen values."""
        return int(np.array(chosen)[self.codes].argmax())


Column = np.ndarray | Text


def without_rows(column: Column, rows: np.ndarray) -> Column:
    """A column less some rows, and less any text that only they held."""
    if not rows.size:
        return column
    if not isinstance(column, Text):
        return np.delete(column, rows)
    codes = np.delete(column.codes, rows)
    held = np.bincount(codes, minlength=len(column.values)) > 0
    return Text(list(compress(column.values, held)), (held.cumsum(dtype=np.int32) - 1)[codes])


def place_of(row: int, name: str) -> str:
    """Where a cell is, for a message. Titles, the header and blank rows are not counted."""
    return f"data row {row + 1:,}, column {name}"


def quoted(text: str, most: int = 60) -> str:
    """The start of a cell or a line, for a message."""
    return repr(text[:most]) + "..." * (len(text) > most)


def as_numbers(name: str, column: Column, decimal: str | None, *, hint: str = "") -> np.ndarray:
    """A column that has to hold numbers, with NaN where it has no value."""
    if not isinstance(column, Text):
        return column
    numbers = [to_number(value, decimal) for value in column.values]
    if None in numbers:
        row = column.first_row([number is None for number in numbers])
        cell = column.values[column.codes[row]]
        if any(to_number(cell, mark) is not None for mark in GROUPED):
            hint = ", unless --decimal point or --decimal comma says how to read it"
        elif row == 0 and not NUMBER_LIKE.fullmatch(cell):
            hint = f". A table has one header line, if any, and no line of units{hint}"
        raise ValueError(f"{place_of(row, name)} holds {quoted(cell)}, which is no number{hint}")
    return np.array(numbers, np.float64)[column.codes]


def interpret(name: str, column: Column, decimal: str | None) -> Column:
    """Numbers if half of the cells look like them, so that a stray word makes no categories."""
    if not isinstance(column, Text):
        return column
    filled = column.counts() * [value.lower() not in MISSING for value in column.values]
    if 2 * filled[[bool(NUMBER_LIKE.fullmatch(v)) for v in column.values]].sum() < filled.sum():
        return column
    hint = f" (--text {name} reads the column as categories, and --drop {name} leaves it out)"
    return as_numbers(name, column, decimal, hint=hint)


def settle_spellings(name: str, column: Text, spellings: str | None) -> Text:
    """Merge words that are spelt alike into the commonest, keep them apart, or ask which."""
    commonest: dict[str, str] = {}
    for place in np.argsort(-column.counts(), kind="stable"):
        commonest.setdefault(plain_spelling(column.values[place]), column.values[place])
    if spellings == "keep" or len(commonest) == len(column.values):
        return column
    merged = [commonest[plain_spelling(value)] for value in column.values]
    if spellings == "merge":
        return column.renamed(merged)
    row = column.first_row([new != old for new, old in zip(merged, column.values, strict=True)])
    odd, usual = (quoted(words[column.codes[row]]) for words in (column.values, merged))
    raise ValueError(
        f"{place_of(row, name)} holds {odd}, and other rows {usual}: pass --spellings merge if "
        "they are the same, or --spellings keep"
    )
