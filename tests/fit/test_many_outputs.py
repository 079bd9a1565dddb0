"""A two-dimensional y gives what each of its columns gives alone."""

import jax
import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics as reference
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC, SVR

import jaxsvm
from jaxsvm.kernels import RBF
from tests.thorough import thorough

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 4)).astype(np.float32)
LABELS = (X @ rng.normal(size=(4, 3)) + rng.normal(size=(90, 3)) > [0, 0.5, 1]).astype(int)
TARGETS = (X @ rng.normal(size=(4, 3)) + 0.3 * rng.normal(size=(90, 3))) * [1, 30, 0.05] + [0, 9, 1]
WEIGHT = rng.integers(0, 3, 90)
REGRESS = {"loss": "epsilon_insensitive", "epsilon": 0.01}


@pytest.mark.parametrize(("ours", "theirs"), [("linear", "linear"), (RBF(0.3), "rbf")])
def test_columns_match_libsvm(ours, theirs):
    labelled = jaxsvm.fit(X, LABELS, [0.1, 1], kernel=ours, tol=1e-5)
    peer = OneVsRestClassifier(SVC(kernel=theirs, gamma=0.3, tol=1e-6)).fit(X, LABELS)
    assert labelled.decision_function(X).shape == (2, 90, 3)
    np.testing.assert_allclose(
        labelled[1].decision_function(X), peer.decision_function(X), atol=0.02
    )
    assert (labelled[1].predict(X) == peer.predict(X)).mean() > 0.99

    predicted = jaxsvm.fit(X, TARGETS, kernel=ours, tol=1e-4, **REGRESS).predict(X)
    for column, y in zip(predicted.T, TARGETS.T, strict=True):
        exact = SVR(kernel=theirs, gamma=0.3, epsilon=0.01, tol=1e-7).fit(X, y).predict(X)
        np.testing.assert_allclose(column, exact, atol=0.01 * y.std())


@pytest.mark.parametrize(
    ("Y", "options"),
    [
        (LABELS, {"class_weight": "balanced", "sample_weight": WEIGHT, "scale": "standard"}),
        (LABELS, {"class_weight": {1: 3}, "kernel": "rbf"}),
        (LABELS, {"nu": 0.4, "kernel": "rbf"}),
        (LABELS, {"fit_intercept": False, "loss": "squared_hinge"}),
        (TARGETS, {"loss": "squared_epsilon_insensitive", "epsilon": [0.01, 0.1]}),
        (TARGETS, {"loss": "epsilon_insensitive", "nu": [0.3, 0.6], "kernel": "rbf"}),
        (TARGETS + 1e9, REGRESS),
    ],
)
def test_options_apply_to_each_column(Y, options, tmp_path):
    model = jaxsvm.fit(X, Y, tol=1e-4, **options)
    scores, slacks = model.decision_function(X), jaxsvm.slacks(model, X, Y)
    for column, y in enumerate(Y.T):
        alone = jaxsvm.fit(X, y, tol=1e-4, **options)
        close = {"atol": 0.03 * y.std(), "rtol": 0}
        np.testing.assert_allclose(scores[..., column], alone.decision_function(X), **close)
        np.testing.assert_allclose(slacks[..., column], jaxsvm.slacks(alone, X, y), **close)
        np.testing.assert_allclose(
            model.machine_info.objective[..., column], alone.info.objective, rtol=1e-3
        )
    jaxsvm.save(model, tmp_path / "model")
    loaded = jaxsvm.load(tmp_path / "model")
    np.testing.assert_allclose(loaded.decision_function(X), scores, atol=1e-4, rtol=0)
    assert "3 labels" in repr(loaded) or "3 targets" in repr(loaded)


@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"nu": 0.4, "kernel": "rbf"}])
def test_a_label_on_no_row_or_on_all_is_a_constant(options):
    Y = np.column_stack([LABELS[:, 0], np.zeros(90), np.ones(90)])
    model = jaxsvm.fit(X, sparse.csr_array(Y), **options)
    assert model.info.converged
    assert not jaxsvm.slacks(model, X, sparse.csr_array(Y))[:, 1:].any()
    np.testing.assert_array_equal(model.decision_function(X)[:, 1:], 2 * Y[:, 1:] - 1)


