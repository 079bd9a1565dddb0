"""Replace a file whole or not at all, and leave nothing temporary behind."""

import contextlib
import errno
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

STOP_SIGNALS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_temporary_paths: set[Path] = set()


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with contextlib.suppress(OSError):
        path.unlink()


def _clean_up_and_stop(number: int, _: object) -> None:
    for path in list(_temporary_paths):
        _remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    # The first process of a container survives that.
    os._exit(128 + number)


@contextlib.contextmanager
def temporary_in(folder: Path) -> Iterator[Path]:
    """A new name for a file or a folder, which is removed even if a signal ends the process."""
    path = folder / f".jaxsvm-{secrets.token_hex(8)}"
    with contextlib.ExitStack() as stack:
        # Only the main thread may handle signals, and a program's own handlers are left alone.
        for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, _clean_up_and_stop))
        _temporary_paths.add(path)
        stack.callback(_temporary_paths.remove, path)
        stack.callback(_remove, path)
        yield path


@contextlib.contextmanager
def writing_to(name: object) -> Iterator[None]:
    """Name what a block writes in the system's errors, as that of a full disk names nothing."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(name)) from None


def require_writable(path: Path) -> None:
    """Raise the error that writing would, so that it can come before a long computation."""
    folder, fault = Path(os.path.realpath(path)).parent, 0
    changed = [folder, path] if path.is_file() else [path] if path.exists() else [folder]
    if path.is_dir():
        fault = errno.EISDIR
    elif not (path.exists() or folder.is_dir()):
        fault = errno.ENOENT
    elif not all(os.access(one, os.W_OK) for one in changed):
        fault = errno.EACCES
    if fault:
        raise OSError(fault, os.strerror(fault), str(path))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place and the permissions of `path` if the block succeeds."""
    require_writable(path)
    if path.exists() and not path.is_file():
        # A pipe or a device has no content to protect, and must stay what it is.
        with writing_to(path), path.open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    with writing_to(path), temporary_in(target.parent) as draft:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
