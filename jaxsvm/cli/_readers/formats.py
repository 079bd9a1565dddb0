"""From a file to a table's columns. A library reads each format."""

import contextlib
import csv
import io
import logging
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jaxsvm._backend.memory import require_room
from jaxsvm._inputs.extras import import_extra
from jaxsvm._models.storage.archive import MANIFEST
from jaxsvm.cli._readers.cells import spelt
from jaxsvm.cli._readers.columns import Dialect, Source, distinct_names, list_names
from jaxsvm.cli._readers.delimited import open_delimited
from jaxsvm.cli._readers.encoding import Encoding
from jaxsvm.cli._readers.libsvm import is_libsvm

BLOCK_BYTES, START_BYTES = 2**22, 16
ZIP, XLS, NPY = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x93NUMPY"
WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
# The start of each format that Arrow reads, its name, and the module and function for it.
ARROW_FORMATS = {
    rb"PAR1[\0-\x1f]": ("Parquet", "pyarrow.parquet", "read_table"),
    rb"ARROW1\0": ("Feather", "pyarrow.feather", "read_table"),
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*("|$)': ("JSON lines", "pyarrow.json", "read_json"),
}
ARFF = re.compile(rb"(?i)(\s*%.*\n)*+\s*@relation\s")
# The library has no dates, which are read as those of any other table are.
# liac-arff takes only a space after a keyword, where Weka also takes a tab.
ARFF_KEYWORD = re.compile(r"(?im)^[ \t]*(@relation|@attribute)[ \t]+")
ARFF_DATE = re.compile(r"""(?im)^(@attribute\s+(?:'.*?'|".*?"|\S+)\s+)date\b.*""")


@contextlib.contextmanager
def _reading(form: str) -> Iterator[None]:
    """Name the format in a library's errors, whose classes are its own."""
    try:
        yield
    except (MemoryError, ModuleNotFoundError):
        raise
    except Exception as error:
        raise ValueError(f"it cannot be read as {form}: {str(error)[:200]}") from None


def _require_room(size: float) -> None:
    # Content is held as it was read, and again as columns.
    require_room("its content", 2 * size, "take a sample of the rows, or use jaxsvm.fit_batches")


def _unpack(raw: BinaryIO) -> BinaryIO:
    """A plain file as it is, or else its content in memory, unless that would fill it."""
    with _reading("a packed file"):
        file, content = import_extra("xopen", "cli").xopen(raw, "rb", threads=0), io.BytesIO()
        if file is raw and raw.seekable():
            _require_room(raw.seek(0, io.SEEK_END))
            return raw
        while content.write(file.read(BLOCK_BYTES)):
            _require_room(content.tell())
    return content


def _start(file: BinaryIO) -> bytes:
    """The first bytes, which are left to be read again."""
    file.seek(0)
    start = file.read(START_BYTES)
    file.seek(0)
    return start


def _unzip(file: BinaryIO) -> tuple[BinaryIO, list[str]]:
    """The only file of a zip archive, or else the file as it is and any names in it."""
    if not _start(file).startswith(ZIP):
        return file, []
    with _reading("a zip, .npz or .xlsx file"), zipfile.ZipFile(file) as archive:
        _require_room(sum(member.file_size for member in archive.infolist()))
        # macOS adds hidden files to an archive.
        names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|$)", name)]
        is_packing = len(names) == 1 and not names[0].endswith(".npy")
        return (io.BytesIO(archive.read(names[0])), []) if is_packing else (file, names)


def _decode(content: bytes, encoding: str | None) -> tuple[bytes, str]:
    """Text as UTF-8 with one kind of line end, and the encoding that it had."""
    # The library would log what is raised below.
    logging.getLogger("bs4.dammit").disabled = True
    decode = import_extra("bs4", "cli").UnicodeDammit
    found = decode(content, [encoding] if encoding else [], user_encodings=["utf-8", "cp1252"])
    text = found.markup if found.original_encoding == "utf-8" else found.unicode_markup.encode()
    if found.contains_replacement_characters or b"\0" in text[:START_BYTES]:
        raise ValueError("it is binary, in no known format. If it is text, pass --encoding")
    text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
    return text, found.original_encoding


def _from_arrow(form: str, names: list[str], arrays: list[Any]) -> Source:
    """Columns of numbers stay so, and those of any other type are text."""
    arrow, columns = import_extra("pyarrow", "cli"), []
    for array in arrays:
        if arrow.types.is_integer(array.type) or arrow.types.is_floating(array.type):
            columns.append(array.to_numpy(zero_copy_only=False))
            continue
        try:
            columns.append(array.cast("string").fill_null(""))
        except (arrow.ArrowInvalid, arrow.ArrowNotImplementedError):
            columns.append(arrow.array(map(spelt, array.to_pylist()), "string"))
    return Source(form, distinct_names(names), True, columns)


