"""Projected ascent and the routes that lead to it, against proofs recomputed in float64."""

import itertools

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import jaxsvm
from jaxsvm._fit import plan, schedule
from jaxsvm._solvers.kernel.active_set import ActiveSet
from jaxsvm.kernels import RBF, Polynomial
from tests import kernel_reference, reference
from tests.kernel_reference import blobs, objectives
from tests.thorough import thorough


@pytest.fixture
def routes(monkeypatch):
    """The route of every solve so far."""
    taken = []

    def record(*terms):
        taken.append(plan.choose_route(*terms))
        return taken[-1]

    monkeypatch.setattr(schedule, "choose_route", record)
    return taken


def assert_pairs_certified(model, X, y, C, K=None, weight=None, power=1):
    """Each pair's gap, from `dual_coef` and from the scores that the model gives."""
    dense = np.asarray(X.todense() if sp.issparse(X) else X, float)
    weight = np.ones(y.size) if weight is None else weight
    dual, scores = np.asarray(model.dual_coef, float), np.asarray(model.machine_scores(X), float)
    assert np.asarray(model.machine_info.converged).all()
    for machine, (low, high) in enumerate(itertools.combinations(range(y.max() + 1), 2)):
        (rows,) = np.nonzero(((y == low) | (y == high)) & (weight > 0))
        sign, own = np.where(y[rows] == high, 1.0, -1.0), weight[rows]
        beta = np.where(sign > 0, dual[low, rows], dual[high - 1, rows])
        centred = dense[rows] - dense[rows].mean(axis=0)
        block = centred @ centred.T if K is None else K[np.ix_(rows, rows)]
        assert (beta * sign >= 0).all()
        assert power == 2 or (abs(beta) <= C * own * (1 + 1e-6)).all()
        assert abs(beta.sum()) <= 1e-5 * abs(beta).sum()
        below = objectives(block, sign, beta, 0, C, own, power=power)[1]
        norm = (
            beta @ block @ beta if K is not None else (np.float64(model.coef[machine]) ** 2).sum()
        )
        loss = (own * np.maximum(1 - sign * scores[rows, machine], 0) ** power).sum()
        above = norm / 2 + C * loss
        assert (above - below) / above <= 1e-3
        np.testing.assert_allclose(model.machine_info.objective[machine], above, rtol=1e-3)


@pytest.mark.parametrize(
    ("loss", "power"),
    [
        ("hinge", 1),
        pytest.param("squared_hinge", 2, marks=thorough),
        ("squared_epsilon_insensitive", 2),
        pytest.param("epsilon_insensitive", 1, marks=thorough),
    ],
)
def test_ascent_alone_certifies_a_grid(backend, monkeypatch, loss, power):
    X, y = reference.noisy(600, 80)
    weight, grid = np.random.default_rng(0).integers(0, 3, 600), [0.01, 0.3, 3.0, 100.0]
    epsilon = 0.1 if "epsilon" in loss else None
    y = y if epsilon is None else X[:, :5].sum(axis=1) + y
    if backend == "numpy":
        monkeypatch.setattr(ActiveSet, "advance", None)
    terms = {"loss": loss, "epsilon": epsilon, "sample_weight": weight}
    models = jaxsvm.fit(X, y, grid, kernel=RBF(0.01), solver="dual", **terms)
    K = rbf_kernel(X.astype(float), gamma=0.01)
    for model, C in zip(models, grid, strict=True):
        kernel_reference.assert_certified(model, K, y, C, weight, epsilon, power)


def test_the_active_set_finishes_what_ascent_leaves(backend):
    X, target = kernel_reference.wavy(300, 2)
    y, grid = target > 0, [1.0, 1000.0]
    models = jaxsvm.fit(X, y, grid, kernel=RBF(0.5), solver="dual")
    for model, C in zip(models, grid, strict=True):
        kernel_reference.assert_certified(model, rbf_kernel(X.astype(float), gamma=0.5), y, C)


