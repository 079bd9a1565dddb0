"""A user's path as bytes or as lines, with limits that keep a huge file from filling memory."""

import contextlib
import errno
import gzip
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from jaxsvm._backend.memory import require_room
from jaxsvm._models.storage.atomic import temporary_in

MOST_LINE_CHARACTERS, BLOCK_BYTES = 2**26, 2**20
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
def scratch_copy(blocks: Iterable[bytes], name: str = "data") -> Iterator[Path]:
    """A file of these bytes, in a private folder that is removed afterwards."""
    with temporary_in(Path(tempfile.gettempdir())) as folder:
        try:
            folder.mkdir(mode=0o700)
            with (folder / name).open("wb") as file:
                file.writelines(blocks)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            cause = f"its temporary copy does not fit in {folder.parent} ({error.strerror})"
            raise ValueError(f"{cause}: set TMPDIR to another folder") from None
        yield folder / name


def _blocks(file: Any) -> Iterator[bytes]:
    with file:
        # `read` would wait on a pipe for a whole block, and put off any signal until then.
        yield from iter(partial(file.read1, BLOCK_BYTES), b"")


def ordinary_file(path: Path) -> contextlib.AbstractContextManager[Path]:
    """The path in full, or a copy if it is a pipe, which reads only once, or is oddly named."""
    if path.is_file() and not AWKWARD_NAME.search(str(path.absolute())):
        return contextlib.nullcontext(path.absolute())
    return scratch_copy(_blocks(path.open("rb")), "data.gz" if is_gzip(path) else "data")


def decompressed(path: Path) -> contextlib.AbstractContextManager[Path]:
    """The path, or a plain copy of a gzip file. DuckDB would use one core, and no checksum."""
    return scratch_copy(_blocks(gzip.open(path))) if is_gzip(path) else contextlib.nullcontext(path)