def test_each_label_has_its_own_probability():
    model = jaxsvm.fit(X, LABELS, probability=True)
    shares = np.asarray(model.predict_proba(X))
    np.testing.assert_allclose(shares.mean(axis=0), LABELS.mean(axis=0), atol=0.04)
    np.testing.assert_array_equal(model.predict(X), shares > 0.5)
    cv = jaxsvm.cross_validate(X, LABELS, probability=True, metrics="log_loss")
    assert 0.2 < cv.mean("log_loss") < 0.6


def test_cross_validation_of_labels_matches_scikit_learn():
    names = ["accuracy", "roc_auc", "f_score", "hamming_loss", "mcc"]
    cv = jaxsvm.cross_validate(X, LABELS, folds=KFold(4), metrics=names, tol=1e-5)
    peer = OneVsRestClassifier(SVC(kernel="linear", tol=1e-6))
    exact = cross_val_predict(peer, X, LABELS, cv=KFold(4), method="decision_function")
    np.testing.assert_allclose(cv.decision, exact, atol=0.03)
    for fold, (_, rows) in enumerate(KFold(4).split(X)):
        Y, scores = LABELS[rows], np.asarray(cv.decision)[rows]
        expected = [
            reference.accuracy_score(Y, scores > 0),
            reference.roc_auc_score(Y, scores),
            reference.f1_score(Y, scores > 0, average="macro"),
            reference.hamming_loss(Y, scores > 0),
            np.mean([*map(reference.matthews_corrcoef, Y.T, scores.T > 0)]),
        ]
        np.testing.assert_allclose([cv.scores[name][fold] for name in names], expected, atol=1e-5)


def test_a_search_over_targets_averages_their_scores():
    search = jaxsvm.grid_search(X, TARGETS, [0.001, 10], sample_weight=WEIGHT, **REGRESS)
    assert search.best_params["C"] == 10
    assert search.model.coef.shape == (3, 4)
    rows = np.asarray(search.cv.folds) == 0
    expected = reference.r2_score(
        TARGETS[rows], search.cv.decision[1][rows], sample_weight=WEIGHT[rows]
    )
    assert search.cv.scores["r2"][1, 0] == pytest.approx(expected, abs=1e-5)


def test_drawn_folds_spread_a_rare_label():
    rare = np.arange(90) % 18 == 0
    cv = jaxsvm.cross_validate(X, np.column_stack([LABELS, rare]))
    assert sorted(np.asarray(cv.folds)[rare]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("Y", "options", "message"),
    [
        (TARGETS, {}, "must hold 0 or 1"),
        (LABELS[:-1], {}, "y must have shape"),
        (LABELS, {"multiclass": "crammer_singer"}, "one label a row"),
        (LABELS, {"nu": 0.99}, "for column 2 of y"),
    ],
)
def test_bad_tables_are_refused(Y, options, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.fit(X, Y, **options)


@thorough
@pytest.mark.parametrize(("Y", "options"), [(LABELS, {}), (TARGETS, REGRESS)])
def test_a_traced_table_gives_the_same(Y, options):
    def decide(Y):
        return jaxsvm.cross_validate(X, Y, folds=np.arange(90) % 3, **options).decision

    np.testing.assert_allclose(jax.jit(decide)(Y) / Y.std(0), decide(Y) / Y.std(0), atol=0.05)


def test_a_sparse_y_can_be_preprocessed():
    plain = jaxsvm.cross_validate(X, LABELS)
    found = jaxsvm.cross_validate(X, sparse.csr_array(LABELS), preprocess=lambda X, _: X)
    np.testing.assert_allclose(found.decision, plain.decision, atol=0.02)


def test_balanced_labels_keep_b_in_the_middle_at_a_tiny_C():
    rng = np.random.default_rng(3)
    y = rng.choice(3, 5000, p=[0.15, 0.3, 0.55])
    X = np.float32(rng.normal(size=(y.size, 3)) + 2 * np.eye(3)[y])
    weight = rng.uniform(0.5, 2, y.size)
    model = jaxsvm.fit(X, np.eye(3)[y], 2e-6, class_weight="balanced", sample_weight=weight)
    assert np.abs(model.intercept).max() < 0.1
