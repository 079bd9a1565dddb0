import jax
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import jaxsvm
from jaxsvm import Status, kernels
from jaxsvm._backend import memory
from jaxsvm._data import kernel_matrix
from tests.kernel_reference import assert_certified, wavy
from tests.thorough import thorough


@pytest.fixture
def recompiled():
    jax.clear_caches()
    yield
    jax.clear_caches()


def awkward(seed):
    """Rows with ties, copies, heavy tails, sorted or rare classes, and uneven weights."""
    random = np.random.default_rng(seed)
    X, target = wavy(random.integers(129, 257), seed=seed, noise=random.choice([0, 0.3, 3]))
    X[:, random.integers(1, 5) :] = 0
    X = [X, np.round(2 * X) / 2, X[random.integers(40, size=len(X))], X**3 / 3][seed % 4]
    y = target > np.quantile(target, random.choice([0.5, 0.8, 0.97]))
    order = np.argsort(y) if seed % 3 else np.arange(len(y))
    weight = random.choice([0.2, 1, 2, 5], len(y)) if seed % 2 else np.ones(len(y))
    return X[order], y[order], weight, 10 ** random.uniform(-2.5, 1.5)


@thorough
def test_awkward_problems_converge_with_a_true_gap():
    for seed in range(60):
        X, y, weight, gamma = awkward(seed)
        Cs, K = np.logspace(-3, 2, 3) * (1 + seed % 3), rbf_kernel(X.astype(float), gamma=gamma)
        grid = jaxsvm.fit(X, y, Cs, kernel=kernels.RBF(gamma), sample_weight=weight)
        for C, model in zip(Cs, grid, strict=True):
            assert_certified(model, K, y, C, weight)


def test_the_last_two_support_vectors_leave_their_bounds_together():
    X, target = wavy()
    y, Cs = target > 0, np.array([1, 4, 16.0])
    for seed in range(100):
        random = np.random.default_rng(seed)
        few = [random.choice(np.flatnonzero(y == label), 2, replace=False) for label in (0, 1)]
        weight = np.isin(np.arange(len(y)), few).astype(float)
        grid = jaxsvm.fit(X, y, Cs, kernel=kernels.RBF(0.05), sample_weight=weight, max_steps=200)
        assert grid.info.converged.all()


@pytest.mark.usefixtures("recompiled")
def test_it_converges_with_K_in_blocks_and_more_free_rows_than_a_system_holds(monkeypatch):
    monkeypatch.setattr(memory, "CPU_STORED_BYTES", 0)
    monkeypatch.setattr(kernel_matrix, "SIDES", (64, 128))
    X, target = wavy(1000, features=40)
    model = jaxsvm.fit(X, target > 0, 10, kernel=kernels.RBF(0.02))
    assert ((model.dual_coef != 0) & (abs(model.dual_coef) < 10)).sum() > 500
    assert_certified(model, rbf_kernel(X.astype(float), gamma=0.02), target > 0, 10)


@pytest.mark.usefixtures("recompiled")
@thorough
def test_an_accelerators_layout_gives_the_same_results(monkeypatch):
    X, target = wavy()
    arguments = X, target > 0, [0.1, 30, 1]
    expected = jaxsvm.cross_validate(*arguments, kernel="rbf")
    jax.clear_caches()
    monkeypatch.setenv("JAXSVM_BACKEND", "accelerator")
    result = jaxsvm.cross_validate(*arguments, kernel="rbf")
    np.testing.assert_allclose(result.info.objective, expected.info.objective, rtol=1e-4)
    np.testing.assert_allclose(result.decision, expected.decision, atol=0.01)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [({"C": 100, "max_steps": 2}, Status.STEP_LIMIT), ({"C": 1e10}, Status.PRECISION_LIMIT)],
)
def test_a_fit_that_cannot_finish_stops_and_says_why(arguments, status):
    X, target = wavy(noise=3)
    with pytest.warns(jaxsvm.ConvergenceWarning, match=status.label):
        model = jaxsvm.fit(X * [1, 0, 0, 0], target > 0, kernel="rbf", **arguments)
    assert model.info.status == status
    assert model.info.steps < 2000
    assert np.isfinite(model.decision_function(X)).all()


def test_a_flat_intercept_takes_the_middle():
    model = jaxsvm.fit([[-2.0], [-1], [1], [2]], [0, 0, 1, 1], 1e-3, kernel="rbf")
    assert model.intercept == pytest.approx(0, abs=1e-4)
