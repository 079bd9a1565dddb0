"""Hard random problems, whose predictions are compared with an independent solver's.

A gap alone can hide a useless model, when a few rows make up most of the objective.
"""

import zlib

import numpy as np
import pytest
from scipy.optimize import linprog, minimize_scalar

import jaxsvm
from jaxsvm import Status, kernels
from tests.kernel_reference import libsvm, solve_dual
from tests.reference import solve_qp
from tests.sweep.random_proofs import kernel_matrix
from tests.thorough import THOROUGH

pytestmark = pytest.mark.filterwarnings("ignore::jaxsvm.ConvergenceWarning")

ROWS, TESTED, FEATURES, SEEDS = 60, 40, 4, range(12 if THOROUGH else 3)
PARAMETERS = {
    "rbf": {"gamma": 0.3},
    "laplacian": {"gamma": 0.3},
    "poly": {"gamma": 0.25, "coef0": 1.0, "degree": 2},
}
# Further out, a kernel of products is too badly conditioned for the reference.
FAR_ROWS = {"linear": 100, "poly": 30}
TWISTS = "none", "outliers", "heavy tails", "large targets", "offset", "heavy rows", "far rows"


def draw(twist, regress, seed, far):
    """Rows to train on and then to test, targets, weights, and the targets' offset."""
    random = np.random.default_rng([seed, zlib.crc32(twist.encode())])
    X, weight, offset = random.normal(size=(ROWS + TESTED, FEATURES)), np.ones(ROWS), 0.0
    y = 2 * X[:ROWS, 0] + np.sin(2 * X[:ROWS, 1]) + 0.3 * random.normal(size=ROWS)
    few = random.choice(ROWS, random.integers(1, 5), replace=False)
    if twist == "outliers":
        y[few] = random.choice([-1, 1], few.size) * 10 ** random.uniform(3, 6)
    elif twist == "heavy tails":
        y, weight = np.sinh(2 * y), random.lognormal(0, 2, ROWS)
    elif twist == "large targets":
        y = y * 10 ** random.uniform(2, 4)
    elif twist == "offset":
        offset = 10 ** random.uniform(6, 11)
    elif twist == "heavy rows":
        weight[few] = 10 ** random.uniform(3, 7)
    elif twist == "far rows":
        X[few, random.integers(FEATURES)] = far
    return X.astype(np.float32), y if regress else np.where(y > 0, 1.0, -1), weight, offset


def gram(name, X):
    X = X.astype(float)
    return X @ X.T if name == "linear" else kernel_matrix(name, X, **PARAMETERS[name])


def kernel_of(name):
    return name if name == "linear" else kernels.BY_NAME[name].with_parameters(PARAMETERS[name])


def solve_exactly(K, y, price, epsilon):
    """β and b, by Clarabel or LIBSVM."""
    if abs(y).max() > 100:
        # The QP solver stalls on such targets, to whose size LIBSVM's steps are blind.
        model, dual = libsvm(K, y, 1.0, price, epsilon)[0], np.zeros(len(y))
        dual[model.support_] = model.dual_coef_[0]
        return dual, model.intercept_[0]
    # Bounds that nothing reaches would only upset it too, so they start low.
    for cap in (100, 1e3, 1e4, 1e5, np.inf):
        dual, b, _ = solve_dual(K, y, 1.0, np.minimum(price, cap), epsilon, tol=1e-9)
        if abs(dual).max() < 0.9 * cap or price.max() <= cap:
            return dual, b


def loss_of(scores, y, weight, regress):
    return weight @ np.maximum(abs(y - scores) - 0.1 if regress else 1 - y * scores, 0)


