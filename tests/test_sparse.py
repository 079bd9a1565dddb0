import jax
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from sklearn.svm import SVC

import jaxsvm
from jaxsvm.job import prepare
from jaxsvm.operators.sparse import SparseRows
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
    assert isinstance(prepare(X, y, 1, None).inputs.data.X, SparseRows)
    assert not isinstance(prepare(X[:, :50], y, 1, None).inputs.data.X, SparseRows)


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


def test_a_traced_matrix_with_unused_places():
    def scores(X):
        model = jaxsvm.fit(X, y, 0.1)
        return model.info.converged, model.decision_function(X)

    converged, found = jax.jit(scores)(BCOO.fromdense(dense, nse=X.nnz + 9))
    assert converged
    np.testing.assert_allclose(found, scores(X)[1], atol=0.02)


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
    from jaxsvm.cli.readers import read_file

    X, y = read_file(data_folder / "reuters_acq.train.gz")[:2]
    assert jaxsvm.cross_validate(X, y, [0.1, 1, 100]).mean("accuracy").max() > 0.96
