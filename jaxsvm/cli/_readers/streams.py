"""A user's path as bytes or as lines, with limits that keep a huge file from filling memory."""

import contextlib
import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from jaxsvm._backend.memory import require_room

MOST_LINE_CHARACTERS = 2**26
# The start of a gzip file, from which the size of the whole is estimated.
PROBE_BYTES = 2**16
# DuckDB takes these in a name for a pattern, and cannot take a name that is not UTF-8.
AWKWARD_NAME = re.compile(r"[*?\[\ud800-\udfff]")


def is_gzip(path: Path) -> bool:
    """Whether the name says that the file is compressed."""
    return path.suffix.lower() == ".gz"


def open_bytes(path: Path) -> Any:
    """The file's content, decompressed."""
    return gzip.open(path) if is_gzip(path) else path.open("rb")


def read_lines(path: Path) -> Iterator[str]:
    """The lines of UTF-8 text, whichever way they end."""
    opener: Any = gzip.open if is_gzip(path) else open
    with opener(path, "rt", encoding="utf-8-sig") as file:
        for line in iter(partial(file.readline, MOST_LINE_CHARACTERS), ""):
            if len(line) == MOST_LINE_CHARACTERS:
                raise ValueError(f"a line passes the limit of {MOST_LINE_CHARACTERS:,} characters")
            yield line


def require_room_for(size: float) -> None:
    """Refuse content of more bytes than there is memory."""
    require_room("its content", size, "take a sample of the rows, or use jaxsvm.fit_batches")


def require_readable_size(path: Path) -> None:
    """`require_room_for` the file, as large as its start suggests if it is compressed."""
    size: float = path.stat().st_size
    if is_gzip(path) and size > PROBE_BYTES:
        with path.open("rb") as file:
            size *= len(zlib.decompressobj(wbits=31).decompress(file.read(PROBE_BYTES)))
        size /= PROBE_BYTES
    require_room_for(size)


@contextlib.contextmanager
def scratch_file(name: str) -> Iterator[Path]:
    """A path in a private folder that is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="jaxsvm-") as folder:
        yield Path(folder, name)


def _copy(original: Any, copy: Path) -> Path:
    with original, copy.open("wb") as file:
        shutil.copyfileobj(original, file)
    return copy


@contextlib.contextmanager
def ordinary_file(path: Path) -> Iterator[Path]:
    """The path in full, or a copy if it is a pipe, which reads only once, or is oddly named."""
    if path.is_file() and not AWKWARD_NAME.search(str(path.absolute())):
        yield path.absolute()
        return
    with scratch_file("data.gz" if is_gzip(path) else "data") as copy:
        yield _copy(path.open("rb"), copy)


@contextlib.contextmanager
def decompressed(path: Path) -> Iterator[Path]:
    """The path, or a plain copy of a gzip file. DuckDB would use one core, and no checksum."""
    if not is_gzip(path):
        yield path
        return
    with scratch_file("data") as copy:
        yield _copy(open_bytes(path), copy)
