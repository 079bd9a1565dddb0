import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict, cross_validate

import jaxsvm
from tests.reference import noisy

X, labels = noisy(61)
TARGET = (X @ np.arange(6) + np.random.default_rng(1).normal(size=61)).astype(np.float32)
PENALTIES = np.float32([0.1, 30])


def fit_ridges(X, y, weight):
    gram = X.T @ (weight[:, None] * X)
    return jax.vmap(lambda p: jnp.linalg.solve(gram + p * jnp.eye(6), X.T @ (weight * y)))(
        PENALTIES
    )


def predict(coef, X):
    return coef @ X.T


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["plain", "jit"])
def test_a_grid_of_ridges_against_scikit_learn(transform):
    result = transform(
        lambda X, y: jaxsvm.cross_validate_model(
            fit_ridges, predict, X, y, metrics=("r2", "mae"), batch_size=2
        )
    )(X, TARGET)
    for lane, penalty in enumerate(PENALTIES):
        model, split = Ridge(penalty, fit_intercept=False), PredefinedSplit(result.folds)
        expected = cross_validate(
            model, X, TARGET, cv=split, scoring=("r2", "neg_mean_absolute_error")
        )
        np.testing.assert_allclose(result.scores["r2"][lane], expected["test_r2"], rtol=1e-4)
        np.testing.assert_allclose(
            result.scores["mae"][lane], -expected["test_neg_mean_absolute_error"], rtol=1e-4
        )
        np.testing.assert_allclose(
            result.decision[lane], cross_val_predict(model, X, TARGET, cv=split), atol=1e-4
        )


def test_the_score_can_be_differentiated():
    def error(shrink):
        result = jaxsvm.cross_validate_model(
            lambda *a: shrink * fit_ridges(*a)[0], predict, X, TARGET, metrics="mse"
        )
        return result.mean("mse")

    np.testing.assert_allclose(jax.grad(error)(0.5), (error(0.6) - error(0.4)) / 0.2, rtol=1e-3)


def test_several_kinds_of_prediction():
    def fit(X, y, weight):
        return (weight * (2 * y - 1)) @ X / weight.sum()

    def kinds(w, X):
        return {"scores": X @ w, "labels": X @ w > 0, "probabilities": jax.nn.sigmoid(X @ w)}

    weight = np.arange(61) % 3
    result = jaxsvm.cross_validate_model(
        fit, kinds, X, labels, metrics=("roc_auc", "mcc", "log_loss"), sample_weight=weight
    )
    test = np.asarray(result.folds) == 1
    expected = kinds(fit(X[~test], labels[~test], weight[~test]), X[test])
    for name, kind in (("roc_auc", "scores"), ("mcc", "labels"), ("log_loss", "probabilities")):
        value = getattr(jaxsvm.metrics, name)(labels[test], expected[kind], weight[test])
        np.testing.assert_allclose(result.scores[name][1], value, rtol=1e-5)
    with pytest.raises(ValueError, match="scores where class labels belong"):
        jaxsvm.cross_validate_model(fit, predict, X, labels, metrics="accuracy")
    with pytest.raises(ValueError, match="return values too"):
        jaxsvm.cross_validate_model(fit, kinds, X, labels, metrics="mae")
    with pytest.raises(ValueError, match="rows on its last axis"):
        jaxsvm.cross_validate_model(fit, lambda w, X: X * w, X, labels, metrics="mae")
