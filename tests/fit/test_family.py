"""The keywords that choose among the SVMs, against LIBSVM and LIBLINEAR."""

import json
import re
import zipfile

import jax
import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

import jaxsvm
from jaxsvm.kernels import RBF, Custom, Polynomial
from tests.thorough import thorough

rng = np.random.default_rng(0)
X = (rng.normal(size=(100, 4)) + np.array([0, 1, 2, 0])).astype(np.float32)
target = X[:, 0] + 0.7 * rng.normal(size=100)
y = (target > np.quantile(target, 0.7)).astype(int)
# Classes of 20, 30 and 50 rows.
three = np.digitize(target, np.quantile(target, [0.2, 0.5]))
FOLDS, KERNEL, EXACT = KFold(4), RBF(0.2), {"gamma": 0.2, "tol": 1e-6}
REGRESS = {"loss": "epsilon_insensitive"}


@pytest.mark.parametrize(
    ("peer", "labels", "options", "name"),
    [
        (svm.NuSVC(**EXACT), y, {"nu": [0.45, 0.3]}, "accuracy"),
        (svm.NuSVC(**EXACT), three, {"nu": [0.4, 0.3]}, "accuracy"),
        (svm.NuSVR(**EXACT), target, {"nu": [0.6, 0.2], **REGRESS}, "r2"),
        (svm.OneClassSVM(**EXACT), 1 - 2 * y, {"nu": [0.4, 0.1], "one_class": True}, "accuracy"),
    ],
)
def test_a_search_over_nu_matches_libsvm(peer, labels, options, name):
    search = jaxsvm.grid_search(X, labels, 1, kernel=KERNEL, folds=FOLDS, **options)
    exact = GridSearchCV(peer, {"nu": options["nu"]}, scoring=name, cv=FOLDS).fit(X, labels)
    np.testing.assert_allclose(
        search.cv.mean(name), exact.cv_results_["mean_test_score"], atol=0.011
    )
    assert "nu" in search.to_frame()
    assert ("C" in search.best_params) == (name == "r2")
    assert "epsilon" not in search.best_params
    assert f"nu = {search.best_params['nu']}" in repr(search)


def test_a_nu_regressor_reports_the_tube_that_gives_the_same_model():
    grid = jaxsvm.fit(X, 50 * target, [30, 100], kernel=KERNEL, nu=[0.2, 0.5, 0.8], **REGRESS)
    assert grid.epsilon.shape == (2, 3)
    peer = svm.SVR(C=100, epsilon=float(grid[1, 0].epsilon), **EXACT).fit(X, 50 * target)
    np.testing.assert_allclose(grid[1, 0].predict(X), peer.predict(X), atol=0.5)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (KERNEL, {}),
        ("linear", {"kernel": "linear"}),
        (Polynomial(0.2, 1.0, 2), {"kernel": "poly", "coef0": 1, "degree": 2}),
    ],
)
def test_one_class_scores_match_libsvm(ours, theirs):
    model = jaxsvm.fit_one_class(X, [0.1, 0.3], kernel=ours, tol=1e-4)[1]
    new = 1.5 * X[:30]
    exact = svm.OneClassSVM(nu=0.3, **EXACT, **theirs).fit(X).decision_function(new)
    np.testing.assert_allclose(model.decision_function(new), exact, atol=0.01 * exact.std())
    clear = abs(exact) > 0.02 * exact.std()
    np.testing.assert_array_equal(model.predict(new)[clear], np.sign(exact[clear]))
    assert (jaxsvm.slacks(model, X) > 0.02 * exact.std()).mean() <= 0.3
    assert "one class" in repr(model)


