"""LIBSVM's format: on each line a label, and then index:value pairs."""

import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxsvm._inputs.extras import import_extra
from jaxsvm._inputs.labels import positions
from jaxsvm.cli._readers.cells import quoted, whole_if_possible
from jaxsvm.cli._readers.counters import LEAST_ROWS, is_counter, label_changes
from jaxsvm.cli._readers.delimited import first_lines
from jaxsvm.cli._readers.encoding import Encoding, Indexed, Table

FORMAT = "LIBSVM format"
# One such line among the first marks the format.
ROW = re.compile(r"\s*[^\s;:#]+(\s+qid:\S+)?\s+\d+:[-+.\w]+(\s*$|\s+#|\s+\d+:)")
SEVERAL_LABELS = re.compile(rb"(?m)^[ \t]*[-+.\d]+,")
MOST_INDEX = 2**31 - 1
# Indices that never occur are kept as features up to this many, or as many as there are entries.
FREE_FEATURES = 100_000


def is_libsvm(text: bytes, expected: Encoding | None) -> bool:
    """Whether the first lines are of this format. A table may have a time of day in a cell."""
    head = first_lines(text)
    first = next((line for line in head if line.partition("#")[0].strip()), "")
    starts_well = re.match(
        r"\s*[-+.\d][-+.\w]*(\s*$|\s+#)|\s+\d+:\S+(\s+\d+:|$)", first
    ) or ROW.match(first)
    # Lines of a label alone are otherwise a table of one column.
    known = (
        isinstance(expected, Indexed) and expected.first_index is not None and expected.width > 1
    )
    return bool(starts_well) and (known or any(map(ROW.match, head)))


def _parse(text: bytes, several: bool) -> tuple[Any, Any]:
    """X, with the file's own indices, and y: a tuple for each row, if any has `several` labels."""
    datasets, file = import_extra("sklearn.datasets", "cli"), io.BytesIO(text)
    several = several or (b"," in text and bool(SEVERAL_LABELS.search(text)))
    try:
        X, y = datasets.load_svmlight_file(file, zero_based=True, multilabel=several)
    except (OverflowError, ValueError) as error:
        cause = f"is not valid {FORMAT} ({str(error)[:100]})"
        if isinstance(error, OverflowError):
            cause = f"has a feature index above the limit of {MOST_INDEX:,}"
        *before, line = text[: file.tell()].removesuffix(b"\n").split(b"\n")
        raise ValueError(f"line {len(before) + 1:,} {cause}: {quoted(line.decode())}") from None
    if not (finite := np.isfinite(list(map(sum, y)) if several else y)).all():
        raise ValueError(f"the label of data row {finite.argmin() + 1:,} is {y[finite.argmin()]}")
    if not (finite := np.isfinite(X.data)).all():
        entry = finite.argmin()
        row = np.searchsorted(X.indptr, entry, side="right")
        raise ValueError(f"data row {row:,}, feature {X.indices[entry]} is {X.data[entry]}")
    return X, y if several else whole_if_possible(y)


def _first_index(X: Any, given: int | None, usual: int | None) -> int:
    has_zero = bool(X.nnz) and X.indices.min() == 0
    first = given if given is not None else usual if usual is not None else int(not has_zero)
    if has_zero and first:
        raise ValueError(
            "it has a feature 0, and 1 is expected first: if it counts from 0, pass --first-index 0"
        )
    return first


def _to_table(X: Any, y: Any, first: int, encoding: Indexed) -> Table:
    from scipy.sparse import csr_array

    offsets, values, starts = X.indices - first, X.data, X.indptr
    place, known = offsets, offsets < encoding.width
    if encoding.offsets is not None:
        place, known = positions(np.array(encoding.offsets), offsets)
    unseen = int(np.isin(offsets[~known], encoding.counters, invert=True).sum())
    if not known.all():
        starts = np.append(0, known.cumsum())[starts].astype(starts.dtype)
        place, values = place[known], values[known]
    X = csr_array(
        (values, place.astype(starts.dtype, copy=False), starts), (len(y), encoding.width)
    )
    if encoding.labels:
        binarizer = import_extra("sklearn.preprocessing", "cli").MultiLabelBinarizer
        y = binarizer(classes=encoding.labels, sparse_output=True).fit_transform(y)
        y = y.astype(np.int8).toarray()
    return Table(X, y, encoding, FORMAT, unseen=unseen)


def _find_counters(X: Any, y: np.ndarray) -> list[int]:
    """The indices whose values number the rows. Only those that vary in the first rows can."""
    start = X[:LEAST_ROWS]
    pairs = np.unique(np.c_[start.indices, start.data][start.data % 1 == 0], axis=0)
    indices, counts = np.unique(pairs[:, 0].astype(int), return_counts=True)
    changes, indices = label_changes(y), indices[counts >= LEAST_ROWS - 1]
    # Indexing X by column would take memory for every index, up to the largest.
    chosen = np.flatnonzero(np.isin(X.indices, indices))
    columns = np.zeros((indices.size, y.size))
    rows = np.searchsorted(X.indptr, chosen, side="right") - 1
    columns[np.searchsorted(indices, X.indices[chosen]), rows] = X.data[chosen]
    return [
        int(i) for i, column in zip(indices, columns, strict=True) if is_counter(column, changes)
    ]


def read_libsvm(text: bytes, first_index: int | None, keep: Sequence[str]) -> Table:
    """A file to learn from. Indices start at 1, unless it has a 0."""
    X, y = _parse(text, False)
    labels = sorted(set().union(*y)) if isinstance(y, list) else None
    first, kinds = _first_index(X, first_index, None), [*map(hash, y)] if labels else y
    width, used = X.shape[1] - first, None
    counters = [
        index - first for index in _find_counters(X, np.array(kinds)) if str(index) not in keep
    ]
    counters = counters if len(counters) < width else []
    if width > max(FREE_FEATURES, X.nnz):
        # Hashed features lie far apart, and a weight for every index between would fill memory.
        used = np.setdiff1d(X.indices - first, counters).tolist()
    elif counters:
        used = np.setdiff1d(np.arange(width), counters).tolist()
    encoding = Indexed(first, width if used is None else len(used), used, counters, labels)
    left_out = tuple(str(offset + first) for offset in counters)
    return _to_table(X, y, first, encoding)._replace(left_out=left_out, counters=bool(counters))


def read_libsvm_like(text: bytes, first_index: int | None, encoding: Indexed) -> Table:
    """A file in the columns of an earlier one, whichever of them it happens to use."""
    X, y = _parse(text, bool(encoding.labels))
    if isinstance(y, list) and not encoding.labels:
        raise ValueError("some of its rows have several labels, and the model gives one")
    return _to_table(X, y, _first_index(X, first_index, encoding.first_index), encoding)
