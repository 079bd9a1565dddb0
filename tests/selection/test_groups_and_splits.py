"""Splits of any kind, and the groups that inner splits have to keep whole."""

import numpy as np
import pytest
from sklearn import svm
from sklearn.datasets import load_wine
from sklearn.model_selection import GroupKFold, ShuffleSplit, TimeSeriesSplit, cross_val_score

import jaxsvm
from jaxsvm._problem.status import worst_status
from jaxsvm.sklearn import SVCCV
from tests.reference import noisy

X, y = noisy()
RANDOM = np.random.default_rng(0)
GROUPS = np.arange(1000) // 5
COPIES = RANDOM.normal(size=(200, 10))[GROUPS] + 0.01 * RANDOM.normal(size=(1000, 10))
NOISE = RANDOM.integers(2, size=200)[GROUPS]
CALIBRATED = {"C": 10, "kernel": "rbf", "probability": True}
CHANCE = np.log(2)


@pytest.mark.parametrize(
    "splitter",
    [TimeSeriesSplit(4, gap=10), ShuffleSplit(3, train_size=0.4, test_size=0.4, random_state=0)],
)
def test_any_splitter_or_its_list_scores_as_in_scikit_learn(splitter):
    expected = cross_val_score(
        svm.SVC(kernel="linear", tol=1e-6), X, y, cv=splitter, scoring="roc_auc"
    )
    for folds in (splitter, list(splitter.split(X)), splitter.split(X)):
        found = jaxsvm.cross_validate(X, y, folds=folds).scores["roc_auc"]
        np.testing.assert_allclose(found, expected, atol=0.003)


@pytest.mark.parametrize(
    ("folds", "cause"),
    [
        ([([0, 1], [1, 2])], "no row twice"),
        ([([0, 1], [])], "training and test"),
        ([([0], [200])], "no row of X"),
        ([([0], [1], [2])], "must be a pair"),
        ([np.array([[0, 1], [1, 2]])], "no row twice"),
        (GroupKFold, "must be an instance"),
    ],
)
def test_a_bad_split_is_named(folds, cause):
    with pytest.raises(ValueError, match=cause):
        jaxsvm.cross_validate(X, y, folds=folds)


@pytest.mark.parametrize(
    "splits",
    [
        {"groups": GROUPS},
        {"groups": GROUPS.astype(str), "folds": GroupKFold(2)},
        {"folds": jaxsvm.kfold(0, NOISE, 5, groups=GROUPS)},
        {"folds": jaxsvm.kfold(0, NOISE, 3, groups=GROUPS, repeats=2)},
        {"folds": list(GroupKFold(4).split(COPIES, NOISE, GROUPS))},
    ],
    ids=["count", "splitter", "numbers", "repeats", "list"],
)
def test_calibration_learns_no_confidence_from_near_copies(splits):
    search = jaxsvm.grid_search(COPIES, NOISE, metric="log_loss", **CALIBRATED, **splits)
    assert search.best_score < CHANCE + 0.06
    unseen = np.random.default_rng(1).normal(size=(300, 10))
    assert abs(search.model.predict_proba(unseen) - 0.5).mean() < 0.12


def test_every_interface_keeps_groups_whole():
    leaky, whole = (jaxsvm.fit(COPIES, NOISE, groups=g, **CALIBRATED) for g in (None, GROUPS))
    assert whole.predict_proba(COPIES).max() < 0.8 < 0.9 < leaky.predict_proba(COPIES).max()
    own = SVCCV(Cs=[10], cv=GroupKFold(3), probability=True, scoring="neg_log_loss")
    assert -own.fit(COPIES, NOISE, groups=GROUPS).best_score_ < CHANCE + 0.06
    assert own.predict_proba(COPIES).max() < 0.8
    folds = jaxsvm.kfold(0, NOISE, 4, groups=GROUPS)
    nested = jaxsvm.nested_cross_validate(
        COPIES, NOISE, metric="log_loss", folds=folds, **CALIBRATED | {"C": [1, 10]}
    )
    assert nested.mean("log_loss") < CHANCE + 0.06


def test_preprocessing_sees_only_each_splits_training_rows():
    def standardise(rows, training):
        return (rows - rows[training].mean(axis=0)) / rows[training].std(axis=0)

    raw = X * np.logspace(-2, 2, 6)
    found = jaxsvm.cross_validate(raw, y, 0.01, preprocess=standardise)
    expected = jaxsvm.cross_validate(raw, y, 0.01, scale="standard")
    np.testing.assert_allclose(found.decision, expected.decision, atol=0.005)


def test_a_points_scores_do_not_depend_on_the_rest_of_the_grid(public):
    rows, labels = public("credit_default.csv.gz", drop=["ID"])
    Cs = np.logspace(-3, 2, 10)
    grid = jaxsvm.cross_validate(rows, labels, Cs, scale="standard").mean("roc_auc")
    for index in (2, 9):
        alone = jaxsvm.cross_validate(rows, labels, Cs[index], scale="standard").mean("roc_auc")
        assert alone == pytest.approx(float(grid[index]), abs=0.002)


def test_scores_that_all_tie_at_the_optimum_give_an_auc_of_a_half():
    random = np.random.default_rng(0)
    rows = random.normal(size=(4000, 5))
    labels = random.random(4000) < 0.1 + 0.03 * np.tanh(rows[:, 0])
    np.testing.assert_array_equal(
        jaxsvm.cross_validate(rows, labels, [0.1, 10]).mean("roc_auc"), 0.5
    )


def test_the_warning_names_a_class_that_was_never_predicted():
    with pytest.warns(jaxsvm.UndefinedMetricWarning, match="class was never predicted"):
        jaxsvm.cross_validate(
            *load_wine(return_X_y=True), 1e-4, metrics="precision", scale="standard"
        )


def test_a_fit_without_a_model_is_never_hidden_by_a_milder_status():
    Status = jaxsvm.Status
    rows = [
        [Status.INDEFINITE_KERNEL, Status.INVALID_INPUT],
        [Status.NOT_SEPARABLE, Status.INDEFINITE_KERNEL],
    ]
    assert worst_status(np.array(rows)).tolist() == [Status.INVALID_INPUT, Status.NOT_SEPARABLE]
    # The first fold holds the whole of one class.
    folds = np.where(y == 1, 0, np.arange(200) % 2)
    with pytest.warns((jaxsvm.ConvergenceWarning, jaxsvm.UndefinedMetricWarning)):
        cv = jaxsvm.cross_validate(X, y, kernel=jaxsvm.kernels.Sigmoid(1.0), folds=folds)
    assert cv.to_frame()["status"].tolist() == ["invalid input"]


def test_an_unknown_keyword_offers_the_right_spelling():
    with pytest.raises(TypeError, match=r"grid_search\(\) has no keyword 'gamma'.*RBF\(gamma="):
        jaxsvm.grid_search(X, y, gamma=1)
    with pytest.raises(TypeError, match="did you mean 'sample_weight'"):
        jaxsvm.fit(X, y, sample_weights=y)
