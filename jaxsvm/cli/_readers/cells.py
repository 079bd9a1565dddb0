"""What a cell means: a number, no value, or a word, however it is spelt."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsvm._inputs.extras import import_extra

# What stands for no value among numbers. Among words these are words, as NA is for Namibia.
NO_VALUE = {"", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "nat", "null", "\\n"}
NO_VALUE |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
PLACEHOLDERS = {"-", "--", "---", "–", "—", "."}
MISSING = NO_VALUE | PLACEHOLDERS
# This many different numbers are no categories, however often a word stands between them.
MANY_NUMBERS = 10
# Beyond this, a double no longer tells neighbouring whole numbers apart.
EXACT_WHOLE = 2**53
# A code with a leading zero, such as 007, is no number.
NUMERIC_CODE = re.compile(r"[-+]?(0|[1-9]\d{0,14})([.,]\d*([eE][-+]?\d+)?)?")
# Digits with any of the signs that spreadsheets put around and between them.
NUMBER_LIKE = re.compile(r"[-+−($€£¥₹ ]*[.,]?\d[\d.,'\s]*+([eE][-+]?\d+)?[-%)$€£¥₹\s]*")
UNIT = re.compile(r"\s?([%$€£¥₹])\s*")
# Numbers with their thousands marked, for each decimal mark.
GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d+)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. ']\d{3})+(,\d+)?"),
}


def tidy(cell: str) -> str:
    """A cell without its padding or single quotes, and with its accents in one form."""
    cell = unicodedata.normalize("NFC", cell.replace("\0", "").strip())
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == "'" else cell


def spelt(cell: object) -> str:
    """A value of any type as a text table would hold it."""
    if cell is None or cell != cell:
        return ""
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def without_unit(cell: str) -> str:
    """A number without its percent or currency sign. Accountants write -$5 as ($5)."""
    bare = UNIT.sub("", cell, 1)
    return f"-{bare[1:-1]}" if bare != cell and bare[:1] + bare[-1:] == "()" else bare


def plain_spelling(word: str) -> str:
    """What is left of a word without its letter case, its letters' width, and a final period."""
    return unicodedata.normalize("NFKC", word).casefold().removesuffix(".")


def _meaning(word: str, decimal: str | None) -> str | float:
    """The number that a code such as 1 or 1.0 stands for, or else its plain spelling."""
    marks = [decimal, *GROUPED] if NUMERIC_CODE.fullmatch(word) else []
    numbers = (to_number(word, mark) for mark in marks)
    return next((number for number in numbers if number is not None), plain_spelling(word))


def find_spellings(
    words: Iterable[str], known: Sequence[str], decimal: str | None = None
) -> list[int]:
    """Each word's place among known ones, or that of the only one spelt like it, or else -1."""
    exact, alike = {word: place for place, word in enumerate(known)}, dict[str | float, int]()
    for place, word in enumerate(known):
        meaning = _meaning(word, decimal)
        alike[meaning] = -1 if meaning in alike else place
    return [exact[w] if w in exact else alike.get(_meaning(w, decimal), -1) for w in words]


def to_number(cell: str, decimal: str | None) -> float | None:
    """A tidy cell's number, NaN for no value, or None. Thousands need a known decimal mark."""
    if cell.lower() in MISSING or cell.lower() == "none":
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


class Text(NamedTuple):
    """A column as its distinct tidy cells in order, and each row's place among them."""

    values: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, column: Any) -> "Text":
        """From Arrow's text, or from NumPy's numbers, in which NaN is an empty cell."""
        if isinstance(column, np.ndarray):
            numbers, codes = np.unique(column, return_inverse=True)
            return cls([], codes).renamed(list(map(spelt, numbers.tolist())))
        cells = column.unique()
        codes = import_extra("pyarrow.compute", "cli").index_in(column, cells)
        return cls([], np.asarray(codes)).renamed(list(map(tidy, cells.to_pylist())))

    def renamed(self, names: Sequence[str]) -> "Text":
        """The column with a new name for each value. Those that get the same one merge."""
        values = sorted(set(names))
        places = {value: place for place, value in enumerate(values)}
        return Text(values, np.array([places[name] for name in names], np.int32)[self.codes])

    def counts(self) -> np.ndarray:
        """The rows of each value."""
        return np.bincount(self.codes, minlength=len(self.values))

    def first_row(self, chosen: Sequence[bool]) -> int:
        """The first row that holds one of the chosen values."""
        return int(np.array(chosen)[self.codes].argmax())

    def refuse(self, name: str, wrong: Any, cause: str) -> None:
        """Raise an error about the first row that holds one of the wrong values, if any does."""
        if np.any(wrong):
            row = self.first_row(wrong)
            cell = quoted(self.values[self.codes[row]])
            raise ValueError(f"{place_of(row, name)} holds {cell}, {cause}")


Column = np.ndarray | Text


