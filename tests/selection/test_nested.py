import jax
import numpy as np
import pytest
from sklearn.model_selection import KFold, TimeSeriesSplit

import jaxsvm
from jaxsvm._selection import nested
from tests.reference import noisy
from tests.thorough import thorough

X, y = noisy()
CS = np.logspace(-4, 2, 7)


def test_it_is_a_search_inside_each_training_part():
    options = {"metric": "roc_auc", "key": 2, "scale": "standard"}
    result = jaxsvm.nested_cross_validate(
        X, y, CS, folds=3, inner_folds=4, metrics="accuracy", **options
    )
    for fold in range(3):
        test = np.asarray(result.folds) == fold
        search = jaxsvm.grid_search(X, y, CS, folds=4, sample_weight=~test, **options)
        np.testing.assert_allclose(
            result.best_params["C"][fold], search.best_params["C"], rtol=1e-6
        )
        model = jaxsvm.fit(X[~test], y[~test], scale="standard", **search.best_params)
        np.testing.assert_allclose(
            result.decision[test], model.decision_function(X[test]), atol=0.02
        )
        accuracy = (model.predict(X[test]) == y[test]).mean()
        np.testing.assert_allclose(result.scores["accuracy"][fold], accuracy, rtol=1e-6)


@thorough
def test_on_noise_it_is_unbiased_where_the_search_is_optimistic():
    honest, chosen = [], []
    for seed in range(60):
        X, y = np.random.default_rng(seed).normal(size=(30, 12)), np.arange(30) % 2
        honest.append(jaxsvm.nested_cross_validate(X, y, CS, key=seed).mean("accuracy"))
        chosen.append(jaxsvm.grid_search(X, y, CS, key=seed).best_score)
    assert abs(np.mean(honest) - 0.5) < 0.035
    assert np.mean(chosen) > np.mean(honest) + 0.04


def test_groups_stay_whole_in_the_inner_folds_too(monkeypatch):
    groups, seen = np.arange(len(y)) // 8, []
    choose = nested.choose_candidate
    monkeypatch.setattr(
        nested, "choose_candidate", lambda *a: seen.append(a[0].folds) or choose(*a)
    )
    seen.append(jaxsvm.nested_cross_validate(X, y, CS, folds=3, groups=groups).folds)
    assert len(seen) == 4
    assert not np.ptp(np.reshape(seen, (4, -1, 8)), axis=-1).any()


@thorough
def test_jit_agrees():
    def validate(X):
        return jaxsvm.nested_cross_validate(X, y, [1e-4, 1], folds=2, inner_folds=2)

    np.testing.assert_allclose(jax.jit(validate)(X).decision, validate(X).decision, atol=0.02)


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("folds", [TimeSeriesSplit(3), KFold(2), "by class"])
def test_folds_that_are_too_few_to_keep_whole(folds, probability):
    rows = np.random.default_rng(0).normal(size=(240, 3))
    labels = rows[:, 0] > 0
    if folds == "by class":
        folds = np.where(labels, np.arange(240) % 2, np.arange(240) % 4)
    found = jaxsvm.nested_cross_validate(rows, labels, [1, 9], folds=folds, probability=probability)
    assert found.mean("accuracy") > 0.9
