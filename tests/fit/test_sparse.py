import jax
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from sklearn.svm import SVC

import jaxsvm
from jaxsvm._backend.choice import compiled_backend
from jaxsvm._data import row_loops
from jaxsvm._data.sparse import SparseRows
from jaxsvm._fit.arguments import prepare
from jaxsvm._fit.options import FitOptions
from tests.reference import assert_certified
from tests.thorough import thorough


def documents(rows=250, words=700, seed=0):
    """Counts of words of very uneven frequency, with an empty row, and three topics."""
    random = np.random.default_rng(seed)
    X = random.poisson(3 / (1 + np.arange(words)) ** 0.9, (rows, words)).astype(np.float32)
    X[5] = 0
    topic = X @ random.normal(size=(words, 3)) + 3 * random.normal(size=(rows, 3))
    return X, (topic - topic.mean(axis=0)).argmax(axis=1)


dense, topic = documents()
X, y, CS = sp.csr_array(dense), topic > 0, [1e-3, 0.1, 100]


def test_only_small_quick_cases_are_made_dense():
    def stays_sparse(X, C):
        return isinstance(prepare(X, y, C, FitOptions()).data.X, SparseRows)

    thin, fuller = (sp.random_array((len(y), 50), density=share) for share in (0.03, 0.1))
    assert stays_sparse(X, 1)
    assert stays_sparse(X, CS)
    assert not stays_sparse(X[:, :50], 1)
    assert stays_sparse(thin, 1) == (not compiled_backend().wide)
    assert not stays_sparse(thin, CS)
    assert not stays_sparse(fuller, 1)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_fits_are_certified(loss):
    weight = np.arange(y.size) % 3
    grid = jaxsvm.fit(X, y, CS, loss=loss, sample_weight=weight)
    for C, model in zip(CS, grid, strict=True):
        assert_certified(model, dense, y, C, weight, loss)
    np.testing.assert_allclose(grid.decision_function(X), grid.decision_function(dense), atol=1e-4)


@pytest.mark.parametrize("convert", [sp.csc_matrix, sp.coo_array, sp.lil_array, BCOO.fromdense])
def test_every_format_gives_the_same_model(convert):
    expected, model = jaxsvm.fit(X, y, CS), jaxsvm.fit(convert(dense), y, CS)
    np.testing.assert_array_equal(model.coef, expected.coef)
    np.testing.assert_array_equal(model.predict(convert(dense)), expected.predict(dense))


def test_repeated_entries_add_and_the_input_is_left_alone():
    halves = sp.csr_array(
        (np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr), X.shape
    )
    np.testing.assert_array_equal(jaxsvm.fit(halves, y, CS).coef, jaxsvm.fit(X, y, CS).coef)
    assert halves.nnz == 2 * X.nnz


def test_a_full_column_far_from_zero_changes_only_b():
    far = dense.astype(float)
    far[:, 0] += 1e9
    expected, model = jaxsvm.fit(X, y, CS), jaxsvm.fit(sp.csr_array(far), y, CS)
    found = model.decision_function(sp.csr_array(far))
    np.testing.assert_allclose(found, expected.decision_function(X), atol=0.02)


@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_folds_are_scaled_as_dense_ones_are(scale):
    found, expected = (jaxsvm.cross_validate(v, y, 0.01, scale=scale, folds=2) for v in (X, dense))
    np.testing.assert_allclose(found.info.objective, expected.info.objective, rtol=1e-3)
    np.testing.assert_allclose(found.decision, expected.decision, atol=0.03)


def test_many_classes():
    search = jaxsvm.grid_search(X, topic, [0.1], folds=2)
    exact, test = SVC(C=0.1, kernel="linear", break_ties=True, tol=1e-6), search.cv.folds == 0
    unseen = documents(seed=1)[0]
    expected = exact.fit(dense, topic).predict(unseen)
    assert np.mean(search.model.predict(sp.csr_array(unseen)) == expected) > 0.99
    expected = exact.fit(dense[~test], topic[~test]).predict(dense[test])
    assert np.mean(search.cv.decision[0, test].argmax(axis=1) == expected) > 0.99


@thorough
def test_a_traced_matrix_with_unused_places():
    def scores(X):
        model = jaxsvm.fit(X, y, 0.1)
        return model.info.converged, model.decision_function(X)

    converged, found = jax.jit(scores)(BCOO.fromdense(dense, nse=X.nnz + 9))
    assert converged
    np.testing.assert_allclose(found, scores(X)[1], atol=0.02)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_loop_over_rows_is_one_kernel(dtype):
    with jax.enable_x64(dtype == np.float64):
        held = prepare(X.astype(dtype), y, 1, FitOptions()).data.X
        order, w = np.arange(held.shape[0], dtype=np.int32), np.zeros(held.shape[1], dtype)
        ones = np.ones(order.size, dtype)
        for loop, arguments in [
            (row_loops.sweep, (row_loops.Rule(ones, ones, ones, ones), w, w[0], w[0])),
            (row_loops.gram_product, (order[-1], ones, w)),
        ]:
            program = jax.jit(loop).lower(held.entries, order, *arguments).compile().as_text()
            assert "small_call" in program[program.index("ENTRY") :]


def test_newton_takes_over_where_sweeps_crawl():
    # One column a thousand times the others makes the rows nearly parallel.
    raw = dense * np.where(np.arange(dense.shape[1]) == 1, 1000, 1).astype(np.float32)
    grid = jaxsvm.fit(sp.csr_array(raw), y, CS)
    for C, model in zip(CS, grid, strict=True):
        assert_certified(model, raw, y, C)


def test_a_hard_margin_is_found_or_refuted():
    filled = np.arange(y.size) != 5
    grid = jaxsvm.fit(X, y, [1, 1e3, np.inf], sample_weight=filled)
    assert (grid[2].decision_function(X) * (2 * y - 1))[filled].min() > 1 - 1e-5
    np.testing.assert_allclose(grid.info.objective[2], grid.info.objective[1], rtol=1e-3)
    twice, opposed = sp.vstack([X[:125], X[:125]]), np.r_[y[:125], ~y[:125]]
    with pytest.warns(jaxsvm.ConvergenceWarning, match="separ"):
        status = jaxsvm.fit(twice, opposed, [1, 1e3, np.inf]).info.status
    assert status[2] == jaxsvm.Status.NOT_SEPARABLE


@thorough
def test_weights_under_vmap_match_single_fits():
    weights = np.random.default_rng(0).poisson(size=(3, y.size)).astype(np.float32)
    models = jax.jit(jax.vmap(lambda w: jaxsvm.fit(X, y, 0.1, sample_weight=w)))(weights)
    for model, weight in zip(models, weights, strict=True):
        assert_certified(model, dense, y, 0.1, weight)


def test_a_kernel_takes_sparse_rows():
    model = jaxsvm.fit(X, y, kernel="rbf")
    np.testing.assert_allclose(
        model.decision_function(X), SVC().fit(dense, y).decision_function(dense), atol=0.01
    )


def test_a_bad_entry_is_named():
    bad = X.copy()
    bad.data[bad.indptr[3]] = np.nan
    with pytest.raises(ValueError, match=r"X\[3, 0\] is nan"):
        jaxsvm.fit(bad, y, CS)


@thorough
def test_reuters(data_folder):
    from jaxsvm.cli._readers import read_file

    X, y = read_file(data_folder / "reuters_acq.train.gz")[:2]
    assert jaxsvm.cross_validate(X, y, [0.1, 1, 100]).mean("accuracy").max() > 0.96
