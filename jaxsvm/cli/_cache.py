"""Keep compiled programs in the user's cache folder, so that a second run compiles nothing."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxsvm._inputs.extras import import_extra

# JAX's own limit would scan the folder at every write, so these are applied once for each run.
# A fit's program takes about a third of a megabyte.
MOST_BYTES, MOST_ENTRIES = 2**29, 2000


def _prune(folder: Path, finished: Path) -> None:
    """Keep the most recently used entries, of those that are older than the last `finished` run.

    A run that was killed can leave half an entry, which JAX would never replace.
    """
    whole_until = finished.stat().st_mtime_ns if finished.exists() else 0
    entries = [(entry.stat(), entry.path) for entry in os.scandir(folder)]
    entries.sort(key=lambda entry: max(entry[0].st_atime, entry[0].st_mtime), reverse=True)
    size = 0
    for count, (facts, path) in enumerate(entries, 1):
        size += facts.st_size
        if facts.st_mtime_ns > whole_until or size > MOST_BYTES or count > MOST_ENTRIES:
            Path(path).unlink(missing_ok=True)


@contextlib.contextmanager
def keeping_programs() -> Iterator[None]:
    """Turn on JAX's compilation cache, unless the user has set it up or turned it off."""
    config: Any = jax.config
    if not config.jax_enable_compilation_cache or config.jax_compilation_cache_dir is not None:
        yield
        return
    home = Path(import_extra("platformdirs", "cli").user_cache_dir("jaxsvm"))
    folder, finished = home / "programs", home / "finished"
    # A folder that cannot be written only costs time.
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _prune(folder, finished)
    if os.access(folder, os.W_OK):
        config.update("jax_compilation_cache_dir", str(folder))
        # The metrics' small programs add up to as much time as the solver's.
        config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            # A full disk also cuts entries short, and then this write fails too.
            (draft := finished.with_suffix(".new")).write_text("The older programs are whole.\n")
            draft.replace(finished)