@pytest.mark.parametrize(("features", "ascends"), [(100, True), (3, False)])
def test_a_cpu_ascends_only_on_an_even_kernel(routes, features, ascends):
    X, y = reference.noisy(1100, features)
    grid, folds = np.logspace(-1, 2, 10), np.arange(1100) % 3
    found = jaxsvm.cross_validate(X, y, grid, kernel=RBF(1 / features), folds=folds)
    assert [route.ascends for route in routes] == [ascends]
    for index in (0, 5):
        peer = SVC(C=grid[index], gamma=1 / features, tol=1e-6).fit(X[folds > 0], y[folds > 0])
        wanted = peer.decision_function(X[folds == 0])
        np.testing.assert_allclose(found.decision[index][folds == 0], wanted, atol=5e-3)


TILED = {
    "tiny": ([1, 2, 5, 7, 9, 4, 6], 30),
    "few features": ([12, 20, 15, 9, 30], 2),
    "long": ([90, 10, 45, 140, 60], 150),
    "wide": ([30, 50, 45, 40, 35], 700),
}


@pytest.mark.parametrize("C", [0.01, 1.0, 1000.0])
@pytest.mark.parametrize("name", TILED)
def test_linear_pairs_share_their_steps(routes, name, C):
    X, y = blobs(*TILED[name], spread=4.0)
    weight = np.where(np.bincount(y)[y] > 5, np.arange(y.size) % 3, 1.0)
    model = jaxsvm.fit(X + 100, y, C, sample_weight=weight)
    assert all(route.tiled for route in routes)
    assert_pairs_certified(model, X + 100, y, C, weight=weight)


@pytest.mark.parametrize("kernel", [RBF(0.02), RBF(1e-5), Polynomial(0.05, 1.0, 2)])
def test_kernel_pairs_share_their_steps(routes, kernel):
    X, y = blobs([3, 8, 20, 60, 9, 5], 10, spread=2.0)
    X[1::2][:20], y[1::2][:20] = X[::2][:20], y[::2][:20]
    models = jaxsvm.fit(X, y, [10.0, 0.1], kernel=kernel)
    assert all(route.tiled for route in routes)
    wide = X.astype(float)
    K = rbf_kernel(wide, gamma=kernel.gamma) if kernel.stationary else (wide @ wide.T / 20 + 1) ** 2
    for model, C in zip(models, [10.0, 0.1], strict=True):
        assert_pairs_certified(model, X, y, C, K)


def words(classes=6, rows=240, columns=3000):
    random = np.random.default_rng(0)
    y = random.integers(classes, size=rows)
    chosen = (random.zipf(1.3, (rows, 12)) + 7 * y[:, None] * (np.arange(12) < 3)) % columns
    places = np.repeat(np.arange(rows), 12).astype(np.int32), chosen.ravel().astype(np.int32)
    return sp.csr_array((random.random(chosen.size), places), (rows, columns)), y


@pytest.mark.parametrize("power", [1, 2])
def test_sparse_pairs_are_solved_on_their_own_rows(routes, power):
    X, y = words()
    model = jaxsvm.fit(X, y, 3.0, loss="squared_" * (power - 1) + "hinge")
    assert all(route.tiled for route in routes)
    assert_pairs_certified(model, X, y, 3.0, power=power)


@pytest.mark.parametrize("sparse", [False, True])
def test_pairs_that_the_gram_matrix_cannot_resolve_are_solved_on_X(sparse):
    X, y = words() if sparse else blobs([8, 9, 7, 10, 12], 40, spread=3.0)
    X = X * np.where(np.arange(X.shape[1]) == 1, 1e3, 1)
    assert_pairs_certified(jaxsvm.fit(X, y), X, y, 1.0)


def test_wide_data_that_the_gram_matrix_cannot_resolve_is_solved_on_X(backend):
    X, y = reference.noisy(40, 300)
    X = X * np.where(np.arange(300) == 1, np.float32(1e4), 1)
    for model, C in zip(jaxsvm.fit(X, y, [1e-3, 1.0]), [1e-3, 1.0], strict=True):
        reference.assert_certified(model, X, y, C)


