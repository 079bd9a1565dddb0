"""From a table's columns to X and y: anew to train, and in the same way later."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsvm._data.sparse_input import CELLS_PER_ENTRY
from jaxsvm._inputs.labels import FEW_CLASSES, MOST_FITTED_CLASSES
from jaxsvm.cli._readers.cells import (
    MISSING,
    Column,
    Text,
    as_numbers,
    find_spellings,
    interpret,
    missing_labels,
    place_of,
    quoted,
    settle_spellings,
    without_rows,
)
from jaxsvm.cli._readers.counters import is_counter, label_changes
from jaxsvm.cli._readers.dates import as_days, holds_dates
from jaxsvm.cli._readers.encoding import Columns, Feature, Indexed, Marks, Table, whole_if_possible
from jaxsvm.cli._readers.marks import Content, read_content
from jaxsvm.cli._readers.source import Source, list_names

MOST_CATEGORIES, MOST_LABEL_CHARACTERS = 100_000, 200
# One-hot columns are dense up to this many cells in all.
DENSE_CELLS = 2**22
# What spreadsheets and data frames call a column of row numbers.
ROW_NUMBERS = re.compile(r"(?i)id|index|row|rownames|unnamed: 0|__index_level_0__")


class Roles(NamedTuple):
    """What the user says about a table's columns, by name or position."""

    label: str | None = None
    drop: Sequence[str] = ()
    text: Sequence[str] = ()
    impute: bool = False
    spellings: str | None = None
    keep: Sequence[str] = ()


def data_rows(
    content: Content, *, aligned: bool = False, impute: bool = False
) -> dict[str, Column]:
    """The columns less blank rows. Output `aligned` with the file may skip only the last ones."""
    first, blank = next(iter(content.columns.values())), content.blank
    rows = len(first.codes if isinstance(first, Text) else first)
    if aligned:
        blank = blank[:0] if impute else blank[blank == np.arange(rows - blank.size, rows)]
    if blank.size == rows:
        raise ValueError("it has no data rows")
    return {name: without_rows(column, blank) for name, column in content.columns.items()}


def format_of(source: Source, decimal: str | None) -> str:
    """How a table was read, in words."""
    return source.format + ", decimal commas" * (decimal == ",")


def count_empty(name: str, column: Column, remedy: str | None = "") -> int:
    """The cells without a value, which are refused unless `remedy` is None. Infinity always is."""
    if isinstance(column, Text):
        empty = column.empty()
    elif column.dtype.kind != "f" or np.isfinite(column).all():
        return 0
    elif (infinite := np.isinf(column)).any():
        raise ValueError(f"{place_of(int(infinite.argmax()), name)} is {column[infinite][0]}")
    else:
        empty = np.isnan(column)
    if remedy is not None and empty.any():
        others = f", like {empty.sum() - 1:,} more there" * bool(empty.sum() > 1)
        raise ValueError(f"{place_of(int(empty.argmax()), name)} is empty{others}{remedy}")
    return int(empty.sum())


def to_labels(name: str, column: Column, classes: Any = None) -> np.ndarray:
    """A column as y, with text spelt as in any known `classes`, of which NA may be one."""
    count_empty(name, column, ": every row needs a label")
    if not isinstance(column, Text):
        return whole_if_possible(column)
    known = [] if classes is None else classes.tolist()
    places = find_spellings(column.values, known)
    missing = np.array(missing_labels(column)) & (np.array(places) < 0)
    remedy = f"every row needs one, and if it is a class, train with --keep {name}"
    column.refuse(name, missing, f"which stands for no label: {remedy}")
    values = [v if at < 0 else known[at] for v, at in zip(column.values, places, strict=True)]
    longest = max(values, key=len)
    # NumPy pads every label to the longest.
    if len(longest) > MOST_LABEL_CHARACTERS:
        raise ValueError(f"column {name} holds {quoted(longest)}, which is too long for a label")
    return np.array(values)[column.codes]


def says_nothing(source: Source, name: str, column: Column) -> bool:
    """Whether a column is empty, or is named as row numbers are and has no value twice."""
    unnamed_first = source.named and name == source.names[0] == "1"
    numbering = unnamed_first or bool(ROW_NUMBERS.fullmatch(name))
    if isinstance(column, Text):
        empty = all(value.lower() in MISSING for value in column.values)
        return empty or (numbering and len(column.values) == column.codes.size)
    if np.isnan(column[0]):
        return bool(np.isnan(column).all())
    return numbering and (column % 1 == 0).all() and bool(np.diff(np.sort(column)).all())


