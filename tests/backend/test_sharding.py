"""Meshes. With fewer than four devices, these tests run in a child that has four virtual ones."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from sklearn.metrics import roc_auc_score

import jaxsvm
from tests.kernel_reference import blobs
from tests.reference import assert_certified, noisy
from tests.thorough import thorough

ROOT, CS = Path(__file__).parents[2], [0.01, 1, 100]
X, y = noisy(1004, 11)
on_four_devices = pytest.mark.skipif(jax.device_count() < 4, reason="run by the child")
in_the_parent = pytest.mark.skipif(jax.device_count() >= 4, reason="run by the parent")


def make_mesh(kind="Explicit", shape=(4,)):
    return jax.make_mesh(shape, ("a", "b")[: len(shape)], (AxisType[kind],) * len(shape))


def by_rows(mesh, *arrays):
    return jax.device_put(arrays, NamedSharding(mesh, PartitionSpec(mesh.axis_names)))


@in_the_parent
@thorough
def test_four_virtual_devices():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-m", "pytest", "-q", "-rs", "--tb=short", __file__]
    run = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert "run by the parent" in run.stdout
    assert "run by the child" not in run.stdout, "the child skipped its own tests"


@in_the_parent
@thorough
def test_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "tests.one_of_two_hosts", address]
    hosts = [subprocess.Popen([*command, str(rank)], cwd=ROOT) for rank in range(2)]
    try:
        assert [host.wait(timeout=180) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()


@on_four_devices
@pytest.mark.parametrize(
    ("kind", "shape", "traced"),
    [
        ("Explicit", (2, 2), True),
        ("Auto", (4,), False),
        pytest.param("Explicit", (2, 2), False, marks=thorough),
        pytest.param("Auto", (4,), True, marks=thorough),
    ],
)
def test_sharded_rows_simply_work_and_are_never_gathered(kind, shape, traced):
    def work(X, y):
        search = jaxsvm.grid_search(X, y, CS[1:2], folds=3)
        scores = search.model.decision_function(X)
        return search, scores, jaxsvm.metrics.roc_auc(y, scores), search.model.predict(X)

    arguments = by_rows(make_mesh(kind, shape), X, y)
    if traced:
        work = jax.jit(work).lower(*arguments).compile()
        moved = re.findall(r"= (.*) (?:all-\w+|collective-permute)\S*\(", work.as_text())
        sizes = [int(rows) for rows in re.findall(r"\[(\d+),1[12]\]", " ".join(moved))]
        assert 0 < max(sizes) <= 127
    search, scores, area, labels = jax.device_get(work(*arguments))
    assert_certified(search.model, X, y, 1)
    expected = jaxsvm.cross_validate(X, y, CS[1:2], folds=3)
    np.testing.assert_allclose(search.cv.decision, expected.decision, atol=0.03)
    np.testing.assert_allclose(scores, X @ search.model.coef + search.model.intercept, atol=1e-4)
    np.testing.assert_array_equal(labels, scores > 0)
    assert area == pytest.approx(roc_auc_score(y, scores), abs=1e-6)


@on_four_devices
def test_rows_need_not_divide_among_the_devices():
    X, y = blobs((301, 200, 100))
    X, options = X.astype(float) * 100 + 1e9, {"scale": "standard", "sample_weight": 1 + y}
    model = jaxsvm.fit(X, y, mesh=make_mesh(), shard="rows", **options)
    expected = jaxsvm.fit(X, y, **options)
    np.testing.assert_allclose(model.machine_scores(X), expected.machine_scores(X), atol=0.03)


@on_four_devices
@pytest.mark.parametrize(("kind", "kernel"), [("Explicit", "rbf"), ("Auto", "linear")])
def test_lanes_need_not_divide_among_the_devices(kind, kernel):
    found = jaxsvm.grid_search(X[:200], y[:200], CS, kernel=kernel, mesh=make_mesh(kind, (2, 2)))
    expected = jaxsvm.grid_search(X[:200], y[:200], CS, kernel=kernel)
    np.testing.assert_allclose(found.cv.decision, expected.cv.decision, atol=0.03)
    np.testing.assert_array_equal(found.model.predict(X), expected.model.predict(X))


@on_four_devices
@thorough
def test_a_kernel_takes_sharded_rows_and_spreads_its_C_values():
    rows, labels = by_rows(make_mesh(), X[:200], y[:200])
    found = jaxsvm.fit(rows, labels, CS, kernel="rbf").decision_function(rows)
    expected = jaxsvm.fit(X[:200], y[:200], CS, kernel="rbf").decision_function(X[:200])
    np.testing.assert_allclose(found, expected, atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"shard": "rows"}, "mesh must be"), ({"mesh": 4}, "mesh must be"), ({"shard": "x"}, "shard")],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.fit(X, y, **options)
