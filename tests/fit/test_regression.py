import jax
import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVR

import jaxsvm
from jaxsvm import kernels
from tests.kernel_reference import assert_certified, libsvm, objectives, wavy
from tests.thorough import SOLVER_CASES, thorough

X, y = wavy()
y = 30 * (y + X[:, 2]) + 100
wide, LOSS = X.astype(float), "epsilon_insensitive"
weight = 1 + np.arange(y.size) % 3


@pytest.mark.parametrize("solver", SOLVER_CASES)
def test_linear_fits_reach_libsvms_optimum(solver):
    Cs, epsilons = [0.01, 1, 30], [0, 10]
    grid = jaxsvm.fit(X, y, Cs, loss=LOSS, epsilon=epsilons, sample_weight=weight, solver=solver)
    for i, j in np.ndindex(grid.shape):
        model, optimum = grid[i, j], libsvm(wide @ wide.T, y, Cs[i], weight, epsilons[j])[1]
        slack, w = np.asarray(jaxsvm.slacks(model, X, y), float), np.asarray(model.coef, float)
        assert w @ w / 2 + Cs[i] * weight @ slack == pytest.approx(optimum, rel=1e-3)
        assert model.info.objective == pytest.approx(optimum, rel=1e-3)
        below = objectives(wide @ wide.T, y, model.dual_coef, 0, Cs[i], epsilon=epsilons[j])[1]
        assert below == pytest.approx(optimum, rel=1e-3)


@pytest.mark.parametrize("power", [1, pytest.param(2, marks=thorough)])
def test_kernel_fits_are_certified(power):
    K, Cs, epsilons = rbf_kernel(wide, gamma=0.3), [0.01, 10, 1000], [0.1, 10]
    loss = "squared_" * (power - 1) + LOSS
    grid = jaxsvm.fit(
        X, y, Cs, kernel=kernels.RBF(0.3), loss=loss, epsilon=epsilons, sample_weight=weight
    )
    for i, j in np.ndindex(grid.shape):
        assert_certified(grid[i, j], K, y, Cs[i], weight, epsilons[j], power)
    support = jaxsvm.support_vectors(grid[1, 1], X, y, tol=0.05)
    assert np.mean(support.mask == (grid[1, 1].dual_coef != 0)) > 0.98


def test_a_squared_loss_without_a_tube_is_ridge_regression():
    model, centred = jaxsvm.fit(X, y, 0.01, loss="squared_" + LOSS, epsilon=0), wide - wide.mean(0)
    ridge = np.linalg.solve(centred.T @ centred + np.eye(4) / 0.02, centred.T @ y)
    np.testing.assert_allclose(model.coef, ridge, atol=0.02)


def test_a_search_agrees_with_scikit_learns():
    grid = {"C": [1, 100], "gamma": [0.05, 0.3], "epsilon": [0.1, 20]}
    kernel = kernels.RBF(grid["gamma"])
    search = jaxsvm.grid_search(X, y, grid["C"], kernel=kernel, loss=LOSS, epsilon=grid["epsilon"])
    exact = GridSearchCV(SVR(tol=1e-6), grid, cv=PredefinedSplit(search.cv.folds)).fit(X, y)
    assert (search.metric, search.best_params) == ("r2", exact.best_params_)
    expected = exact.cv_results_["mean_test_score"].reshape(2, 2, 2).swapaxes(1, 2)
    np.testing.assert_allclose(search.cv.mean("r2"), expected, atol=1e-3)
    np.testing.assert_allclose(search.model.predict(X), exact.predict(X), atol=0.1)


def test_targets_far_from_zero_are_scored_in_full():
    near, far = (jaxsvm.cross_validate(X, y + shift, loss=LOSS) for shift in (0, 1e12))
    np.testing.assert_allclose(far.scores["rmse"], near.scores["rmse"], rtol=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("targets", [np.full(200, 7.0), 7 + np.linspace(-0.05, 0.05, 200) ** 3])
def test_a_tube_that_holds_every_target_costs_nothing(kernel, targets):
    model = jaxsvm.fit(X, targets, kernel=kernel, loss=LOSS)
    assert (model.info.objective, model.info.converged) == (0, True)
    np.testing.assert_allclose(model.predict(X), 7, atol=1e-5)


def test_a_hard_tube():
    targets = X[:, 0] + np.random.default_rng(0).uniform(-0.4, 0.4, len(X))
    model = jaxsvm.fit(X, targets, np.inf, kernel="rbf", loss=LOSS, epsilon=0.5)
    assert np.abs(model.predict(X) - targets).max() == pytest.approx(0.5, abs=1e-3)


def test_nested_searches_report_every_parameter():
    options = {"kernel": kernels.RBF([100, 0.3]), "loss": LOSS, "folds": 2, "inner_folds": 2}
    nested = jaxsvm.nested_cross_validate(X, y, 100, **options)
    np.testing.assert_allclose(nested.best_params["gamma"], [0.3, 0.3])
    assert nested.mean("r2") > 0.5


@thorough
def test_traced_targets():
    def score(y):
        return jaxsvm.cross_validate(X, y, 10, loss=LOSS).scores["r2"]

    found = jax.vmap(score)(np.stack([y, np.where(y == y[0], np.nan, y)]))
    np.testing.assert_allclose(found[0], score(y), atol=1e-3)
    assert np.isnan(found[1]).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"C": np.inf}, "linear regressor needs a finite C"),
        ({"epsilon": -1}, "epsilon must be finite and not negative"),
        ({"y": np.where(y == y[0], np.inf, y)}, "y must be finite"),
        ({"y": y.astype(str)}, "y must hold real numbers"),
        ({"probability": True}, "are not for loss"),
        ({"loss": "hinge", "epsilon": 0.1}, "epsilon is for regression"),
        ({"metrics": "accuracy"}, "a regressor gives values"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.cross_validate(**{"X": X, "y": y, "loss": LOSS} | arguments)
