"""Read a labelled data set from a LIBSVM-format or delimited text file, plain or gzip."""

import gzip
import io
import re
import tempfile
import zlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxsvm.checks import list_values

# A model holds a number for every feature up to the largest index.
MOST_FEATURES = 10**8
# A label, then index:value pairs. One such line among the first marks the LIBSVM format.
LIBSVM_ROW = re.compile(r"\s*[-+.\d][^\s,;:]*(\s+qid:\S+)?\s+\d+:[^\s:,;]+(\s|$)")
LINES_TO_INSPECT = 1000
# What spreadsheets and data frames call a column of row numbers. DuckDB names a blank one column0.
ROW_NUMBERS = re.compile(r"(?i)id|index|row|unnamed: 0|column0+|c0")
SEPARATOR = re.compile(r"[,;\t|]")


class Table(NamedTuple):
    """What a file holds.

    Attributes:
        X: (n, d), sparse for the LIBSVM format.
        y: (n,).
        label: The name of the label column, or None if the format has only one place for it.
        two_valued: Other columns with two distinct values, in case the label is the wrong one.
        left_out: Columns that are empty or only number the rows.
    """

    X: Any
    y: np.ndarray
    label: str | None = None
    two_valued: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()


def _read_text(path: Path) -> str:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            return str(file.read())
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text (a gzip file's name must end in .gz)") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"it is not a whole gzip file: {error}") from None
    except OSError as error:
        raise ValueError(error.strerror) from None


def _read_libsvm(text: str) -> Table:
    from sklearn.datasets import load_svmlight_file

    try:
        X, y = load_svmlight_file(io.BytesIO(text.encode()))
    except OverflowError:
        raise ValueError("a feature index is too large") from None
    except ValueError as error:
        raise ValueError(f"it is not valid LIBSVM format: {error}") from None
    if X.shape[1] > MOST_FEATURES:
        raise ValueError(f"its {X.shape[1]:,} features pass the limit of {MOST_FEATURES:,}")
    for what, values in (("a label", y), ("a feature", X.data)):
        if not np.isfinite(values).all():
            raise ValueError(f"{what} is {list_values(values[~np.isfinite(values)])}")
    return Table(X, _whole_if_possible(y))


def _whole_if_possible(y: np.ndarray) -> np.ndarray:
    whole = y.dtype.kind == "f" and (y == np.rint(y)).all() and np.abs(y).max() < 2**53
    return y.astype(np.int64) if whole else y


def _as_number(cell: str, quotes: str = "\"'") -> float | None:
    try:
        return float(cell.strip(" " + quotes))
    except ValueError:
        return None


def _has_header(lines: list[str]) -> bool:
    """Whether the first line has words above most of the second line's numbers.

    DuckDB's own guess takes a first row of data for a header, and so drops it, if its types differ
    a little from the rest.
    """
    first, second = ([_as_number(c) for c in SEPARATOR.split(line)] for line in (lines * 2)[:2])
    if len(first) > 2 and not "".join(SEPARATOR.split(lines[0])[1:]).strip():
        raise ValueError(f"its first line looks like a title, so remove it: {lines[0][:60]!r}")
    numbers = [number for number in first if number is not None]
    if len(numbers) > 2 and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all():
        raise ValueError("its first line may be data or column numbers: pass --header yes or no")
    is_word = [
        above is None for above, below in zip(first, second, strict=False) if below is not None
    ]
    return not numbers or 2 * sum(is_word) > len(is_word)


def _read_columns(lines: list[str], header: bool) -> dict[str, np.ma.MaskedArray]:
    """The columns of a delimited file, with empty cells masked. Unnamed ones count from 1."""
    import duckdb

    with tempfile.TemporaryDirectory() as folder:
        # DuckDB would take the user's own file name for a pattern, or for a remote address.
        copy = Path(folder, "table.csv")
        copy.write_text("\n".join(lines), encoding="utf-8")
        types = ["BIGINT", "DOUBLE", "VARCHAR"]
        try:
            with duckdb.connect() as connection:
                columns = connection.read_csv(
                    str(copy),
                    header=header,
                    skiprows=0,
                    comment="",
                    sample_size=-1,
                    auto_type_candidates=types,
                ).fetchnumpy()
        except duckdb.Error:
            columns = {}
    if len(columns) < 2:
        raise ValueError(_irregularity(lines))
    names = columns if header else map(str, range(1, len(columns) + 1))
    return dict(zip(names, map(np.ma.asarray, columns.values()), strict=True))


def _irregularity(lines: list[str]) -> str:
    """Why some lines are no table."""
    separator = max(",;\t|", key=lines[len(lines) // 2].count)
    cells = np.array([line.count(separator) + 1 for line in lines])
    usual = np.bincount(cells).argmax()
    if usual == 1:
        return "it is neither in LIBSVM format, nor a table with commas, semicolons or tabs"
    if (cells == usual).all():
        return "its quotation marks do not pair up"
    odd = np.flatnonzero(cells != usual)[0]
    return f"most lines have {usual} cells, but this one has {cells[odd]}: {lines[odd][:60]!r}"


def _find_column(names: list[str], wanted: str) -> str:
    """A column by its name, or by its position from 1, or from -1 at the end."""
    if wanted in names:
        return wanted
    if re.fullmatch(r"-?\d+", wanted) and 0 < abs(int(wanted)) <= len(names):
        return names[int(wanted) - (int(wanted) > 0)]
    raise ValueError(
        f"it has no column {wanted!r}: its {len(names)} columns are {', '.join(names[:12])}"
    )


def _numbers(name: str, values: np.ndarray) -> np.ndarray:
    try:
        numbers = values.astype(np.float64)
    except ValueError:
        row = next(row for row, cell in enumerate(values) if _as_number(cell, quotes="") is None)
        raise ValueError(
            f"data row {row + 1}, column {name} holds {values[row]!r}, which is no number "
            "(--label names the label column, and --drop leaves one out)"
        ) from None
    if not np.isfinite(numbers).all():
        row = np.flatnonzero(~np.isfinite(numbers))[0]
        raise ValueError(f"data row {row + 1}, column {name} is {numbers[row]}")
    return numbers


def _says_nothing(name: str, values: np.ma.MaskedArray) -> bool:
    """Whether a column is empty, or numbers the rows, which in a sorted file gives y away."""
    if values.count() == 0:
        return True
    return bool(ROW_NUMBERS.fullmatch(name)) and np.unique(values.compressed()).size == values.size


def _read_table(text: str, label: str | None, drop: Sequence[str], header: bool | None) -> Table:
    lines = [line for line in text.split("\n") if line.strip(" \t,;|")]
    if not lines:
        raise ValueError("it is empty")
    columns = _read_columns(lines, _has_header(lines) if header is None else header)
    names = list(columns)
    if not len(columns[names[0]]):
        raise ValueError("it has no data rows")

    dropped = {_find_column(names, column) for column in drop}
    left_out = tuple(n for n in names if n not in dropped and _says_nothing(n, columns[n]))
    kept = [name for name in names if name not in dropped and name not in left_out]
    label = _find_column(names, label) if label is not None else (kept or names)[-1]
    features = [name for name in kept if name != label]
    if not features:
        raise ValueError("no column is left for the features")
    for name in (*features, label):
        if np.ma.is_masked(columns[name]):
            row = np.flatnonzero(columns[name].mask)[0]
            raise ValueError(f"data row {row + 1}, column {name} is empty")

    X = np.column_stack([_numbers(name, columns[name].data) for name in features])
    y = columns[label].data
    y = np.char.strip(y.astype(str)) if y.dtype == object else _whole_if_possible(y)
    two_valued = ((X.min(axis=0) == X) != (X.max(axis=0) == X)).all(axis=0)
    return Table(X, y, label, tuple(np.array(features)[two_valued].tolist()), left_out)


def read_file(
    path: Path, label: str | None = None, drop: Sequence[str] = (), header: bool | None = None
) -> Table:
    """Read a file of either format. In a table the label is the last column unless named."""
    try:
        text = _read_text(path)
        if not any(map(LIBSVM_ROW.match, islice(io.StringIO(text), LINES_TO_INSPECT))):
            return _read_table(text, label, drop, header)
        if label is not None or drop:
            raise ValueError("it is in LIBSVM format, and --label and --drop are for tables")
        return _read_libsvm(text)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def read_example() -> Table:
    """The Wisconsin diagnostic breast cancer data that scikit-learn ships."""
    from sklearn.datasets import load_breast_cancer

    data = load_breast_cancer()
    return Table(data.data, data.target_names[data.target], "diagnosis")
