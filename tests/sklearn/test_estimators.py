"""The estimators against scikit-learn's own, on the shapes that the core's tests compile."""

import importlib
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import exceptions, svm
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, PredefinedSplit, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxsvm
from jaxsvm.sklearn import SVC, SVCCV, SVR, NuSVC, NuSVR, OneClassSVM
from tests.kernel_reference import blobs, wavy
from tests.thorough import thorough

pytestmark = pytest.mark.filterwarnings("ignore:The `probability` parameter:FutureWarning")

X, target = wavy()
X, y = X + np.array([0.0, 3, 0, -1]), np.where(target > 0.3, "yes", "no")
many_X, many_y = blobs(spread=1.5)
many_y = np.array([7, -2, 30, 5])[many_y]
WEIGHT = 1.0 + np.arange(200) % 3
GRID = {"C": [1, 5, 30], "gamma": ["auto", 0.05]}


def dense(values):
    return values.toarray() if scipy.sparse.issparse(values) else values


def assert_alike(own, X, y, unseen=None, atol=0.01, **arguments):
    """Fit an estimator and its namesake, and compare all that they show."""
    exact = getattr(svm, type(own).__name__)(**own.get_params() | {"tol": 1e-8})
    own.fit(X, y, **arguments), exact.fit(X, y, **arguments)
    unseen = X if unseen is None else unseen
    for name in ("support_", "n_support_", "support_vectors_", "classes_", "feature_names_in_"):
        assert hasattr(own, name) == hasattr(exact, name)
        np.testing.assert_array_equal(*(dense(getattr(e, name, 0)) for e in (own, exact)))
    for name in ("dual_coef_", "intercept_", "coef_", "class_weight_", "n_features_in_"):
        found, expected = getattr(own, name, None), getattr(exact, name, None)
        assert type(found) is type(expected)
        if found is not None:
            np.testing.assert_allclose(dense(found), dense(expected), atol=atol, strict=True)
    assert (own.fit_status_, np.shape(own.n_iter_)) == (0, np.shape(exact.n_iter_))
    score = "predict" if is_regressor(own) else "decision_function"
    found, expected = (getattr(estimator, score)(unseen) for estimator in (own, exact))
    assert type(found) is np.ndarray
    np.testing.assert_allclose(found, expected, atol=atol, strict=True)
    if is_classifier(own):
        np.testing.assert_array_equal(own.predict(unseen), exact.predict(unseen), strict=True)
    return exact


@pytest.mark.parametrize("name", sorted({*jaxsvm.sklearn.__all__} - {"SVCCV"}))
def test_parameters_and_defaults_are_scikit_learns(name):
    kind, expected = getattr(jaxsvm.sklearn, name), getattr(svm, name)().get_params()
    assert not hasattr(kind(**expected), "predict_proba")
    if "probability" in expected:
        expected["probability"] = False
    assert kind().get_params() == expected


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gamma": "auto", "C": 5, "class_weight": "balanced"},
        {"gamma": 0.5, "class_weight": {"yes": 2}, "decision_function_shape": "ovo"},
    ],
)
def test_two_classes(options):
    assert_alike(SVC(**options), X, y, sample_weight=WEIGHT)


def test_frames_and_sparse_rows():
    frame = pd.DataFrame(X, columns=list("abcd"))
    assert_alike(own := SVC(), frame, pd.Series(y, dtype="category"))
    with pytest.raises(ValueError, match="feature names should match"):
        own.predict(frame[list("dcba")])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        own.predict(X)
    assert not hasattr(own.fit(X, y), "feature_names_in_")
    assert_alike(own, scipy.sparse.coo_array(X * (abs(X) > 0.5)), y == "yes", unseen=X)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_many_classes(kernel):
    own = SVC(kernel=kernel, C=0.3, tol=1e-5, decision_function_shape="ovo")
    # A linear problem's α is nearly free along some directions.
    exact = assert_alike(own, many_X, many_y, atol=0.1 if kernel == "linear" else 0.02)
    unseen = 2 * np.random.default_rng(0).normal(size=(4000, 4))
    clear = (abs(exact.decision_function(unseen)) > 0.02).all(axis=1)
    predicted = []
    for break_ties in (False, True):
        for estimator in (own, exact):
            estimator.set_params(decision_function_shape="ovr", break_ties=break_ties)
        found, expected = (e.decision_function(unseen)[clear] for e in (own, exact))
        np.testing.assert_allclose(found, expected, atol=0.01)
        predicted.append(own.predict(unseen)[clear])
        np.testing.assert_array_equal(predicted[-1], exact.predict(unseen)[clear])
    assert (predicted[0] != predicted[1]).any()


