"""A few rows that dwarf the rest, and targets far from zero, against LIBSVM."""

import jax
import numpy as np
import pytest
from sklearn import svm
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import r2_score

import jaxsvm
from jaxsvm import Status, kernels
from jaxsvm.sklearn import SVC, SVR
from tests.thorough import thorough

RANDOM = np.random.default_rng(0)
X, UNSEEN = RANDOM.normal(size=(1000, 24)), RANDOM.normal(size=(300, 24))
y = 3 * X[:, 0] + 0.5 * RANDOM.normal(size=1000)
TUBE = {"loss": "epsilon_insensitive"}
FIRST_TEN = np.arange(1000) < 10
TARGETS = {
    "outliers": np.where(FIRST_TEN, 999999999, y),
    "log-normal": np.exp(y + 9),
    "large": 1e6 * y,
    "far, with zeros": np.where(FIRST_TEN, 0, y + 1.7e9),
}


def assert_predicts_as(found, expected):
    assert np.sqrt(np.mean((np.asarray(found, float) - expected) ** 2)) < 0.03 * expected.std()


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_far_targets_do_not_swamp_the_gap(name, kernel):
    exact = svm.SVR(kernel=kernel, tol=1e-5).fit(X, TARGETS[name])
    model = jaxsvm.fit(X, TARGETS[name], kernel=kernel, **TUBE)
    assert_predicts_as(model.predict(UNSEEN), exact.predict(UNSEEN))
    assert_predicts_as(
        SVR(kernel=kernel).fit(X, TARGETS[name]).predict(UNSEEN), exact.predict(UNSEEN)
    )
    slack = np.maximum(abs(TARGETS[name] - exact.predict(X)) - 0.1, 0)
    half_norm = exact.dual_coef_[0] @ (exact.predict(exact.support_vectors_) - exact.intercept_) / 2
    assert model.info.objective == pytest.approx(half_norm + slack.sum(), rel=1e-3)


def test_far_targets_that_the_model_can_reach_are_fitted():
    rows = np.exp(2 * X[:, :1])
    model = jaxsvm.fit(rows, 5 * rows[:, 0], [1, 100], **TUBE)
    np.testing.assert_allclose(model.coef, 5, rtol=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_huge_weights_hide_no_other_row(kernel):
    weight = np.where(FIRST_TEN, 1e8, 1)
    exact = svm.SVC(kernel=kernel, tol=1e-5).fit(X, y > 0, weight).decision_function(UNSEEN)
    chosen = kernels.RBF(1 / 24 / X.var()) if kernel == "rbf" else kernel
    model = jaxsvm.fit(X, y > 0, kernel=chosen, sample_weight=weight)
    assert_predicts_as(model.decision_function(UNSEEN), exact)


def test_heavy_rows_that_contradict_each_other_are_never_called_converged_too_soon():
    rows, labels, weight = X.copy(), y > 0, np.where(FIRST_TEN, 1e6, 1)
    rows[5:10], labels[5:10] = rows[:5], ~labels[:5]
    with pytest.warns(jaxsvm.ConvergenceWarning, match="precision limit"):
        jaxsvm.fit(rows, labels, kernel="rbf", sample_weight=weight)
    exact = svm.SVC(tol=1e-5).fit(rows, labels, weight).decision_function(UNSEEN)
    assert_predicts_as(SVC().fit(rows, labels, weight).decision_function(UNSEEN), exact)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_predictions_far_from_zero_keep_their_digits(kernel, tmp_path):
    rows, targets = X[:200, :2], 1.7e9 + 50 + 10 * X[:200, 0]
    search = jaxsvm.grid_search(rows, targets, [10, 100], kernel=kernel, **TUBE)
    jaxsvm.save(search.model, tmp_path / "model")
    predicted = search.model.predict(rows)
    assert r2_score(targets, predicted) > 0.99
    assert r2_score(targets, search.cv.decision[search.best_index]) > 0.95
    np.testing.assert_array_equal(jaxsvm.load(tmp_path / "model").predict(rows), predicted)
    assert jaxsvm.slacks(search.model, rows, targets).mean() < 0.5


def test_a_small_slope_on_huge_targets():
    rows = np.arange(4.0)[:, None]
    own = SVR(kernel="linear").fit(rows, [2e9, 4e9, 6e9, 8e9])
    np.testing.assert_allclose(np.diff(own.predict(rows)), 4, rtol=1e-3)
    np.testing.assert_allclose(
        own.predict(rows), rows @ own.coef_[0] + own.intercept_, atol=1e-3, rtol=0
    )


@pytest.mark.filterwarnings("ignore::jaxsvm.ConvergenceWarning")
def test_a_fit_beyond_float32_is_no_worse_than_a_constant():
    rows = np.arange(3.0, 61, 3)[:, None]
    targets = 0.02 * rows[:, 0] ** 2 + np.sin(rows[:, 0])
    model = jaxsvm.fit(rows, targets, kernel=kernels.Polynomial(1, 1, 5), **TUBE)
    assert model.info.status == Status.PRECISION_LIMIT
    assert (
        abs(model.predict(rows) - targets).sum() <= 1.01 * abs(targets - np.median(targets)).sum()
    )
    assert (
        SVR(kernel="poly", degree=5, gamma=1, coef0=1).fit(rows, targets).score(rows, targets)
        > 0.99
    )


def test_distinct_rows_are_never_called_inseparable_by_rbf():
    with pytest.warns(jaxsvm.ConvergenceWarning, match="precision limit"):
        jaxsvm.fit(*load_breast_cancer(return_X_y=True), np.inf, kernel="rbf")


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(
    "targets",
    [
        np.where(np.arange(1000) < 100, 999999999, 5.0),
        np.where(np.arange(1000) < 100, 999999999, X[:, 0] > 1.7),
        np.where(np.arange(1000) % 8 == 3, 999999999, y),
    ],
    ids=["constant", "mostly zero", "periodic"],
)
def test_outliers_that_outnumber_the_other_deviations(targets, kernel):
    exact = svm.SVR(kernel=kernel, tol=1e-5).fit(X, targets).predict(UNSEEN)
    found = jaxsvm.fit(X, targets, kernel=kernel, **TUBE).predict(UNSEEN)
    assert np.sqrt(np.mean((found - exact) ** 2)) < 0.03 * max(exact.std(), 0.1)


@thorough
def test_a_jitted_fit_keeps_the_digits_of_far_targets():
    rows, targets = X[:200, :2], 1.7e9 + 50 + 10 * X[:200, 0]
    model = jax.jit(lambda C: jaxsvm.fit(rows, targets, C, **TUBE))(10.0)
    assert r2_score(targets, model.predict(rows)) > 0.99


@pytest.mark.filterwarnings("ignore::jaxsvm.ConvergenceWarning")
def test_heavy_rows_that_contradict_each_other_do_not_cost_the_model():
    rows, labels, weight = X.copy(), y > 0, np.where(np.arange(1000) < 2, 1e7, 1)
    rows[1], labels[1] = rows[0], ~labels[0]
    model = jaxsvm.fit(rows, labels, kernel="rbf", sample_weight=weight)
    assert np.mean(model.predict(rows) == labels) > 0.9
