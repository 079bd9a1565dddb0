"""Run a function on a backend, and compile it only when that will repay itself."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

import jax
import numpy as np

from jaxsvm._backend.arrays import is_staged, is_traced, on_host, to_host
from jaxsvm._backend.choice import compiled_backend, forced_backend, using
from jaxsvm._backend.devices import default_device
from jaxsvm._backend.host import NUMPY
from jaxsvm._backend.xla import CPU, Backend

T = TypeVar("T")

# Hoisting copies every nested loop once for each level around it, and gains nothing on a CPU.
CPU_OPTIONS = {"xla_disable_hlo_passes": "while-loop-invariant-code-motion"}
# A solver has over a hundred products. cuBLAS spares generating and timing kernels for each.
GPU_OPTIONS = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}
# Beside an accelerator, NumPy keeps calls on this few numbers, where compiling would save this
# little. Launching their steps would take as long as NumPy's whole call.
FEW_CELLS, LITTLE_SAVING = 2**17, 0.2
# From this many numbers on, an accelerator sorts and gathers sooner than its host.
MANY_CELLS = 2**18
# A program is compiled once NumPy has lost this share of the time that compiling takes.
PATIENCE = 0.5
MOST_REMEMBERED_PROGRAMS = 10_000
# A program without a solver: what it saves on each number that it reads, and takes to compile.
SAVING_PER_CELL, SMALL_COMPILATION = 1e-9, 0.3

# For each program, the seconds that compiling it would have saved so far. They are counted from
# the sizes of the calls, and never read off a clock, so that a script gives the same bits each run.
_lost_seconds: defaultdict[Any, float] = defaultdict(float)


def may_use_numpy(arrays: Any) -> bool:
    """Whether a call on these arrays can be left uncompiled."""
    forced = forced_backend()
    return not is_traced(arrays) and (forced is NUMPY if forced else compiled_backend() is CPU)


def _is_small_on_host(arrays: Any, saving: float) -> bool:
    """Whether a plain call, whose first array is its data, is not worth sending to a device."""
    leaves = jax.tree.leaves(arrays)
    if forced_backend() or not leaves or is_traced(leaves) or not on_host(leaves[0]):
        return False
    return saving <= LITTLE_SAVING and sum(map(np.size, leaves)) <= FEW_CELLS


def choose_backend(
    arrays: Any, program: Any, saving: float, compiling: float, *, portable: bool = True
) -> Backend:
    """The backend for one call of a program.

    Args:
        arrays: A pytree of its arguments.
        program: What tells it apart from other compiled programs, such as its padded shapes.
        saving: About how many seconds sooner this call would end if it were compiled already.
        compiling: About how many seconds it takes to compile.
        portable: False if this call needs something that only JAX has.
    """
    if not (portable and may_use_numpy(arrays)):
        return NUMPY if portable and _is_small_on_host(arrays, saving) else compiled_backend()
    if forced_backend():
        return NUMPY
    if len(_lost_seconds) >= MOST_REMEMBERED_PROGRAMS:
        _lost_seconds.clear()
    lost = _lost_seconds[program]
    _lost_seconds[program] += saving
    # A first call is no sign of a second, so it has to repay all of the wait by itself.
    return CPU if saving > compiling or lost > PATIENCE * compiling else NUMPY


@cache
def _jitted(
    function: Callable[..., T], static: tuple[str, ...], backend: Backend, platform: str | None
) -> Callable[..., T]:
    @wraps(function)
    def traced(*arguments: Any, **keywords: Any) -> T:
        with using(backend):
            return function(*arguments, **keywords)

    options: Any = CPU_OPTIONS if backend is CPU else GPU_OPTIONS if platform == "gpu" else None
    return jax.jit(traced, static_argnames=static, compiler_options=options if platform else None)


def run(backend: Backend, function: Callable[..., T], *arrays: Any, **static: Any) -> T:
    """Call a function that is written with `xp` and `ops`. Its keywords are static."""
    if backend.compiled:
        # Only an outermost `jit` may have options.
        platform = None if is_traced(arrays) or is_staged() else default_device().platform
        return _jitted(function, tuple(static), backend, platform)(*arrays, **static)
    with using(backend), np.errstate(all="ignore"):
        return function(*jax.tree.map(to_host, arrays), **static)


def run_small(
    function: Callable[..., T], *arrays: Any, cells: float, portable: bool = True, **static: Any
) -> T:
    """`run` a few passes over this many `cells` in all, on the backend that suits them."""
    shapes = tuple(map(np.shape, jax.tree.leaves(arrays)))
    program, saving = (function, shapes, *static.values()), SAVING_PER_CELL * cells
    backend = choose_backend(arrays, program, saving, SMALL_COMPILATION, portable=portable)
    return run(backend, function, *arrays, **static)


def is_for_device(array: Any) -> bool:
    """Whether an accelerator should sort or gather an array. It would round a wider one."""
    return array.size >= MANY_CELLS and array.dtype.itemsize <= 4 and compiled_backend().wide


def run_where_quicker(function: Callable[..., T], *arrays: Any, **static: Any) -> T:
    """Call a function that takes NumPy's arrays or JAX's, on an accelerator if that repays."""
    if is_traced(arrays) or not is_for_device(arrays[0]) or is_staged():
        return function(*arrays, **static)
    return run(compiled_backend(), function, *arrays, **static)
