import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import laplacian_kernel, polynomial_kernel, rbf_kernel, sigmoid_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

import jaxsvm
from jaxsvm import Status, kernels
from tests.kernel_reference import assert_certified, libsvm, wavy
from tests.thorough import thorough

X, target = wavy()
y, wide = (target > 0).astype(int), X.astype(float)
unseen = wavy(1000, seed=1)[0]
GAMMAS = np.array([2.0, 0.3, 0.0, 0.1])


def cauchy(x, z, length):
    return 1 / (1 + jnp.sum((x - z) ** 2) / length)


KERNELS = {
    "rbf": (kernels.RBF(0.5), lambda A, B: rbf_kernel(A, B, 0.5)),
    "nearly flat rbf": (kernels.RBF(0.001), lambda A, B: rbf_kernel(A, B, 0.001)),
    "per feature": (
        kernels.RBF(GAMMAS, per_feature=True),
        lambda A, B: rbf_kernel(A * GAMMAS**0.5, B * GAMMAS**0.5, 1),
    ),
    "poly": (kernels.Polynomial(0.3, 1, 3), lambda A, B: polynomial_kernel(A, B, 3, 0.3, 1)),
    "laplacian": (kernels.Laplacian(0.4), lambda A, B: laplacian_kernel(A, B, 0.4)),
    "custom": (
        kernels.Custom(cauchy, {"length": 2.0}),
        lambda A, B: 1 / (1 + cdist(A, B, "sqeuclidean") / 2),
    ),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[thorough] * (name in ("per feature", "custom")))
        for name in KERNELS
    ],
)
def test_fits_match_libsvm(name):
    kernel, matrix = KERNELS[name]
    K, Cs = matrix(wide, wide), [0.01, 1, 100]
    np.testing.assert_allclose(kernel(X, X[:50]), K[:, :50], rtol=1e-4, atol=1e-6)
    grid = jaxsvm.fit(X, y, Cs, kernel=kernel)
    predicted = np.asarray(grid.predict(unseen))
    for C, model, labels in zip(Cs, grid, predicted, strict=True):
        assert_certified(model, K, y, C)
        exact, optimum = libsvm(K, y, C)
        assert model.info.objective == pytest.approx(optimum, rel=1e-3)
        assert np.mean(labels == exact.predict(matrix(unseen.astype(float), wide))) >= 0.997


@pytest.mark.parametrize("name", ["rbf", "poly"])
def test_names_take_scikit_learns_defaults(name):
    shifted = X * 1.5 + [0, 1, 0, -1]
    model, exact = jaxsvm.fit(shifted, y, kernel=name), SVC(kernel=name, tol=1e-6).fit(shifted, y)
    assert model.kernel.gamma == pytest.approx(1 / (4 * shifted.var()), rel=1e-5)
    np.testing.assert_allclose(model.decision_function(X), exact.decision_function(X), atol=0.01)


@pytest.mark.parametrize(
    ("name", "scale", "scaler"),
    [("rbf", "standard", StandardScaler()), ("poly", "minmax", MinMaxScaler((-1, 1)))],
)
def test_scaling_is_a_pipeline(name, scale, scaler):
    raw, new = (rows * [1e3, 1, 1e-3, 7] + [5e5, 0, 1, -3] for rows in (wide, unseen))
    exact = make_pipeline(scaler, SVC(kernel=name, tol=1e-6)).fit(raw, y)
    model = jaxsvm.fit(raw, y, kernel=name, scale=scale)
    np.testing.assert_allclose(
        model.decision_function(new), exact.decision_function(new), atol=0.02
    )


def test_a_precomputed_kernel_is_the_kernel():
    K = rbf_kernel(wide, gamma=0.5)
    model = jaxsvm.fit(K, y, 10, kernel="precomputed")
    assert_certified(model, K, y, 10)
    new = rbf_kernel(unseen.astype(float), wide, gamma=0.5)
    expected = new @ np.asarray(model.dual_coef) + float(model.intercept)
    np.testing.assert_allclose(model.decision_function(new), expected, atol=1e-4)


def test_weights_repeat_and_remove_rows():
    weight = np.arange(len(y)) % 3
    model = jaxsvm.fit(X, y, kernel="rbf", sample_weight=weight, class_weight={0: 3})
    rows = np.repeat(np.arange(len(y)), weight)
    exact = SVC(class_weight={0: 3}, tol=1e-6).fit(X[rows], y[rows])
    assert (model.dual_coef[weight == 0] == 0).all()
    np.testing.assert_allclose(model.decision_function(X), exact.decision_function(X), atol=0.01)


