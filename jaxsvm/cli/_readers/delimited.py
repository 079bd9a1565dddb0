"""Text tables, separated by commas, tabs, semicolons, bars or spaces."""

import contextlib
import csv
import io
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from jaxsvm.cli._readers.cells import Text, to_number
from jaxsvm.cli._readers.encoding import Columns
from jaxsvm.cli._readers.engine import Unreadable, literal, run_query
from jaxsvm.cli._readers.layout import SEPARATORS, Layout, find_layout, fits, misfit, split_lines
from jaxsvm.cli._readers.source import Cells, Dialect, Request, Source
from jaxsvm.cli._readers.streams import read_lines, scratch_copy

# DuckDB's buffers grow with this, so it is only what the widest table needs.
LINE_BYTES, CELL_BYTES = 2**21, 128
# Planning a query takes time that grows with the square of its CASEs.
MOST_CASES = 256
AS_IT_IS = "{0}"


def _fetch(path: Path, layout: Layout, forms: list[tuple[int, str]]) -> dict[tuple[int, str], Any]:
    """The columns at some places, each through SQL in which {0} is the cell."""
    if not forms:
        return {}
    width = len(layout.names)
    types = {f"c{place}": "VARCHAR" for place in range(width)}
    chosen = (f"{form.format(f'c{place}')} AS column{i}" for i, (place, form) in enumerate(forms))
    query = f"""
        SELECT {", ".join(chosen)} FROM read_csv(
            {literal(path)}, auto_detect = false, hive_partitioning = false, header = false,
            skip = {layout.skip}, delim = {literal(layout.separator)}, quote = '"', escape = '"',
            columns = {types},
            compression = 'none',
            max_line_size = {max(LINE_BYTES, CELL_BYTES * width)}
        )"""
    return dict(zip(forms, run_query(query).values(), strict=True))


def _complete(numbers: Any, cells: Any, request: Request) -> tuple[Any, np.ndarray] | None:
    """Masked numbers with the cells behind the mask read, and which are empty. None for a word."""
    unread, empty = np.flatnonzero(numbers.mask), numbers.mask.copy()
    values, codes = Text.of(cells[unread])
    rest = [to_number(value, request.decimal) for value in values]
    if None in rest or (request.in_doubt and "." in "".join(values)):
        return None
    numbers.data[unread] = np.array(rest)[codes]
    empty[unread] = np.array([not value for value in values])[codes]
    return numbers.data, empty


def _read_regular(path: Path, layout: Layout, request: Request) -> Cells:
    """DuckDB converts the plain numbers, and only the other cells of such columns reach Python."""
    pointed = "replace({0}, '.', 'x')" if request.in_doubt or request.decimal == "," else AS_IT_IS
    pointed = f"replace({pointed}, ',', '.')" if request.decimal == "," else pointed
    number = f"try_cast({pointed} AS DOUBLE)"
    places, unread = range(len(layout.names)), f"CASE WHEN {number} IS NULL THEN {AS_IT_IS} END"
    plain = layout.sample.keys() - request.as_text
    numeric = {at for at in places if layout.names[at] in plain}
    wanted = [(at, number if at in numeric else AS_IT_IS) for at in places]
    # Asking at once about the gaps that the first lines show spares a second pass.
    wanted += [(at, unread) for at in numeric if layout.gaps[at]][:MOST_CASES]
    found = _fetch(path, layout, wanted)
    masked = [at for at in numeric if np.ma.is_masked(found[at, number])]
    later = [at for at in masked if (at, unread) not in found]
    form = unread if len(later) <= MOST_CASES else AS_IT_IS
    found |= _fetch(path, layout, [(at, form) for at in later])

    columns: dict[int, tuple[Any, np.ndarray]]
    columns = {at: (np.ma.getdata(found[at, number]), np.zeros(0, bool)) for at in numeric}
    for at in masked:
        cells = found.get((at, unread), found.get((at, AS_IT_IS)))
        del columns[at]
        if completed := _complete(found[at, number], cells, request):
            columns[at] = completed
    worded = [(at, AS_IT_IS) for at in places if at not in columns]
    found |= _fetch(path, layout, [key for key in worded if key not in found])
    for key in worded:
        text = Text.of(found[key])
        columns[key[0]] = text, text.empty()
    empty = [mask for _, mask in columns.values()]
    blank = np.flatnonzero(np.all(empty, axis=0) if all(map(len, empty)) else [])
    return {name: columns[at][0] for at, name in enumerate(layout.names)}, blank


def _regular_rows(path: Path, layout: Layout) -> Iterator[bytes]:
    """The data rows with one kind of line end and no padding, or an error for one out of line."""
    width, writer = len(layout.names), csv.writer(text := io.StringIO(), lineterminator="\n")
    for line, row in split_lines(read_lines(path), layout.separator, whole=True):
        if line > layout.skip and (width == 1 or len(row) >= width or "".join(row).strip()):
            if not fits(row or [""], width):
                raise misfit(line, row, width, layout.separator)
            writer.writerow(row[:width])
            yield text.getvalue().encode()
            text.truncate(text.seek(0))


def _read(path: Path, layout: Layout, request: Request) -> Cells:
    with contextlib.suppress(Unreadable):
        if layout.skip <= layout.named:
            return _read_regular(path, layout, request)
        # Releases of DuckDB differ on whether blank and quoted lines count among those to skip.
        with scratch_copy(map(str.encode, islice(read_lines(path), layout.skip, None))) as copy:
            return _read_regular(copy, layout._replace(skip=0), request)
    with scratch_copy(_regular_rows(path, layout)) as copy:
        return _read_regular(copy, layout._replace(separator=",", skip=0), request)


def open_delimited(path: Path, head: list[str], dialect: Dialect, learnt: Columns | None) -> Source:
    """The table that starts with the lines of `head`."""
    layout = find_layout(head, dialect, learnt)
    form = f"separated by {SEPARATORS.get(layout.separator, repr(layout.separator))}"
    return Source(
        form + ", no header" * (not layout.named),
        layout.names,
        layout.named,
        partial(_read, path, layout),
        layout.titles,
        separator=layout.separator * (len(layout.names) > 1),
        sample=layout.sample,
    )
