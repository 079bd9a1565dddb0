"""From a table's columns to X and y: anew to train, and in the same way later."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsvm._data.sparse_input import CELLS_PER_ENTRY
from jaxsvm._inputs.labels import FEW_CLASSES, MOST_FITTED_CLASSES
from jaxsvm.cli._readers import cells
from jaxsvm.cli._readers.cells import MISSING, Column, Text, find_spellings, place_of, quoted
from jaxsvm.cli._readers.columns import Dialect, Source, data_rows, list_names, read_columns
from jaxsvm.cli._readers.counters import is_counter, label_changes
from jaxsvm.cli._readers.dates import as_days, holds_dates
from jaxsvm.cli._readers.encoding import Columns, Encoding, Feature, Indexed, Table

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
    group: str | None = None
    time: str | None = None
    labelled: bool = True


def format_of(source: Source, decimal: str | None) -> str:
    """How a table was read, in words."""
    return source.format + ", decimal commas" * (decimal == ",")


def count_empty(name: str, column: Column, remedy: str | None = "") -> int:
    """The cells without a value, which are refused unless `remedy` is None. Infinity always is."""
    if isinstance(column, Text):
        empty = column.codes == (0 if column.values[0] == "" else -1)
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
        return cells.whole_if_possible(column)
    known = [] if classes is None else classes.tolist()
    places = find_spellings(column.values, known)
    missing = np.array(cells.missing_labels(column)) & (np.array(places) < 0)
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


def _join(parts: list[np.ndarray], encoding: Columns) -> Any:
    """X from each feature's numbers, or its places among its categories, where -1 is none."""
    sizes = zip(parts, (len(one.categories or ()) for one in encoding.features), strict=True)
    if encoding.width <= max(DENSE_CELLS / len(parts[0]), CELLS_PER_ENTRY * len(parts)):
        return np.vstack([part == np.c_[:k] if k else part for part, k in sizes], dtype=float).T
    from scipy.sparse import csr_array, eye_array, hstack

    blocks = [eye_array(k + 1, k).tocsr()[part] if k else part[:, None] for part, k in sizes]
    return hstack(list(map(csr_array, blocks)), "csr", float)


def _assemble(
    source: Source, columns: dict[str, Any], encoding: Columns, decimal: str | None, remedy: str
) -> tuple[Any, int, int]:
    """X from the features' columns, its empty cells, and its cells of unseen categories."""
    names, whole = source.matrix or ([], None)
    is_whole = names == list(columns) and not any(one.categories for one in encoding.features)
    if is_whole and whole is not None and np.isfinite(whole).all():
        return whole, 0, 0
    empty = sum(count_empty(*one, None if encoding.impute else remedy) for one in columns.items())
    parts, unseen = [], 0
    for feature, column in zip(encoding.features, columns.values(), strict=True):
        if feature.categories:
            places = find_spellings(column.values, feature.categories, decimal)
            column = np.array(places)[column.codes]
            unseen += int((column < 0).sum())
        parts.append(column)
    return whole if is_whole else _join(parts, encoding), empty, unseen


def learn_labels(
    name: str, column: Column, decimal: str | None, spellings: str | None, keep: bool = False
) -> np.ndarray:
    """A column as y, where no classes are known. To `keep` it makes a class even of NA."""
    if isinstance(column, Text) and len(column.values) <= MOST_FITTED_CLASSES:
        column = cells.settle_spellings(name, column, spellings, decimal)
    words = np.array(column.values, object) if keep and isinstance(column, Text) else None
    return to_labels(name, column, words)


def _learn_column(name: str, column: Column, dialect: Dialect) -> tuple[Feature, Column]:
    """A column as days or as numbers, if it holds them."""
    if isinstance(column, Text) and holds_dates(column):
        days, order = as_days(name, column, dialect.dates)
        return Feature(name, date_order=order), days
    found = cells.interpret(name, column, dialect.decimal)
    return Feature(name, unit=None if found is column else cells.unit_of(column)), found


def _require_categories(name: str, column: Text, asked: bool) -> None:
    count, rows = len(column.values), column.codes.size
    if count > MOST_CATEGORIES or (count > max(rows / 2, FEW_CLASSES) and not asked):
        raise ValueError(
            f"column {name} has {count:,} different texts in {rows:,} rows, such as "
            f"{quoted(column.values[-1])}, which are too many for categories: pass --drop {name}"
        )