@pytest.mark.parametrize(
    "options",
    [
        {"scale": "standard"},
        {"probability": True, "class_weight": "balanced"},
        {"kernel": RBF([0.01, 0.1]), "scale": "minmax"},
        {"kernel": "rbf", "probability": True},
        {"sparse": True},
        {"multiclass": "one_vs_rest", "loss": "squared_hinge", "sparse": True},
        {"multiclass": "one_vs_rest", "features": 130},
    ],
    ids=str,
)
def test_a_search_gives_what_machines_solved_one_by_one_give(routes, options):
    options = dict(options)
    X, y = blobs([14, 25, 18, 30, 16] * 2, options.pop("features", 12), spread=4.0)
    X, y = words(10) if options.pop("sparse", False) else (X, y)
    found = jaxsvm.grid_search(X, y, [1.0, 0.05], folds=2, **options)
    assert all(route.ascends for route in routes)
    wanted = jaxsvm.grid_search(X, y, [1.0, 0.05], folds=2, solver="newton", **options)
    assert found.best_params == wanted.best_params
    close = np.isclose(found.cv.decision, wanted.cv.decision, atol=0.02)
    # A vote whose score is nearly zero can go either way.
    assert close.mean() > 0.995
    np.testing.assert_allclose(found.cv.info.objective, wanted.cv.info.objective, rtol=3e-4)
    scores = (search.model.machine_scores(X) for search in (found, wanted))
    np.testing.assert_allclose(*scores, atol=0.02)


def test_a_class_without_rows_and_a_bad_entry_in_tiles():
    X, y = blobs([6] * 5, 20)
    model = jaxsvm.fit(X, y, classes=7)
    np.testing.assert_array_equal(model.predict(X), y)
    X[3, 2] = np.nan
    with pytest.raises(ValueError, match=r"X\[3, 2\] is nan"):
        jaxsvm.fit(X, y)


@thorough
def test_episodes_under_vmap_match_libsvm():
    X, y = map(np.array, zip(*(blobs([5] * 5, 100, seed, 4.0) for seed in range(6)), strict=True))
    X[2, :, 0] *= 1e3
    models = jax.jit(jax.vmap(lambda X, y: jaxsvm.fit(X, y, classes=5)))(X, y)
    for episode in range(6):
        assert_pairs_certified(models[episode], X[episode], y[episode], 1.0)
    peer = SVC(kernel="linear", tol=1e-6).fit(X[0], y[0])
    np.testing.assert_allclose(models[0].coef, -peer.coef_, atol=1e-4)


@thorough
@pytest.mark.parametrize("seed", range(150))
def test_random_pairs_are_right_wherever_they_claim_to_be(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, random.choice([4, 12, 40, 90]), random.integers(5, 8))
    X, y = blobs(sizes, random.choice([1, 3, 20, 140, 400]), seed, random.choice([0.3, 3, 30]))
    X = X * 10.0 ** random.uniform(-2, 2, X.shape[1] if seed % 3 == 0 else 1)
    X = np.round(X / X.std()) if seed % 7 == 0 else X
    X = (X + random.choice([0, 1000]) * X.std()).astype(np.float32)
    C, power = 10.0 ** random.uniform(-3, 3), 1 + (seed % 4 == 0)
    weight = 10.0 ** random.uniform(-1, 1, y.size) if seed % 5 < 2 else None
    kernel = RBF(10 ** random.uniform(-2, 1) / X.var(axis=0).sum()) if seed % 2 else "linear"
    terms = {"kernel": kernel, "loss": "squared_" * (power - 1) + "hinge", "sample_weight": weight}
    model = jaxsvm.fit(X, y, C, warn=False, **terms)
    if not model.info.converged:
        # The tiles may fail only where a machine solved by itself does.
        assert not jaxsvm.fit(X, y, C, warn=False, solver="newton", **terms).info.converged
        return
    centred = X - X.mean(axis=0, dtype=float)
    K = None if kernel == "linear" else rbf_kernel(centred, gamma=kernel.gamma)
    assert_pairs_certified(model, X, y, C, K, weight, power)