def test_labels_only_score_a_one_class_svm():
    names = np.where(y, "bad", "good")
    cv = jaxsvm.cross_validate(X, names, kernel=KERNEL, one_class=True, nu=0.2, folds=FOLDS)
    peer = svm.OneClassSVM(nu=0.2, **EXACT)
    exact = cross_val_predict(peer, X, cv=FOLDS, method="decision_function")
    np.testing.assert_allclose(cv.decision, exact, atol=0.02)
    assert cv.mean("accuracy") == pytest.approx(np.mean((cv.decision > 0) == (y == 0)))
    inliers = jaxsvm.cross_validate(
        X, np.ones(100), kernel=KERNEL, one_class=True, nu=0.2, folds=FOLDS, metrics="accuracy"
    )
    np.testing.assert_array_equal(inliers.decision, cv.decision)
    search = jaxsvm.grid_search(X, names, kernel=KERNEL, one_class=True)
    assert search.cv.params["nu"].shape == (10,)
    assert search.model.classes.tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("labels", "options", "limit", "where"),
    [
        (y, {}, 0.6, "class 1 against 0"),
        (y, {"sample_weight": 1 + y}, 120 / 130, "class 1 against 0"),
        (y, {"class_weight": {0: 3}}, 0.25, "class 1 against 0"),
        (three, {}, 40 / 70, "class 2 against 0"),
        (three, {"multiclass": "one_vs_rest"}, 0.4, "class 0 against the rest"),
    ],
)
def test_an_infeasible_nu_names_the_largest_feasible_one(labels, options, limit, where):
    with pytest.raises(ValueError, match=f"infeasible.*{where}") as error:
        jaxsvm.fit(X, labels, nu=[0.1, 1], kernel=KERNEL, **options)
    named = float(re.search(r"feasible nu is ([\d.]+)", str(error.value))[1])
    assert limit - 1e-4 <= named <= limit + 1e-7
    assert jaxsvm.fit(X, labels, nu=named, kernel=KERNEL, **options).info.converged


def test_nu_has_to_suit_every_fold_but_no_calibration_fold():
    folds = np.where(y, np.cumsum(y) > 10, np.arange(100) % 2)
    with pytest.raises(ValueError, match="without fold 1"):
        jaxsvm.cross_validate(X, y, nu=0.6, folds=folds)
    model = jaxsvm.fit(X, y, nu=0.6, kernel=KERNEL, probability=True, groups=np.arange(100) // 7)
    assert np.isfinite(model.predict_proba(X)).all()


@thorough
def test_an_infeasible_nu_under_a_trace_spoils_only_its_own_fit():
    models = jax.jit(lambda nu: jaxsvm.fit(X, y, nu=nu, kernel=KERNEL))(np.array([0.7, 0.4, -1]))
    invalid, converged = jaxsvm.Status.INVALID_INPUT, jaxsvm.Status.CONVERGED
    assert models.info.status.tolist() == [invalid, converged, invalid]
    assert np.isnan(models.decision_function(X)).any(axis=1).tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("scale", "scaler"), [("standard", StandardScaler(with_mean=False)), ("minmax", MaxAbsScaler())]
)
def test_without_an_intercept_scaling_only_divides(scale, scaler):
    rows = np.column_stack([X * [1, 10, 100, 1], np.ones(100)])
    model = jaxsvm.fit(rows, y, loss="squared_hinge", fit_intercept=False, scale=scale, tol=1e-5)
    peer = svm.LinearSVC(fit_intercept=False, tol=1e-8).fit(scaled := scaler.fit_transform(rows), y)
    np.testing.assert_allclose(
        model.decision_function(rows), peer.decision_function(scaled), atol=0.01
    )
    assert model.intercept == 0


def test_without_an_intercept_no_column_and_no_target_is_shifted():
    rows = sparse.hstack([X + 20, sparse.random(100, 600, 0.01, random_state=0)], format="csr")
    options = {"loss": "squared_epsilon_insensitive", "epsilon": 0.1, "fit_intercept": False}
    model = jaxsvm.fit(rows, target + 30, 0.1, tol=1e-4, **options)
    peer = svm.LinearSVR(C=0.1, dual=False, tol=1e-10, **options).fit(rows, target + 30)
    np.testing.assert_allclose(model.predict(rows), peer.predict(rows), atol=0.03)


@pytest.mark.parametrize("labels", [y, three])
def test_crammer_and_singer_match_liblinear(labels):
    options = {"C": 0.1, "fit_intercept": False}
    model = jaxsvm.fit(X, labels, multiclass="crammer_singer", tol=1e-4, **options)
    peer = svm.LinearSVC(multi_class="crammer_singer", tol=1e-6, max_iter=10**6, **options)
    np.testing.assert_allclose(model.coef, peer.fit(X, labels).coef_.squeeze(), atol=0.01)
    penalty = (model.coef**2).sum() / (4 if labels is y else 2)
    objective = penalty + 0.1 * jaxsvm.slacks(model, X, labels).sum()
    np.testing.assert_allclose(model.info.objective, objective, rtol=1e-4)