def _one_hot(parts: list[Any], places: list[Any], rows: int, width: int) -> Any:
    """X from each feature's values, and the columns in which they go."""
    if rows * width <= max(DENSE_CELLS, CELLS_PER_ENTRY * rows * len(parts)):
        X = np.zeros((rows, width), order="F")
        for values, place in zip(parts, places, strict=True):
            X[np.arange(rows) if np.ndim(place) else slice(None), place] = values
        return X
    from scipy.sparse import csr_array

    indices = np.column_stack([np.broadcast_to(place, rows) for place in places]).ravel()
    starts = np.arange(rows + 1) * len(parts)
    X = csr_array(
        (np.column_stack(parts).ravel().astype(np.float64), indices, starts), (rows, width)
    )
    X.eliminate_zeros()
    return X


def _assemble(
    source: Source, columns: Mapping[str, Any], encoding: Columns, decimal: str | None, remedy: str
) -> tuple[Any, int, int]:
    """X from the features' columns, its empty cells, and its cells of unseen categories."""
    features = encoding.features
    numeric = all(feature.categories is None for feature in features)
    names, whole = source.matrix or ([], None)
    whole, empty = whole if numeric and names == list(columns) else None, 0
    if whole is None or not np.isfinite(whole).all():
        empty = sum(
            count_empty(*item, None if encoding.impute else remedy) for item in columns.items()
        )
    if numeric:
        return np.array([*columns.values()], np.float64).T if whole is None else whole, empty, 0
    parts, places, unseen = [], [], 0
    for feature, start, column in zip(features, encoding.starts(), columns.values(), strict=True):
        if feature.categories is not None:
            category = np.array(find_spellings(column.values, feature.categories, decimal))
            category = category[column.codes]
            column, start = category >= 0, start + category.clip(min=0)
            unseen += column.size - int(column.sum())
        parts.append(column)
        places.append(start)
    return _one_hot(parts, places, len(parts[0]), encoding.width), empty, unseen


def _require_categories(name: str, column: Text, asked: bool) -> None:
    count, rows = len(column.values), column.codes.size
    if count > MOST_CATEGORIES or (count > max(rows / 2, FEW_CLASSES) and not asked):
        raise ValueError(
            f"column {name} has {count:,} different texts in {rows:,} rows, such as "
            f"{quoted(column.values[-1])}, which are too many for categories: pass --drop {name}"
        )


def learn_labels(
    name: str, column: Column, decimal: str | None, spellings: str | None, keep: bool = False
) -> np.ndarray:
    """A column as y, where no classes are known. To `keep` it makes a class even of NA."""
    if isinstance(column, Text) and len(column.values) <= MOST_FITTED_CLASSES:
        column = settle_spellings(name, column, spellings, decimal)
    words = np.array(column.values, object) if keep and isinstance(column, Text) else None
    return to_labels(name, column, words)


def learn_table(source: Source, roles: Roles) -> Table:
    """A table to learn from. The label is the last column, unless another is named."""
    if len(source.names) < 2:
        raise ValueError("it is neither in LIBSVM format, nor a table of two columns or more")
    dropped, as_text, kept = ({*map(source.find, n)} for n in (roles.drop, roles.text, roles.keep))
    label = None if roles.label is None else source.find(roles.label)
    if label in dropped:
        raise ValueError(f"column {label} cannot both be the label and be dropped")
    content = read_content(source, as_text, dropped | as_text)
    found, decimal, wanted = data_rows(content), content.decimal, {label, *as_text, *kept}
    columns = {
        name: column
        for name, column in found.items()
        if name not in dropped and (name in wanted or not says_nothing(source, name, column))
    }
    if len(columns) < 2:
        raise ValueError("no column is left for the features")
    label = label or list(columns)[-1]
    labels, orders = columns.pop(label), {}
    for name, column in columns.items():
        if name not in as_text and isinstance(column, Text) and holds_dates(column):
            columns[name], orders[name] = as_days(name, column, source.dialect.dates)
        elif name not in as_text:
            columns[name] = interpret(name, column, decimal)
    if label not in as_text and not holds_dates(labels):
        labels = interpret(label, labels, decimal)
    y = learn_labels(label, labels, decimal, roles.spellings, label in kept)
    changes, wanted = label_changes(y), wanted | orders.keys()
    others = {n: c for n, c in columns.items() if n in wanted or not is_counter(c, changes)}
    # A sole feature that counts is the x of a curve.
    columns, counters = others or columns, 0 < len(others) < len(columns)
    features = []
    for name, column in columns.items():
        if isinstance(column, Text):
            _require_categories(name, column, name in as_text)
            columns[name] = column = settle_spellings(name, column, roles.spellings, decimal)
        categories = column.values if isinstance(column, Text) else None
        features.append(Feature(name, categories, date_order=orders.get(name)))
    marks = Marks(source.separator, decimal)
    encoding = Columns(source.names, source.named, label, features, roles.impute, marks)
    X, empty, _ = _assemble(source, columns, encoding, decimal, ": --impute fills such cells")
    left_out = tuple(n for n in found if n not in columns and n not in dropped and n != label)
    form = format_of(source, decimal)
    return Table(X, y, encoding, form, label, left_out, counters, source.titles, empty)


