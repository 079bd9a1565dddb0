"""Which backend a call gets, and that all of them give the same results."""

import ast
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import r2_score, roc_auc_score
from threadpoolctl import threadpool_info

import jaxsvm
from jaxsvm import kernels
from jaxsvm._backend import small_batches
from jaxsvm._backend.host import NumPyBackend
from tests.kernel_reference import blobs, wavy
from tests.reference import noisy, solve_qp
from tests.thorough import thorough

ROOT = Path(__file__).parents[2]
X, y = noisy()
TUBE = {"loss": "epsilon_insensitive"}


@pytest.fixture
def unforced(monkeypatch):
    if jax.default_backend() != "cpu":
        pytest.skip("an accelerator always compiles")
    monkeypatch.delenv("JAXSVM_BACKEND", raising=False)


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setenv("JAXSVM_BACKEND", "accelerator")


def test_any_other_word_is_refused(monkeypatch):
    monkeypatch.setenv("JAXSVM_BACKEND", "gpu")
    with pytest.raises(ValueError, match="numpy, cpu, accelerator, not 'gpu'"):
        jaxsvm.fit(X, y)


def plain_calls():
    rows, classes = blobs()
    model = jaxsvm.fit(rows, classes, kernel="rbf", probability=True, scale="standard")
    search = jaxsvm.grid_search(X, y, class_weight="balanced", groups=np.arange(200) // 4)
    rest = jaxsvm.fit(sp.csr_array(rows), classes, multiclass="one_vs_rest", solver="dual")
    words = sp.random_array((200, 900), density=0.02, rng=np.random.default_rng(0))
    text = jaxsvm.fit(words, y, [0.1, 10])
    regressor = jaxsvm.fit(X, X[:, 0] ** 5, [0.01, 1], kernel="poly", **TUBE)
    squared = jaxsvm.fit(
        X[:20].repeat(9, 1), y[:20], loss="squared_hinge", sample_weight=X[:20, 0] ** 20
    )
    nested = jaxsvm.nested_cross_validate(X, y, [0.1, 1], kernel="laplacian", folds=2)
    return (
        (model, model.predict_proba(rows), model.predict(rows), search.model.intercept),
        (search.cv.scores, search.cv.decision, search.cv.info, search.best_score, nested.decision),
        (rest.decision_function(rows), regressor[1].predict(X), squared.coef, text.predict(words)),
    )


@pytest.mark.usefixtures("unforced")
def test_small_plain_calls_compile_nothing_and_give_32_bit_jax_arrays(compilations):
    leaves = jax.tree.leaves(plain_calls())
    assert not compilations
    assert all(isinstance(leaf, jax.Array) and leaf.dtype.itemsize <= 4 for leaf in leaves)


@pytest.mark.usefixtures("unforced")
def test_numpy_keeps_the_types_of_every_loop(monkeypatch):
    # NumPy widens float32 where JAX does not, which would silently halve its speed.
    loop, trips = NumPyBackend.while_loop, []

    def checked(self, goes_on, step, state):
        def step_and_check(before):
            after = step(before)
            trips.append({np.asarray(leaf).dtype for leaf in jax.tree.leaves(after)})
            return after

        return loop(self, goes_on, step_and_check, state)

    monkeypatch.setattr(NumPyBackend, "while_loop", checked)
    plain_calls()
    assert np.dtype(np.float32) in set.union(*trips)
    assert np.dtype(np.float64) not in set.union(*trips)


def test_shared_source_updates_no_array_in_place():
    # JAX would make a new array, and NumPy overwrite one that others still read.
    shared = [ROOT / "jaxsvm/_problem", ROOT / "jaxsvm/_solvers"]
    compiled_only = {"derivative", "coordinate.py", "primal.py"}
    files = [f for folder in shared for f in folder.rglob("*.py") if not compiled_only & {*f.parts}]
    assert len(files) > 10
    for file in files:
        nodes = ast.walk(ast.parse(file.read_text("utf-8")))
        assert not [node.lineno for node in nodes if isinstance(node, ast.AugAssign)], file


@thorough
@pytest.mark.usefixtures("unforced")
def test_a_shape_that_keeps_coming_back_is_compiled_once(compilations):
    rows, labels = noisy(203, 7)
    counts, objectives = [], []
    for _ in range(300):
        objectives.append(float(jaxsvm.fit(rows, labels).info.objective))
        counts.append(len(compilations))
    assert counts[50] == 0 < counts[-20] == counts[-1]
    np.testing.assert_allclose(objectives, objectives[0], rtol=1e-3)


def test_a_script_gives_the_same_bits_on_every_run():
    script = """
import hashlib, numpy as np, jaxsvm
X = np.random.default_rng(0).normal(size=(3000, 5))
cv = jaxsvm.cross_validate(X, X[:, 0] > X[:, 1] ** 2, [1, 10], kernel="rbf", folds=6)
print(hashlib.sha256(np.asarray(cv.decision)).hexdigest())
"""
    command = [sys.executable, "-c", script]
    first, second = (subprocess.check_output(command, cwd=ROOT) for _ in range(2))
    assert first == second


@pytest.mark.parametrize("name", ["cpu", pytest.param("accelerator", marks=thorough)])
@pytest.mark.parametrize("kernel", ["linear", pytest.param("rbf", marks=thorough)])
def test_compiled_results_agree_with_numpys(monkeypatch, name, kernel):
    rows, classes, results = *blobs(), []
    for backend in ("numpy", name):
        monkeypatch.setenv("JAXSVM_BACKEND", backend)
        options = {"kernel": kernel, "scale": "standard", "probability": True, "folds": 3}
        results.append(jaxsvm.cross_validate(rows, classes, [0.1, 10], **options))
    expected, found = results
    np.testing.assert_array_equal(found.folds, expected.folds)
    np.testing.assert_allclose(found.info.objective, expected.info.objective, rtol=1e-3)
    np.testing.assert_allclose(np.exp(found.decision), np.exp(expected.decision), atol=0.01)


@thorough
@pytest.mark.parametrize("name", ["cpu", pytest.param("accelerator", marks=thorough)])
def test_wide_folds_return_from_several_threads(monkeypatch, name):
    monkeypatch.setenv("JAXSVM_BACKEND", name)
    rows = np.random.default_rng(0).normal(size=(216, 384)).astype(np.float32)

    def score(key):
        return jaxsvm.cross_validate(rows, np.arange(216) % 2, folds=10, key=key).mean("accuracy")

    with ThreadPoolExecutor(4) as pool:
        scores = np.array([score(0), *pool.map(score, range(4))])
    assert scores[0] == scores[1]
    assert abs(scores - 0.5).max() < 0.15


def test_fits_in_several_threads_leave_blas_as_it_was():
    rows, target = wavy(400)
    jaxsvm.fit(rows, target > 0, kernel="rbf")
    before = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda C: jaxsvm.fit(rows, target > 0, C, kernel="rbf"), [1, 100] * 6))
    assert [library["num_threads"] for library in threadpool_info()] == before