def test_a_joint_geometric_margin_is_the_distance_to_the_nearest_boundary():
    grid = jaxsvm.fit(X, three, [0.1, 1], multiclass="crammer_singer")
    coef, scores = np.asarray(grid.coef[1]), np.asarray(grid[1].decision_function(X))
    expected = [
        min((f[own] - f[k]) / np.linalg.norm(coef[own] - coef[k]) for k in {0, 1, 2} - {own})
        for f, own in zip(scores, three, strict=True)
    ]
    np.testing.assert_allclose(jaxsvm.geometric_margins(grid, X, three)[1], expected, atol=1e-4)


def test_class_weights_can_spare_the_rest_as_in_liblinear():
    options = {"class_weight": {0: 5}, "loss": "squared_hinge", "fit_intercept": False}
    model = jaxsvm.fit(X, three, multiclass="one_vs_rest", weigh_rest=False, tol=1e-5, **options)
    np.testing.assert_allclose(
        model.coef, svm.LinearSVC(tol=1e-8, **options).fit(X, three).coef_, atol=0.01
    )


@pytest.mark.parametrize(
    ("labels", "options", "file_format"),
    [
        (y, {"nu": [0.3, 0.5], "kernel": KERNEL}, 1),
        (target, {"nu": [0.3, 0.5], **REGRESS}, 1),
        (y, {"C": [0.1, 1], "penalty": "l1"}, 1),
        (y, {"C": [0.1, 1], "fit_intercept": False}, 1),
        (three, {"C": [0.1, 1], "multiclass": "crammer_singer"}, 1),
        (three, {"C": [0.1, 1], "fit_intercept": False, "kernel": KERNEL}, 2),
        (None, {"nu": [0.3, 0.5], "one_class": True, "kernel": KERNEL}, 2),
    ],
)
def test_every_model_is_saved_and_cross_validated(labels, options, file_format, tmp_path):
    model = jaxsvm.fit(X, labels, **options)
    jaxsvm.save(model, path := tmp_path / "model")
    loaded = jaxsvm.load(path)
    with zipfile.ZipFile(path) as archive:
        assert json.loads(archive.read("jaxsvm.json"))["format"] == file_format
    np.testing.assert_allclose(loaded.decision_function(X), model.decision_function(X), atol=1e-5)
    jax.tree.map(np.testing.assert_array_equal, loaded.info, model.info)
    assert repr(loaded[1]) == repr(model[1])
    assert loaded[:0].predict(X).shape == (0, 100)

    labels, held_out = y if labels is None else labels, np.arange(100) >= 70
    cv = jaxsvm.cross_validate(X, labels, folds=held_out, tol=1e-4, **options)
    alone = jaxsvm.fit(X[:70], labels[:70], tol=1e-4, **options)
    np.testing.assert_allclose(cv.decision[:, 70:], alone.decision_function(X[70:]), atol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nu": 0.5, "C": 10}, "nu takes the place of C"),
        ({"nu": 0}, "nu must be above 0 and at most 1"),
        ({"nu": 1.5, **REGRESS}, "nu must be above 0 and at most 1"),
        ({"nu": 0.5, "epsilon": 1, **REGRESS}, "nu cannot be combined with epsilon"),
        ({"nu": 0.5, "loss": "squared_hinge"}, "cannot be combined with loss='squared_hinge'"),
        ({"nu": 0.5, "fit_intercept": False}, "cannot be combined with fit_intercept=False"),
        ({"nu": 0.5, "kernel": Custom(lambda x, z, nu: x @ z, {"nu": 1})}, "cannot be named"),
        ({"one_class": True, "probability": True}, "one-class SVM cannot be combined with prob"),
        ({"one_class": True, "y": three}, "y must have two labels"),
        ({"penalty": "l1", "kernel": "rbf"}, "cannot be combined with a kernel"),
        ({"penalty": "l1", "C": np.inf}, "C must be finite"),
        ({"penalty": "elasticnet"}, "penalty must be one of"),
        ({"multiclass": "crammer_singer", "solver": "dual"}, "with solver='dual'"),
        ({"fit_intercept": "no"}, "must be True or False"),
        ({"y": None}, "use fit_one_class"),
    ],
)
def test_combinations_without_a_meaning_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.fit(X, **{"y": y} | options)
