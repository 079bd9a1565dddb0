import os
from pathlib import Path

import jax
import pytest

from jaxsvm.cli.readers import read_file


@pytest.fixture(scope="session")
def data_folder():
    """The public data sets, which are no part of the project."""
    folder = os.environ.get("JAXSVM_DATA")
    if not folder:
        pytest.skip("JAXSVM_DATA does not name a folder of public data")
    return Path(folder)


@pytest.fixture(scope="session")
def public(data_folder):
    return lambda name, **options: read_file(data_folder / name, **options)[:2]


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles a program."""
    events = []

    def record(event, duration, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    # Each program maps hundreds of memory regions, of which a process may have only so many.
    yield
    jax.clear_caches()
