"""Derivatives of a fit, against central differences of Clarabel's solutions in float64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

import jaxsvm
from jaxsvm._problem.losses import LOSSES
from tests.kernel_reference import solve_dual, wavy
from tests.thorough import thorough

ROWS, STEP = 60, 1e-5


def given(seed=0, features=4, C=1.3, dtype=np.float32):
    """Everything that a fit can be differentiated by."""
    random = np.random.default_rng(seed)
    X, target = wavy(ROWS + 7, features, seed)
    values = {
        "C": C,
        "gamma": random.uniform(0.1, 0.4, features),
        "epsilon": 0.2,
        "weight": random.uniform(0.5, 2, ROWS),
        "X": X[:ROWS],
        "target": target[:ROWS] + X[:ROWS, 1],
        "test": X[ROWS:],
    }
    return {name: np.asarray(value, dtype) for name, value in values.items()}


def ours(p, kernel, loss, scale=None, form=lambda X: X, **options):
    """Test scores, followed by the objective."""
    if LOSSES[loss].regression:
        options["epsilon"] = p["epsilon"]
    model = jaxsvm.fit(
        form(p["X"]),
        p["target"] if LOSSES[loss].regression else p["target"] > 0,
        p["C"],
        kernel=jaxsvm.kernels.RBF(p["gamma"], per_feature=True) if kernel else "linear",
        sample_weight=p["weight"],
        loss=loss,
        scale=scale,
        **options,
    )
    return jnp.append(model.decision_function(p["test"]), model.info.objective)


def exact(p, kernel, loss, scale=None):
    (power, regression), X, test, weight = (
        (1 + ("squared" in loss), "epsilon" in loss),
        p["X"],
        p["test"],
        p["weight"],
    )
    if scale:
        variance = np.average((X - np.average(X, 0, weight)) ** 2, 0, weight)
        X, test = X / np.sqrt(variance), test / np.sqrt(variance)

    def matrix(A):
        return np.exp(-cdist(A, X, "sqeuclidean", w=p["gamma"])) if kernel else A @ X.T

    y, epsilon = (p["target"], p["epsilon"]) if regression else (np.sign(p["target"]), None)
    dual, b, objective = solve_dual(matrix(X), y, p["C"], weight, epsilon, power)
    return np.append(matrix(test) @ dual + b, objective)


def difference(function, p, change):
    moved = ({k: np.float64(v) + h * change.get(k, 0) for k, v in p.items()} for h in (STEP, -STEP))
    return np.subtract(*map(function, moved)) / (2 * STEP)


def assert_jacobian(jacobian, function, p, tolerance, names=None):
    random = np.random.default_rng(1)
    for name in names or p:
        change = random.normal(size=p[name].shape)
        found = np.tensordot(np.asarray(jacobian[name], float), change, change.ndim)
        expected = difference(function, p, {name: change})
        # The objective is on another scale than the scores.
        for part in (slice(-1), slice(-1, None)):
            allowed = tolerance * np.abs(expected[part]).max() + 1e-5
            np.testing.assert_allclose(found[part], expected[part], atol=allowed, err_msg=name)


@functools.cache
def reverse(*settings):
    return jax.jit(jax.jacrev(lambda p: ours(p, *settings)))


LINEAR, RBF_REGRESSION = (False, "hinge", "standard"), (True, "epsilon_insensitive")


@pytest.mark.parametrize(
    "settings", [LINEAR, pytest.param(RBF_REGRESSION, marks=thorough)], ids=["linear", "rbf"]
)
@pytest.mark.parametrize(("seed", "C"), [(0, 0.07), (1, 1.3), (2, 40)])
def test_reverse_mode_at_the_defaults(settings, seed, C):
    p = given(seed, C=C)
    assert_jacobian(reverse(*settings)(p), lambda p: exact(p, *settings), p, 2e-2)


@thorough
@pytest.mark.parametrize(
    "settings", [(True, "hinge", "standard"), (False, "squared_epsilon_insensitive")], ids=str
)
def test_forward_mode_in_float64(settings, x64):
    p = given(3, dtype=np.float64)
    jacobian = jax.jit(jax.jacfwd(lambda p: ours(p, *settings)))(p)
    assert_jacobian(jacobian, lambda p: exact(p, *settings), p, 1e-3)


@pytest.mark.parametrize(
    "settings", [LINEAR, pytest.param(RBF_REGRESSION, marks=thorough)], ids=["linear", "rbf"]
)
def test_duplicates_share_the_derivative_of_one_row_of_twice_the_weight(settings):
    p, half = given(4), ROWS // 2
    for name in ("X", "target", "weight"):
        p[name][half:] = p[name][:half]
    once = p | {"weight": 2 * p["weight"] * (np.arange(ROWS) < half)}
    twice, once = reverse(*settings)(p), reverse(*settings)(once)
    assert_jacobian(twice, lambda p: exact(p, *settings), p, 2e-2, ["C", "gamma", "epsilon"])
    both = twice["X"][:, :half] + twice["X"][:, half:]
    np.testing.assert_allclose(both, once["X"][:, :half], atol=1e-2 * np.abs(both).max())
    assert np.isfinite(twice["X"]).all()


def test_with_no_free_support_vector_b_follows_the_middle_of_its_interval():
    p = given(5, C=1e-3) | {"weight": np.ones(ROWS, np.float32)}
    p["target"] -= np.median(p["target"])

    def middle(p):
        unit, y = p["X"].std(axis=0), np.sign(p["target"])
        w = p["C"] * y @ (p["X"] / unit)
        rest, scores = y - p["X"] / unit @ w, p["test"] / unit @ w
        b = (rest[y > 0].min() + rest[y < 0].max()) / 2
        return np.append(scores + b, p["C"] * ROWS - w @ w / 2)

    jacobian = reverse(*LINEAR)(p)
    assert_jacobian(jacobian, middle, p, 2e-2, ["C", "X"])
    assert np.isfinite(jacobian["weight"]).all()


def test_a_hard_margin():
    p = given(6, C=np.inf)
    p["target"] = p["X"][:, 0] + np.sign(p["X"][:, 0])
    p["X"][:, 0] = p["target"]
    jacobian = reverse(*LINEAR)(p)
    assert_jacobian(jacobian, lambda p: exact(p | {"C": 100}, *LINEAR), p, 2e-2, ["X", "weight"])
    assert not jacobian["C"].any()


def test_a_row_of_no_weight_has_the_derivative_of_its_first_weight():
    p = given(7)
    p["weight"][:20] = 0
    found = reverse(*RBF_REGRESSION)(p)["weight"][:, :20].sum(axis=1)
    nudged = {k: np.float64(v) for k, v in p.items()}
    nudged["weight"][:20] = 2 * STEP
    change = {"weight": np.arange(ROWS) < 20}
    expected = difference(lambda p: exact(p, *RBF_REGRESSION), nudged, change)
    np.testing.assert_allclose(found, expected, rtol=2e-2, atol=2e-2)


@thorough
@pytest.mark.parametrize(
    "options",
    [
        {"solver": "dual"},
        pytest.param(
            {"form": lambda X: BCOO.fromdense(jnp.pad(X, ((0, 0), (0, 600))), nse=X.size)},
            marks=thorough,
        ),
    ],
    ids=["wide", "sparse"],
)
def test_more_features_than_rows(options):
    p = given(8, features=100, C=0.013)
    extra = 600 * ("form" in options)

    def scores(p):
        return ours(
            p | {"test": jnp.pad(p["test"], ((0, 0), (0, extra)))}, False, "hinge", **options
        )

    jacobian = jax.jit(jax.jacrev(scores))(p)
    assert_jacobian(jacobian, lambda p: exact(p, False, "hinge"), p, 2e-2, ["C", "weight", "X"])


@thorough
def test_cross_validation_under_stacked_transformations():
    p, folds = given(9), np.arange(ROWS) % 3
    Cs, y = np.float32([0.11, 0.37, 1.9, -1]), p["target"] > 0

    def total(C, X):
        return jaxsvm.cross_validate(X, y, C, folds=folds, metrics=()).decision.sum()

    def expected(p):
        parts = (
            {k: p[k][folds != f] for k in ("X", "target")} | {"test": p["X"][folds == f]}
            for f in range(3)
        )
        return sum(exact(p | part | {"weight": 1.0}, False, "hinge")[:-1].sum() for part in parts)

    by_C, by_X = jax.jit(jax.vmap(jax.grad(total, (0, 1)), (0, None)))(Cs, p["X"])
    change = np.random.default_rng(0).normal(size=p["X"].shape)
    for C, *found in zip(Cs[:3], by_C, by_X, strict=False):
        slopes = [difference(expected, p | {"C": C}, {k: v}) for k, v in (("C", 1), ("X", change))]
        np.testing.assert_allclose([found[0], (found[1] * change).sum()], slopes, 2e-2, 1e-3)

    # The last C is invalid, and must not spoil the gradient in the X that the others share.
    values, outer = jax.value_and_grad(
        lambda *args: jax.vmap(total, (0, None))(*args)[:3].sum(), (0, 1)
    )(Cs, p["X"])
    np.testing.assert_allclose(outer[0][:3], by_C[:3], rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(outer[1], by_X[:3].sum(axis=0), atol=1e-2)
    assert values == pytest.approx(sum(expected(p | {"C": C}) for C in Cs[:3]), abs=0.05)


@thorough
@pytest.mark.filterwarnings("ignore::jaxsvm.ConvergenceWarning")
def test_a_sigmoid_kernel_that_is_positive_only_where_the_duals_sum_to_zero():
    X, target = wavy(ROWS, 3)

    def total(gamma):
        model = jaxsvm.fit(X, target > 0, kernel=jaxsvm.kernels.Sigmoid(gamma, -1.0))
        return model.decision_function(X).sum()

    models = (SVC(kernel="sigmoid", gamma=gamma, coef0=-1, tol=1e-10) for gamma in (0.1001, 0.0999))
    up, down = (model.fit(X, target > 0).decision_function(X).sum() for model in models)
    np.testing.assert_allclose(jax.jit(jax.grad(total))(0.1), (up - down) / 2e-4, 2e-2)
