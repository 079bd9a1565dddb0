"""Timers, and child processes that start cold and can be stopped."""

import contextlib
import ctypes
import importlib
import multiprocessing
import os
import platform
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

# Quick calls are repeated for about this long, and the best time counts.
REPEAT_SECONDS, MOST_REPEATS = 0.3, 200
# Below this share of non-zeros, solvers that can are given a sparse matrix.
SPARSE_DENSITY = 0.3


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    """One call's seconds, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def cold_time(function: Callable[[], Any]) -> tuple[float, Any]:
    """`timed` on the backend that a user's first call gets. A second call then warms it up."""
    with mock.patch.dict(os.environ, JAXSVM_BACKEND=""):
        first = timed(function)
    function()
    return first


def best_time(function: Callable[[], Any]) -> tuple[float, Any]:
    """The least seconds over as many calls as fit in REPEAT_SECONDS, and the last result."""
    times: list[float] = []
    while sum(times) < REPEAT_SECONDS and len(times) < MOST_REPEATS:
        seconds, result = timed(function)
        times.append(seconds)
    return min(times), result


def resident_bytes() -> int:
    """The memory that this process holds now."""
    import psutil

    return int(psutil.Process().memory_info().rss)


def release_freed_memory() -> None:
    """Hand freed memory back to the system, so that reusing it cannot hide a call's needs."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def peak_bytes(function: Callable[[], Any]) -> tuple[int, Any]:
    """The most memory that this process holds during a call, sampled every millisecond."""
    from concurrent.futures import ThreadPoolExecutor

    peak = resident_bytes()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(function)
        while not call.done():
            peak = max(peak, resident_bytes())
            time.sleep(0.001)
    return peak, call.result()


def _serve(connection: Any, target: str, arguments: tuple[Any, ...]) -> None:
    os.setsid()
    module, _, name = target.rpartition(".")
    try:
        for message in getattr(importlib.import_module(module), name)(*arguments):
            connection.send(message)
    except Exception as error:
        connection.send(error)
        raise
    connection.send(None)


class TimeLimit(float):
    """Yielded by a child: stop it unless its next message comes within this many seconds."""


def in_child(target: str, *arguments: Any) -> Iterator[Any]:
    """Run a generator in a new process, and pass on what it yields until it overruns a limit."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(sender, target, arguments))
    child.start()
    sender.close()
    try:
        limit = None
        while receiver.poll(limit) and (message := receiver.recv()) is not None:
            if isinstance(message, Exception):
                raise message
            limit = message if isinstance(message, TimeLimit) else None
            yield message
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid or 0, signal.SIGKILL)
        child.join()