def _open_arff(text: bytes) -> Source:
    arrow, arff = import_extra("pyarrow", "cli"), import_extra("arff", "cli")
    with _reading("ARFF"):
        found = arff.loads(ARFF_DATE.sub(r"\1string", ARFF_KEYWORD.sub(r"\1 ", text.decode())))
    names, kinds = zip(*found["attributes"], strict=True)
    arrays = [arrow.array([row[place] for row in found["data"]]) for place in range(len(names))]
    source = _from_arrow("ARFF", list(names), arrays)
    nominal = [n for n, kind in zip(source.names, kinds, strict=True) if isinstance(kind, list)]
    return source._replace(nominal=nominal)


def _open_workbook(file: BinaryIO, dialect: Dialect, learnt: Encoding | None) -> Source:
    """A sheet may have titles, notes and blank rows, so it is read as its CSV would be."""
    with _reading("a workbook"):
        book = import_extra("python_calamine", "cli").load_workbook(file)
        if dialect.sheet not in (None, *book.sheet_names):
            raise ValueError(f"--sheet has to be one of {list_names(book.sheet_names)}")
        names = [dialect.sheet] if dialect.sheet else book.sheet_names
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    sheet = next((one for one in sheets if one.width > 1), sheets[0])
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        map(spelt, row) for row in sheet.to_python()
    )
    source = open_delimited(text.getvalue().encode(), dialect._replace(separator=","), learnt)
    return source._replace(format=f"sheet {sheet.name}" + ", no header" * (not source.named))


def _open_numpy(file: BinaryIO) -> Source:
    """A vector is a column, and X of more axes gives X1, X2 and so on. One named y comes last."""
    with _reading("NumPy arrays of numbers or of str"):
        found = np.load(file, allow_pickle=False)
        if isinstance(found, np.ndarray):
            found = {name: found[name] for name in found.dtype.names or ()} or {"": found}
        arrays = {name: found[name] for name in sorted(found, key=lambda n: n.lower() == "y")}
    lengths = {len(a) if a.ndim and a.size and a.dtype.kind != "c" else 0 for a in arrays.values()}
    if len(lengths) != 1 or 0 in lengths:
        shapes = list_names([f"{name} {array.shape}" for name, array in arrays.items()])
        raise ValueError(f"its arrays must each have a real row for every example: {shapes}")
    names, columns, matrix = [], list[Any](), None
    for name, array in arrays.items():
        block, numeric = array.reshape(len(array), -1), array.dtype.kind in "biuf"
        own = distinct_names([""] * block.shape[1]) if block.shape[1] > 1 else [""]
        names += (own := [name + number for number in own])
        columns += [*(block.T if numeric else map(_to_text, block.T))]
        matrix = (own, block) if numeric and (matrix is None or len(own) > 1) else matrix
    return Source("NumPy arrays", distinct_names(names), "" not in arrays, columns, matrix=matrix)


def _to_text(array: np.ndarray) -> Any:
    return import_extra("pyarrow", "cli").array(array.astype(str))


def open_file(raw: BinaryIO, dialect: Dialect, learnt: Encoding | None) -> Source | bytes:
    """A table in the format that the content shows, or text in LIBSVM format."""
    # A zipped workbook or .npz is a zip inside a zip.
    file, members = _unzip(_unzip(_unpack(raw))[0])
    start = _start(file)
    if not start:
        raise ValueError("it is empty")
    if MANIFEST in members:
        raise ValueError("it is a model, where data is expected")
    if start.startswith(NPY) or {Path(name).suffix for name in members} == {".npy"}:
        return _open_numpy(file)
    if members and WORKBOOK_PARTS.isdisjoint(members):
        raise ValueError(f"it is a zip of several files: unpack one of {list_names(members)}")
    if start.startswith((ZIP, XLS)):
        return _open_workbook(file, dialect, learnt)
    for pattern, (form, module, function) in ARROW_FORMATS.items():
        if re.match(pattern, start):
            with _reading(form):
                reader = import_extra(module, "cli")
                if form == "Parquet":
                    shape = reader.read_metadata(file)
                    _require_room(8 * shape.num_rows * shape.num_columns)
                table = getattr(reader, function)(file)
            return _from_arrow(form, table.column_names, table.columns)
    text, encoding = _decode(file.read(), dialect.encoding)
    if dialect.separator is None and is_libsvm(text, learnt):
        return text
    source = _open_arff(text) if ARFF.match(text) else open_delimited(text, dialect, learnt)
    return source._replace(format=source.format + f", {encoding}" * (encoding != "utf-8"))
