"""Permutation tests, learning curves, influence and leave-one-out, against plain refits."""

import jax
import numpy as np
import pytest
from sklearn import model_selection, svm
from sklearn.datasets import load_iris
from sklearn.metrics import hinge_loss, mean_squared_error
from sklearn.model_selection import LeaveOneOut, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxsvm
from jaxsvm._fit.job import Job
from jaxsvm._selection import held_out
from jaxsvm._selection.permutation import shuffles
from jaxsvm.kernels import RBF
from tests.reference import noisy
from tests.thorough import thorough

X, y = noisy(60, 4)
TARGET = X @ [1.0, -2.0, 0.5, 0.0] + np.random.default_rng(1).normal(size=60)
THREE = np.digitize(TARGET, [-1, 1])
WEIGHT = np.random.default_rng(2).integers(0, 4, size=60).astype(float)
REGRESS = {"loss": "epsilon_insensitive", "epsilon": 0.7}
# Labels, jaxsvm's keywords, and scikit-learn's model.
MODELS = {
    "linear": (y, {}, svm.SVC(kernel="linear", tol=1e-8)),
    "classes": (THREE, {"kernel": RBF(0.3)}, svm.SVC(gamma=0.3, tol=1e-8, break_ties=True)),
    "regression": (
        TARGET,
        REGRESS | {"kernel": RBF(0.3)},
        svm.SVR(gamma=0.3, epsilon=0.7, tol=1e-8),
    ),
    "scaled": (
        y,
        {"scale": "standard", "class_weight": "balanced"},
        make_pipeline(
            StandardScaler(), svm.SVC(kernel="linear", class_weight="balanced", tol=1e-8)
        ),
    ),
}
each_model = pytest.mark.parametrize(("labels", "options", "peer"), MODELS.values(), ids=MODELS)


@each_model
def test_each_shuffle_scores_as_in_scikit_learn(labels, options, peer):
    splits = list(ShuffleSplit(3, train_size=0.6, test_size=0.3, random_state=0).split(X))
    test = jaxsvm.permutation_test(X, labels, permutations=4, folds=splits, **options)
    expected = [
        model_selection.cross_val_score(peer, X[np.argsort(sources)], labels, cv=splits).mean()
        for sources in shuffles(None, np.zeros(60, int), np.arange(5))
    ]
    tolerance = 0.002 if labels is TARGET else 1e-6
    np.testing.assert_allclose([test.score, *test.null], expected, atol=tolerance)
    assert test.p_value == pytest.approx(0.2)


def test_weights_stay_with_their_rows_and_calibration_follows_the_labels():
    options = {"sample_weight": WEIGHT, "probability": True}
    options["groups"] = np.zeros(60)
    folds = np.arange(60) % 3
    test = jaxsvm.permutation_test(X, y, permutations=2, folds=folds, metric="log_loss", **options)
    blocks = np.where(WEIGHT > 0, 0, -1 - np.arange(60))
    for found, sources in zip(test.null, shuffles(None, blocks, np.arange(3))[1:], strict=True):
        assert (sources == np.arange(60))[WEIGHT == 0].all()
        cv = jaxsvm.cross_validate(
            X, y[sources], folds=folds[sources], metrics="log_loss", **options
        )
        assert found == pytest.approx(float(cv.mean("log_loss")), abs=0.002)
    assert test.p_value == pytest.approx(1 / 3)


def test_shuffles_are_uniform_within_their_groups():
    groups = np.array([5, 1, 5, 1, 5])
    drawn = shuffles(3, groups, np.arange(1, 6001))
    assert (groups[drawn] == groups).all()
    counts = np.unique(drawn, axis=0, return_counts=True)[1]
    assert counts.size == 12
    assert abs(counts - 500).max() < 80


