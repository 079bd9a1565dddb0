"""jit and vmap agree with the plain call, and numbers never cause a compilation."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsvm
from jaxsvm import Status
from tests.reference import noisy
from tests.thorough import SOLVER_CASES, thorough

X, y = noisy()
CS = np.float32([0.01, 1, 30])


def assert_same_model(found, expected):
    assert found.info.converged.all()
    np.testing.assert_allclose(found.info.objective, expected.info.objective, rtol=1e-4)
    np.testing.assert_allclose(found.coef, expected.coef, atol=0.01)
    np.testing.assert_allclose(found.intercept, expected.intercept, atol=0.01)
    np.testing.assert_array_equal(found.classes, expected.classes)


@pytest.mark.parametrize("solver", SOLVER_CASES)
def test_jit_and_vmap_over_C(solver):
    def fit(X, y, C):
        return jaxsvm.fit(X, y, C, solver=solver, scale="standard", tol=2e-5)

    stacked = jax.jit(jax.vmap(fit, (None, None, 0)))(X, y, CS)
    grid = fit(X, y, CS)
    for lane in range(3):
        assert_same_model(stacked[lane], grid[lane])
    np.testing.assert_allclose(stacked.decision_function(X), grid.decision_function(X), atol=0.03)
    np.testing.assert_allclose(stacked.intercept, grid.intercept, atol=0.01)


@thorough
def test_vmap_over_weights_shares_one_copy_of_X():
    weights = np.random.default_rng(0).integers(0, 3, (7, len(y))).astype(np.float32)
    fit = jax.jit(jax.vmap(lambda X, weight: jaxsvm.fit(X, y, sample_weight=weight), (None, 0)))
    stacked = fit(X, weights)
    for lane, weight in enumerate(weights):
        assert_same_model(stacked[lane], jaxsvm.fit(X, y, sample_weight=weight))
    assert "7x200x6" not in fit.lower(X, weights).as_text()


@thorough
def test_concrete_float64_keeps_its_digits_beside_traced_arguments():
    moved = X.astype(np.float64) + 1e9
    stacked = jax.vmap(lambda weight: jaxsvm.fit(moved, y, sample_weight=weight))(np.ones((2, 200)))
    expected = jaxsvm.fit(X, y).decision_function(X)
    np.testing.assert_allclose(stacked.decision_function(moved)[1], expected, atol=0.01)


@thorough
def test_vmap_over_labels():
    labels = np.stack([y, 5 - 2 * y, (X[:, 0] > 0).astype(int)])
    stacked = jax.vmap(lambda y: jaxsvm.fit(X, y))(labels)
    for lane, one in enumerate(labels):
        expected = jaxsvm.fit(X, one)
        assert_same_model(stacked[lane], expected)
        assert (stacked.predict(X)[lane] == expected.predict(X)).mean() > 0.99


@thorough
def test_vmap_over_data_sets_where_bad_ones_harm_no_other():
    sets = [noisy(seed=seed) for seed in range(7)]
    Xs, ys = (np.stack(arrays) for arrays in zip(*sets, strict=True))
    weights, Cs = np.ones(ys.shape, np.float32), np.ones(7, np.float32)
    Xs[1, 5, 2], ys[2], ys[3, 0], weights[4, 7], Cs[5] = np.nan, 1, 2, -1, 0
    fit = jax.vmap(lambda X, y, weight, C: jaxsvm.fit(X, y, C, sample_weight=weight))
    stacked = fit(Xs, ys, weights, Cs)
    assert (stacked.info.status[1:6] == Status.INVALID_INPUT).all()
    assert jnp.isnan(stacked.coef[1:6]).all()
    assert jnp.isnan(stacked.info.gap[1:6]).all()
    for lane in (0, 6):
        assert_same_model(stacked[lane], jaxsvm.fit(*sets[lane]))


def test_a_model_passes_through_jit():
    model = jaxsvm.fit(X, y)
    np.testing.assert_array_equal(jax.jit(jaxsvm.Model.predict)(model, X), model.predict(X))
    np.testing.assert_allclose(
        jax.jit(jaxsvm.slacks)(model, X, y), jaxsvm.slacks(model, X, y), atol=1e-5
    )
    with pytest.raises(TypeError, match="cannot hold labels"):
        jax.jit(jaxsvm.fit(X, y.astype(str)).predict)(X)


def test_wrong_shapes_raise_while_tracing():
    with pytest.raises(ValueError, match="y must have shape"):
        jax.jit(jaxsvm.fit)(X, y[:-1])


def assert_same_validation(found, expected):
    np.testing.assert_array_equal(found.folds, expected.folds)
    np.testing.assert_allclose(found.decision, expected.decision, atol=0.03)
    for name, scores in expected.scores.items():
        np.testing.assert_allclose(found.scores[name], scores, atol=3e-3)


@thorough
def test_jit_and_vmap_of_cross_validate():
    def validate(X, y, key):
        return jaxsvm.cross_validate(
            X, y, CS, folds=3, key=key, metrics=("accuracy", "roc_auc", "mcc")
        )

    keys = jax.random.split(jax.random.key(4), 2)
    Xs, ys = (np.stack(arrays) for arrays in zip(noisy(), noisy(seed=1), strict=True))
    stacked = jax.jit(jax.vmap(validate))(Xs, ys, keys)
    for lane in range(2):
        found = jax.tree.map(lambda leaf, lane=lane: leaf[lane], stacked)
        assert_same_validation(found, validate(Xs[lane], ys[lane], keys[lane]))


@thorough
def test_traced_folds_need_their_number():
    folds = jaxsvm.kfold(1, y, 3)
    with pytest.raises(ValueError, match="fold_count"):
        jax.jit(lambda folds: jaxsvm.cross_validate(X, y, CS, folds=folds))(folds)
    found = jax.jit(lambda folds: jaxsvm.cross_validate(X, y, CS, folds=folds, fold_count=3))(folds)
    assert_same_validation(found, jaxsvm.cross_validate(X, y, CS, folds=folds))


@thorough
def test_jit_of_grid_search():
    def search(C):
        return jaxsvm.grid_search(X, y, C, metric="roc_auc", folds=3)

    found, expected = jax.jit(search)(CS), search(CS)
    assert found.best_params["C"] == expected.best_params["C"]
    assert_same_model(found.model, expected.model)


@thorough
def test_new_numbers_compile_nothing(compiled, compilations):
    def work(seed):
        random = np.random.default_rng(seed)
        options = {
            "sample_weight": random.uniform(0.5, 2, len(y)),
            "class_weight": {1: random.uniform(1, 2)},
            "tol": random.uniform(1e-4, 1e-3),
            "max_steps": 500 + seed,
        }
        search = jaxsvm.grid_search(
            *noisy(seed=seed), random.uniform(0.1, 9, 4), key=seed, **options
        )
        return search.model.predict(X)

    work(0)
    assert compilations
    compilations.clear()
    work(1)
    assert not compilations


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_lowers_without_callbacks_or_float64(platform):
    def work(X, y, C):
        search = jaxsvm.grid_search(X, y, C, scale="standard", metric="pr_auc")
        return search.model.predict(X), search.cv.scores

    exported = jax.export.export(jax.jit(work), platforms=[platform])(X, y.astype(np.int32), CS)
    calls = re.findall(r"custom_call @(\w+)", exported.mlir_module())
    assert not [call for call in calls if "callback" in call]
    assert not re.search(r"[<x]f64>", exported.mlir_module())
