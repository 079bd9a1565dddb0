from dataclasses import replace
from itertools import combinations

import jax
import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import jaxsvm
from jaxsvm import kernels
from jaxsvm._models import multiclass
from tests.kernel_reference import blobs
from tests.thorough import thorough

X, y = blobs()
unseen = blobs((250,) * 4, seed=2)[0]
RBF = kernels.RBF(0.3)


def libsvm(kernel="rbf", **options):
    return SVC(kernel=kernel, gamma=0.3, tol=1e-6, break_ties=True, **options)


@pytest.mark.parametrize(("kernel", "name"), [("linear", "linear"), (RBF, "rbf")])
def test_one_against_one_matches_libsvm(kernel, name):
    names, weight = np.array(["d", "a", "c", "b"])[y], 1 + np.arange(y.size) % 3
    grid = jaxsvm.fit(X, names, [0.1, 10], kernel=kernel, sample_weight=weight)
    assert grid.info.converged.shape == (2,)
    for C, model in zip([0.1, 10], grid, strict=True):
        exact = libsvm(name, C=C).fit(X, names, sample_weight=weight)
        assert np.mean(model.predict(unseen) == exact.predict(unseen)) >= 0.997
        pairs = exact.set_params(decision_function_shape="ovo").decision_function(unseen)
        np.testing.assert_allclose(model.machine_scores(unseen), -pairs, atol=0.03)
        decision = np.asarray(model.decision_function(unseen))
        np.testing.assert_array_equal(model.predict(unseen), model.classes[decision.argmax(1)])
    np.testing.assert_allclose(model.dual_coef[:, exact.support_], -exact.dual_coef_, atol=0.2)


def test_one_against_the_rest():
    model = jaxsvm.fit(X, y, 3, kernel=RBF, multiclass="one_vs_rest")
    exact = OneVsRestClassifier(libsvm(C=3)).fit(X, y)
    assert model.dual_coef.shape == (4, y.size)
    np.testing.assert_allclose(
        model.decision_function(unseen), exact.decision_function(unseen), atol=0.01
    )


def test_a_pair_sees_only_its_own_rows_and_small_pairs_go_apart(monkeypatch):
    monkeypatch.setattr(multiclass, "SMALL_PAIR", 100)
    X, y = blobs((20, 400, 12, 16))
    groups = multiclass.plan_machines("one_vs_one", y, 4, gather=True).groups
    assert [group.rows.shape for group in groups] == [(3, 420), (3, 36)]
    model = jaxsvm.fit(X, y, kernel=RBF)
    exact = libsvm(decision_function_shape="ovo").fit(X, y)
    np.testing.assert_allclose(model.machine_scores(X), -exact.decision_function(X), atol=0.01)


def test_tied_votes_go_by_the_summed_scores():
    model = jaxsvm.fit([[0.0], [1], [2]], [0, 1, 2])
    tied = replace(model, coef=model.coef * 0, bias=np.float32([-0.1, 0.9, -0.2]))
    sums = np.array([-0.8, 0.1, 0.7])
    np.testing.assert_allclose(
        tied.decision_function([[0]])[0], 1 + sums / (3 * (abs(sums) + 1)), 1e-6
    )
    assert tied.predict([[0]]).tolist() == [2]


@pytest.mark.parametrize("strategy", multiclass.STRATEGIES)
def test_a_class_without_weight_keeps_its_column_and_never_wins(strategy):
    rows, line = np.array([0.0, 1, 4, 5, 8, 9])[:, None], np.linspace(-50, 50, 101)[:, None]
    model = jaxsvm.fit(
        rows, [0, 0, 1, 1, 2, 2], sample_weight=[1, 1, 0, 0, 1, 1], multiclass=strategy
    )
    assert model.decision_function(line).shape == (101, 3)
    np.testing.assert_array_equal(model.predict(line), 2 * (line[:, 0] > 4.5))
    machine = 1 if strategy == "one_vs_one" else 2
    found = model.coef[machine, 0], model.intercept[machine]
    np.testing.assert_allclose(found, [2 / 7, -9 / 7], rtol=2e-3)


def test_folds_learn_their_scaling_and_class_weights_from_every_class():
    raw, Cs, names = X * [100, 1, 1, 0.01], [0.1, 3], ("accuracy", "f_score", "roc_auc")
    options = {"kernel": kernels.RBF([1.0, 0.3]), "scale": "standard", "class_weight": "balanced"}
    cv = jaxsvm.cross_validate(raw, y, Cs, folds=3, metrics=names, **options)
    assert (cv.decision.shape, cv.info.gap.shape) == ((2, 2, 200, 4), (2, 2, 3))
    for fold in range(3):
        test = np.asarray(cv.folds) == fold
        exact = make_pipeline(StandardScaler(), libsvm(C=3, class_weight="balanced"))
        expected = exact.fit(raw[~test], y[~test]).decision_function(raw[test])
        decision = np.asarray(cv.decision[1, 1])[test]
        assert np.mean(np.abs(decision - expected) < 0.01) > 0.99
        scores = {name: float(cv.scores[name][1, 1, fold]) for name in names}
        assert scores["f_score"] == pytest.approx(
            f1_score(y[test], decision.argmax(1), average="macro")
        )
        areas = [roc_auc_score(y[test] == k, decision[:, k]) for k in range(4)]
        assert scores["roc_auc"] == pytest.approx(np.mean(areas))


@thorough
def test_a_precomputed_kernel_is_cut_for_each_pair_and_fold():
    found = jaxsvm.cross_validate(rbf_kernel(X, gamma=0.3), y, kernel="precomputed", folds=2)
    expected = jaxsvm.cross_validate(X, y, kernel=RBF, folds=2)
    assert np.mean(np.abs(found.decision - expected.decision) < 0.01) > 0.99


def test_margins_are_the_least_over_a_rows_pairs():
    model = jaxsvm.fit(X, y, kernel=RBF)
    scores, expected = np.asarray(model.machine_scores(X)), np.full(y.size, np.inf)
    for machine, pair in enumerate(combinations(range(4), 2)):
        for label, sign in zip(pair, (-1, 1), strict=True):
            expected = np.where(
                y == label, np.minimum(expected, sign * scores[:, machine]), expected
            )
    np.testing.assert_allclose(jaxsvm.functional_margins(model, X, y), expected, atol=1e-6)
    assert jaxsvm.support_vectors(model, X, y).mask[np.asarray(model.dual_coef).any(axis=0)].all()


@thorough
def test_traced_labels_need_their_classes():
    def search(y):
        found = jaxsvm.grid_search(X, y, [0.01, 1], kernel=RBF, classes=4, folds=2)
        return found.cv.scores["accuracy"], found.model.predict(unseen)

    for found, expected in zip(jax.jit(search)(y), search(y), strict=True):
        assert np.mean(np.isclose(found, expected)) > 0.997
    assert jax.jit(jaxsvm.fit)(X, y).info.status == jaxsvm.Status.INVALID_INPUT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"multiclass": "ovo"}, "multiclass must be one of"),
        ({"classes": 3}, "labels outside classes: 3"),
        ({"y": np.arange(200)}, "y has 200 classes"),
        ({"y": y + 0.5}, "To regress"),
        ({"metrics": "equal_error_rate"}, "equal_error_rate is for two classes"),
        ({"metrics": "log_loss"}, "probability=True"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.cross_validate(**{"X": X, "y": y} | arguments)