@pytest.mark.parametrize("regress", [False, True], ids=["classes", "targets"])
@pytest.mark.parametrize("name", ["linear", *PARAMETERS])
def test_a_converged_model_predicts_as_the_exact_one(backend, name, regress):
    twists = [t for t in TWISTS if regress or t not in ("outliers", "large targets", "offset")]
    converged, wrong = [], []
    for twist, seed in ((twist, seed) for twist in twists for seed in SEEDS):
        X, y, weight, offset = draw(twist, regress, seed, FAR_ROWS.get(name, 1e6))
        C, K = 10 ** np.random.default_rng(seed).uniform(-2, 1.5), gram(name, X)[:, :ROWS]
        model = jaxsvm.fit(
            X[:ROWS],
            y + offset,
            C,
            kernel=kernel_of(name),
            loss="epsilon_insensitive" if regress else "hinge",
            sample_weight=weight,
        )
        found = np.asarray(model.decision_function(X), float) - offset
        converged.append(bool(model.info.converged))
        loss = loss_of(found[:ROWS], y, weight, regress)
        if not converged[-1]:
            constant = minimize_scalar(loss_of, args=(y, weight, regress)).fun
            wrong += [(twist, seed, "worse than a constant")] * bool(loss > 1.001 * constant)
            continue
        dual, b = solve_exactly(K[:ROWS], y, C * weight, 0.1 if regress else None)
        exact = K @ dual + b
        error = (found - exact)[ROWS:]
        # Where no support vector is free, any b of an interval is optimal.
        shift = error.mean()
        moved = loss_of(exact[:ROWS] + shift, y, weight, regress) - loss_of(
            exact[:ROWS], y, weight, regress
        )
        spread = exact[ROWS:].std()
        if (
            error.std() > 0.02 * spread + 1e-5 * np.median(abs(y))
            or moved > 0.02 * spread * weight.sum() + 1e-3
        ):
            wrong.append((twist, seed, error.std() / spread, shift / spread))
    assert not wrong
    assert np.mean(converged) >= 0.9


def is_separable(X, y):
    margins = y[:, None] * np.column_stack([X, np.ones(len(X))])
    return linprog(
        np.zeros(X.shape[1] + 1), -margins, -np.ones(len(X)), bounds=(None, None)
    ).success


@pytest.mark.parametrize("name", ["linear", "rbf"])
def test_a_hard_margin_claims_only_what_is_true(backend, name):
    seen = set()
    for seed in range(40 if THOROUGH else 12):
        random = np.random.default_rng(seed)
        X = random.normal(size=(ROWS, FEATURES)).astype(np.float32)
        y = np.where(X[:, 0] + random.choice([0, 0.1, 1]) * random.normal(size=ROWS) > 0, 1.0, -1)
        X[:, 1] *= random.choice([1, 1, 300])
        if repeated := seed % 4 == 0:
            X[1], y[1] = X[0], -y[0]
        gamma = 1 / X.var(axis=0).sum()
        model = jaxsvm.fit(X, y, np.inf, kernel=name if name == "linear" else kernels.RBF(gamma))
        seen.add(status := Status(int(model.info.status)))
        separable = is_separable(X, y) if name == "linear" else not repeated
        assert status != (Status.NOT_SEPARABLE if separable else Status.CONVERGED)
        if status == Status.CONVERGED:
            assert (y * model.decision_function(X)).min() == pytest.approx(1, abs=0.02)
    assert seen >= {Status.CONVERGED, Status.NOT_SEPARABLE}


def test_a_sigmoid_kernel_is_proved_only_if_it_is_semidefinite(backend):
    for seed in SEEDS:
        X, y, _, _ = draw("none", False, seed, 0)
        K = np.tanh(0.5 * X[:ROWS].astype(float) @ X[:ROWS].T)
        model = jaxsvm.fit(X[:ROWS], y, kernel=kernels.Sigmoid(0.5))
        assert np.linalg.eigvalsh(K)[0] < -0.1
        assert model.info.status == Status.INDEFINITE_KERNEL
        expected = K @ np.asarray(model.dual_coef, float) + float(model.intercept)
        np.testing.assert_allclose(model.decision_function(X[:ROWS]), expected, atol=1e-3)


@pytest.mark.parametrize("grouped", [False, True])
def test_wide_data_on_many_folds(backend, grouped):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(40, 150)).astype(np.float32), np.arange(40) % 2
    X[:, :5] += y[:, None]
    groups = np.arange(40) // 2 if grouped else None
    cv = jaxsvm.cross_validate(X, y, 0.01, folds=20, groups=groups, metrics="accuracy")
    folds = np.asarray(cv.folds)
    assert not grouped or (folds[::2] == folds[1::2]).all()
    for fold in range(0, 20, 4):
        test = folds == fold
        exact = solve_qp(X[~test], y[~test], 0.01)
        np.testing.assert_allclose(
            np.asarray(cv.decision)[test], X[test] @ exact.w + exact.b, atol=0.02
        )
