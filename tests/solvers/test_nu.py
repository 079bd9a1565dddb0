"""The one-class SVM, ν-classification and ν-regression, against Clarabel and LIBSVM."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.datasets import load_wine
from sklearn.metrics.pairwise import rbf_kernel

import jaxsvm
from jaxsvm import Status
from jaxsvm.kernels import RBF
from tests import family_reference
from tests.kernel_reference import blobs, wavy
from tests.thorough import thorough

GAMMA, C = 0.3, 3.0
MODELS = ["one_class", "classifier", "regressor"]


def data(rows=90, features=4):
    """Rows away from the origin, and targets that a plane predicts in part."""
    X, target = wavy(rows, features)
    return X + 1, target + 2 * X[:, 2]


def fit(model, X, target, nu, kernel="linear", **options):
    options |= {"nu": nu, "kernel": RBF(GAMMA) if kernel == "rbf" else kernel}
    if model == "one_class":
        return jaxsvm.fit_one_class(X, **options)
    if model == "classifier":
        return jaxsvm.fit(X, target > 0, **options)
    return jaxsvm.fit(X, target, C, loss="epsilon_insensitive", **options)


def exact(model, X, target, nu, kernel="linear", weight=1.0):
    X = X.astype(float)
    K = rbf_kernel(X, gamma=GAMMA) if kernel == "rbf" else X @ X.T
    if model == "one_class":
        return family_reference.one_class(K, nu, weight)
    if model == "classifier":
        return family_reference.nu_classifier(K, np.sign(target), nu, weight)
    return family_reference.nu_regressor(K, target, nu, C, weight)


def libsvm(model, X, target, nu, kernel):
    options = {"nu": nu, "kernel": kernel, "gamma": GAMMA, "tol": 1e-6}
    if model == "regressor":
        return svm.NuSVR(C=C, **options).fit(X, target).predict(X)
    kind = svm.OneClassSVM if model == "one_class" else svm.NuSVC
    return kind(**options).fit(X, target > 0).decision_function(X)


def assert_scores(found, expected, share=0.01):
    np.testing.assert_allclose(found, expected, atol=share * np.abs(expected).max())


@pytest.mark.parametrize("kind", ["linear", "sparse", "wide", "rbf"])
@pytest.mark.parametrize("model", MODELS)
def test_a_grid_of_nu_with_weights_is_optimal(backend, model, kind):
    X, target = data(*(30, 70) * (kind == "wide"))
    weight, nus = np.random.default_rng(0).uniform(0.5, 3, len(X)), [0.7, 0.35, 0.5]
    kernel, given = "rbf" if kind == "rbf" else "linear", sp.csr_array(X) if kind == "sparse" else X
    models = fit(model, given, target, nus, kernel, sample_weight=weight)
    assert models.info.converged.all()
    for nu, found in zip(nus, models, strict=True):
        expected = exact(model, X, target, nu, kernel, weight)
        assert_scores(found.decision_function(X), expected.scores)
        assert_scores(found.dual_coef, expected.dual, 0.05)
        if model == "regressor":
            np.testing.assert_allclose(found.epsilon, expected.epsilon, atol=3e-3)
            np.testing.assert_allclose(found.info.objective, expected.value, rtol=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("model", MODELS)
def test_it_is_libsvms_model_even_where_no_row_is_free(model, kernel):
    X, target = data(80)
    # With any other ν, LIBSVM's rounding leaves it a free row with no weight.
    for nu in (0.375, 0.5, 0.625):
        scores = libsvm(model, X, target, nu, kernel)
        assert_scores(fit(model, X, target, nu, kernel).decision_function(X), scores)


@pytest.mark.parametrize("model", MODELS)
def test_a_fit_that_starts_from_a_guess(backend, model):
    X, target = data(1000)
    scores = libsvm(model, X, target, 0.7003, "rbf")
    assert_scores(fit(model, X, target, 0.7003, "rbf").decision_function(X), scores)


def test_each_pair_of_classes_has_its_own_margin():
    X, y = blobs()
    model = jaxsvm.fit(X, y, nu=0.45, kernel=RBF(GAMMA))
    peer = svm.NuSVC(nu=0.45, gamma=GAMMA, tol=1e-8, decision_function_shape="ovo").fit(X, y)
    assert_scores(model.machine_scores(X), -peer.decision_function(X))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("model", MODELS)
def test_a_weight_repeats_or_removes_a_row(model, kernel):
    X, target = data()
    weight = np.arange(len(X)) % 3
    weighted = fit(model, X, target, 0.47, kernel, sample_weight=weight)
    repeated = fit(model, X.repeat(weight, axis=0), target.repeat(weight), 0.47, kernel)
    assert_scores(weighted.decision_function(X), repeated.decision_function(X))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_at_the_largest_nu_the_margin_ends_at_the_furthest_row(kernel):
    X, target = data()
    rare = target > 1
    model = fit("classifier", X, rare, 2 * rare.mean(), kernel)
    assert model.info.converged
    np.testing.assert_allclose(model.dual_coef[rare], model.dual_coef.max(), rtol=1e-4)
    np.testing.assert_allclose(model.decision_function(X[rare]).max(), 1, atol=1e-3)

    model = fit("one_class", X, None, 1.0, kernel)
    scores = model.decision_function(X)
    np.testing.assert_allclose(model.dual_coef, 1, rtol=1e-5)
    assert abs(scores.max()) <= -1e-3 * scores.min()


def test_the_largest_nu_is_solved_whichever_way_the_class_totals_round():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        y = rng.random(5000) < 0.3
        X, weight = np.float32(rng.normal(size=(y.size, 3)) + y[:, None]), rng.uniform(0.5, 2, 5000)
        model = jaxsvm.fit(X, y, nu=1.0, class_weight="balanced", sample_weight=weight)
        # Every row is at its bound, so w joins the classes' weighted means.
        means = [np.average(X[own], axis=0, weights=weight[own]) for own in (y, ~y)]
        multiple = model.coef / (means[0] - means[1])
        np.testing.assert_allclose(multiple, multiple.mean(), rtol=2e-3)


@pytest.mark.parametrize(("kernel", "nu"), [("linear", 1.0), ("rbf", 1.0), ("rbf", 0.9)])
def test_a_tube_closes_and_leaves_some_mass_unused(kernel, nu):
    X, target = data()
    model = fit("regressor", X, target, nu, kernel)
    assert model.info.converged
    assert 0 <= model.epsilon <= 1e-3
    assert_scores(model.predict(X), exact("regressor", X, target, nu, kernel).scores)


def test_a_nu_that_leaves_no_margin_is_reported_and_harms_no_other(backend):
    X, target = wavy(90)
    with pytest.warns(jaxsvm.ConvergenceWarning, match="not separable.*larger nu"):
        models = fit("classifier", X, target, [0.05, 0.3, 0.85])
    assert models.info.status.tolist() == [Status.NOT_SEPARABLE] * 2 + [Status.CONVERGED]
    assert abs(exact("classifier", X, target, 0.3).value) < 1e-8
    assert not np.any(models.coef[:2])
    assert_scores(models[2].decision_function(X), exact("classifier", X, target, 0.85).scores)


def test_one_class_around_the_origin_has_no_plane():
    model = fit("one_class", wavy(90)[0], None, 0.3, warn=False)
    assert model.info.status == Status.NOT_SEPARABLE
    assert not np.any(model.coef)
    assert model.intercept == 0


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("copies", [1, 5])
def test_one_class_of_one_point(kernel, copies):
    X = data()[0][:1].repeat(copies, axis=0)
    model = fit("one_class", X, None, 0.5, kernel)
    assert model.info.converged
    np.testing.assert_allclose(model.decision_function(X), 0, atol=1e-4)


@pytest.mark.parametrize("threshold", [0, 1])
@pytest.mark.parametrize("tube", [{"nu": 0.5}, {"epsilon": 0.0}, {"epsilon": 0.25}], ids=str)
def test_more_tied_targets_than_one_step_takes(tube, threshold):
    X = wavy(400, 3)[0]
    y = (X[:, 0] > threshold) * 1.0
    peer = (svm.NuSVR if "nu" in tube else svm.SVR)(gamma=GAMMA, tol=1e-5, **tube).fit(X, y)
    model = jaxsvm.fit(X, y, loss="epsilon_insensitive", kernel=RBF(GAMMA), **tube)
    assert_scores(model.predict(X), peer.predict(X))


def test_a_tiny_margin_on_raw_features():
    X, y = load_wine(return_X_y=True)
    model = jaxsvm.fit(X, y, nu=0.1, kernel="rbf", warn=False)
    # At most a share ν of each pair's rows have slack.
    assert (model.predict(X) == y).mean() > 0.9


@pytest.mark.parametrize("unit", [1e-4, 1e4])
@pytest.mark.parametrize("model", ["one_class", "classifier"])
def test_the_unit_of_x_changes_only_the_scale(model, unit):
    X, target = data()
    found = fit(model, X * unit, target, 0.47).decision_function(X * unit)
    found = found / unit**2 if model == "one_class" else found
    assert_scores(found, exact(model, X, target, 0.47).scores)


def test_one_class_with_a_kernel_that_is_nearly_constant():
    X = data()[0] / 30
    found = fit("one_class", X, None, 0.33, "rbf").decision_function(X)
    assert_scores(found, exact("one_class", X, None, 0.33, "rbf").scores, 0.03)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_far_targets_pull_no_harder_than_near_ones(kernel):
    X, target = data()
    near, far = (np.where(np.arange(len(X)) < 3, value, target) for value in (50, 1e9))
    expected = exact("regressor", X, near, 0.4, kernel).scores
    assert_scores(fit("regressor", X, far, 0.4, kernel).predict(X), expected)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("model", MODELS)
def test_float64_reaches_a_tight_tol(x64, model, kernel):
    X, target = data()
    found = fit(model, X.astype(float), target, 0.47, kernel, tol=1e-8)
    assert found.info.converged
    assert_scores(found.decision_function(X), exact(model, X, target, 0.47, kernel).scores, 3e-4)


@thorough
def test_under_vmap_an_infeasible_nu_has_a_status():
    X, target = data()
    nus = np.array([0.5, 0.999, -1, np.nan], np.float32)
    models = jax.jit(jax.vmap(lambda nu: fit("classifier", X, target - 1, nu, "rbf")))(nus)
    assert models.info.status.tolist() == [Status.CONVERGED] + [Status.INVALID_INPUT] * 3
    expected = exact("classifier", X, target - 1, 0.5, "rbf").scores
    assert_scores(models[0].decision_function(X), expected)


def test_a_float64_fit_is_not_told_to_use_float64(x64):
    with pytest.warns(jaxsvm.ConvergenceWarning, match="precision limit.*: use a larger tol"):
        fit("classifier", data()[0].astype(float), data()[1], 0.5, tol=1e-17)