def learn_table(source: Source, dialect: Dialect, roles: Roles) -> Table:
    """A table to learn from. The label is the last column, unless another is named."""
    if len(source.names) <= roles.labelled:
        raise ValueError("it is neither in LIBSVM format, nor a table of two columns or more")
    dropped, as_text, kept = ({*map(source.find, n)} for n in (roles.drop, roles.text, roles.keep))
    label, group, time = (n and source.find(n) for n in (roles.label, roles.group, roles.time))
    if label in dropped | {group, time} - {None}:
        raise ValueError(f"column {label} cannot both be the label and be left out")
    as_text |= set(source.nominal) - {label or source.names[-1], time}
    texts, dropped = as_text | ({group} if group else set()), dropped - {time}
    found, decimal = read_columns(data_rows(source), dialect.decimal, texts, dropped | texts)
    dialect, wanted = dialect._replace(decimal=decimal), {label, *as_text, *kept}
    aside = {"group": found[group]} if group else {}
    aside |= {"time": _learn_column(time, found[time], dialect)[1]} if time else {}
    used = [name for name in found if name not in dropped and name not in (group, time)]
    columns = {n: found[n] for n in used if n in wanted or not says_nothing(source, n, found[n])}
    if len(columns) <= roles.labelled:
        raise ValueError("no column is left for the features")
    label, y = label or list(columns)[-1] * roles.labelled, None
    labels, features = columns.pop(label, None), {name: Feature(name) for name in columns}
    for name in [name for name in columns if name not in as_text]:
        features[name], columns[name] = _learn_column(name, columns[name], dialect)
    if labels is not None:
        declared = labels.values if label in source.nominal and isinstance(labels, Text) else []
        as_it_is = label in as_text or holds_dates(labels) or any(map(str.isalpha, declared))
        labels = labels if as_it_is else cells.interpret(label, labels, decimal)
        y = learn_labels(label, labels, decimal, roles.spellings, label in kept)
    wanted |= {name for name, one in features.items() if one.date_order or one.unit}
    changes = None if y is None else label_changes(y)
    others = {n: c for n, c in columns.items() if n in wanted or not is_counter(c, changes)}
    # A sole feature that counts is the x of a curve.
    columns, counters = others or columns, 0 < len(others) < len(columns)
    for name, column in columns.items():
        if isinstance(column, Text):
            _require_categories(name, column, name in as_text)
            columns[name] = column = cells.settle_spellings(name, column, roles.spellings, decimal)
            features[name] = Feature(name, column.values)
    chosen, marks = [features[name] for name in columns], (source.separator or "", decimal)
    encoding = Columns(source.names, source.named, label, chosen, roles.impute, *marks)
    X, empty, _ = _assemble(source, columns, encoding, decimal, ": --impute fills such cells")
    left_out = tuple(name for name in used if name not in columns and name != label)
    form = format_of(source, decimal)
    return Table(X, y, encoding, form, label, left_out, counters, source.skipped, empty, 0, aside)


def _match_columns(source: Source, encoding: Columns) -> dict[str, str]:
    """The file's name for each column of the training file that it has."""
    known, names = encoding.columns, source.names
    if source.named and encoding.header:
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
    return Columns(source.names, source.named, label, features)


class Wanted(NamedTuple):
    """What to take from a later file, besides X."""

    labels: bool = False
    classes: Any = None  # The model's, if they are text.
    label: str | None = None  # The column, if it is not the training file's.
    keep: Sequence[str] = ()


def match_table(source: Source, dialect: Dialect, encoding: Encoding, wanted: Wanted) -> Table:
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
    rows = data_rows(source, aligned=not wanted.labels, impute=encoding.impute)
    found, decimal = read_columns(
        rows, dialect.decimal, as_text | set(keep), unused | as_text, encoding
    )

    def column(name: str) -> Column:
        given: Any = found[name]
        feature = features.get(name) or Feature(name, unit=cells.unit_of(given))
        if feature.date_order:
            return as_days(name, given, dialect.dates, feature.date_order)[0]
        return given if name in as_text else cells.as_numbers(name, given, decimal, feature.unit)

    remedy = ": a model fills such cells if it was trained with --impute"
    columns = {name: column(name) for name in features}
    X, empty, unseen = _assemble(source, columns, encoding, decimal, remedy)
    y = to_labels(label, column(label), wanted.classes) if label and wanted.labels else None
    expected = {label, *own.values(), *keep}
    left_out = tuple(name for name in source.names if name not in expected)
    kept = {name: found[name] for name in keep}
    label = label if wanted.labels else None
    # Which column is missing cannot be seen without names, so the run says what it assumed.
    shifted = not (source.named and encoding.header) and len(own) < len(encoding.columns)
    form = format_of(source, decimal) + ", taken to lack the label" * shifted
    return Table(X, y, encoding, form, label, left_out, False, source.skipped, empty, unseen, kept)
