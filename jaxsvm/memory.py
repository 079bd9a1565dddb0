"""How much memory there is, so that work is cut to fit, and refused if it cannot."""

import math
import os

import jax

# What a batch of lanes, and a stored kernel matrix, may take on a CPU, whose memory is shared.
CPU_BATCH_BYTES, CPU_STORED_BYTES = 2**31, 2**30


def _device_bytes() -> tuple[int, int] | None:
    """An accelerator's memory, and how much of it is in use."""
    stats = jax.local_devices()[0].memory_stats() or {}
    return (stats["bytes_limit"], stats.get("bytes_in_use", 0)) if "bytes_limit" in stats else None


def total_bytes() -> float:
    """The memory of the default device."""
    if found := _device_bytes():
        return found[0]
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def batch_bytes() -> int:
    """What a batch of lanes may take: a power of two, so that it seldom changes the program."""
    found = _device_bytes()
    return CPU_BATCH_BYTES if found is None else 1 << max(found[0] - found[1], 4).bit_length() - 2


def stored_bytes() -> int:
    """What a stored kernel matrix may take."""
    found = _device_bytes()
    return CPU_STORED_BYTES if found is None else found[0] // 8


def require_room(what: str, needed: float, remedy: str) -> None:
    """Refuse work that could not fit even if nothing else were running."""
    if needed > (total := total_bytes()):
        raise MemoryError(
            f"{what} needs {needed / 1e9:,.1f} GB, and there are {total / 1e9:,.1f} GB: {remedy}"
        )