def test_a_groups_own_label_is_no_evidence():
    groups = np.arange(60) // 6
    labels = (groups % 2) ^ (np.arange(60) % 6 == 0)
    rows = X * 0.01 + (groups % 2)[:, None]
    assert jaxsvm.permutation_test(rows, labels, permutations=19).p_value == pytest.approx(0.05)
    assert jaxsvm.permutation_test(rows, labels, permutations=19, groups=groups).p_value == 1
    with pytest.raises(ValueError, match="constant within each group"):
        jaxsvm.permutation_test(rows, groups % 2, groups=groups)


def test_folds_that_are_stratified_stay_so_for_every_shuffle():
    # A model that knows nothing is right on half of a stratified fold, and on less of another.
    labels = np.arange(60) % 2
    folds = jaxsvm.kfold(0, labels)
    test = jaxsvm.permutation_test(np.zeros((60, 1)), labels, permutations=20, folds=folds)
    np.testing.assert_array_equal(test.null, 0.5)
    assert test.p_value == 1


def test_a_grid_is_tested_on_the_same_shuffles_in_any_number_of_batches(monkeypatch):
    options = {"permutations": 9, "metric": "roc_auc", "kernel": "rbf"}
    alone = jaxsvm.permutation_test(X, y, **options)
    monkeypatch.setattr(held_out, "MOST_LISTED_ROWS", 1000)
    grid = jaxsvm.permutation_test(X, y, [0.1, 1], **options)
    np.testing.assert_allclose(grid.null[1], alone.null, atol=0.01)
    assert np.unique(alone.null).size == 9
    plain = jaxsvm.cross_validate(X, y, kernel="rbf").mean("roc_auc")
    assert alone.score == pytest.approx(float(plain), abs=0.002)


@each_model
def test_a_learning_curve_is_scikit_learns(labels, options, peer):
    splitter, sizes = TimeSeriesSplit(2, gap=3, test_size=8), [0.5, 1.0]
    curve = jaxsvm.learning_curve(X, labels, sizes=sizes, folds=splitter, shuffle=False, **options)
    expected = model_selection.learning_curve(peer, X, labels, train_sizes=sizes, cv=splitter)
    name = "r2" if labels is TARGET else "accuracy"
    found = curve.sizes, curve.train_scores[name], curve.test_scores[name]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.003)


def test_small_parts_of_sorted_rows_keep_the_class_shares():
    rows, labels = load_iris(return_X_y=True)
    metrics = {"rarest": lambda y, _: np.bincount(y, minlength=3).min(), "accuracy": "accuracy"}
    curve = jaxsvm.learning_curve(rows, labels, [1, 10], sizes=[3, 30, 120], metrics=metrics)
    np.testing.assert_array_equal(curve.train_scores["rarest"][0].T, [[1, 10, 40]] * 5)
    whole = jaxsvm.cross_validate(rows, labels, [1, 10]).scores["accuracy"]
    np.testing.assert_allclose(curve.test_scores["accuracy"][:, -1], whole)


@pytest.mark.parametrize(
    ("sizes", "cause"), [([10, 49], "from 2 to 48"), ([0.5, 30], "shares"), (5, "list of numbers")]
)
def test_impossible_sizes_are_named(sizes, cause):
    with pytest.raises(ValueError, match=cause):
        jaxsvm.learning_curve(X, y, sizes=sizes)


def _held_out_loss(peer, labels, train, test):
    model = peer.fit(X[train], labels[train])
    if labels is TARGET:
        return mean_squared_error(labels[test], model.predict(X[test]))
    return hinge_loss(labels[test], model.decision_function(X[test]))


@each_model
def test_influence_is_that_of_refitting_without_each_row(labels, options, peer, monkeypatch):
    monkeypatch.setattr(held_out, "MOST_LISTED_ROWS", 1000)
    splits = [(np.arange(36), np.arange(40, 60)), (np.arange(20, 56), np.arange(16))]
    found = jaxsvm.influence(X, labels, folds=splits, **options)
    losses = [
        [_held_out_loss(peer, labels, train[train != row], test) for row in range(-1, 60)]
        for train, test in splits
    ]
    score, *without = np.mean(losses, axis=0)
    assert found.score == pytest.approx(score, rel=0.002)
    np.testing.assert_allclose(found.change, without - score, atol=0.02 * np.ptp(without))


