"""Dates, in their common spellings, as days since 1970."""

import re
from collections.abc import Sequence

import numpy as np

from jaxsvm._inputs.extras import import_extra
from jaxsvm.cli._readers.cells import MISSING, Column, Text

# Of day, month and year. Dates such as 2024-01-31 and 31 Jan 2024 read alike in every order.
ORDERS, ANY_ORDER, SAMPLE_CELLS = ("dmy", "mdy", "ymd"), "any", 100
YEAR, MONTH = r"(1[6-9]|2[01])\d\d", r"(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*"
THREE_NUMBERS = re.compile(r"(\d{1,4})([-/.年]) ?(\d\d?)[-/.月] ?(\d{1,4})日?")
SHORT_YEAR = re.compile(rf"(?i)(\d\d?[- ]?{MONTH}[- ]?|{MONTH}(-| \d\d?,? ))(?=\d\d($|\s))")
YEAR_AND_MONTH = re.compile(
    rf"(?i)(?=.*{YEAR}).*(?<![a-z]){MONTH}|{YEAR}([-/](0?[1-9]|1[012])$|\d{{4}}t)|\d\d?[-/]{YEAR}$"
)
# Meant as a date, though it may be a wrong one, in another language, or a week or a quarter.
DATE_LIKE = re.compile(
    rf"(?i){YEAR}([-/.]\d\d?[-/.]\d|-?[qw]\d)|\d\d?[-/.]\d\d?[-/.]{YEAR}\b"
    rf"|(\w+,? )?\d\d?\.? (de )?[^\W\d]{{3,9}}\.? (de )?{YEAR}\b|q[1-4][- ]{YEAR}"
)


def _with_century(year: str) -> str:
    """As in POSIX, 68 is 2068 and 69 is 1969."""
    return ("20" if year < "69" else "19") + year


def _spell_out(cell: str, order: str) -> str:
    """A date in a form that pandas cannot take for another, or nothing for what is no date."""
    if found := THREE_NUMBERS.match(cell):
        order = "ymd" if len(found[1]) == 4 else order
        year, month, day = (found.group(1, 3, 4)[order.index(part)] for part in "ymd")
        # With periods the month never comes first, and 3.9.12 is a version.
        odd = found[2] == "." and (order == "mdy" or (len(year) == 2 and len(found[0]) < 8))
        year = _with_century(year) if len(year) == 2 else year
        valid = not odd and len(year) == 4 and len(day) < 3 and int(month) < 13
        return f"{year}-{month:0>2}-{day:0>2}{cell[found.end() :]}" * valid
    if found := SHORT_YEAR.match(cell):
        return found[0] + _with_century(cell[found.end() :])
    return cell * bool(YEAR_AND_MONTH.match(cell))


def _days(cells: Sequence[str], order: str) -> np.ndarray:
    """NaN for what is no date. A month stands for its first day, and a time with no zone is UTC."""
    if not any(cells := [_spell_out(cell, order) for cell in cells]):
        return np.full(len(cells), np.nan)
    pandas = import_extra("pandas", "cli")
    moments = pandas.to_datetime(cells, errors="coerce", utc=True, format="mixed")
    return (moments.to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def is_date(cell: str) -> bool:
    """Whether a tidy cell is meant as a date."""
    return bool(DATE_LIKE.match(cell)) or any(np.isfinite(_days([cell], o)[0]) for o in ORDERS)


def holds_dates(column: Column) -> bool:
    """Whether most of a column's different values are dates."""
    values = column.values if isinstance(column, Text) else []
    sample = values[:: 1 + len(values) // SAMPLE_CELLS]
    found = [is_date(cell) for cell in sample if cell.lower() not in MISSING]
    return 2 * sum(found) > len(found)


def as_days(name: str, column: Text, given: str | None, usual: str = "") -> tuple[np.ndarray, str]:
    """A column's days, and the order that reads them all. The `usual` one settles a doubt."""
    filled = np.array([cell.lower() not in MISSING for cell in column.values])
    in_doubt = any(re.match(r"\d{1,3}[-/.年] ?\d\d?[-/.月]", cell) for cell in column.values)
    orders = [given] if given else ORDERS if in_doubt else [ANY_ORDER]
    readings = {order: _days(column.values, order) for order in orders}
    order = min(readings, key=lambda one: (np.isnan(readings[one]).sum(), one != usual))
    cause = f"which is no date such as 2024-01-31 (see --dates, --text {name} and --drop {name})"
    column.refuse(name, filled & np.isnan(days := readings[order]), cause)
    for one, other in readings.items():
        if order != usual and not np.isnan(other[filled]).any():
            cause = f"which reads two ways: pass --dates {order} or --dates {one}"
            column.refuse(name, filled & (other != days), cause)
    return days[column.codes], order
