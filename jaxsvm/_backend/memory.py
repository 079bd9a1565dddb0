"""How much memory there is, so that work is cut to fit, and refused if it cannot."""

from jax.export import is_symbolic_dim

from jaxsvm._backend import devices

# What a batch of lanes, and a stored kernel matrix, may take on a CPU, whose memory is shared.
CPU_BATCH_BYTES, CPU_STORED_BYTES = 2**31, 2**30
# In a small container they get at most this share of its memory.
CPU_SHARE = 1 / 8


def _device_bytes() -> tuple[int, int] | None:
    """An accelerator's memory, and how much of it is in use."""
    stats = devices.default_device().memory_stats() or {}
    return (stats["bytes_limit"], stats.get("bytes_in_use", 0)) if "bytes_limit" in stats else None


def batch_bytes() -> int:
    """What a batch of lanes may take. On a device, a power of two, which seldom changes."""
    if found := _device_bytes():
        return 1 << max(found[0] - found[1], 4).bit_length() - 2
    return int(min(CPU_BATCH_BYTES, CPU_SHARE * devices.host_bytes()))


def stored_bytes() -> int:
    """What a stored kernel matrix may take."""
    if found := _device_bytes():
        return found[0] // 8
    return int(min(CPU_STORED_BYTES, CPU_SHARE * devices.host_bytes()))


def require_room(what: str, needed: float, remedy: str, *, on_device: bool = False) -> None:
    """Refuse work that could not fit in main memory, or `on_device`, with nothing else running."""
    if is_symbolic_dim(needed):  # type: ignore[arg-type]
        # An exported program learns its sizes only when it runs, and perhaps on another machine.
        return
    found = _device_bytes() if on_device else None
    if needed > (total := found[0] if found else devices.host_bytes()):
        raise MemoryError(
            f"{what} needs {needed / 1e9:,.1f} GB, and there are {total / 1e9:,.1f} GB: {remedy}"
        )
