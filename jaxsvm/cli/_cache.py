"""Keep compiled programs in the user's cache folder, so that a second run compiles nothing."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jaxsvm._inputs.extras import import_extra

# A fit's program takes about a third of a megabyte. JAX drops the least recently used.
MOST_BYTES = 2**29


def _make_folder() -> Path | None:
    """The folder, unless it cannot be written, which only costs time."""
    # JAX needs it to bound the cache's size.
    import_extra("filelock", "cli")
    folder = Path(import_extra("platformdirs", "cli").user_cache_dir("jaxsvm"), "programs")
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


@contextlib.contextmanager
def keeping_programs() -> Iterator[None]:
    """Turn on JAX's compilation cache, unless the user has set it up or turned it off."""
    config: Any = jax.config
    wanted = config.jax_enable_compilation_cache and config.jax_compilation_cache_dir is None
    folder = _make_folder() if wanted else None
    if folder is None:
        yield
        return
    config.update("jax_compilation_cache_dir", str(folder))
    config.update("jax_compilation_cache_max_size", MOST_BYTES)
    # The metrics' small programs add up to as much time as the solver's.
    config.update("jax_persistent_cache_min_compile_time_secs", 0)
    show, faults = warnings.showwarning, []

    def sort_out(message: Any, *rest: Any) -> None:
        if "persistent compilation cache" in str(message):
            faults.append(message)
        else:
            show(message, *rest)

    warnings.showwarning = sort_out  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.showwarning = show
        # A run that was killed can leave half an entry, which JAX would never replace.
        for entry in folder.glob("*-*") if faults else ():
            with contextlib.suppress(OSError):
                entry.unlink()