def test_support_vectors_are_the_rows_as_they_were():
    own = SVC(kernel="linear")
    for shift in (1e6, 0):
        rows = many_X.astype(float) + shift
        expected = rows[own.fit(rows, many_y).support_]
        rows[:] = 0
        for estimator in (pickle.loads(pickle.dumps(own)), own):
            np.testing.assert_allclose(estimator.support_vectors_, expected, rtol=0, atol=1e-6)


@thorough
def test_a_kernel_function_takes_any_rows():
    def kernel(first, second):
        return rbf_kernel(*(X[[int(name) for name in rows]] for rows in (first, second)))

    names = [str(row) for row in range(200)]
    assert_alike(SVC(kernel=kernel), names, y, unseen=names[:50])
    assert_alike(SVC(kernel="precomputed"), rbf_kernel(X), y, unseen=rbf_kernel(X[:50], X))


def test_probabilities_leave_the_scores_alone():
    exact = assert_alike(own := SVC(probability=True, random_state=0), X, y)
    shares = own.predict_proba(X)
    np.testing.assert_allclose(shares, exact.predict_proba(X), atol=0.06, strict=True)
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-12)
    np.testing.assert_array_equal(own.fit(X, y).predict_log_proba(X), np.log(shares))
    with pytest.raises(exceptions.NotFittedError, match="probability=False"):
        SVC().fit(X, y).set_params(probability=True).predict_proba(X)


def test_regression():
    own, exact = (
        kind(C=3, epsilon=0.2).fit(X, target + 10, WEIGHT).predict(X) for kind in (SVR, svm.SVR)
    )
    np.testing.assert_allclose(own, exact, atol=5e-3)
    # The dual coefficients settle much later than the predictions.
    assert_alike(SVR(C=3, epsilon=0.2, tol=1e-6), X, target + 10, sample_weight=WEIGHT, atol=0.02)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_nu_classification(kernel):
    own = NuSVC(kernel=kernel, nu=0.6, tol=1e-8, decision_function_shape="ovo")
    assert_alike(own, many_X, many_y == 7, sample_weight=WEIGHT)
    assert_alike(own.set_params(class_weight={0: 50}), *blobs(spread=0.8))


def test_a_nu_that_leaves_no_margin_gives_a_constant_and_a_warning():
    # Classes 0 and 1 are drawn alike, and class 2 lies apart.
    rows, labels = np.vstack([X[:100], X[100:150] + 9]), np.arange(150) // 50
    with pytest.warns(exceptions.ConvergenceWarning, match="no margin"):
        own = NuSVC(kernel="linear").fit(rows, labels)
    assert (own.fit_status_, abs(own.coef_[0]).max()) == (1, 0)
    np.testing.assert_array_equal(own.predict(rows) == 2, labels == 2)
    with pytest.warns(exceptions.ConvergenceWarning, match="no margin"):
        own = OneClassSVM(kernel="linear").fit(X - X.mean(axis=0))
    assert not pickle.loads(pickle.dumps(own)).decision_function(X).any()


def test_an_infeasible_nu_is_told_the_largest():
    with pytest.raises(ValueError, match=r"nu.*0\.2\b"):
        NuSVC().fit(X, np.arange(200) < 20)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_nu_regression(kernel):
    own = NuSVR(kernel=kernel, nu=0.3, C=0.5, tol=1e-8)
    assert_alike(own, X, target + 10, sample_weight=WEIGHT)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_one_class(kernel, container):
    own = OneClassSVM(kernel=kernel, nu=0.21, tol=1e-9)
    exact = assert_alike(own, container(X), None, sample_weight=WEIGHT, atol=0.02)
    np.testing.assert_allclose(own.offset_, exact.offset_, atol=0.02, strict=True)
    np.testing.assert_allclose(own.score_samples(X), exact.score_samples(X), atol=0.02)
    clear = X[abs(exact.decision_function(X)) > 0.02]
    np.testing.assert_array_equal(own.predict(clear), exact.predict(clear), strict=True)