def _match_columns(source: Source, encoding: Columns) -> dict[str, str]:
    """The file's name for each column of the training file that it has."""
    known, names = encoding.names, source.names
    if source.named and encoding.named:
        places = dict(zip(known, find_spellings(known, names), strict=True))
        found = {old: names[at] for old, at in places.items() if at >= 0}
        # A column that is known by its own name stands for no other that is spelt like it.
        found = {old: new for old, new in found.items() if old == new or new not in places}
        if missing := [f.name for f in encoding.features if f.name not in found]:
            raise ValueError(
                f"it lacks the model's column{'s' * (len(missing) > 1)} {list_names(missing)}: "
                f"its own are {list_names(names)}"
            )
        return found
    if len(names) == len(known) - 1:
        known = [name for name in known if name != encoding.label]
    if len(names) != len(known):
        raise ValueError(
            f"it has {len(names):,} columns, and the model's file had {len(known):,} with the label"
        )
    return dict(zip(known, names, strict=True))


def _plain_columns(source: Source, width: int, label: str | None) -> Columns:
    """The columns for a model that knows none: its features in order, and perhaps a label."""
    label = "" if label is None and len(source.names) == width else source.find(label or "-1")
    features = [Feature(name) for name in source.names if name != label]
    if len(features) != width:
        raise ValueError(
            f"it has {len(source.names):,} columns, and the model takes {width:,} and a label"
        )
    return Columns(source.names, source.named, label, features, False)


class Wanted(NamedTuple):
    """What to take from a later file, besides X.

    Attributes:
        labels: Whether to read y.
        classes: The model's classes if they are text, or else None.
        label: The label column, if it is not the training file's.
        keep: Columns to copy.
    """

    labels: bool = False
    classes: Any = None
    label: str | None = None
    keep: Sequence[str] = ()


def match_table(source: Source, encoding: Columns | Indexed, wanted: Wanted) -> Table:
    """A table in the columns of an earlier one: by name if both have names, or else by position."""
    if isinstance(encoding, Indexed):
        if encoding.counters:
            raise ValueError("it is a table, and the model learnt from a file in LIBSVM format")
        encoding = _plain_columns(source, encoding.width, wanted.label)
    own = _match_columns(source, encoding)
    label = own.get(encoding.label) if wanted.label is None else source.find(wanted.label)
    features = {own[feature.name]: feature for feature in encoding.features}
    if label in features:
        raise ValueError(f"column {label} is one of the model's features, and cannot be the label")
    if wanted.labels and label is None:
        raise ValueError(f"it has no label column {encoding.label}".strip() + ": --label names one")
    keep = [source.find(name) for name in wanted.keep]
    as_text = {name for name, one in features.items() if one.categories or one.date_order}
    as_text |= {label} if label and wanted.classes is not None else set()
    unused = {n for n in source.names if n not in features and n != label}
    content = read_content(source, as_text | set(keep), unused | as_text, encoding)
    found = data_rows(content, aligned=not wanted.labels, impute=encoding.impute)

    def column(name: str) -> Column:
        cells: Any = found[name]
        if order := name in features and features[name].date_order:
            return as_days(name, cells, source.dialect.dates, order)[0]
        return cells if name in as_text else as_numbers(name, cells, content.decimal)

    remedy = ": a model fills such cells if it was trained with --impute"
    columns = {name: column(name) for name in features}
    X, empty, unseen = _assemble(source, columns, encoding, content.decimal, remedy)
    y = to_labels(label, column(label), wanted.classes) if label and wanted.labels else None
    expected = {label, *own.values(), *keep}
    left_out = tuple(name for name in source.names if name not in expected)
    kept: Any = {name: found[name] for name in keep}
    label = label if wanted.labels else None
    # Which column is missing cannot be seen without names, so the run says what it assumed.
    shifted = not (source.named and encoding.named) and len(own) < len(encoding.names)
    form = format_of(source, content.decimal) + ", taken to lack the label" * shifted
    return Table(X, y, encoding, form, label, left_out, False, source.titles, empty, unseen, kept)