def test_the_squared_hinge():
    model = jaxsvm.fit(X, y, 5, kernel=kernels.RBF(0.5), loss="squared_hinge")
    assert_certified(model, rbf_kernel(wide, gamma=0.5), y, 5, power=2)


def test_a_hard_margin_and_its_support_vectors():
    K = rbf_kernel(wide, gamma=1)
    model, (exact, optimum) = jaxsvm.fit(X, y, np.inf, kernel=kernels.RBF(1.0)), libsvm(K, y, 1e9)
    assert_certified(model, K, y, np.inf)
    assert jaxsvm.functional_margin(model, X, y) == pytest.approx(1, abs=1e-3)
    assert jaxsvm.geometric_margin(model, X, y) == pytest.approx((2 * optimum) ** -0.5, rel=1e-3)
    np.testing.assert_array_equal(np.flatnonzero(model.dual_coef), np.sort(exact.support_))
    assert jaxsvm.support_vectors(model, X, y).on_margin[exact.support_].all()
    canonical = jaxsvm.canonical(model, X, y)
    assert jaxsvm.functional_margin(canonical, X, y) == pytest.approx(1, abs=1e-5)


def test_a_row_with_both_labels_has_no_hard_margin():
    with pytest.warns(jaxsvm.ConvergenceWarning, match="not separable"):
        model = jaxsvm.fit([*X, X[0]], [*y, 1 - y[0]], np.inf, kernel=kernels.RBF(1.0))
    assert model.info.status == Status.NOT_SEPARABLE


def test_distances_keep_their_digits_far_from_the_origin():
    far = wide + 1e9 + 3e3 * (np.arange(len(y)) % 2)[:, None]
    K = np.exp(-0.5 * cdist(far, far, "sqeuclidean"))
    model = jaxsvm.fit(far, y, kernel=kernels.RBF(0.5))
    assert_certified(model, K, y, 1)
    expected = K @ np.asarray(model.dual_coef) + float(model.intercept)
    np.testing.assert_allclose(model.decision_function(far), expected, atol=2e-3)


def test_a_huge_C_on_a_nearly_flat_kernel():
    model = jaxsvm.fit(X, y, 2**15, kernel=kernels.RBF(2**-15))
    assert_certified(model, rbf_kernel(wide, gamma=2**-15), y, 2**15)


def test_a_grid_has_an_axis_for_each_parameter():
    Cs, gammas = [10, 0.1, 1], [0.1, 1.0]
    grid = jaxsvm.fit(X, y, Cs, kernel=kernels.RBF(gammas))
    scores = grid.decision_function(unseen)
    assert (grid.shape, scores.shape, grid.dual_coef.shape) == ((3, 2), (3, 2, 1000), (3, 2, 200))
    for (i, j), _ in np.ndenumerate(np.empty(grid.shape)):
        exact = SVC(C=Cs[i], gamma=gammas[j], tol=1e-6).fit(X, y).decision_function(unseen)
        np.testing.assert_allclose(scores[i, j], exact, atol=0.02)
        assert grid[i, j].kernel.gamma == np.float32(gammas[j])
    for index in [1, (slice(None), 1), (np.array([0, 2]), np.array([1, 0])), (2, 0)]:
        np.testing.assert_allclose(grid[index].decision_function(unseen), scores[index], atol=1e-4)


def test_new_numbers_compile_nothing(compilations):
    jaxsvm.fit(X, y, 1.0, kernel=kernels.Polynomial(0.3, 1, 3))
    compilations.clear()
    jaxsvm.fit(X[:-9], y[:-9], 2.0, kernel=kernels.Polynomial(0.1, 2, 2), tol=1e-2)
    assert not compilations


def test_an_indefinite_kernel_gets_a_model_but_no_proof():
    K = sigmoid_kernel(wide, gamma=0.1, coef0=0)
    with pytest.warns(jaxsvm.ConvergenceWarning, match="indefinite"):
        model = jaxsvm.fit(X, y, kernel=kernels.Sigmoid(0.1))
    assert (model.info.status, model.info.converged) == (Status.INDEFINITE_KERNEL, False)
    assert np.isnan(model.info.gap)
    assert np.mean(model.predict(X) == libsvm(K, y, 1)[0].predict(K)) > 0.95


