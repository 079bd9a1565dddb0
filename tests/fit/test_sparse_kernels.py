"""Kernels on a sparse X, which is never made dense."""

import tracemalloc
import zipfile

import jax
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.svm import SVC

import jaxsvm
from jaxsvm._data.sparse import SparseRows
from jaxsvm.kernels import RBF, Laplacian, Polynomial, Sigmoid
from tests.thorough import thorough


def documents(rows, columns, classes=2, seed=0):
    """Counts of words, of which a few are common, and some tell the class."""
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows)
    words = np.column_stack(
        [rng.zipf(1.3, (rows, 12)), 50 * y + rng.integers(70, size=(3, rows))[0]]
    )
    places = np.arange(rows).repeat(13), words.ravel() % columns * 7919 % columns
    places = tuple(place.astype(np.int32) for place in places)
    return sparse.csr_array((rng.random(rows * 13, np.float32), places), (rows, columns)), y


X, y = documents(120, 900, 3)
NEW = documents(40, 900, 3, seed=1)[0]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("rbf", {}),
        (Polynomial(0.2, 1.0, 2), {"kernel": "poly", "gamma": 0.2, "coef0": 1, "degree": 2}),
        (Laplacian(0.1), {"kernel": lambda A, B: laplacian_kernel(A, B, gamma=0.1)}),
    ],
)
def test_scores_match_libsvm(ours, theirs):
    model = jaxsvm.fit(X, y == 0, 3, kernel=ours, tol=1e-4)
    peer = SVC(C=3, tol=1e-6, **theirs).fit(X.toarray(), y == 0)
    assert isinstance(model.expansion.rows, SparseRows)
    expected = peer.decision_function(NEW.toarray())
    for rows in (NEW, NEW.tocoo(), NEW.toarray()):
        np.testing.assert_allclose(model.decision_function(rows), expected, atol=5e-3)
    assert model.predict(NEW[:0]).shape == (0,)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": RBF([0.05, 0.5]), "C": [1, 10], "sample_weight": np.arange(120) % 3},
        {"kernel": RBF(1e-4), "C": 1e3},
        {"kernel": "rbf", "nu": 0.3, "multiclass": "one_vs_rest"},
        {"kernel": "laplacian", "probability": True},
        {"kernel": Sigmoid(0.01), "warn": False},
        {"kernel": "rbf", "loss": "epsilon_insensitive", "fit_intercept": False},
        pytest.param({"kernel": "poly", "scale": "standard"}, marks=thorough),
        pytest.param({"kernel": "rbf", "scale": "minmax"}, marks=thorough),
    ],
)
def test_everything_is_as_on_a_dense_X(options, tmp_path):
    model, dense = (jaxsvm.fit(rows, y, tol=1e-4, **options) for rows in (X, X.toarray()))
    np.testing.assert_allclose(model.info.objective, dense.info.objective, rtol=2e-4)
    jaxsvm.save(model, tmp_path / "model")
    for own in (model, jaxsvm.load(tmp_path / "model")):
        np.testing.assert_allclose(own.machine_scores(NEW), dense.machine_scores(NEW), 1e-3, 0.02)
    ours, exact = (jaxsvm.cross_validate(rows, y, folds=3, **options) for rows in (X, X.toarray()))
    assert np.isclose(ours.decision, exact.decision, 0.01, 0.03).mean() > 0.98


def test_a_million_columns_take_little_memory(tmp_path):
    wide, labels = documents(300, 2**20, 3)
    tracemalloc.start()
    search = jaxsvm.grid_search(wide, labels, [1, 10], kernel="rbf", folds=2)
    jaxsvm.save(search.model, tmp_path / "model")
    predicted = jaxsvm.load(tmp_path / "model").predict(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**27
    assert jaxsvm.default_gamma(wide) == pytest.approx(search.best_params["gamma"])
    assert (
        predicted == SVC(C=search.best_params["C"]).fit(wide, labels).predict(wide)
    ).mean() > 0.99


def test_a_column_far_from_zero_keeps_its_digits():
    def with_times(start):
        return sparse.hstack([X, start + np.linspace(1, 3, 120)[:, None]], format="csr")

    near, far = (jaxsvm.fit(with_times(start), y, kernel=RBF(0.2)) for start in (0, 1e9))
    np.testing.assert_allclose(
        far.machine_scores(with_times(1e9)), near.machine_scores(with_times(0)), atol=0.01
    )


def test_bad_entries_are_named():
    bad = X.copy()
    bad.data[0] = np.inf
    with pytest.raises(ValueError, match=r"X\[0, \d+\] is inf"):
        jaxsvm.fit(bad, y, kernel=RBF(1.0))
    with pytest.raises(ValueError, match=r"X\[0, \d+\] is inf"):
        jaxsvm.fit(X, y, kernel="rbf").predict(bad)


def test_a_file_whose_columns_are_out_of_range_is_refused(tmp_path):
    jaxsvm.save(jaxsvm.fit(X, y, kernel="rbf"), tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as good, zipfile.ZipFile(tmp_path / "bad", "w") as bad:
        for name in good.namelist():
            with bad.open(name, "w") as member:
                if name == "support_columns.npy":
                    np.save(member, np.load(good.open(name)) + 900)
                else:
                    member.write(good.read(name))
    with pytest.raises(ValueError, match="support_columns is out of range"):
        jaxsvm.load(tmp_path / "bad")


@thorough
@pytest.mark.parametrize("kind", [RBF, Laplacian, Polynomial])
def test_compiled_fits_and_their_derivatives_are_as_on_a_dense_X(kind):
    wide, labels = documents(60, 3000, 3)

    def score(gamma, rows):
        model = jaxsvm.fit(rows, labels, kernel=kind(gamma), tol=1e-5)
        return (model.machine_scores(rows[:20]) ** 2).mean()

    value, slope = jax.jit(jax.value_and_grad(lambda gamma: score(gamma, wide)))(0.2)
    below, middle, above = (score(gamma, wide.toarray()) for gamma in (0.1995, 0.2, 0.2005))
    np.testing.assert_allclose(value, middle, rtol=1e-3)
    # The support may change on one side.
    assert np.isclose(slope, np.diff([below, middle, above]) / 0.0005, rtol=0.02).any()


@thorough
def test_a_model_and_its_folds_can_be_traced():
    model = jaxsvm.fit(X, y, kernel="rbf")
    traced = jax.jit(lambda model: model.machine_scores(NEW))(model)
    np.testing.assert_allclose(traced, model.machine_scores(NEW), atol=1e-4)

    def accuracy(key):
        return jaxsvm.cross_validate(X, y, 10, kernel="rbf", folds=3, key=key).mean("accuracy")

    assert float(jax.jit(accuracy)(1)) == pytest.approx(float(accuracy(1)), abs=0.01)
