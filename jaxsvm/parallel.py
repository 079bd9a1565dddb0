"""Run independent pieces of work: in a loop under a trace, and on every core of a CPU.

XLA gives a chain of small steps one core, so on a CPU threads of our own nearly multiply the speed.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxsvm.arrays import as_array, is_traced, stack_trees
from jaxsvm.compiling import is_staged

T = TypeVar("T")

# The working memory that the pieces which run at once may take together.
WORKING_BYTES = 2**32


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_workers(*inputs: Any, bytes_each: int = 1) -> int:
    """How many pieces of work on these inputs should run at once."""
    if is_traced(inputs) or jax.default_backend() != "cpu":
        return 1
    return max(min(cores(), WORKING_BYTES // bytes_each), 1)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  JAX factors with SciPy's OpenBLAS, which has to be loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def limit_blas(workers: int) -> Iterator[None]:
    """Leave half of the cores to XLA, whose products OpenBLAS's idle threads would slow."""
    allowed = min((library["num_threads"] for library in _blas().info()), default=1)
    with _blas().limit(limits=max(min(cores() // max(workers, 2), allowed), 1)):
        yield


def pick(tree: T, index: Any) -> T:
    """Index the first axis of every leaf, with a number that may be traced."""
    return jax.tree.map(lambda leaf: (jnp.asarray(leaf) if is_traced(index) else leaf)[index], tree)


def spread(
    run: Callable[[Any], T],
    count: int,
    workers: int,
    *,
    traced: bool,
    watch: Callable[[T], T] = lambda result: result,
) -> T:
    """Stack `run(0)` to `run(count - 1)`. Each result passes through `watch`, in this thread."""
    if traced and count > 1:
        # Outside `jit`, as under a plain `grad` or `vmap`, a loop would compile at every call.
        if is_staged():
            return lax.map(run, jnp.arange(count))
        return stack_trees([*map(run, range(count))])
    if count == 1:
        return jax.tree.map(lambda leaf: as_array(leaf)[None], watch(run(0)))
    # These settings belong to the calling thread.
    x64, device = jax.enable_x64.value, jax.default_device.value

    def finish(index: int) -> T:
        with jax.enable_x64(x64), jax.default_device(device):
            return jax.tree.map(as_array, run(index))

    # One thread more evens out a few pieces that do not divide among the cores.
    uneven = workers > 1 and count < 4 * workers and count % workers > 0
    pool = ThreadPoolExecutor(workers + uneven)
    try:
        return stack_trees(list(map(watch, pool.map(finish, range(count)))))
    finally:
        # After Ctrl-C the pieces that have started run out unwatched.
        pool.shutdown(wait=False, cancel_futures=True)
