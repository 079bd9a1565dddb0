"""Read data from LIBSVM format, text tables, Parquet and .npz, plain or gzip."""

import contextlib
import gzip
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from jaxsvm._inputs.extras import import_extra
from jaxsvm.cli._readers import binary, libsvm, streams
from jaxsvm.cli._readers.delimited import open_delimited
from jaxsvm.cli._readers.encoding import Columns, Encoding, Feature, Table
from jaxsvm.cli._readers.source import Dialect, Source
from jaxsvm.cli._readers.tabular import Roles, Wanted, learn_table, match_table

BINARY_FORMATS = {b"PAR1": binary.open_parquet, b"PK\x03\x04": binary.open_npz}
# The first lines show a file's layout. There are enough once both of these are reached.
HEAD_LINES, HEAD_CHARACTERS = 20, 2**15
MOST_HEAD_LINES = 100_000
AS_SHOWN = Dialect()
# What a model knows of a table, if it learnt from none.
NO_COLUMNS = Columns([], False, "", [], False)


def _head(path: Path) -> list[str]:
    lines, filled, size = [], 0, 0
    for line in islice(streams.read_lines(path), MOST_HEAD_LINES):
        lines.append(line)
        filled, size = filled + (not line.isspace()), size + len(line)
        if size >= (HEAD_CHARACTERS if filled >= HEAD_LINES else streams.MOST_LINE_CHARACTERS):
            break
    return lines


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Put the file's name before any fault in it."""
    try:
        yield
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text: save it as such, or end a gzip file's name in .gz"
        raise ValueError(f"{path}: {cause}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        kind = "gzip file" if streams.is_gzip(path) else "file"
        raise ValueError(f"{path}: it is not a whole {kind}: {error}") from None
    except (ValueError, OSError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    except MemoryError as error:
        raise MemoryError(f"{path}: {str(error) or 'it does not fit in memory'}") from None


@contextlib.contextmanager
def open_data(
    path: Path, dialect: Dialect, expected: Encoding | None = None
) -> Iterator[Source | Path]:
    """A table, or the path of a file in LIBSVM format. Faults in the block name the file."""
    with _naming(path), streams.ordinary_file(path) as local:
        with streams.open_bytes(local) as file:
            start = file.read(4)
        streams.require_readable_size(local)
        if start.startswith(b"\0"):
            raise ValueError("it is binary, and neither Parquet nor .npz")
        head = [] if start in BINARY_FORMATS else _head(local)
        if dialect.separator is None and libsvm.is_libsvm(head, expected):
            yield local
            return
        with streams.decompressed(local) as plain:
            if start in BINARY_FORMATS:
                source = BINARY_FORMATS[start](plain)
            else:
                learnt = expected if isinstance(expected, Columns) else expected and NO_COLUMNS
                source = open_delimited(plain, head, dialect, learnt)
            yield source._replace(dialect=dialect)


def read_file(
    path: Path,
    label: str | None = None,
    drop: Sequence[str] = (),
    *,
    dialect: Dialect = AS_SHOWN,
    **others: Any,
) -> Table:
    """Read a file to learn from. The `others` are the remaining fields of `Roles`."""
    roles = Roles(label, drop, **others)
    with open_data(path, dialect) as source:
        if isinstance(source, Source):
            return learn_table(source, roles)
        if label is not None or drop or roles.text:
            raise ValueError(
                "it is in LIBSVM format, and --label, --drop and --text are for tables"
            )
        return libsvm.read_libsvm(source, dialect.first_index, roles.keep)


def read_like(path: Path, encoding: Encoding, wanted: Wanted, dialect: Dialect = AS_SHOWN) -> Table:
    """Read a file into the features of the one that a model learnt from."""
    with open_data(path, dialect, encoding) as source:
        if isinstance(source, Source):
            return match_table(source, encoding, wanted)
        if isinstance(encoding, Columns):
            raise ValueError("it is in LIBSVM format, and the model learnt from a table")
        if wanted.label is not None or wanted.keep:
            raise ValueError("it is in LIBSVM format, and --label and --keep are for tables")
        return libsvm.read_libsvm_like(source, dialect.first_index, encoding)


def read_example() -> Table:
    """The Wisconsin diagnostic breast cancer data that scikit-learn ships."""
    data, label = import_extra("sklearn.datasets", "cli").load_breast_cancer(), "diagnosis"
    names = np.asarray(data.feature_names).tolist()
    encoding = Columns([*names, label], True, label, list(map(Feature, names)), False)
    return Table(data.data, data.target_names[data.target], encoding, "from scikit-learn", label)