@pytest.fixture
def solved_splits(monkeypatch):
    counts, solve = [], Job.solve

    def counting(job, keep, left_out=((),), *rest):
        counts.append(len(left_out))
        return solve(job, keep, np.asarray(left_out, np.int32), *rest)

    monkeypatch.setattr(Job, "solve", counting)
    return counts


@each_model
def test_leave_one_out_refits_only_what_it_must(labels, options, peer, solved_splits):
    cv = jaxsvm.cross_validate(X, labels, [0.3, 1], folds=LeaveOneOut(), metrics=(), **options)
    method = "predict" if labels is TARGET else "decision_function"
    expected = model_selection.cross_val_predict(peer, X, labels, cv=LeaveOneOut(), method=method)
    np.testing.assert_allclose(cv.decision[1], expected, atol=0.02)
    assert cv.info.converged.shape == (2, 60)
    assert (max(solved_splits) == 60) == ("scale" in options)


def test_influence_refits_only_the_support_vectors(solved_splits):
    tested = np.arange(60) >= 40
    change = jaxsvm.influence(X, y, folds=tested).change
    support = svm.SVC(kernel="linear", tol=1e-8).fit(X[:40], y[:40]).support_
    assert set(np.flatnonzero(change)) == set(support)
    assert max(solved_splits) == support.size + 1


@pytest.mark.parametrize("options", [{}, REGRESS], ids=["labels", "targets"])
def test_a_two_dimensional_y_gives_the_mean_of_its_columns(options):
    table = np.column_stack([TARGET, 9 * X[:, 3]] if options else [y, THREE > 0])
    options = options | {"folds": np.arange(60) % 2, "kernel": "rbf"}
    metric = "mae" if "loss" in options else "roc_auc"

    def results(y):
        curve = jaxsvm.learning_curve(X, y, sizes=[20], shuffle=False, metrics=metric, **options)
        test = jaxsvm.permutation_test(X, y, permutations=2, metric=metric, **options)
        change = jaxsvm.influence(X, y, **options).change
        return np.concatenate([curve.train_scores[metric][0], test.null, change])

    expected = np.mean([results(column) for column in table.T], axis=0)
    np.testing.assert_allclose(results(table), expected, atol=0.005)
    with pytest.raises(ValueError, match="tune takes one column"):
        jaxsvm.tune(X, table, **options)


@pytest.mark.parametrize("name", ["permutation_test", "learning_curve", "influence"])
def test_progress_ends_at_its_total(name):
    seen, few = [], {"permutations": 3} if name == "permutation_test" else {}
    getattr(jaxsvm, name)(X, THREE, progress=lambda *report: seen.append(report), **few)
    assert seen[-1][0] == seen[-1][1] > 0


@thorough
@pytest.mark.parametrize(
    "run",
    [
        lambda *data, key: jaxsvm.permutation_test(*data, permutations=3, folds=2, key=key).null,
        lambda *data, key: jaxsvm.learning_curve(*data, folds=2, key=key).test_scores["roc_auc"],
        lambda *data, key: jaxsvm.influence(*data, folds=2, key=key).change,
    ],
    ids=["permutation_test", "learning_curve", "influence"],
)
def test_jit_and_an_accelerator_agree(run, monkeypatch):
    expected = run(X, y, key=1)
    np.testing.assert_allclose(jax.jit(run)(X, y, key=1), expected, atol=0.005)
    monkeypatch.setenv("JAXSVM_BACKEND", "accelerator")
    np.testing.assert_allclose(run(jax.numpy.asarray(X), y, key=1), expected, atol=0.005)
