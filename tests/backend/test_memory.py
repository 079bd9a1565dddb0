import math
import os
import re
import subprocess
import sys
import tracemalloc
from unittest import mock

import jax
import numpy as np
import pytest
import scipy.sparse as sp

import jaxsvm
from jaxsvm._backend import devices, memory, threads
from jaxsvm._backend.choice import compiled_backend
from jaxsvm._data import dataset, row_space
from jaxsvm.sklearn import SVC
from tests.reference import assert_certified, noisy

X, y = noisy()
LABELS = np.arange(10**6) % 2


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: jaxsvm.fit(np.broadcast_to(1.0, (10**6, 10**4)), LABELS), "fit_batches"),
        (lambda: jaxsvm.fit(sp.eye_array(10**6), LABELS, solver="dual"), "keep it sparse"),
        (lambda: jaxsvm.fit(LABELS[:, None], LABELS, np.arange(1, 10**4)), "split the grid"),
        (lambda: jaxsvm.fourier_features(0, X, components=10**4)(X[LABELS]), "fewer components"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_before_it_allocates(monkeypatch, call, remedy):
    monkeypatch.setattr(devices, "host_bytes", lambda: 8e9)
    tracemalloc.start()
    with pytest.raises(MemoryError, match=rf"needs [\d,.]+ GB, and there are 8.0 GB: .*{remedy}"):
        call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e8


def test_batches_follow_an_accelerators_free_memory(monkeypatch):
    monkeypatch.setattr(memory, "_device_bytes", lambda: (80 * 2**30, 60 * 2**30))
    assert (memory.batch_bytes(), memory.stored_bytes()) == (8 * 2**30, 10 * 2**30)


@pytest.mark.parametrize(
    ("shape", "call"),
    [
        ((128, 100_000), jaxsvm.fit),
        ((128, 100_000), lambda X, y: jaxsvm.cross_validate(X, y, folds=2, scale="standard")),
        ((128, 100_000), SVC(kernel="linear").fit),
        ((60_000, 200), lambda X, y: jaxsvm.fit(X, y, 0.001, scale="minmax")),
    ],
)
def test_a_linear_fit_holds_under_two_copies_besides_the_users(monkeypatch, shape, call):
    monkeypatch.setenv("JAXSVM_BACKEND", "numpy")
    monkeypatch.setattr(dataset, "MOST_COPIED_CELLS", 0)
    monkeypatch.setattr(threads, "cores", lambda: 1)
    X, y = noisy(*shape)
    tracemalloc.start()
    call(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_wide_rows_are_certified_without_keeping_q(monkeypatch, backend):
    monkeypatch.setenv("JAXSVM_BACKEND", backend)
    monkeypatch.setattr(row_space, "MOST_KEPT_CELLS", 0)
    X, y = noisy(30, 9001)
    X[1], y[:2] = X[0], (0, 1)
    for sizes in (1, np.where(np.arange(9001) < 3, 1e5, 1)):
        raw = (X * sizes).astype(np.float32)
        for C, model in zip([1e-4, 1], jaxsvm.fit(raw, y, [1e-4, 1]), strict=True):
            assert_certified(model, raw, y, C)


def test_a_kernel_takes_very_many_features():
    X, y = noisy(20, 70_000)
    assert (jaxsvm.fit(X, y, 100, kernel="rbf").predict(X) == y).all()


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        (
            "0::/pod/job",
            {"pod/memory.max": "3000", "pod/job/memory.max": "max", "pod/job/cpu.max": "250 100"},
            (3000, 3),
        ),
        # A container may see its own group as the root.
        ("0::/hidden", {"memory.max": "5000", "cpu.max": "max 100"}, (5000, 64)),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": "7000",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100",
                "cpu,cpuacct/cpu.cfs_quota_us": "50",
                "cpu,cpuacct/cpu.cfs_period_us": "100",
            },
            (7000, 1),
        ),
    ],
)
def test_limits_are_those_of_the_container(monkeypatch, tmp_path, own, files, expected):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(devices, "CONTROL_GROUPS", tmp_path)
    monkeypatch.setattr(devices, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(memory, "_device_bytes", lambda: None)
    for name in ("host_bytes", "_core_quota"):
        monkeypatch.setattr(devices, name, getattr(devices, name).__wrapped__)
    assert (devices.host_bytes(), devices.cores()) == expected
    assert memory.batch_bytes() == expected[0] // 8


def test_the_layout_and_the_budget_follow_the_default_device(monkeypatch):
    monkeypatch.delenv("JAXSVM_BACKEND", raising=False)
    cpu, gpu = jax.devices("cpu")[0], mock.Mock(platform="gpu")
    gpu.memory_stats.return_value = {"bytes_limit": 80 * 2**30}
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [cpu if backend else gpu])
    assert (compiled_backend().name, memory.stored_bytes()) == ("accelerator", 10 * 2**30)
    for device in (cpu, "cpu"):
        with jax.default_device(device):
            assert compiled_backend().name == "cpu"
            assert memory.stored_bytes() <= memory.CPU_STORED_BYTES


def test_results_follow_the_arrays_and_the_default_device():
    script = """
import jax, numpy as np, jaxsvm
second = jax.devices()[1]
X = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
y = X[:, 0] > 0
def check(X):
    model = jaxsvm.fit(X, y, kernel="rbf")
    results = dict(
        model=model, predictions=model.predict(X), cv=jaxsvm.cross_validate(X, y).scores,
        batches=jaxsvm.fit_batches([(X, y)]), mapped=jaxsvm.nystroem(0, X)(X),
        auc=jaxsvm.metrics.roc_auc(y, X[:, 0]), folds=jaxsvm.holdout(0, X[:, 0] > 0),
    )
    for name, result in results.items():
        assert all(leaf.devices() == {second} for leaf in jax.tree.leaves(result)), name
check(jax.device_put(X, second))
with jax.default_device(second):
    check(X)
"""
    forced = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu", "JAXSVM_BACKEND": ""}
    subprocess.run([sys.executable, "-c", script], env=os.environ | forced, check=True)


def splits_and_maps(X, y):
    splits = [
        (jaxsvm.kfold(None, y, groups=groups, stratify=s), jaxsvm.holdout(None, y, stratify=s))
        for s, groups in [(True, None), (False, None), (False, y)]
    ]
    return splits, jaxsvm.nystroem(None, X, components=8)(X)


def validations(X, y):
    regression = jaxsvm.cross_validate(X, y, loss="epsilon_insensitive")
    return regression, jaxsvm.cross_validate(X, y, probability=True)


@pytest.mark.parametrize(
    "work", [splits_and_maps, lambda X, y: jaxsvm.cross_validate(X, y), validations]
)
def test_no_program_holds_a_constant_that_grows_with_the_rows(work):
    shapes = jax.ShapeDtypeStruct((20_000, 3), "float32"), jax.ShapeDtypeStruct((20_000,), "int32")
    lowered = jax.jit(work).lower(*shapes)
    # What the compiler folds shows only once it has run, which takes too long for all of them.
    text = lowered.as_text("hlo") if work is validations else lowered.compile().as_text()
    found = re.findall(r"\[([\d,]+)\]\S* constant\(", text)
    assert 0 < max(math.prod(map(int, shape.split(","))) for shape in found) < 2000