@pytest.mark.parametrize("fault", ["one eigenvalue", "asymmetry"])
def test_a_slightly_wrong_matrix_is_found(fault):
    K, direction = rbf_kernel(wide, gamma=0.05), np.random.default_rng(0).normal(size=len(y))
    if fault == "asymmetry":
        K[3, 7] += 0.01
    else:
        K -= 0.01 * np.outer(direction, direction) / (direction @ direction)
    with pytest.warns(jaxsvm.ConvergenceWarning, match="indefinite"):
        jaxsvm.fit(K, y, 10, kernel="precomputed")


def test_overflow_is_named_and_harms_no_other_fit():
    rows, labels = [[-10.0], [10.0]], [0, 1]
    with pytest.raises(ValueError, match="Overflow in float32"):
        jaxsvm.fit(rows, labels, kernel=kernels.Polynomial(1, degree=21))
    with pytest.warns(jaxsvm.ConvergenceWarning, match="kernel overflow"):
        grid = jaxsvm.fit(rows, labels, kernel=kernels.Polynomial(1, degree=[21, 3, 15]))
    assert grid.info.status.tolist() == [Status.KERNEL_OVERFLOW, 0, 0]
    np.testing.assert_allclose(grid.decision_function(rows)[1:], [[-1, 1]] * 2, atol=1e-3)
    with pytest.raises(ValueError, match="overflows on X"):
        grid[2].predict([[1e4]])


@thorough
def test_jit_and_vmap_agree_and_keep_bad_lanes_apart():
    def scores(gamma):
        model = jaxsvm.fit(X, y, kernel=kernels.RBF(gamma))
        return model, model.decision_function(unseen[:40])

    models, found = jax.jit(jax.vmap(scores))(jnp.array([0.5, -1.0, 2.0]))
    assert models.info.status.tolist() == [0, Status.INVALID_INPUT, 0]
    assert np.isnan(found[1]).all()
    np.testing.assert_allclose(found[2], scores(2.0)[1], atol=2e-3)
    np.testing.assert_allclose(models[0].decision_function(unseen[:40]), found[0], atol=1e-4)


def test_scores_have_a_gradient_in_X():
    model, row = jaxsvm.fit(X, y, kernel=kernels.RBF(0.5)), unseen[0]
    weights = np.asarray(model.dual_coef) * rbf_kernel(row[None], X, 0.5)[0]
    gradient = jax.grad(lambda x: model.decision_function(x[None])[0])(row)
    np.testing.assert_allclose(gradient, weights @ (X - row), atol=1e-4)


@pytest.mark.usefixtures("x64")
def test_float64_reaches_a_tight_tolerance():
    model = jaxsvm.fit(wide, y, 100, kernel=kernels.RBF(0.5), tol=1e-8)
    assert_certified(model, rbf_kernel(wide, gamma=0.5), y, 100, tol=1e-8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kernel": "cosine"}, "must be one of"),
        ({"kernel": kernels.RBF}, "must be an instance"),
        ({"kernel": kernels.RBF(0)}, "gamma must be positive"),
        ({"kernel": kernels.RBF([])}, "gamma is empty"),
        ({"kernel": kernels.RBF([1, 2], per_feature=True)}, "must have size 4"),
        ({"kernel": kernels.Polynomial(degree=2.5)}, "degree must be a whole number"),
        ({"kernel": kernels.Sigmoid(coef0=np.nan)}, "coef0 must be finite"),
        ({"kernel": "precomputed"}, "must be square"),
        ({"kernel": lambda x, z: x * z}, "one number"),
        ({"kernel": "rbf", "solver": "primal"}, "for kernel='linear'"),
        ({"kernel": "rbf", "X": np.where(X[3, 2] == X, np.nan, X)}, r"X\[3, 2\] is nan"),
        ({"kernel": kernels.RBF(1.0), "X": np.where(X[3, 2] == X, np.inf, X)}, r"X\[3, 2\] is inf"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.fit(**{"X": X, "y": y} | arguments)


def test_an_infinite_row_is_not_predicted():
    with pytest.raises(ValueError, match=r"X\[0, 1\] is inf"):
        jaxsvm.fit(X, y, kernel="rbf").predict([[0, np.inf, 0, 0]])