@pytest.mark.usefixtures("accelerator")
class TestOnAnAccelerator:
    @thorough
    def test_a_search_reports_its_values_as_given_and_compiles_little(self, compilations):
        rows = jax.device_put(noisy(333, 5)[0])
        labels = jax.device_put(noisy(333, 5)[1].astype(np.int32))
        search = jaxsvm.grid_search(rows, labels, C=[0.1, 1e-9], scale="standard")
        assert search.best_params == {"C": 0.1}
        assert len(compilations) < 15

    @thorough
    def test_sparse_timestamps_keep_their_digits(self):
        random = np.random.default_rng(0)
        stamps = 1.7e9 + random.uniform(0, 100, 500)
        noise = sp.random_array((500, 700), density=0.01, rng=random)
        rows, late = sp.hstack([stamps[:, None], noise]).tocsr(), stamps > 1.7e9 + 50
        assert np.mean(jaxsvm.fit(rows, late).predict(rows) == late) > 0.99

    @thorough
    def test_far_targets_and_a_numpy_metric(self):
        targets = 1.7e9 + 10 * X[:, 0].astype(float)
        own = jaxsvm.metrics.Metric(r2_score, "values")
        cv = jaxsvm.cross_validate(jnp.asarray(X), targets, 10, metrics=["r2", own], **TUBE)
        assert cv.mean("r2") > 0.999
        np.testing.assert_allclose(cv.scores["r2_score"], cv.scores["r2"], atol=1e-5)

    @thorough
    def test_a_scikit_learn_function_scores_a_kernel_grid(self):
        kernel, metrics = kernels.RBF(jnp.array([0.1, 1.0])), [roc_auc_score, "roc_auc"]
        cv = jaxsvm.cross_validate(X, y, [0.1, 1], kernel=kernel, metrics=metrics)
        np.testing.assert_allclose(cv.scores["roc_auc_score"], cv.scores["roc_auc"], atol=1e-6)


@thorough
def test_a_vmap_in_small_batches_keeps_each_problem_apart_and_has_derivatives(monkeypatch):
    monkeypatch.setenv("JAXSVM_BACKEND", "cpu")
    # Seven problems then make three groups, of which the last is not full.
    monkeypatch.setattr(small_batches, "GROUP_CELLS", 3 * 32 * 4)
    rows, labels = map(np.stack, zip(*(noisy(30, 3, seed) for seed in range(7)), strict=True))

    def objectives(C):
        found = jax.vmap(lambda X, y: jaxsvm.fit(X, y, C).info.objective)(rows, labels)
        return found.sum(), found

    slope, found = jax.jit(jax.grad(objectives, has_aux=True))(1.0)
    exact = [
        [solve_qp(*data, C).objective for data in zip(rows, labels, strict=True)]
        for C in (0.99, 1, 1.01)
    ]
    np.testing.assert_allclose(found, exact[1], rtol=1e-3)
    assert slope == pytest.approx((sum(exact[2]) - sum(exact[0])) / 0.02, rel=0.01)
