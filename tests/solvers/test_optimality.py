"""Every solver against an independent QP solver, in float32 at the default settings."""

import numpy as np
import optax
import pytest
from sklearn.datasets import load_breast_cancer

import jaxsvm
from jaxsvm import Status
from tests.reference import assert_certified, noisy, objective, solve_qp
from tests.thorough import SOLVER_CASES, thorough

SOLVERS = ["newton", "primal", "dual"]
CS = [1e-3, 1.0, 1e3]


# Each shape compiles again, so the solvers that "auto" seldom picks meet fewer of them.
CHIEFLY_NEWTON = ["newton", *(pytest.param(name, marks=thorough) for name in ("primal", "dual"))]


def awkward_sets():
    """Data sets of one shape, so that they share a compiled program."""
    X, y = noisy()
    random = np.random.default_rng(1)
    yield "plain", X, y
    yield "separable", *noisy(noise=0)
    yield "mixed scales", X * np.float32([1e-3, 1e-1, 1, 30, 1e3, 1e4]) + np.float32(500), y
    yield "duplicates", np.tile(X[:20], (10, 1)), np.tile(y[:20], 10)
    yield "contradictions", np.tile(X[:20], (10, 1)), random.integers(0, 2, 200)
    yield "constant column", np.column_stack([X[:, :4], np.full(200, 7), np.zeros(200)]), y
    yield "collinear", np.column_stack([X[:, :4], X[:, 0], X[:, 1] - 2 * X[:, 2]]), y
    yield "heavy tails", X / np.abs(random.normal(size=X.shape)), y
    yield "rare class", X, (X[:, 0] + random.normal(size=200) > 2.7).astype(int)
    yield "binary features", X > 0.8, y


def assert_optimal(X, y, C, loss="hinge", **options):
    X = np.asarray(X, np.float32)
    model = jaxsvm.fit(X, y, C, loss=loss, **options)
    assert_certified(model, X, y, C, loss=loss)
    found = objective(X, y, model.coef, model.intercept, C, loss=loss)
    assert found == pytest.approx(solve_qp(X, y, C, loss=loss).objective, rel=1e-3)
    return model


@pytest.mark.parametrize(("X", "y"), [pytest.param(X, y, id=name) for name, X, y in awkward_sets()])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_awkward_data(solver, loss, X, y):
    for C in CS:
        assert_optimal(X, y, C, loss, solver=solver)


@pytest.mark.parametrize("solver", CHIEFLY_NEWTON)
def test_raw_and_scaled_breast_cancer(solver):
    X, y = load_breast_cancer(return_X_y=True)
    for C in CS:
        assert_optimal(X, y, C, solver=solver)
        assert_optimal((X - X.mean(axis=0)) / X.std(axis=0), y, C, solver=solver)


@pytest.mark.parametrize("solver", CHIEFLY_NEWTON)
@pytest.mark.parametrize("name", ["shuttle.csv.gz", "mammography.csv.gz"])
def test_heavy_tails_and_rare_positives(public, name, solver):
    X, y = public(name)
    rows = np.random.default_rng(0).permutation(len(y))[:4000]
    for C in CS:
        assert_optimal(X[rows], y[rows], C, solver=solver)


def test_raw_features_of_a_million_are_still_certified(public):
    X, y = public("credit_default.csv.gz", drop=["ID"])
    for C in CS:
        assert_certified(jaxsvm.fit(X, y, C), X, y, C)


@pytest.mark.parametrize("solver", CHIEFLY_NEWTON)
def test_more_features_than_rows(solver):
    X, y = noisy(30, 100)
    for C in [*CS, np.inf]:
        assert_optimal(X * np.logspace(-2, 2, 100) + 3, y, C, solver=solver)


@pytest.mark.parametrize("solver", SOLVERS)
def test_hard_margin(solver):
    X, y = noisy(noise=0)
    model = assert_optimal(X, y, np.inf, solver=solver)
    assert jaxsvm.functional_margin(model, X, y) >= 1

    with pytest.warns(jaxsvm.ConvergenceWarning, match="not separable.*finite C"):
        model = jaxsvm.fit(*noisy(), np.inf, solver=solver)
    assert model.info.status == Status.NOT_SEPARABLE


def test_a_narrow_margin_is_not_called_inseparable():
    X, y = load_breast_cancer(return_X_y=True)
    model = jaxsvm.fit(X, y, np.inf)
    assert model.info.converged
    assert (model.predict(X) == y).all()


@thorough
@pytest.mark.parametrize(
    "optimizer",
    [optax.sgd(0.1), optax.sgd(0.1, momentum=0.9, nesterov=True), optax.adam(0.01), optax.lbfgs()],
    ids=["sgd", "nesterov", "adam", "lbfgs with its own line search"],
)
def test_any_optax_optimizer(optimizer):
    for C in CS:
        assert_optimal(*noisy(), C, solver="primal", optimizer=optimizer)


@thorough
def test_the_optimizer_is_what_moves_the_model():
    with pytest.warns(jaxsvm.ConvergenceWarning, match="step limit"):
        model = jaxsvm.fit(*noisy(), optimizer=optax.set_to_zero(), max_steps=40)
    assert not model.coef.any()


@pytest.mark.parametrize("solver", SOLVER_CASES)
def test_an_unfinished_fit_says_so_and_its_gap_still_holds(solver):
    X, y = noisy()
    with pytest.warns(jaxsvm.ConvergenceWarning, match="step limit.*max_steps"):
        model = jaxsvm.fit(X, y, 100.0, solver=solver, max_steps=2)
    assert (model.info.status, model.info.steps) == (Status.STEP_LIMIT, 2)
    assert not model.info.converged
    found = objective(X, y, model.coef, model.intercept, 100)
    assert 1e-3 < 1 - solve_qp(X, y, 100).objective / found <= model.info.gap + 1e-6


def test_a_tolerance_beyond_float32_ends_at_the_precision_limit():
    with pytest.warns(jaxsvm.ConvergenceWarning, match="precision limit"):
        model = jaxsvm.fit(*noisy(), tol=1e-12)
    assert model.info.status == Status.PRECISION_LIMIT
    assert model.info.gap < 1e-5


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("solver", SOLVER_CASES)
def test_float64_reaches_a_tight_tolerance(solver):
    X, y = load_breast_cancer(return_X_y=True)
    for C in CS:
        model = jaxsvm.fit(X, y, C, solver=solver, tol=1e-8)
        assert model.coef.dtype == np.float64
        assert_certified(model, X, y, C, tol=1e-8)
