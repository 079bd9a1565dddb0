"""A search over a list of kernels, and the test between two of its candidates."""

import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, cross_val_score
from sklearn.svm import SVC

import jaxsvm
from jaxsvm.kernels import RBF, Polynomial
from tests.kernel_reference import wavy
from tests.thorough import thorough

X, TARGET = wavy(120, 3)
y, C = TARGET > 0, [0.1, 10]
KERNELS = ["linear", RBF([0.1, 1.0]), Polynomial(0.5, 1.0, 2)]
GRIDS = [
    {"C": C, "kernel": ["linear"]},
    {"C": C, "kernel": ["rbf"], "gamma": [0.1, 1.0]},
    {"C": C, "kernel": ["poly"], "gamma": [0.5], "coef0": [1.0], "degree": [2]},
]
SPLITTER = ShuffleSplit(6, train_size=70, test_size=30, random_state=0)


@pytest.fixture(scope="module")
def search():
    return jaxsvm.grid_search(X, y, C, kernel=KERNELS, folds=SPLITTER, metric="roc_auc")


def test_the_candidates_and_the_choice_are_scikit_learns(search):
    peer = GridSearchCV(SVC(tol=1e-8), GRIDS, cv=SPLITTER, scoring="roc_auc").fit(X, y)
    expected = peer.cv_results_["mean_test_score"]
    np.testing.assert_allclose(search.cv.mean("roc_auc"), expected, atol=0.002)
    assert (search.best_params, search.best_index) == (peer.best_params_, peer.best_index_)
    np.testing.assert_allclose(
        search.model.decision_function(X), peer.decision_function(X), atol=0.02
    )
    np.testing.assert_array_equal(
        search.cv.params["gamma"], [np.nan] * 2 + [0.1, 1] * 2 + [0.5] * 2
    )
    assert search.to_frame()["kernel"].tolist() == ["linear"] * 2 + ["rbf"] * 4 + ["poly"] * 2
    assert str(search).splitlines()[2].split()[:3] == ["linear", "0.1", "-"]


def test_an_unseeded_splitter_is_drawn_once_for_all_the_kernels():
    kernels = {"first": "rbf", "second": "rbf"}
    cv = jaxsvm.cross_validate(X, y, kernel=kernels, folds=KFold(3, shuffle=True))
    np.testing.assert_array_equal(*cv.decision)
    assert cv.params["kernel"].tolist() == ["first", "second"]


def test_each_kernel_sees_its_splits_own_preprocessing():
    def standardise(rows, training):
        return (rows - rows[training].mean(axis=0)) / rows[training].std(axis=0)

    found = jaxsvm.cross_validate(X * 9, y, C, kernel=KERNELS, preprocess=standardise)
    expected = jaxsvm.cross_validate(X * 9, y, C, kernel=KERNELS, scale="standard")
    np.testing.assert_allclose(found.decision, expected.decision, atol=0.05)


def test_the_corrected_t_test_between_two_candidates(search):
    scores = np.asarray(search.cv.scores["roc_auc"], float)
    differences = scores[scores[:2].mean(axis=1).argmax()] - scores[3]
    t = differences.mean() / np.sqrt(differences.var(ddof=1) * (1 / 6 + 30 / 70))
    for second in (3, {"kernel": "rbf", "C": 0.1, "gamma": 1}, {"C": 0.1002, "gamma": 1}):
        found = search.compare({"kernel": "linear"}, second)
        assert found.statistic == pytest.approx(t, rel=1e-3)
        assert found.p_value == pytest.approx(2 * stats.t.sf(abs(t), 5), rel=1e-3)
    assert search.compare(0).difference == pytest.approx(
        scores[0].mean() - scores.mean(1).max(), 1e-4
    )


def test_a_loss_picks_the_lowest_of_the_matching_candidates():
    options = {"loss": "epsilon_insensitive", "metric": "mae", "kernel": ["linear", "rbf"]}
    search = jaxsvm.grid_search(X, TARGET, C, **options)
    assert search.compare({"kernel": search.best_params["kernel"]}).p_value == 1


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [(8, "the search has 8"), ({"C": 3}, "No candidate"), ({"c": 1}, "'C'"), ("rbf", "or a dict")],
)
def test_an_unknown_candidate_is_named(search, candidate, cause):
    with pytest.raises(ValueError, match=cause):
        search.compare(candidate)


def test_a_nested_search_chooses_a_kernel_in_each_training_set():
    outer, inner = KFold(3), KFold(2)
    nested = jaxsvm.nested_cross_validate(X, y, C, kernel=KERNELS, folds=outer, inner_folds=inner)
    expected = cross_val_score(GridSearchCV(SVC(tol=1e-8), GRIDS, cv=inner), X, y, cv=outer)
    np.testing.assert_allclose(nested.scores["accuracy"], expected, atol=1e-6)
    assert nested.best_params["kernel"][0] in str(nested).splitlines()[2]


def test_what_cannot_take_several_kernels_says_so():
    with pytest.raises(ValueError, match="tune takes one kernel"):
        jaxsvm.tune(X, y, kernel=KERNELS)


@thorough
def test_under_jit_a_kernel_is_known_by_its_place():
    def run(search, X):
        return search(X, y, C, kernel=KERNELS[:2], folds=2, metrics="roc_auc")

    cv = jax.jit(run, static_argnums=0)(jaxsvm.cross_validate, X)
    assert cv.params["kernel"].tolist() == [0, 0, 1, 1, 1, 1]
    np.testing.assert_allclose(cv.decision, run(jaxsvm.cross_validate, X).decision, atol=0.05)
    with pytest.raises(ValueError, match="cannot choose among them"):
        jax.eval_shape(lambda X: run(jaxsvm.grid_search, X), X)
