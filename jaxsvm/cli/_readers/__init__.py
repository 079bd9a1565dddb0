"""Read data from LIBSVM format, or from a table in any format."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxsvm._inputs.extras import import_extra
from jaxsvm.cli._readers import formats, libsvm
from jaxsvm.cli._readers.columns import Dialect, Source
from jaxsvm.cli._readers.encoding import Columns, Encoding, Feature, Table
from jaxsvm.cli._readers.tabular import Roles, Wanted, learn_table, match_table

AS_SHOWN = Dialect()


@contextlib.contextmanager
def open_data(
    path: Path, dialect: Dialect, learnt: Encoding | None = None
) -> Iterator[Source | bytes]:
    """A table, or text in LIBSVM format. Faults in the block name the file."""
    try:
        with path.open("rb") as file:
            yield formats.open_file(file, dialect, learnt)
    except (ValueError, OSError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    except MemoryError as error:
        raise MemoryError(f"{path}: {str(error) or 'it does not fit in memory'}") from None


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
            return learn_table(source, dialect, roles)
        if label is not None or drop or roles.text or roles.group or roles.time:
            raise ValueError("it is in LIBSVM format, and options that name columns are for tables")
        return libsvm.read_libsvm(source, dialect.first_index, roles.keep)


def read_like(path: Path, encoding: Encoding, wanted: Wanted, dialect: Dialect = AS_SHOWN) -> Table:
    """Read a file into the features of the one that a model learnt from."""
    with open_data(path, dialect, encoding) as source:
        if isinstance(source, Source):
            return match_table(source, dialect, encoding, wanted)
        if isinstance(encoding, Columns):
            raise ValueError("it is in LIBSVM format, and the model learnt from a table")
        if wanted.label is not None or wanted.keep:
            raise ValueError("it is in LIBSVM format, and --label and --keep are for tables")
        return libsvm.read_libsvm_like(source, dialect.first_index, encoding)


def read_example() -> Table:
    """The Wisconsin diagnostic breast cancer data that scikit-learn ships."""
    data, label = import_extra("sklearn.datasets", "cli").load_breast_cancer(), "diagnosis"
    names = np.asarray(data.feature_names).tolist()
    encoding = Columns([*names, label], True, label, list(map(Feature, names)))
    return Table(data.data, data.target_names[data.target], encoding, "from scikit-learn", label)
