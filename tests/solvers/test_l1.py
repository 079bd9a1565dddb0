"""The L1 penalty, against Clarabel, LIBLINEAR and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_breast_cancer
from sklearn.svm import LinearSVC

import jaxsvm
from jaxsvm._problem.losses import LOSSES
from tests.primal_reference import l1_objective, solve_l1
from tests.reference import noisy, signs
from tests.thorough import thorough


def problem(loss, rows=80, features=12):
    X, y = noisy(rows, features)
    X[:, 3:] = np.random.default_rng(1).normal(size=(rows, features - 3))
    return X, 30 * (X[:, :3].sum(axis=1) + y) + 500 if "epsilon" in loss else y


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("intercept", [True, False])
def test_a_path_has_the_optimum_and_its_zeros(loss, intercept):
    (X, y), Cs = problem(loss), [0.003, 0.05, 0.3, 100]
    model = jaxsvm.fit(X, y, Cs, penalty="l1", loss=loss, fit_intercept=intercept)
    for at, C in enumerate(Cs):
        exact = solve_l1(X, y, C, loss=loss, intercept=intercept)
        found = l1_objective(X, y, model.coef[at], model.intercept[at], C, loss=loss)
        assert found - exact.objective <= (model.info.gap[at] + 1e-6) * found
        np.testing.assert_allclose(model.info.objective[at], exact.objective, rtol=1e-4)
        if "squared" in loss:
            np.testing.assert_array_equal(model.coef[at] == 0, abs(exact.w) < 1e-6)
    assert intercept or not np.any(model.intercept)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("layout", ["tall", "wide", "sparse"])
def test_the_proof_can_be_recomputed(backend, loss, layout):
    X, y = problem(loss, *((30, 200) if layout == "wide" else ()))
    X = X * (abs(X) > 0.8) if layout == "sparse" else X
    model = jaxsvm.fit(
        sp.csr_array(X) if layout == "sparse" else X, y, 0.5, penalty="l1", loss=loss
    )
    dual = np.asarray(model.dual_coef, float)
    alpha = dual * signs(y)
    assert alpha.min() >= 0
    assert loss != "hinge" or alpha.max() <= 0.5
    assert abs(dual.sum()) < 1e-5
    assert abs(dual @ X).max() < 1 + 1e-5
    below = alpha.sum() - (loss != "hinge") * alpha @ alpha / 2
    above = l1_objective(X, y, model.coef, model.intercept, 0.5, loss=loss)
    assert (above - below) / above <= model.info.gap + 1e-5
    assert 0 < np.count_nonzero(model.coef) <= min(X.shape)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_raw_features_are_certified_at_any_C(loss):
    X, y = load_breast_cancer(return_X_y=True)
    for C in (1e-3, 1, 1e3):
        model = jaxsvm.fit(X, y, C, penalty="l1", loss=loss)
        found = l1_objective(X, y, model.coef, model.intercept, C, loss=loss)
        assert found <= solve_l1(X, y, C, loss=loss).objective * 1.001


def test_without_an_intercept_it_is_liblinears_model():
    X, y = noisy(300, 40)
    peer = LinearSVC(penalty="l1", C=0.02, fit_intercept=False, tol=1e-8, random_state=0).fit(X, y)
    model = jaxsvm.fit(X, y, 0.02, penalty="l1", loss="squared_hinge", fit_intercept=False)
    np.testing.assert_allclose(model.coef, peer.coef_[0], atol=2e-4)
    np.testing.assert_array_equal(model.coef == 0, peer.coef_[0] == 0)


def test_weights_repeat_rows_and_each_fold_has_its_own_scale():
    X, y = problem("hinge")
    X = X * np.logspace(-2, 3, 12, dtype=np.float32)
    weight = np.random.default_rng(0).integers(3, size=len(y))
    options = {"penalty": "l1", "loss": "squared_hinge"}
    model = jaxsvm.fit(X, y, 0.1, sample_weight=weight, scale="standard", **options)
    rows, labels = X.repeat(weight, axis=0), y.repeat(weight)
    exact = solve_l1(rows / rows.std(axis=0), labels, 0.1, loss="squared_hinge")
    np.testing.assert_allclose(model.coef * rows.std(axis=0), exact.w, atol=1e-3)

    folds = np.arange(len(y)) % 3
    found = jaxsvm.cross_validate(X, y, [0.1, 1], folds=folds, scale="standard", **options)
    for fold in range(3):
        own = jaxsvm.fit(X[folds != fold], y[folds != fold], 1, scale="standard", **options)
        np.testing.assert_allclose(found.info.objective[1, fold], own.info.objective, rtol=1e-4)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_huge_row_leaves_no_trace_once_it_is_past_the_margin(loss):
    X, y = problem(loss)
    X[5] *= 1e5
    model = jaxsvm.fit(X, y, penalty="l1", loss=loss)
    np.testing.assert_allclose(
        model.info.objective, solve_l1(X, y, 1, loss=loss).objective, rtol=1e-3
    )


@pytest.mark.parametrize("intercept", [True, False])
def test_pairs_of_classes_on_wide_data(intercept):
    X, y = noisy(30, 450)[0], np.arange(30) % 3
    model = jaxsvm.fit(X, y, 0.5, penalty="l1", loss="squared_hinge", fit_intercept=intercept)
    exact = solve_l1(X[y < 2], y[y < 2], 0.5, loss="squared_hinge", intercept=intercept)
    np.testing.assert_allclose(model.machine_info.objective[0], exact.objective, rtol=1e-4)


def test_a_step_limit_is_reported():
    with pytest.warns(jaxsvm.ConvergenceWarning, match="step limit"):
        model = jaxsvm.fit(*noisy(), 100, penalty="l1", max_steps=2)
    assert model.info.gap > 1e-3


@thorough
def test_a_bad_lane_harms_no_other():
    X, y = problem("hinge")
    models = jax.jit(jax.vmap(lambda X: jaxsvm.fit(X, y, 0.3, penalty="l1")))(
        np.stack([X, X * np.nan])
    )
    assert models.info.status.tolist() == [jaxsvm.Status.CONVERGED, jaxsvm.Status.INVALID_INPUT]
    np.testing.assert_allclose(models.info.objective[0], solve_l1(X, y, 0.3).objective, rtol=1e-4)


@thorough
@pytest.mark.parametrize(
    ("loss", "features", "intercept"),
    [*((loss, 12, True) for loss in LOSSES), ("squared_hinge", 100, False), ("hinge", 100, True)],
)
def test_gradients_match_finite_differences(loss, features, intercept):
    X, y = problem(loss, 30, features)
    random = np.random.default_rng(0)
    point = np.float32(0.4), X, np.float32(random.uniform(0.5, 2, len(y)))
    probe = random.normal(size=features)

    def ours(C, X, weight):
        options = {"loss": loss, "sample_weight": weight, "fit_intercept": intercept}
        model = jaxsvm.fit(X, y, C, penalty="l1", **options)
        return jnp.stack([model.decision_function(probe[None])[0], model.info.objective])

    def exact(C, X, weight):
        w, b, objective = solve_l1(X, y, C, weight, loss, intercept=intercept)
        return np.array([w @ probe + b, objective])

    for at, slopes in enumerate(jax.jit(jax.jacrev(ours, (0, 1, 2)))(*point)):
        way = random.normal(size=np.shape(point[at]))
        up, down = (
            exact(*(np.float64(v) + (i == at and step * way) for i, v in enumerate(point)))
            for step in (1e-5, -1e-5)
        )
        found = np.reshape(slopes, (2, -1)) @ way.ravel()
        np.testing.assert_allclose(found, (up - down) / 2e-5, rtol=5e-3, atol=5e-3)
