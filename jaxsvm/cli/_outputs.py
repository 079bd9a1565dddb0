"""Output files: checked before the work starts, and written as CSV that holds no formula."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from jaxsvm._models.storage.atomic import require_writable
from jaxsvm._models.tables import printable
from jaxsvm.cli._readers.cells import Column, Text

BLOCK_CELLS = 2**18
# What a spreadsheet would run, unless it is only a number.
FORMULA = re.compile(r"(?![-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\Z)\s*[-+=@＝＋－＠]", re.ASCII)
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Require that each output can be written, and would overwrite no other file of the run."""
    taken = [path for path in inputs if path]
    for path in filter(None, outputs):
        require_writable(path)
        if path.exists() and not path.is_file():
            continue
        for other in taken:
            both_exist = path.exists() and other.exists()
            if path.samefile(other) if both_exist else path.resolve() == other.resolve():
                raise ValueError(f"{path} would overwrite {other}, which this run needs")
        taken.append(path)


def as_cell(text: str) -> str:
    """Text as a CSV cell that neither a spreadsheet nor a terminal acts on."""
    text = CONTROL.sub(lambda found: printable(found[0]), text)
    text = "'" + text if FORMULA.match(text) else text
    # Where the separator is a semicolon or a tab, what follows one would start a cell.
    return '"' + text.replace('"', '""') + '"' if re.search(r'[,;"\t\n]', text) else text


def to_csv(columns: Mapping[str, Column], rows: int) -> Iterator[str]:
    """The header and then the rows, in blocks. Numbers have the digits that read back exactly."""
    yield ",".join(map(as_cell, columns)) + "\n"
    cells = [
        np.array([*map(as_cell, column.values)], object)[column.codes]
        if isinstance(column, Text)
        else column
        for column in columns.values()
    ]
    size = max(BLOCK_CELLS // len(cells), 1)
    for start in range(0, rows, size):
        parts = (column[start : start + size] for column in cells)
        block = ((part if part.dtype == object else part.astype(str)).tolist() for part in parts)
        # A reader would skip a blank line, such as that of a row with no labels.
        yield "\n".join(",".join(row) or '""' for row in zip(*block, strict=True)) + "\n"
