"""Kernel functions that close over traced values, against Clarabel's solutions in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxsvm
from jaxsvm._backend.widening import in_float64, run_widened
from jaxsvm.kernels import RBF, Custom
from tests.kernel_reference import solve_dual, wavy
from tests.thorough import thorough

ROWS, STEP = 50, 1e-5
ALL, TARGET = wavy(ROWS + 6, 3)
X, TEST, Y = ALL[:ROWS], ALL[ROWS:], np.sign(TARGET[:ROWS])
NETWORK = {"w": np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32), "gamma": 0.4}
FOLDS = np.arange(ROWS) % 2


def deep_kernel(p):
    def embed(x):
        return jax.nn.relu(x @ p["w"])

    return lambda x, z: jnp.exp(-p["gamma"] * ((embed(x) - embed(z)) ** 2).sum())


def gaussian(gamma):
    return lambda x, z: jnp.exp(-gamma * ((x - z) ** 2).sum())


def exact_total(p, X=X, y=Y, test=TEST):
    def embed(X):
        return np.maximum(X @ p["w"], 0) if "w" in p else X

    def matrix(A):
        return np.exp(-p["gamma"] * cdist(embed(A), embed(X), "sqeuclidean"))

    dual, b, _ = solve_dual(matrix(X), y, 1.0)
    return (matrix(test) @ dual + b).sum()


def slope(function, p, change):
    moved = ({k: np.float64(v) + h * change[k] for k, v in p.items()} for h in (STEP, -STEP))
    return np.subtract(*map(function, moved)) / (2 * STEP)


def total(kernel):
    return jaxsvm.fit(X, Y, kernel=kernel).decision_function(TEST).sum()


@thorough
def test_a_network_s_weights_get_their_gradient_and_other_weights_compile_nothing(compilations):
    random = np.random.default_rng(1)
    for gamma in (0.4, 0.7):
        p = NETWORK | {"gamma": gamma}
        compilations.clear()
        found = jax.grad(lambda p: total(deep_kernel(p)))(p)
        change = {k: random.normal(size=np.shape(v)) for k, v in p.items()}
        along = sum((np.asarray(found[k]) * change[k]).sum() for k in p)
        assert along == pytest.approx(slope(exact_total, p, change), rel=0.02)
    assert not compilations


@thorough
def test_cross_validation_under_jit_vmap_and_jvp():
    def held_out(gamma):
        kernel = Custom(gaussian(gamma), semidefinite=True)
        return jaxsvm.cross_validate(X, Y, kernel=kernel, folds=FOLDS, metrics=()).decision.sum()

    def expected(p):
        return sum(exact_total(p, X[f != FOLDS], Y[f != FOLDS], X[f == FOLDS]) for f in (0, 1))

    gammas = np.float32([0.3, 0.9])
    found = jax.jit(jax.vmap(lambda g: jax.jvp(held_out, (g,), (jnp.ones_like(g),))[1]))(gammas)
    slopes = [slope(expected, {"gamma": gamma}, {"gamma": 1}) for gamma in gammas]
    np.testing.assert_allclose(found, slopes, rtol=0.02)


@thorough
def test_a_grid_of_models_leaves_a_jit_whole():
    def search(p):
        def kernel(x, z, height):
            return height * deep_kernel(p)(x, z)

        kernel = Custom(kernel, {"height": np.array([3.0, 1.0])})
        best = jaxsvm.grid_search(X, Y, [1.0], kernel=kernel, folds=FOLDS)
        return jaxsvm.fit(X, Y, [5.0, 1.0], kernel=kernel), best

    models, best = jax.jit(search)(NETWORK)
    assert set(best.best_params) == {"C", "height"}
    assert models.decision_function(TEST)[1, 1].sum() == pytest.approx(exact_total(NETWORK), 0.02)
    assert total(models[1, 1].kernel) == pytest.approx(exact_total(NETWORK), 0.02)
    same = models[1, int(best.best_index)].decision_function(TEST)
    np.testing.assert_allclose(best.model.decision_function(TEST), same, atol=0.02)


@thorough
def test_a_model_from_a_jit_holds_no_tracer():
    def fit(p, key, column):
        def kernel(x, z):
            return deep_kernel(p)(x, z) + x[column] * z[column] * jax.random.uniform(key)

        return jaxsvm.fit(X, Y, kernel=kernel)

    def matrix(A):
        distances = cdist(*(np.maximum(B @ NETWORK["w"], 0) for B in (A, X)), "sqeuclidean")
        return np.exp(-NETWORK["gamma"] * distances) + share * np.outer(A[:, 1], X[:, 1])

    share = float(jax.random.uniform(jax.random.key(0)))
    with jax.checking_leaks():
        model = jax.jit(fit)(NETWORK, jax.random.key(0), 1)
    dual, b, _ = solve_dual(matrix(X), Y, 1.0)
    np.testing.assert_allclose(model.decision_function(TEST), matrix(TEST) @ dual + b, atol=0.01)


def test_a_feature_map():
    def product(kernel):
        features = jaxsvm.nystroem(0, X, kernel, 10)(TEST)
        return (features @ features.T).sum()

    found = jax.grad(lambda gamma: product(gaussian(gamma)))(0.5)
    np.testing.assert_allclose(found, (product(RBF(0.51)) - product(RBF(0.49))) / 0.02, rtol=0.02)


def test_a_function_is_compiled_again_only_if_what_it_reads_has_changed(compilations):
    p = dict(NETWORK)
    kernel = deep_kernel(p)

    def features():
        found = jaxsvm.nystroem(0, TEST, kernel)(TEST)
        return np.asarray(found) @ np.asarray(found).T

    features()
    compilations.clear()
    features()
    assert not compilations
    p["w"] = 2 * p["w"]
    hidden = np.maximum(TEST @ p["w"], 0)
    expected = np.exp(-p["gamma"] * cdist(hidden, hidden, "sqeuclidean"))
    np.testing.assert_allclose(features(), expected, atol=1e-3)


def test_a_function_runs_in_float64_with_its_own_loops_types_and_random_numbers():
    def function(x):
        noise = jax.random.normal(jax.random.key(0), x.shape)
        looped = jax.lax.fori_loop(0, 3, lambda _, total: total + x[0], jnp.float32(0))
        tiny = (jax.lax.dot(x, NETWORK["w"]).sum() + 1e4) - 1e4
        return jax.nn.relu(noise * x) + looped + tiny.astype(jnp.float32)

    program = jax.make_jaxpr(function)(X[0])
    found = jax.vmap(lambda x: in_float64(lambda x: run_widened(program, x)[0], x))(X)
    noise = np.asarray(jax.random.normal(jax.random.key(0), (3,)))
    expected = np.maximum(noise * X, 0) + 3 * X[:, :1] + (X @ NETWORK["w"]).sum(1, keepdims=True)
    np.testing.assert_allclose(found, expected, atol=1e-5)
