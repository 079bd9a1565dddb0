"""Derivatives of the models with a ν or no intercept, against differences of Clarabel's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from scipy.spatial.distance import cdist

import jaxsvm
from tests import family_reference
from tests.solvers.test_derivatives import given
from tests.thorough import thorough

TUBE, STEP = {"loss": "epsilon_insensitive"}, 1e-4


def ours(p, model, kernel, stored=lambda X: X, **options):
    """Test scores, and then any ε that was found."""
    X, y, nu = stored(p["X"]), p["target"], p["nu"]
    options["sample_weight"] = p["weight"]
    options["kernel"] = jaxsvm.kernels.RBF(p["gamma"], per_feature=True) if kernel else "linear"
    fitted = {
        "one_class": lambda: jaxsvm.fit_one_class(X, nu=nu, **options),
        "classifier": lambda: jaxsvm.fit(X, y > 0, nu=nu, **options),
        "regressor": lambda: jaxsvm.fit(X, y, p["C"], nu=nu, **TUBE, **options),
        "no_intercept": lambda: jaxsvm.fit(X, y > 0, p["C"], fit_intercept=False, **options),
    }[model]()
    epsilon = fitted.epsilon if model == "regressor" else 0
    return jnp.append(fitted.decision_function(p["test"]), epsilon)


def exact(p, model, kernel):
    def matrix(A):
        return np.exp(-cdist(A, p["X"], "sqeuclidean", w=p["gamma"])) if kernel else A @ p["X"].T

    K, y, nu, weight = matrix(p["X"]), p["target"], p["nu"], p["weight"]
    found = {
        "one_class": lambda: family_reference.one_class(K, nu, weight),
        "classifier": lambda: family_reference.nu_classifier(K, np.sign(y), nu, weight),
        "regressor": lambda: family_reference.nu_regressor(K, y, nu, p["C"], weight),
        "no_intercept": lambda: family_reference.without_intercept(K, np.sign(y), p["C"], weight),
    }[model]()
    b = np.mean(found.scores - K @ found.dual)
    return np.append(matrix(p["test"]) @ found.dual + b, found.epsilon)


def problem(seed, nu=0.63, **values):
    p = given(seed, **values) | {"nu": np.float32(nu)}
    return p | {name: p[name] + 1 for name in ("X", "test")}


def assert_gradients(gradient, p, model, kernel, names=("nu", "C", "gamma", "weight", "X")):
    """Of a random sum of the results, along a random change in each argument."""
    random = np.random.default_rng(0)
    mixture = random.normal(size=len(p["test"]) + 1)
    found = gradient(p, mixture.astype(np.float32))
    for name in names + ("target",) * (model == "regressor"):
        change = random.normal(size=p[name].shape)
        wide = {key: np.float64(value) for key, value in p.items()}
        moved = (wide | {name: wide[name] + h * change} for h in (-STEP, 0, STEP))
        # A row may change its state on one side.
        slopes = np.diff([exact(one, model, kernel) for one in moved], axis=0) / STEP
        errors = np.abs(np.sum(found[name] * change) - slopes @ mixture)
        assert (errors <= 0.02 * np.linalg.norm(slopes, axis=1) + 2e-3).any(), (name, errors)


def gradient_of(*terms):
    return jax.jit(jax.grad(lambda p, mixture: ours(p, *terms) @ mixture))


@thorough
@pytest.mark.parametrize("kernel", [False, True], ids=["linear", "rbf"])
@pytest.mark.parametrize("model", ["one_class", "classifier", "regressor", "no_intercept"])
def test_gradients_in_everything(model, kernel):
    gradient = gradient_of(model, kernel)
    for seed, C in enumerate([0.1, 1.3, 30.0]):
        assert_gradients(gradient, problem(seed, C=C), model, kernel)
    if model == "regressor":
        # The tube closes, so the mass is no longer fixed.
        assert_gradients(gradient, problem(0, nu=0.97, C=30.0), model, kernel)
    elif model != "no_intercept":
        # The rows at their bound hold all the mass, so that none need be free.
        p = problem(0, nu=0.8) | {"weight": np.ones(60, np.float32)}
        assert_middle_moves(gradient, p, model, kernel)


def assert_middle_moves(gradient, p, model, kernel):
    """An interior point method ends elsewhere in b's interval, so these differences are ours."""
    mixture, change = np.ones(8, np.float32), np.random.default_rng(0).normal(size=p["X"].shape)
    with jax.enable_x64(True):
        wide = {key: np.float64(value) for key, value in p.items()} | {"nu": 0.8}
        moved = (wide | {"X": wide["X"] + h * change} for h in (STEP, -STEP))
        up, down = (float(ours(one, model, kernel, tol=1e-11).sum()) for one in moved)
    found = np.sum(gradient(p, mixture)["X"] * change)
    np.testing.assert_allclose(found, (up - down) / (2 * STEP), rtol=0.03)


@thorough
def test_sparse_rows():
    def stored(X):
        return BCOO.fromdense(X, nse=X.size)

    gradient = gradient_of("classifier", False, stored)
    assert_gradients(gradient, problem(1), "classifier", False, ("nu", "weight"))