def place_of(row: int, name: str) -> str:
    """Where a cell is, for a message. Titles, the header and blank rows are not counted."""
    return f"data row {row + 1:,}, column {name}"


def quoted(text: str, most: int = 60) -> str:
    """The start of a cell or a line, for a message."""
    return repr(text[:most]) + "..." * (len(text) > most)


def unit_of(column: Column) -> str | None:
    """The first percent or currency sign in a column."""
    found = isinstance(column, Text) and UNIT.search("".join(column.values))
    return found[1] if found else None


def as_numbers(
    name: str, column: Column, decimal: str | None, unit: str | None, hint: str = ""
) -> np.ndarray:
    """A column that has to hold numbers, perhaps of one unit, with NaN where it has no value."""
    if not isinstance(column, Text) and unit != "%":
        return column
    column = column if isinstance(column, Text) else Text.of(column)
    cells = [without_unit(cell) if unit and unit in cell else cell for cell in column.values]
    # No price has three decimals, so $4,297 is in no doubt.
    numbers = [to_number(cell, decimal or ("." if unit in ("$", "£") else None)) for cell in cells]
    if any(wrong := [number is None for number in numbers]):
        cell = cells[column.codes[row := column.first_row(wrong)]]
        if any(to_number(cell, mark) is not None for mark in GROUPED):
            hint = ", unless --decimal point or --decimal comma says how to read it"
        elif UNIT.search(cell) and NUMBER_LIKE.fullmatch(cell):
            hint = f" in the column's unit, which is {unit or 'none'}"
        elif row == 0 and not NUMBER_LIKE.fullmatch(cell):
            hint = f". A table has one header line, if any, and no line of units{hint}"
        column.refuse(name, wrong, f"which is no number{hint}")
    if unit == "%":
        bare = np.array(["%" not in cell for cell in column.values]) & (
            np.abs(np.array(numbers)) > 0
        )
        column.refuse(name, bare, "with no % sign, and so may be a share or a percentage")
    return np.array(numbers, np.float64)[column.codes]


def whole_if_possible(y: np.ndarray) -> np.ndarray:
    """Labels as integers, unless some have fractions."""
    whole = y.dtype.kind == "f" and (y == np.rint(y)).all() and np.abs(y).max() < EXACT_WHOLE
    return y.astype(np.int64) if whole else y


def holds_numbers(column: Text) -> bool:
    """Whether half of the cells are numbers, or many of the values, whatever words stray in."""
    filled = column.counts() * [value.lower() not in MISSING for value in column.values]
    numbers = filled[[bool(NUMBER_LIKE.fullmatch(value)) for value in column.values]]
    varied = numbers.size >= max(MANY_NUMBERS, 0.75 * np.count_nonzero(filled))
    return varied or 2 * numbers.sum() >= filled.sum()


def interpret(name: str, column: Column, decimal: str | None) -> Column:
    """A column as numbers if it holds them, or else as it is."""
    if not (isinstance(column, Text) and holds_numbers(column)):
        return column
    hint = f" (--text {name} reads the column as categories, and --drop {name} leaves it out)"
    return as_numbers(name, column, decimal, unit_of(column), hint)


def _merged(column: Text, keys: Sequence[object]) -> list[str]:
    """For each value, the commonest of those with the same key."""
    commonest: dict[object, str] = {}
    for place in np.argsort(-column.counts(), kind="stable"):
        commonest.setdefault(keys[place], column.values[place])
    return [commonest[key] for key in keys]


def settle_spellings(name: str, column: Text, spellings: str | None, decimal: str | None) -> Text:
    """Merge words that are spelt alike into the commonest, keep them apart, or ask which."""
    if spellings == "keep":
        return column
    # 1 and 1.0 are one code, while 1.1 and 1.10 may be two versions.
    codes = ((_meaning(word, decimal), word) for word in column.values)
    keys = [code if isinstance(code, float) and code.is_integer() else word for code, word in codes]
    column = column.renamed(_merged(column, keys))
    merged = _merged(column, [*map(plain_spelling, column.values)])
    odd = [new != old for new, old in zip(merged, column.values, strict=True)]
    if any(odd) and spellings != "merge":
        usual = quoted(merged[column.codes[column.first_row(odd)]])
        remedy = "pass --spellings merge if they are the same, or --spellings keep"
        column.refuse(name, odd, f"and other rows {usual}: {remedy}")
    return column.renamed(merged)


def missing_labels(column: Text) -> list[bool]:
    """Which values of a column of labels stand for no label."""
    words, counts = [value.lower() for value in column.values], column.counts()
    # A dash is a class beside a plus or as one of two. So is None, unless it is much the rarest.
    many, rare = len(words) > 2, counts.sum() / (2 * len(words) - 1)
    return [
        word in NO_VALUE
        or (many and word in PLACEHOLDERS and "+" not in words)
        or (many and word in ("none", "missing") and count == counts.min() < rare)
        for word, count in zip(words, counts, strict=True)
    ]