@pytest.mark.parametrize("kind", [NuSVC, NuSVR, OneClassSVM])
def test_nu_at_the_defaults_in_float32(kind):
    rows, targets = wavy(600)
    targets = targets > 0.3 if kind is NuSVC else targets
    score = "predict" if kind is NuSVR else "decision_function"
    own, exact = kind().fit(rows, targets), getattr(svm, kind.__name__)(tol=1e-8).fit(rows, targets)
    assert own.model_.bias.dtype == np.float32
    found, expected = (getattr(estimator, score)(rows) for estimator in (own, exact))
    np.testing.assert_allclose(found, expected, atol=0.02 * expected.std())


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_small_sparse_rows_give_the_dense_model(kernel):
    rows = X * (abs(X) > 0.5)
    found, expected = (
        SVC(kernel=kernel).fit(given, y).decision_function(given)
        for given in (scipy.sparse.csr_array(rows), rows)
    )
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize(
    ("estimator", "rows", "weight", "message"),
    [
        (SVR(), X, np.zeros(200), "all samples have zero or negative weights"),
        (SVC(), X, target > 0.3, "all samples with positive weights belong to the same class"),
        (SVC(), X, WEIGHT - 1.5, "not negative"),
        (SVC(), 1e300 * X, None, "variance of X overflows"),
        (SVC(kernel="precomputed"), scipy.sparse.eye(200), None, "Sparse precomputed"),
    ],
)
def test_bad_data_is_named(estimator, rows, weight, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator.fit(rows, target > 0.3, weight)


def test_rows_of_no_weight_keep_the_others_numbers():
    own, exact = SVC(gamma=0.3), svm.SVC(gamma=0.3, tol=1e-8).fit(X[50:], y[50:])
    own.fit(X, y, sample_weight=np.arange(200) >= 50)
    np.testing.assert_array_equal(own.support_, exact.support_ + 50)


@thorough
def test_float64_is_used_where_float32_falls_short_and_survives_pickling():
    # The dual coefficients are pinned down only to about the square root of the gap.
    exact = assert_alike(own := SVC(tol=1e-12), X, y, atol=1e-4)
    assert own.model_.info.gap <= 1e-12
    restored = pickle.loads(pickle.dumps(own))
    np.testing.assert_array_equal(restored.decision_function(X), own.decision_function(X))
    huge = SVC().fit(1e40 * X, y).decision_function(1e40 * X)
    np.testing.assert_allclose(huge, exact.decision_function(X), atol=0.01)
    assert SVC(C=1e9, gamma=0.01).fit(X, y).fit_status_ == 0
    assert SVC().fit(X.repeat(2, 0), y.repeat(2)).model_.bias.dtype == np.float32


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("rows", "labels"), [(X, y), (many_X, many_y)], ids=["two", "many"])
def test_a_small_fits_float64_model_is_usable_with_float64_off(rows, labels):
    own = SVC(kernel="linear").fit(rows, labels)
    for model in (own.model_, pickle.loads(pickle.dumps(own)).model_):
        assert model.bias.dtype == np.float64
        assert model.info.gap <= 1e-3
        np.testing.assert_allclose(abs(2 * model.coef).ravel(), abs(2 * own.coef_).ravel())


def test_a_pickle_holds_no_training_row_but_the_support_vectors():
    own = SVC(C=5).fit(X, y)
    restored = pickle.loads(pickle.dumps(own))
    assert len(restored.model_.expansion.rows) == own.support_.size < len(X)
    np.testing.assert_array_equal(restored.decision_function(X), own.decision_function(X))
    assert len(own.model_.expansion.rows) == len(X)


def test_a_fit_that_stops_early_warns_in_scikit_learns_terms():
    with pytest.warns(exceptions.ConvergenceWarning, match="raise max_iter") as caught:
        own = SVC(C=100, max_iter=2).fit(X, y)
    assert issubclass(caught[0].category, jaxsvm.ConvergenceWarning)
    assert (caught[0].filename, own.fit_status_, own.n_iter_.tolist()) == (__file__, 1, [2])


@thorough
def test_verbose_shows_progress(capsys):
    SVCCV(Cs=GRID["C"], gamma=GRID["gamma"], verbose=True).fit(X, y)
    assert "30 of 30 fits" in capsys.readouterr().err


def test_a_pipeline_in_a_grid_search():
    searches = [
        GridSearchCV(make_pipeline(StandardScaler(), kind()), {"svc__C": GRID["C"]}).fit(X, y)
        for kind in (SVC, svm.SVC)
    ]
    np.testing.assert_allclose(*(s.cv_results_["mean_test_score"] for s in searches), atol=0.006)
    restored = pickle.loads(pickle.dumps(searches[0]))
    np.testing.assert_array_equal(restored.decision_function(X), searches[0].decision_function(X))


def mean_margin(estimator, X, y):
    return np.mean(np.where(y == estimator.classes_[1], 1, -1) * estimator.decision_function(X))


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({}, {}),
        ({"scoring": "roc_auc", "cv": GroupKFold(5)}, {"groups": np.arange(200) // 7}),
        ({"scoring": "f1_macro"}, {"sample_weight": WEIGHT}),
        ({"cv": ShuffleSplit(5, test_size=30, train_size=140, random_state=0)}, {}),
        ({"scoring": mean_margin, "class_weight": {"yes": 2}}, {}),
        pytest.param({"scoring": mean_margin, "class_weight": "balanced"}, {}, marks=thorough),
    ],
)
def test_the_search_is_grid_search_cvs(options, arguments):
    own = SVCCV(Cs=GRID["C"], gamma=GRID["gamma"], **options).fit(X, y, **arguments)
    estimator = svm.SVC(tol=1e-8, class_weight=own.class_weight)
    exact = GridSearchCV(estimator, GRID, cv=own.cv, scoring=own.scoring).fit(X, y, **arguments)
    assert own.cv_results_["params"] == exact.cv_results_["params"]
    assert (own.best_params_, own.best_index_) == (exact.best_params_, exact.best_index_)
    assert (own.C_, own.n_splits_) == (exact.best_params_["C"], 5)
    for name in ("split3_test_score", "mean_test_score", "std_test_score", "rank_test_score"):
        np.testing.assert_allclose(own.cv_results_[name], exact.cv_results_[name], atol=2e-3)
    np.testing.assert_allclose(own.decision_function(X), exact.decision_function(X), atol=0.01)


