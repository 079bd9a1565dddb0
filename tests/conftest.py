import os
import re
from pathlib import Path

import jax
import pytest

from jaxsvm._backend import compiling
from jaxsvm._data.dataset import as_dense_matrix
from jaxsvm.cli._readers import read_file
from tests.thorough import EVERYTHING, EXHAUSTIVE, THOROUGH, thorough


def pytest_configure():
    # Compiling is most of the quick tests' time. This reaches the workers of `-n`, which import
    # JAX later. The thorough sweep covers optimised code.
    if not THOROUGH:
        os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("thorough") and not THOROUGH:
        pytest.skip("slow: set JAXSVM_THOROUGH=1")
    if not EVERYTHING and any(re.search(pattern, item.nodeid) for pattern in EXHAUSTIVE):
        pytest.skip("slow: set JAXSVM_THOROUGH=all")


@pytest.fixture(
    params=[
        "numpy",
        pytest.param("cpu", marks=thorough),
        pytest.param("accelerator", marks=thorough),
    ]
)
def backend(request, monkeypatch):
    """Each backend in turn."""
    monkeypatch.setenv("JAXSVM_BACKEND", request.param)
    return request.param


@pytest.fixture(autouse=True)
def _forget_earlier_calls():
    # Otherwise a test's backend would depend on the tests before it.
    compiling._lost_seconds.clear()


@pytest.fixture(scope="session")
def data_folder():
    """The public data sets, which are no part of the project."""
    folder = os.environ.get("JAXSVM_DATA")
    if not folder:
        pytest.skip("JAXSVM_DATA does not name a folder of public data")
    return Path(folder)


@pytest.fixture(scope="session")
def public(data_folder):
    def read(name, **options):
        X, y = read_file(data_folder / name, **options)[:2]
        return as_dense_matrix(X), y

    return read


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compiled(monkeypatch):
    """Compile even small jobs, unless a compiled backend is forced already."""
    if os.environ.get("JAXSVM_BACKEND") != "accelerator":
        monkeypatch.setenv("JAXSVM_BACKEND", "cpu")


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


@pytest.fixture(autouse=True, scope="session")
def _share_compiled_programs(tmp_path_factory):
    # Compiling is most of the suite's time, and many modules need the same programs.
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    jax.config.update("jax_compilation_cache_dir", str(folder / "programs"))


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    # Each program maps hundreds of memory regions, of which a process may have only so many.
    yield
    jax.clear_caches()
