"""What the machine has: its devices, and the cores and memory that this process may use."""

import contextlib
import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jax

CONTROL_GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# NVIDIA's cards multiply bfloat16 from this generation on.
FIRST_BFLOAT16_CAPABILITY = 8.0


def default_device() -> Any:
    """The device on which JAX would now run a program whose arguments are on the host."""
    chosen = jax.default_device.value
    if chosen is None:
        return jax.local_devices()[0]
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str) else chosen


def has_bfloat16_units(device: Any) -> bool:
    """Whether a device is known to multiply bfloat16 in hardware."""
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        return float(device.compute_capability) >= FIRST_BFLOAT16_CAPABILITY
    return device.platform == "tpu"


def _container_limits(controller: str, *names: str) -> Iterator[list[float]]:
    """The numbers in these files, for each control group around this process that has them."""
    with contextlib.suppress(OSError):
        for line in OWN_GROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                for group in (own, *own.parents):
                    # "max", or a file that is missing, sets no limit.
                    with contextlib.suppress(OSError, ValueError):
                        files = (CONTROL_GROUPS / controllers / group / name for name in names)
                        yield [float(word) for file in files for word in file.read_text().split()]


@cache
def _core_quota() -> float:
    quotas = [
        *_container_limits("", "cpu.max"),
        *_container_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min((math.ceil(time / period) for time, period in quotas if time > 0), default=math.inf)


def cores() -> int:
    """The cores that this process may use."""
    seen = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(seen or 1, _core_quota()))


@cache
def host_bytes() -> float:
    """The main memory that this process may use."""
    if not hasattr(os, "sysconf"):
        return math.inf
    limits = [
        *_container_limits("", "memory.max"),
        *_container_limits("memory", "memory.limit_in_bytes"),
    ]
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(limit for (limit,) in limits)])
