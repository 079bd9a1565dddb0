"""Replace a file whole, or not at all."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def require_writable(path: Path) -> None:
    """Raise the error that writing would, so that it can come before a long computation."""
    folder, fault = Path(os.path.realpath(path)).parent, 0
    if path.is_dir():
        fault = errno.EISDIR
    elif not (path.exists() or folder.is_dir()):
        fault = errno.ENOENT
    elif not os.access(path if path.exists() else folder, os.W_OK):
        fault = errno.EACCES
    if fault:
        raise OSError(fault, os.strerror(fault), str(path))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place and the permissions of `path` if the block succeeds."""
    require_writable(path)
    if path.exists() and not path.is_file():
        # A pipe or a device has no content to protect, and must stay what it is.
        with path.open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".jaxsvm-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
