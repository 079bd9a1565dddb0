"""How a file became X, which a model remembers so that the next file becomes the same X.

The JSON keys are part of the saved format, and docs/files.md defines them.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from jaxsvm.cli._readers.cells import NUMERIC_CODE, Text

# Beyond this, a double no longer tells neighbouring whole numbers apart.
EXACT_WHOLE = 2**53
FEATURES_KEY = {"table": "features", "typed_table": "typed_features"}


class Feature(NamedTuple):
    """A column of numbers or of dates, with any value for its empty cells, or one of categories."""

    name: str
    categories: list[str] | None = None
    fill: float | None = None
    date_order: str | None = None

    @property
    def width(self) -> int:
        """Its columns in X."""
        return 1 if self.categories is None else len(self.categories)


class Marks(NamedTuple):
    """A table's separator, which is empty unless it is text, and any decimal mark that it had."""

    separator: str
    decimal: str | None


class Columns(NamedTuple):
    """A table: all its columns, whether it named them, its label, and what makes up X."""

    names: list[str]
    named: bool
    label: str
    features: list[Feature]
    impute: bool
    marks: Marks | None = None

    @property
    def width(self) -> int:
        """The columns of X."""
        return sum(feature.width for feature in self.features)

    def starts(self) -> np.ndarray:
        """Each feature's first column in X."""
        return np.cumsum([0, *(feature.width for feature in self.features[:-1])])


class Indexed(NamedTuple):
    """A LIBSVM file: its first index, X's columns, their offsets if any skip, and its counters'."""

    first_index: int | None
    width: int
    used: list[int] | None = None
    counters: Sequence[int] = ()


Encoding = Columns | Indexed


class Table(NamedTuple):
    """What a file holds.

    Attributes:
        X: (n, d), dense or sparse, with NaN for the empty cells that are to be imputed.
        y: (n,), or None if the file has no labels or they are not wanted.
        encoding: How X came from the file.
        format: The file's format, in words.
        label: The name of the label column, or None if the format has only one place for it.
        left_out: Columns that the user did not drop, but that are no features.
        counters: Whether any of those is known only by its values to number the rows.
        titles: The lines above the table.
        empty: The cells that are to be imputed.
        unseen: The cells of a category or a feature that the model never saw, which count as zero.
        kept: Columns to copy to the output.
    """

    X: Any
    y: Any
    encoding: Encoding
    format: str
    label: str | None = None
    left_out: tuple[str, ...] = ()
    counters: bool = False
    titles: int = 0
    empty: int = 0
    unseen: int = 0
    kept: Mapping[str, Text] = MappingProxyType({})


def whole_if_possible(y: np.ndarray) -> np.ndarray:
    """Labels as integers, unless some have fractions."""
    whole = y.dtype.kind == "f" and (y == np.rint(y)).all() and np.abs(y).max() < EXACT_WHOLE
    return y.astype(np.int64) if whole else y


def to_json(encoding: Encoding) -> dict[str, Any]:
    """The encoding as it is saved."""
    if isinstance(encoding, Indexed):
        offsets = {"offsets": encoding.used, "counters": list(encoding.counters)}
        return {"kind": "libsvm", "first_index": encoding.first_index} | offsets
    marks, features = encoding.marks or Marks("", None), encoding.features
    codes = any(NUMERIC_CODE.fullmatch(word) for one in features for word in one.categories or ())
    # The first release would misread such a table's later files, so it must not find its features.
    typed = marks.decimal == "," or codes or any(feature.date_order for feature in features)
    return marks._asdict() | {
        "kind": "typed_table" if typed else "table",
        "columns": encoding.names,
        "header": encoding.named,
        "label": encoding.label,
        "impute": encoding.impute,
        FEATURES_KEY["typed_table" if typed else "table"]: [one._asdict() for one in features],
    }


def _parse_json(saved: Any, width: int) -> Encoding:
    if saved["kind"] == "libsvm":
        used = saved["offsets"] and sorted(map(int, saved["offsets"]))
        counters = list(map(int, saved.get("counters", ())))
        return Indexed(int(saved["first_index"]), len(used) if used else width, used, counters)
    features = [
        Feature(
            str(feature["name"]),
            feature["categories"] and list(map(str, feature["categories"])),
            None if feature["fill"] is None else float(feature["fill"]),
            feature.get("date_order"),
        )
        for feature in saved[FEATURES_KEY[saved["kind"]]]
    ]
    names = list(map(str, saved["columns"]))
    if not {saved["label"], *(feature.name for feature in features)} <= set(names):
        raise KeyError("columns")
    marks = Marks(str(saved["separator"]), saved["decimal"]) if "decimal" in saved else None
    if marks and (len(marks.separator) > 1 or marks.decimal not in (None, ".", ",")):
        raise KeyError("decimal")
    header, impute = bool(saved["header"]), bool(saved["impute"])
    return Columns(names, header, saved["label"], features, impute, marks)


def from_json(saved: Any, width: int) -> Encoding:
    """The encoding of a model of `width` features. One saved from Python knows only that."""
    if saved is None:
        return Indexed(None, width)
    try:
        if (encoding := _parse_json(saved, width)).width == width:
            return encoding
    except (KeyError, TypeError, ValueError):
        pass
    raise ValueError("its record of the data file's columns is damaged, or from a newer release")