def test_a_search_in_which_a_fold_has_no_score_says_so():
    own = SVCCV(Cs=GRID["C"], gamma=GRID["gamma"], scoring="roc_auc")
    folds = np.where(y == "yes", np.arange(200) % 4, np.arange(200) % 5)
    with (
        pytest.warns(jaxsvm.UndefinedMetricWarning, match="undefined on folds 4"),
        pytest.raises(ValueError, match="undefined for every candidate"),
    ):
        own.set_params(cv=PredefinedSplit(folds)).fit(X, y)
    with pytest.raises(exceptions.NotFittedError):
        own.predict(X)


@thorough
def test_a_search_of_many_classes_can_score_probabilities():
    options = {"gamma": 0.1, "probability": True, "random_state": 0, "cv": 3}
    own = SVCCV(Cs=[0.1, 10], scoring="neg_log_loss", **options).fit(many_X, many_y)
    exact = svm.SVC(gamma=0.1, probability=True, random_state=0)
    exact = GridSearchCV(exact, {"C": [0.1, 10]}, cv=3, scoring="neg_log_loss").fit(many_X, many_y)
    np.testing.assert_allclose(*(s.cv_results_["mean_test_score"] for s in (own, exact)), atol=0.05)
    losses = [log_loss(many_y, search.predict_proba(many_X)) for search in (own, exact)]
    assert losses[0] == pytest.approx(losses[1], abs=0.05)
    own.set_params(scoring=None).fit(many_X, many_y)
    exact.set_params(scoring=None).fit(many_X, many_y)
    np.testing.assert_allclose(
        *(s.cv_results_["mean_test_score"] for s in (own, exact)), atol=0.006
    )


@thorough
def test_other_kernels_and_far_targets():
    assert_alike(SVC(kernel="poly", degree=2, coef0=1), X, y, atol=0.02)
    assert_alike(SVC(kernel="linear", C=0.1), scipy.sparse.csr_matrix(X), y, atol=0.02)
    assert_alike(SVR(kernel="linear", C=0.1), X, target, atol=0.02)
    assert_alike(SVR(), X, target + 1e7, atol=0.05)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SVC(C=[1, 2]), "C must be one number"),
        (SVC(C=-1), "C must be positive"),
        (SVC(gamma="large"), "gamma, if it is no number, must be one of 'scale', 'auto'"),
        (SVC(kernel="cubic"), "kernel, if it is no function"),
        (SVC(kernel="precomputed"), "must be square"),
        (SVC(max_iter=-2), "max_iter must be a positive integer or -1"),
        (SVC(probability="yes"), "probability must be True or False"),
        (SVC(decision_function_shape="all"), "decision_function_shape must be one of"),
        (SVC(class_weight={"maybe": 2}), "not in class_weight"),
        (SVCCV(Cs=0.5), "Cs must be a count or a list"),
        (SVCCV(scoring=["f1", "accuracy"]), "one name or one scorer"),
        (SVCCV(scoring="auc"), "not a valid scoring value"),
        (SVCCV(cv=[(np.arange(200), np.arange(9))]), "no row twice"),
        (SVCCV(cv=iter([])), "no splits"),
    ],
)
def test_bad_parameters_are_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, y)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ModuleNotFoundError, match=r'sklearn is missing.*install "\.\[sklearn\]"'):
        importlib.reload(jaxsvm.sklearn)


@pytest.mark.parametrize("count", [2, 4])
def test_the_refit_calibrates_with_the_users_folds_whole(count):
    # Each row has a twin in its fold, so a calibration that parts them would trust noise.
    random = np.random.default_rng(0)
    rows, labels = (
        np.tile(random.normal(size=(150, 8)), (2, 1)),
        np.tile(random.random(150) < 0.5, 2),
    )
    folds = PredefinedSplit(np.tile(np.arange(150) % count, 2))
    own = SVCCV(Cs=[100], cv=folds, probability=True).fit(rows, labels)
    assert own.predict_proba(random.normal(size=(200, 8)))[:, 0].std() < 0.15
