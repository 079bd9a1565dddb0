"""Compile for a GPU on a machine that has none. This is XLA's real compiler, but nothing runs."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple
from unittest import mock

import jax
from jax.experimental import topologies


class Card(NamedTuple):
    """What the compiler has to know of a GPU. Sizes are in bytes."""

    generation: tuple[int, int]
    multiprocessors: int
    memory: int
    shared_memory: int


CARDS = {
    "T4": Card((7, 5), 40, 15 * 2**30, 64 * 2**10),
    "H100": Card((9, 0), 132, 79 * 2**30, 227 * 2**10),
}
# JAX takes this much of a card unless it is told otherwise.
JAX_SHARE = 0.75


def _description(name: str) -> str:
    """The card as a GpuTargetConfigProto in text form."""
    card = CARDS[name]
    fields = {
        "cuda_compute_capability": "{{ major: {} minor: {} }}".format(*card.generation),
        "core_count": card.multiprocessors,
        "device_memory_size": card.memory,
        "shared_memory_per_block": 48 * 2**10,
        **dict.fromkeys(
            ["shared_memory_per_block_optin", "shared_memory_per_core"], card.shared_memory
        ),
        **dict.fromkeys(["threads_per_block_limit", "threads_per_core_limit"], 1024),
        **dict.fromkeys(["registers_per_block_limit", "registers_per_core_limit"], 2**16),
        **dict.fromkeys(["block_dim_limit_y", "block_dim_limit_z"], 2**16 - 1),
        "block_dim_limit_x": 2**31 - 1,
        "threads_per_warp": 32,
        # These only guide the compiler's estimates of speed.
        "fpus_per_core": 128,
        "clock_rate_ghz": 1.5,
        "memory_bandwidth": 10**12,
        "l2_cache_size": 2**22,
    }
    device = " ".join(f"{field}: {value}" for field, value in fields.items())
    return (
        f'gpu_device_info {{ {device} }} platform_name: "CUDA" device_description_str: "{name}" '
        "dnn_version_info { major: 9 } runtime_version { major: 13 }"
    )


@cache
def _device(name: str) -> Any:
    terms: Any = {"platform": "cuda", "topology": "1x1x1", "target_config": _description(name)}
    return topologies.get_topology_desc(**terms).devices[0]


@contextlib.contextmanager
def as_if_on(name: str) -> Iterator[None]:
    """Let the library see an idle card as its default device."""
    seen = mock.Mock(platform="gpu", compute_capability=_device(name).compute_capability)
    seen.memory_stats.return_value = {"bytes_limit": int(JAX_SHARE * CARDS[name].memory)}
    # A trace is cached by its shapes, and not by the device that it was made for.
    jax.clear_caches()
    with mock.patch.object(jax, "local_devices", return_value=[seen]):
        yield
    jax.clear_caches()


def compile_for(name: str, function: Callable[..., Any], *shapes: tuple[int, ...]) -> Any:
    """Compile a function of float32 arrays of these shapes, inside `as_if_on`."""
    placed = jax.sharding.SingleDeviceSharding(_device(name))
    arrays = (jax.ShapeDtypeStruct(shape, "float32", sharding=placed) for shape in shapes)
    lowered = jax.jit(function).trace(*arrays).lower(lowering_platforms=("cuda",))
    # Polishing the machine code takes most of the time, and changes no buffer.
    return lowered.compile(
        {"xla_backend_optimization_level": 0, "xla_gpu_disable_gpuasm_optimizations": True}
    )
