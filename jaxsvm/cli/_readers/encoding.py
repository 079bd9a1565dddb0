"""How a file became X, which a model remembers so that the next file becomes the same X.

The JSON keys are part of the saved format, and docs/files.md defines them.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from jaxsvm.cli._readers.cells import Text

# Beyond this, a double no longer tells neighbouring whole numbers apart.
EXACT_WHOLE = 2**53


class Feature(NamedTuple):
    """A column of numbers, with any value for its empty cells, or of text, with its categories."""

    name: str
    categories: list[str] | None = None
    fill: float | None = None

    @property
    def width(self) -> int:
        """Its columns in X."""
        return 1 if self.categories is None else len(self.categories)


class Columns(NamedTuple):
    """A table: all its columns, whether it named them, its label, and what makes up X."""

    names: list[str]
    named: bool
    label: str
    features: list[Feature]
    impute: bool

    @property
    def width(self) -> int:
        """The columns of X."""
        return sum(feature.width for feature in self.features)

    def starts(self) -> np.ndarray:
        """Each feature's first column in X."""
        return np.cumsum([0, *(feature.width for feature in self.features[:-1])])


class Indexed(NamedTuple):
    """A LIBSVM file: its first index, the columns of X, and their offsets if some are skipped."""

    first_index: int | None
    width: int
    used: list[int] | None = None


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
        return {"kind": "libsvm", "first_index": encoding.first_index, "offsets": encoding.used}
    return {
        "kind": "table",
        "columns": encoding.names,
        "header": encoding.named,
        "label": encoding.label,
        "impute": encoding.impute,
        "features": [
            {"name": feature.name, "categories": feature.categories, "fill": feature.fill}
            for feature in encoding.features
        ],
    }


def _parse_json(saved: Any, width: int) -> Encoding:
    if saved["kind"] == "libsvm":
        used = saved["offsets"] and sorted(map(int, saved["offsets"]))
        return Indexed(int(saved["first_index"]), len(used) if used else width, used)
    features = [
        Feature(
            str(feature["name"]),
            feature["categories"] and list(map(str, feature["categories"])),
            None if feature["fill"] is None else float(feature["fill"]),
        )
        for feature in saved["features"]
    ]
    names = list(map(str, saved["columns"]))
    if not {saved["label"], *(feature.name for feature in features)} <= set(names):
        raise KeyError("columns")
    return Columns(names, bool(saved["header"]), saved["label"], features, bool(saved["impute"]))


def from_json(saved: Any, width: int) -> Encoding:
    """The encoding of a model of `width` features. One saved from Python knows only that."""
    if saved is None:
        return Indexed(None, width)
    try:
        if (encoding := _parse_json(saved, width)).width == width:
            return encoding
    except (KeyError, TypeError, ValueError):
        pass
    raise ValueError("its record of the data file's columns is damaged")
