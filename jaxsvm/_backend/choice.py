"""Which backend is in use. Numerical code reaches it through `xp` and `ops`."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

import jax

from jaxsvm._backend.devices import default_device
from jaxsvm._backend.host import NUMPY
from jaxsvm._backend.xla import ACCELERATOR, CPU, Backend

P = ParamSpec("P")
T = TypeVar("T")

BACKENDS = {backend.name: backend for backend in (NUMPY, CPU, ACCELERATOR)}


def forced_backend() -> Backend | None:
    """The backend that JAXSVM_BACKEND names, if it is set."""
    name = os.environ.get("JAXSVM_BACKEND")
    if name and name not in BACKENDS:
        raise ValueError(f"JAXSVM_BACKEND must be one of {', '.join(BACKENDS)}, not {name!r}")
    return BACKENDS[name] if name else None


def compiled_backend() -> Backend:
    """The backend for whatever is traced or compiled."""
    forced = forced_backend()
    if forced and forced.compiled:
        return forced
    return CPU if default_device().platform == "cpu" else ACCELERATOR


class _Running(threading.local):
    backend: Backend | None = None


_running = _Running()


def current_backend() -> Backend:
    """The backend of the program that this thread is in, or else the compiled one."""
    return _running.backend or compiled_backend()


@contextlib.contextmanager
def using(backend: Backend) -> Iterator[None]:
    """Make a backend the current one, in this thread."""
    outer, _running.backend = _running.backend, backend
    try:
        yield
    finally:
        _running.backend = outer


class _Operations:
    def __getattribute__(self, name: str) -> Any:
        return getattr(_running.backend or compiled_backend(), name)


class _Namespace:
    def __getattribute__(self, name: str) -> Any:
        return getattr((_running.backend or CPU).xp, name)


# The current backend, and its array namespace.
ops = cast(Backend, _Operations())
xp: Any = _Namespace()


def follows_arrays(function: Callable[P, T]) -> Callable[P, T]:
    """Run a function on the device that holds its first JAX array, whatever the default is."""

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        forced_backend()
        for value in (*arguments, *keywords.values()):
            if isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer):
                device, *others = value.devices()
                if not others and device != default_device():
                    with jax.default_device(device):
                        return function(*arguments, **keywords)
                break
        return function(*arguments, **keywords)

    return call
