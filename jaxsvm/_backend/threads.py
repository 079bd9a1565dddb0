"""Run independent tasks: in a loop under a trace, and on every core of a CPU.

XLA gives a chain of small steps one core, so on a CPU threads of our own nearly multiply the speed.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxsvm._backend.arrays import as_array, is_staged, is_traced, stack_trees
from jaxsvm._backend.choice import compiled_backend
from jaxsvm._backend.devices import cores
from jaxsvm._backend.memory import batch_bytes

T = TypeVar("T")

# The tasks that run at once may take the memory of this many batches together.
WORKING_BATCHES = 2


def count_workers(*inputs: Any, bytes_each: int = 1) -> int:
    """How many tasks on these inputs should run at once."""
    if is_traced(inputs) or compiled_backend().wide:
        return 1
    return max(min(cores(), WORKING_BATCHES * batch_bytes() // bytes_each), 1)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  JAX factors with SciPy's OpenBLAS, which has to be loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


# The limit holds for the whole process, and only the thread that set it can lift it. So one call
# at a time owns it, and the others leave it alone.
_blas_owner = threading.Lock()


@contextlib.contextmanager
def limit_blas(workers: int) -> Iterator[None]:
    """Leave half of the cores to the caller's work, which BLAS's idle threads would slow."""
    with contextlib.ExitStack() as stack:
        if _blas_owner.acquire(blocking=False):
            stack.callback(_blas_owner.release)
            allowed = min((blas.num_threads for blas in _blas().lib_controllers), default=1)
            stack.enter_context(
                _blas().limit(limits=max(min(cores() // max(workers, 2), allowed), 1))
            )
        yield


def spread(
    run: Callable[[Any], T],
    count: int,
    workers: int,
    *,
    traced: bool,
    watch: Callable[[T], T] = lambda result: result,
    fetch: Callable[[Any], Any] = as_array,
) -> T:
    """Stack `run(0)` to `run(count - 1)`.

    Each result passes through `watch`, in this thread, and each of its arrays through `fetch`.
    """
    if traced and count > 1:
        # Outside `jit`, as under a plain `grad` or `vmap`, a loop would compile at every call.
        if is_staged():
            return lax.map(run, jnp.arange(count))
        return stack_trees([*map(run, range(count))])
    if count == 1:
        return jax.tree.map(lambda leaf: fetch(leaf)[None], watch(run(0)))
    if workers == 1:
        return stack_trees([jax.tree.map(fetch, watch(run(index))) for index in range(count)])
    # These settings belong to the calling thread.
    x64, device = jax.enable_x64.value, jax.default_device.value

    def finish(index: int) -> T:
        with jax.enable_x64(x64), jax.default_device(device):
            return jax.tree.map(fetch, run(index))

    # One thread more evens out a few tasks that do not divide among the cores.
    uneven = count < 4 * workers and count % workers > 0
    pool = ThreadPoolExecutor(workers + uneven)
    try:
        return stack_trees(list(map(watch, pool.map(finish, range(count)))))
    finally:
        # After Ctrl-C the tasks that have started run out unwatched.
        pool.shutdown(wait=False, cancel_futures=True)
