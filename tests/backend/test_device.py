"""Checks of a GPU or TPU. A CPU stands in for one if JAXSVM_BACKEND is "accelerator".

They need only the core, pytest and scikit-learn.
"""

import re
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import jaxsvm
from jaxsvm._backend import choice, compiling
from tests import kernel_reference, reference

CS = [0.01, 1, 100]

pytestmark = pytest.mark.skipif(
    not choice.compiled_backend().wide, reason="needs an accelerator, or JAXSVM_BACKEND=accelerator"
)


@pytest.fixture(autouse=True)
def _send_even_small_calls(monkeypatch):
    monkeypatch.setenv("JAXSVM_BACKEND", "accelerator")


@pytest.mark.parametrize("solver", ["newton", "primal", "dual"])
def test_linear_fits_on_raw_correlated_features_are_certified(solver):
    X, y = reference.noisy(5000, 20)
    X = np.column_stack([X * np.logspace(-2, 2, 20), X[:, :3] + X[:, 3:6]]).astype(np.float32)
    # Enough lanes that the batch narrows as they finish.
    Cs = np.logspace(-2, 2, 12) if solver == "newton" else CS
    for C, model in zip(Cs, jaxsvm.fit(X, y, Cs, solver=solver), strict=True):
        reference.assert_certified(model, X, y, C)


def test_kernel_fits_on_sorted_rows_are_certified():
    X, target = kernel_reference.wavy(1000)
    X, y = X[np.argsort(target)], np.sort(target) > 0
    K = rbf_kernel(X.astype(float), gamma=0.3)
    Cs = np.logspace(-2, 2, 12)
    for C, model in zip(Cs, jaxsvm.fit(X, y, Cs, kernel=jaxsvm.kernels.RBF(0.3)), strict=True):
        kernel_reference.assert_certified(model, K, y, C)
        expected = K @ np.asarray(model.dual_coef, float) + float(model.intercept)
        np.testing.assert_allclose(model.decision_function(X), expected, atol=2e-3)


def test_cross_validation_of_many_classes():
    X, y = kernel_reference.blobs()
    cv = jaxsvm.cross_validate(X, y, CS, kernel=jaxsvm.kernels.RBF(0.3), folds=2)
    test = np.asarray(cv.folds) == 1
    expected = SVC(C=100, gamma=0.3, break_ties=True).fit(X[~test], y[~test]).predict(X[test])
    np.testing.assert_array_equal(np.asarray(cv.decision)[2, test].argmax(axis=1), expected)


def test_sparse_rows_and_batches():
    X, y = reference.noisy(1000, 600)
    X *= np.random.default_rng(0).random(X.shape) < 0.02
    model = jaxsvm.fit(sp.csr_array(X), y, 0.1)
    reference.assert_certified(model, X, y, 0.1)
    streamed = jaxsvm.fit_batches(jaxsvm.Batches(X[:, :30], y, size=256), 0.1)
    exact = SVC(C=0.1, kernel="linear", tol=1e-6).fit(X[:, :30], y)
    optimum = reference.objective(X[:, :30], y, exact.coef_[0], exact.intercept_[0], 0.1)
    assert streamed.info.objective == pytest.approx(optimum, rel=1e-3)


def test_many_small_problems():
    X, y = map(np.stack, zip(*(reference.noisy(200, 20, seed) for seed in range(100)), strict=True))
    models = jax.jit(jax.vmap(jaxsvm.fit))(X, y)
    assert models.info.converged.all()
    for index in (0, 57, 99):
        reference.assert_certified(models[index], X[index], y[index], 1)


def test_an_exact_auc_with_ties():
    random = np.random.default_rng(0)
    y = random.random(10**6) < 0.3
    scores = np.round(random.normal(size=y.size) + y, 3).astype(np.float32)
    found = jax.jit(jaxsvm.metrics.roc_auc)(y, scores)
    assert found == pytest.approx(roc_auc_score(y, scores), abs=1e-6)


def test_the_device_draws_and_lists_many_folds_as_the_host_does(monkeypatch):
    X, y = reference.noisy(300_000, 2)
    on_device = jaxsvm.cross_validate(X, y, folds=3, key=7)
    monkeypatch.setattr(compiling, "MANY_CELLS", np.inf)
    on_host = jaxsvm.cross_validate(X, y, folds=3, key=7)
    np.testing.assert_array_equal(on_device.folds, on_host.folds)
    np.testing.assert_allclose(on_device.decision, on_host.decision, atol=0.05)


def test_small_calls_on_host_arrays_compile_no_solver(monkeypatch, compilations):
    monkeypatch.delenv("JAXSVM_BACKEND")
    monkeypatch.setattr(choice, "default_device", lambda: SimpleNamespace(platform="gpu"))
    X, y = kernel_reference.blobs()
    search = jaxsvm.grid_search(X, y, CS, kernel="rbf", scale="standard")
    assert np.mean(np.asarray(search.model.predict(X)) == SVC().fit(X, y).predict(X)) > 0.9
    assert not compilations
    assert search.model.bias.devices() == {jax.devices()[0]}
    jaxsvm.fit(*reference.noisy(20_000, 10))
    assert compilations


def _search_kernels(X, y):
    options = {"scale": "standard", "classes": 3, "probability": True, "metric": "log_loss"}
    return jaxsvm.grid_search(X, y, CS, kernel="rbf", **options).model.predict_proba(X)


def _regress(X, y):
    return jaxsvm.cross_validate(
        X, y * 1.0, CS, kernel="sigmoid", loss="epsilon_insensitive"
    ).scores


def _fit_sparse(X, y):
    X = BCOO.fromdense(jax.numpy.tile(X, 150), nse=4000)
    return jaxsvm.fit(X, y > 0, scale="standard").decision_function(X)


def _map_features(X, y):
    return jaxsvm.nystroem(0, X)(X), jaxsvm.fourier_features(0, X)(X)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("work", [_search_kernels, _regress, _fit_sparse, _map_features])
def test_entry_points_lower_with_no_float64_and_no_callback(work, platform):
    X, y = kernel_reference.blobs((70, 70, 60))
    text = jax.export.export(jax.jit(work), platforms=[platform])(X, np.int32(y)).mlir_module()
    assert not [call for call in re.findall(r"custom_call @(\w+)", text) if "callback" in call]
    assert not re.search(r"[<x]f64>", text)
