"""How a file became X, which a model remembers so that the next file becomes the same X.

The names of the records' fields are keys of the saved format, which docs/files.md defines.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxsvm._inputs.extras import import_extra
from jaxsvm.cli._readers.cells import NUMERIC_CODE


@dataclass
class Feature:
    """A column of numbers or of dates, with any value for its empty cells, or one of categories."""

    name: str
    categories: list[str] | None = None
    fill: float | None = None
    date_order: str | None = None
    unit: str | None = None

    @property
    def width(self) -> int:
        """Its columns in X."""
        return 1 if self.categories is None else len(self.categories)


@dataclass
class Columns:
    """A table: all its columns, whether it named them, its label, and what makes up X."""

    columns: list[str]
    header: bool
    label: str
    features: list[Feature]
    impute: bool = False
    separator: str | None = None  # Empty unless it was text. The first release recorded none.
    decimal: Literal[".", ","] | None = None

    @property
    def width(self) -> int:
        """The columns of X."""
        return sum(feature.width for feature in self.features)

    def starts(self) -> np.ndarray:
        """Each feature's first column in X."""
        return np.cumsum([0, *(feature.width for feature in self.features[:-1])])


@dataclass
class Indexed:
    """A file in LIBSVM format. An offset is an index less the first one."""

    first_index: int | None
    width: int
    offsets: list[int] | None = None  # Of X's columns, if any skip.
    counters: Sequence[int] = ()
    labels: list[float] | None = None  # Of y's columns, if a row may have several.


Encoding = Columns | Indexed


class Table(NamedTuple):
    """What a file holds."""

    X: Any  # Dense or sparse, with NaN for the empty cells that are to be imputed.
    y: Any  # None if it is not wanted.
    encoding: Encoding
    format: str
    label: str | None = None  # None if the format has only one place for it.
    left_out: tuple[str, ...] = ()  # Columns that the user did not drop, but that are no features.
    counters: bool = False  # Whether any of those is known only by its values to number the rows.
    skipped: tuple[int, int] = (0, 0)  # The lines above and below the table.
    empty: int = 0
    unseen: int = 0  # The cells of a category or a feature that the model never saw.
    kept: Mapping[str, Any] = {}  # Columns that were asked for beside X.


def to_json(encoding: Encoding) -> dict[str, Any]:
    """The encoding as it is saved."""
    saved = asdict(encoding)
    if isinstance(encoding, Indexed):
        return saved | {"kind": "libsvm"}
    features = encoding.features
    codes = any(NUMERIC_CODE.fullmatch(word) for one in features for word in one.categories or ())
    if encoding.decimal == "," or codes or any(one.date_order or one.unit for one in features):
        # The first release would misread such a table's later files, so it must find no features.
        return {"kind": "typed_table", "typed_features": saved.pop("features")} | saved
    return saved | {"kind": "table"}


def from_json(saved: Any, width: int) -> Encoding:
    """The encoding of a model of `width` features. One saved from Python knows only that."""
    if saved is None:
        return Indexed(None, width)
    convert = import_extra("msgspec", "cli").convert
    with contextlib.suppress(KeyError, TypeError, ValueError):
        if saved["kind"] == "libsvm" and len(saved["offsets"] or range(width)) == width:
            return convert(saved | {"width": width}, Indexed)
        key = {"table": "features", "typed_table": "typed_features"}[saved["kind"]]
        found = convert(saved | {"features": saved[key]}, Columns)
        if found.width == width and {one.name for one in found.features} <= set(found.columns):
            return found
    raise ValueError("its record of the data file's columns is damaged, or from a newer release")
