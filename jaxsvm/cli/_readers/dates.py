"""Dates, in their common spellings, as days since 1970."""

import contextlib
import re
from datetime import date
from functools import lru_cache
from itertools import compress

import numpy as np

from jaxsvm.cli._readers.cells import MISSING, Column, Text

# Of day, month and year. Dates such as 2024-01-31 and 31 Jan 2024 read alike in every order.
ORDERS, ANY_ORDER = ("dmy", "mdy", "ymd"), "any"
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = re.compile(
    rf"(?<![a-z])({'|'.join(MONTHS)})(r?uary|ch|il|e|y|ust|t|t?ember|o?ber)?(?![a-z])"
)
CLOCK = re.compile(
    r"(?:(?<=\d)[t_]|\b)([01]?\d|2[0-4]):([0-5]\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt)?\s*(?:([-+])(\d\d):?(\d\d)?)?"
)
# Weekdays, the endings of 1st and 2nd, and whatever else stands between the parts of a date.
FILLER = re.compile(
    r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)|\b(of|at)\b|[-/.,\s年月日]"
)
YEAR = r"(1[6-9]|2[01])\d\d"
# Surely meant as a date, though it may be a wrong one, in another language, or a week or a quarter.
DATE_LIKE = re.compile(
    rf"(?i){YEAR}([-/.]\d\d?[-/.]\d|-?[qw]\d|\d{{4}}t\d)|\d\d?[-/.]\d\d?[-/.]{YEAR}\b"
    rf"|(\w+,? )?\d\d?\.? (de )?[^\W\d]{{3,9}}\.? (de )?{YEAR}\b|q[1-4][- ]{YEAR}"
)
# A decimal number, one with its thousands marked, or a version such as 3.9.12.
NO_DATE = re.compile(r"-?\d+[.,]\d+|.*\b\d{3}\b.*|(?!\d\d\.\d\d\.)\d\d?\.\d\d?\.\d\d?")
SPREADSHEET_MONTH = re.compile(r"[a-z]{3}-\d\d")
EPOCH, SECONDS_PER_DAY = date(1970, 1, 1).toordinal(), 86_400
# As in POSIX, 68 is 2068 and 69 is 1969.
FIRST_SHORT_YEAR = 1969
SAMPLE_CELLS = 100


@lru_cache(2**16)
def _day(text: str, order: str) -> int | None:
    """The day that lower-case text with no time in it names. A month stands for its first day."""
    month = MONTH.search(text)
    parts = FILLER.sub(" ", MONTH.sub(" ", text, 1)).split()
    if not (parts and all(map(str.isdecimal, parts))) or NO_DATE.fullmatch(text.strip()):
        return None
    year_first = len(parts[0]) == 4
    if year_first or len(parts[-1]) == 4 or SPREADSHEET_MONTH.fullmatch(text):
        order = "ymd" if year_first else order.replace("ymd", "dmy")
        order = order.replace("d", "") if len(parts) + bool(month) == 2 else order
    if month:
        order = ("ymd" if year_first else "dmy") if len(order) == 3 else order
        parts.insert(order.index("m"), str(MONTHS.index(month[1]) + 1))
    elif order == "mdy" and text.count(".") > 1:
        # Those who put the month first do not write dates with periods.
        return None
    if len(parts) == len(order) and len(parts[order.index("y")]) in (2, 4):
        found = dict(zip(order, map(int, parts), strict=True))
        year = found["y"]
        year = year if year > 99 else FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100
        with contextlib.suppress(ValueError, OverflowError):
            if re.fullmatch(YEAR, str(year)) or "d" in found:
                return date(year, found["m"], found.get("d", 1)).toordinal() - EPOCH
    return None


def _split(cell: str) -> tuple[str, float]:
    """A cell without its time of day, and that time in UTC as a share of a day."""
    if not (clock := CLOCK.search(cell := cell.lower())):
        return cell, 0.0
    hour, minute, second, half, sign, zone_hours, zone_minutes = clock.groups("0")
    hours = int(hour) if half == "0" else int(hour) % 12 + 12 * (half == "p")
    zone = int(sign + "1") * (60 * int(zone_hours) + int(zone_minutes))
    seconds = 60 * (60 * hours + int(minute) - zone) + float(second.replace(",", "."))
    return f"{cell[: clock.start()]} {cell[clock.end() :]}", seconds / SECONDS_PER_DAY


def is_date(cell: str) -> bool:
    """Whether a tidy cell is meant as a date."""
    return bool(DATE_LIKE.match(cell)) or any(_day(_split(cell)[0], o) is not None for o in ORDERS)


def holds_dates(column: Column) -> bool:
    """Whether most of a column's different values are dates."""
    if not isinstance(column, Text):
        return False
    sample = column.values[:: 1 + len(column.values) // SAMPLE_CELLS]
    found = [is_date(cell) for cell in sample if cell.lower() not in MISSING]
    return 2 * sum(found) > len(found)


def as_days(name: str, column: Text, given: str | None, usual: str = "") -> tuple[np.ndarray, str]:
    """A column's days, and the order that reads them all. The `usual` one settles a doubt."""
    filled = np.array([cell.lower() not in MISSING for cell in column.values])
    cells = [_split(cell) for cell in compress(column.values, filled)]
    readings = {order: np.full(filled.size, np.nan) for order in ([given] if given else ORDERS)}
    for order, days in readings.items():
        days[filled] = np.array([_day(text, order) for text, _ in cells], float)
    order = min(readings, key=lambda one: (np.isnan(readings[one]).sum(), one != usual))
    days = readings[order]
    cause = f"which is no date such as 2024-01-31 (see --dates, --text {name} and --drop {name})"
    column.refuse(name, filled & np.isnan(days), cause)
    valid = {one: other for one, other in readings.items() if not np.isnan(other[filled]).any()}
    for one, other in valid.items() if order != usual else ():
        cause = f"which reads two ways: pass --dates {order} or --dates {one}"
        column.refuse(name, filled & (other != days), cause)
    days[filled] += [time for _, time in cells]
    return days[column.codes], ANY_ORDER if len(valid) == len(ORDERS) else order
