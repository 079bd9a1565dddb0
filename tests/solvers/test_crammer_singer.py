"""Crammer and Singer's loss, against Clarabel, LIBLINEAR and finite differences."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_wine
from sklearn.svm import LinearSVC

import jaxsvm
from tests.primal_reference import joint_objective, solve_joint
from tests.thorough import thorough

fit = partial(jaxsvm.fit, multiclass="crammer_singer")


def blobs(rows=60, features=5, classes=4, seed=0):
    random = np.random.default_rng(seed)
    y = np.append(np.arange(classes), random.integers(classes, size=rows - classes))
    centres = 2 * random.normal(size=(classes, features)) / features**0.5
    return np.float32(centres[y] + random.normal(size=(rows, features))), y


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("layout", ["tall", "wide", "sparse"])
def test_a_path_has_the_optimum_and_a_proof_that_can_be_recomputed(backend, intercept, layout):
    (X, y), Cs = blobs(24, 50) if layout == "wide" else blobs(), [0.01, 1, 100]
    X = X * (abs(X) > 0.8) if layout == "sparse" else X
    model = fit(sp.csr_array(X) if layout == "sparse" else X, y, Cs, fit_intercept=intercept)
    own = y == np.arange(4)[:, None]
    for at, C in enumerate(Cs):
        exact, dual = (
            solve_joint(X, y, C, intercept=intercept),
            np.asarray(model.dual_coef[at], float),
        )
        np.testing.assert_allclose(model.coef[at], exact.w, atol=1e-2 * abs(exact.w).max())
        assert (dual <= np.float32(C) * own).all()
        assert abs(dual.sum(axis=0)).max() <= 1e-6 * dual.max()
        assert not intercept or abs(dual.sum(axis=1)).max() <= 1e-6 * abs(dual).sum()
        below = dual[own].sum() - ((dual @ X) ** 2).sum() / 2
        above = joint_objective(X, y, model.coef[at], model.intercept[at], C)
        assert (above - below) / above <= model.info.gap[at] + 1e-5
        np.testing.assert_allclose(model.info.objective[at], exact.objective, rtol=1e-4)
    assert intercept or not np.any(model.intercept)


@pytest.mark.parametrize("intercept", [True, False])
def test_folds_of_text_in_which_few_classes_tie(intercept):
    random, y = np.random.default_rng(0), np.arange(96) % 12
    words = random.random((96, 600)) < 0.004
    words[:, :12] = (y[:, None] == np.arange(12)) ^ (random.random((96, 12)) < 0.1)
    X, folds = np.float32(words), np.arange(96) // 48
    options = {"multiclass": "crammer_singer", "fit_intercept": intercept, "metrics": "accuracy"}
    cv = jaxsvm.cross_validate(sp.csr_array(X), y, 0.1, folds=folds, **options)
    for fold in (0, 1):
        train = folds != fold
        used = X[train].any(axis=0)
        exact = solve_joint(X[train][:, used], y[train], 0.1, intercept=intercept)
        np.testing.assert_allclose(np.ravel(cv.info.objective)[fold], exact.objective, rtol=1e-4)


def test_raw_features_are_certified_at_any_C():
    X, y = load_wine(return_X_y=True)
    for C in (1e-3, 1, 1e3):
        model = fit(X, y, C)
        found = joint_objective(X, y, model.coef, model.intercept, C)
        assert found <= solve_joint(X, y, C).objective * 1.001


def test_without_an_intercept_it_is_liblinears_model():
    X, y = blobs(300, 20, 6)
    options = {"fit_intercept": False, "class_weight": {0: 3, 1: 0.5}}
    peer = LinearSVC(C=0.1, multi_class="crammer_singer", tol=1e-4, random_state=0, **options)
    np.testing.assert_allclose(fit(X, y, 0.1, **options).coef, peer.fit(X, y).coef_, atol=3e-3)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("features", [5, 90])
def test_weights_repeat_and_remove_rows_and_whole_classes(intercept, features):
    X, y = blobs(features=features)
    weight = np.random.default_rng(0).integers(3, size=len(y)) * (y < 3)
    model = fit(X, y, sample_weight=weight, fit_intercept=intercept)
    exact = solve_joint(X.repeat(weight, axis=0), y.repeat(weight), 1, intercept=intercept)
    np.testing.assert_allclose(model.coef[:3], exact.w, atol=3e-3)
    assert not np.any(model.dual_coef[:, weight == 0])
    assert model.predict(X).max() == 2


@pytest.mark.parametrize("features", [5, 90])
def test_each_fold_has_its_own_scale(features):
    X, y = blobs(features=features)
    X, folds = X * np.logspace(-2, 3, features, dtype=np.float32), np.arange(len(y)) % 3
    options = {"folds": folds, "scale": "standard", "multiclass": "crammer_singer"}
    found = jaxsvm.cross_validate(X, y, [0.01, 1], metrics="accuracy", **options)
    for fold in range(3):
        train, unit = folds != fold, X[folds != fold].std(axis=0)
        w, b, objective = solve_joint(X[train] / unit, y[train], 1)
        np.testing.assert_allclose(found.info.objective[1, fold], objective, rtol=1e-4)
        right = (X[~train] / unit @ w.T + b).argmax(axis=1) == y[~train]
        assert found.scores["accuracy"][1, fold] == pytest.approx(right.mean())


@pytest.mark.parametrize("C", [1e-3, 1])
def test_two_classes_give_the_hinge_at_twice_C_and_the_middle_of_its_intercepts(C):
    X, y = blobs(classes=2)
    rows = np.concatenate([np.flatnonzero(y == label)[:20] for label in (0, 1)])
    X, y = np.exp(X[rows]), y[rows]
    found, hinge = fit(X, y, C), jaxsvm.fit(X, y, 2 * C)
    np.testing.assert_allclose(found.decision_function(X), hinge.decision_function(X), atol=2e-3)


def test_a_step_limit_leaves_a_true_gap():
    X, y = blobs()
    with pytest.warns(jaxsvm.ConvergenceWarning, match="step limit"):
        model = fit(X, y, 10, max_steps=4)
    below = model.info.objective * (1 - model.info.gap)
    assert 0 <= below <= solve_joint(X, y, 10).objective <= model.info.objective


@thorough
def test_a_bad_episode_harms_no_other():
    X, y = blobs(20, 40)

    def objective(X):
        info = fit(X, y).info
        return info.objective, info.status

    (found, status), slopes = jax.jit(jax.vmap(jax.value_and_grad(objective, has_aux=True)))(
        np.stack([X, X * np.nan])
    )
    assert status.tolist() == [jaxsvm.Status.CONVERGED, jaxsvm.Status.INVALID_INPUT]
    np.testing.assert_allclose(found[0], solve_joint(X, y, 1).objective, rtol=1e-4)
    assert np.isfinite(slopes[0]).all()


@thorough
@pytest.mark.parametrize(
    ("features", "C", "intercept", "scale"),
    [
        (5, 0.4, True, None),
        (5, 0.4, False, None),
        (60, 0.02, True, "standard"),
        (60, 0.02, False, None),
    ],
)
def test_gradients_match_finite_differences(features, C, intercept, scale):
    (X, y), random = blobs(30, features), np.random.default_rng(0)
    point = np.float32(C), X, np.float32(random.uniform(0.5, 2, len(y)))
    probe = random.normal(size=features)

    def ours(C, X, weight):
        model = fit(X, y, C, sample_weight=weight, fit_intercept=intercept, scale=scale)
        scores = model.decision_function(probe[None])[0]
        return jnp.stack([scores[1] - scores[0], model.info.objective])

    def exact(C, X, weight):
        unit = np.diag(np.cov(X.T, aweights=weight, ddof=0)) ** 0.5 if scale else 1
        w, b, objective = solve_joint(X / unit, y, C, weight, intercept)
        return np.array([np.diff(w @ (probe / unit) + b)[0], objective])

    for at, slopes in enumerate(jax.jit(jax.jacrev(ours, (0, 1, 2)))(*point)):
        way = random.normal(size=np.shape(point[at]))
        up, down = (
            exact(*(np.float64(v) + (i == at and step * way) for i, v in enumerate(point)))
            for step in (1e-5, -1e-5)
        )
        found = np.reshape(slopes, (2, -1)) @ way.ravel()
        np.testing.assert_allclose(found, (up - down) / 2e-5, rtol=5e-3, atol=5e-3)


@thorough
@pytest.mark.parametrize(("features", "C"), [(5, 0.4), (60, 0.02)])
def test_second_derivatives_match_finite_differences(features, C):
    (X, y), random = blobs(30, features), np.random.default_rng(0)
    way, probe = random.normal(size=X.shape), random.normal(size=features)

    def ours(t):
        return jnp.diff(fit(X + t * way, y, C * (1 + t)).decision_function(probe[None])[0])[0]

    def exact(t):
        w, b, _ = solve_joint(X + t * way, y, C * (1 + t))
        return np.diff(w @ probe + b)[0]

    wanted = (exact(5e-4) - 2 * exact(0) + exact(-5e-4)) / 5e-4**2
    assert jax.jit(jax.grad(jax.grad(ours)))(0.0) == pytest.approx(wanted, rel=0.02)
