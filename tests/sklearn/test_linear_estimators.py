"""`LinearSVC` and `LinearSVR` against LIBLINEAR, where it leaves the intercept nearly free."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn import exceptions, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel

from jaxsvm.sklearn import LinearSVC, LinearSVR

random = np.random.default_rng(0)
# Enough rows for float32.
X = random.normal(size=(300, 6)) * (random.random((300, 6)) < 0.7) + [0, 1, 0, 0, 0, 0]
target = 2 + X[:, :3] @ [1, -2, 0.5] + random.normal(size=300)
y = np.where(target > 1, "yes", "no")
many_y = np.array([7, -2, 30])[(X[:, :3] + random.normal(size=(300, 3))).argmax(axis=1)]
WEIGHT = 1.0 + np.arange(300) % 3


def assert_alike(own, X, y, sample_weight=None, atol=0.01):
    # A large intercept_scaling takes the penalty off LIBLINEAR's intercept.
    scaling, steps = (1000, 10**4) if getattr(own, "penalty", None) == "l1" else (30, 10**6)
    tight = {"tol": 1e-7, "max_iter": steps, "intercept_scaling": scaling, "random_state": 0}
    exact = getattr(svm, type(own).__name__)(**own.get_params() | tight)
    own.fit(X, y, sample_weight), exact.fit(X, y, sample_weight)
    for name in ("coef_", "intercept_"):
        np.testing.assert_allclose(getattr(own, name), getattr(exact, name), atol=atol, strict=True)
    assert type(own.n_iter_) is int
    score = "predict" if isinstance(own, LinearSVR) else "decision_function"
    found, expected = (getattr(estimator, score)(X) for estimator in (own, exact))
    np.testing.assert_allclose(found, expected, atol=4 * atol, strict=True)
    if isinstance(own, LinearSVC):
        assert np.mean(own.predict(X) == exact.predict(X)) > 0.99
    return exact


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("labels", [y, many_y], ids=["two", "many"])
@pytest.mark.parametrize("options", [{}, {"loss": "hinge", "C": 0.1, "tol": 1e-6}], ids=str)
def test_classification(options, labels, container):
    assert_alike(LinearSVC(**options), container(X), labels, WEIGHT)


@pytest.mark.parametrize("labels", [y, many_y], ids=["two", "many"])
@pytest.mark.parametrize("balanced", [True, False])
def test_class_weights(balanced, labels):
    own = LinearSVC(class_weight="balanced" if balanced else {labels[0]: 3})
    assert_alike(own, X, labels, WEIGHT * np.where(labels == labels[0], 5, 1))


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("labels", [y, many_y], ids=["two", "many"])
def test_an_l1_penalty_leaves_the_same_zeros(labels, container):
    exact = assert_alike(own := LinearSVC(penalty="l1", C=0.02), container(X), labels)
    assert (own.coef_ == 0).any()
    np.testing.assert_array_equal(own.coef_ == 0, exact.coef_ == 0)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("labels", [y, many_y], ids=["two", "many"])
def test_crammer_singer(labels, fit_intercept):
    own = LinearSVC(multi_class="crammer_singer", C=0.03, tol=1e-6, fit_intercept=fit_intercept)
    assert_alike(own.set_params(class_weight={labels[0]: 2}), X, labels)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_matrix])
def test_no_intercept(container):
    assert_alike(LinearSVC(fit_intercept=False), container(X), many_y)
    assert_alike(LinearSVR(fit_intercept=False, C=0.1, tol=1e-6), container(X), target)


@pytest.mark.parametrize(
    "options",
    [{"C": 0.1, "tol": 1e-6}, {"loss": "squared_epsilon_insensitive", "epsilon": 0.5}],
    ids=str,
)
def test_regression(options):
    assert_alike(LinearSVR(**options), X, target, WEIGHT)


def test_the_intercept_is_not_penalised():
    near, far = (LinearSVC().fit(X + shift, y).decision_function(X + shift) for shift in (0, 1e6))
    np.testing.assert_allclose(far, near, atol=0.01)
    near, far = (LinearSVR().fit(X, target + shift).predict(X) - shift for shift in (0, 1e9))
    np.testing.assert_allclose(far, near, atol=0.01)


def test_prediction_follows_the_coefficients():
    own = LinearSVC("l2", "squared_hinge").fit(X, many_y)
    scores = own.decision_function(X)
    np.testing.assert_allclose(own.model_.decision_function(X), scores, atol=1e-5)
    own.coef_ *= 2
    own = pickle.loads(pickle.dumps(own.sparsify()))
    assert scipy.sparse.issparse(own.coef_)
    for rows in (X, scipy.sparse.coo_matrix(X)):
        np.testing.assert_allclose(own.decision_function(rows), 2 * scores - own.intercept_)
    unfitted = LinearSVC()
    for name in ("coef_", "intercept_", "classes_"):
        setattr(unfitted, name, getattr(own.densify(), name))
    np.testing.assert_array_equal(unfitted.predict(X), own.predict(X))


def test_inside_other_estimators():
    found, expected = (
        CalibratedClassifierCV(kind()).fit(X, many_y).predict_proba(X)
        for kind in (LinearSVC, svm.LinearSVC)
    )
    np.testing.assert_allclose(found, expected, atol=0.01)
    chosen = (
        SelectFromModel(LinearSVR(), threshold=-np.inf, max_features=2)
        .fit(X, target)
        .get_support(indices=True)
    )
    assert chosen.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LinearSVC(loss="log"), "loss must be one of 'hinge', 'squared_hinge'"),
        (LinearSVR(loss="hinge"), "loss must be one of 'epsilon_insensitive'"),
        (LinearSVC(penalty="l0"), "penalty must be one of"),
        (LinearSVC(multi_class="ovo"), "multi_class must be one of"),
        (LinearSVC(dual="yes"), "dual, if it is not 'auto', must be True or False"),
        (LinearSVC(intercept_scaling=0), "intercept_scaling must be positive"),
        (LinearSVC(class_weight="equal"), "class_weight"),
        (LinearSVR(epsilon=[0, 1]), "epsilon must be one number"),
    ],
)
def test_bad_parameters_are_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, many_y)


def test_a_failed_fit_leaves_no_earlier_model():
    own = LinearSVC().fit(X, y)
    with pytest.raises(ValueError, match="C must be positive"):
        own.set_params(C=0).fit(X, y)
    with pytest.raises(exceptions.NotFittedError):
        own.predict(X)
