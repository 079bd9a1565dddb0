"""Tables in Parquet, and in NumPy's .npz."""

import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxsvm._models.storage.archive import MANIFEST
from jaxsvm.cli._readers.cells import Column, Text
from jaxsvm.cli._readers.engine import Unreadable, literal, run_query
from jaxsvm.cli._readers.source import (
    NO_ROWS,
    Cells,
    Request,
    Source,
    distinct_names,
    list_names,
    require_few_columns,
)
from jaxsvm.cli._readers.streams import require_room_for

WHOLE_TYPES = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
NUMPY_TYPES = ("FLOAT", "DOUBLE", *WHOLE_TYPES, *(f"U{name}" for name in WHOLE_TYPES))
DECIMAL_TYPE = re.compile(r"DECIMAL\([\d, ]+\)")
# A number is held in its column, and again in X.
BYTES_PER_CELL = 16


def _to_column(array: Any, as_text: bool) -> Column:
    if array.dtype.kind not in "biuf" or as_text:
        return Text.of(array.astype(str) if array.dtype.kind == "S" else array)
    return np.ma.filled(array.astype(np.float64), np.nan) if np.ma.isMA(array) else array


def _ask_parquet(query: str) -> list[Any]:
    try:
        return list(run_query(query).values())
    except Unreadable as error:
        raise ValueError(f"it is not a whole Parquet file: {error}") from None


def _number_type(kind: str) -> str | None:
    return kind if kind in NUMPY_TYPES else "DOUBLE" if DECIMAL_TYPE.fullmatch(kind) else None


def open_parquet(path: Path) -> Source:
    """Columns of numbers stay so, and those of any other type are text."""
    table = f"read_parquet({literal(path)}, hive_partitioning = false)"
    names, kinds, *_ = _ask_parquet(f"DESCRIBE FROM {table}")
    ((rows,),) = _ask_parquet(f"SELECT num_rows FROM parquet_file_metadata({literal(path)})")
    require_few_columns(len(names))
    require_room_for(int(rows) * len(names) * BYTES_PER_CELL)
    names, kinds = distinct_names(names.tolist()), list(map(_number_type, kinds))
    # Text comes as hashes and a list of its values, as a Python string for each row would be slow.
    cells = [f"#{i}::{kind}" if kind else f"hash(#{i}::VARCHAR)" for i, kind in enumerate(kinds, 1)]

    def read(request: Request) -> Cells:
        chosen = ", ".join(f"{cell} AS column{place}" for place, cell in enumerate(cells))
        columns = {}
        for place, array in enumerate(_ask_parquet(f"SELECT {chosen} FROM {table}")):
            if kinds[place]:
                columns[names[place]] = _to_column(array, names[place] in request.as_text)
                continue
            distinct = f"SELECT DISTINCT #{place + 1}::VARCHAR AS cell FROM {table}"
            hashes, words = _ask_parquet(f"SELECT hash(cell), cell FROM ({distinct}) ORDER BY 1")
            values, codes = Text.of(words)
            columns[names[place]] = Text(values, codes[np.searchsorted(hashes, array)])
        return columns, NO_ROWS

    return Source("Parquet", names, True, read)


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            members = archive.zip.infolist()
            if any(member.filename == MANIFEST for member in members):
                raise ValueError("it is a model, where data is expected")
            if not all(member.filename.endswith(".npy") for member in members):
                raise ValueError("it is a zip file or a workbook: unpack it, or save it as CSV")
            require_room_for(sum(member.file_size for member in members))
            return dict(archive)
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise ValueError(f"it is not a whole .npz file: {error}") from None
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise ValueError("it holds pickled objects: save text with .astype(str)") from None


def open_npz(path: Path) -> Source:
    """A vector is a column, and X of more axes gives X1, X2 and so on. One named y comes last."""
    arrays = dict(sorted(_load_arrays(path).items(), key=lambda item: item[0].lower() == "y"))
    if len({array.shape[:1] for array in arrays.values()} - {()}) != 1 or not all(
        array.ndim and array.dtype.kind != "c" for array in arrays.values()
    ):
        shapes = list_names([f"{name} {array.shape}" for name, array in arrays.items()])
        raise ValueError(f"its arrays must each have a real row for every example: {shapes}")
    if not all(array.size for array in arrays.values()):
        raise ValueError("it has no data rows")
    blocks = {name: array.reshape(len(array), -1) for name, array in arrays.items()}
    require_few_columns(sum(block.shape[1] for block in blocks.values()))
    numbered = {
        name: [f"{name}{i + 1}" for i in range(block.shape[1])] if block.shape[1] > 1 else [name]
        for name, block in blocks.items()
    }
    names = distinct_names([name for group in numbered.values() for name in group])
    columns = [column for block in blocks.values() for column in block.T]
    widest = max(blocks, key=lambda name: blocks[name].shape[1])
    matrix = (numbered[widest], blocks[widest]) if blocks[widest].dtype.kind in "biuf" else None

    def read(request: Request) -> Cells:
        named = zip(names, columns, strict=True)
        return {name: _to_column(c, name in request.as_text) for name, c in named}, NO_ROWS

    return Source("NumPy arrays", names, True, read, matrix=matrix)
