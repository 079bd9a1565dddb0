from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics as reference
from sklearn.datasets import load_breast_cancer

import jaxsvm
from jaxsvm import Status, metrics
from jaxsvm._selection.search import best_candidate
from tests.reference import noisy, solve_qp

X, y = noisy()
CS = [0.001, 0.1, 10.0]


def exact_decisions(X, y, C, folds, scale=None, balanced=False, weight=None):
    """Out-of-fold scores from a QP on each training part, copied out and scaled by itself."""
    X, decision = np.asarray(X, float), np.full(len(y), np.nan)
    weight = np.ones(len(y)) if weight is None else weight
    for fold in np.unique(folds[folds >= 0]):
        train = folds != fold
        unit = {None: 1, "standard": X[train].std(axis=0), "minmax": np.ptp(X[train], axis=0) / 2}[
            scale
        ]
        factors = train.sum() / 2 / np.bincount(y[train])[y[train]] if balanced else 1
        exact = solve_qp(X[train] / unit, y[train], C, weight[train] * factors)
        decision[~train] = X[~train] / unit @ exact.w + exact.b
    return decision


def assert_matches_exact_scores(X, y, Cs, scale):
    result = jaxsvm.cross_validate(X, y, Cs, scale=scale)
    folds = np.asarray(result.folds)
    for lane, C in enumerate(Cs):
        decision = exact_decisions(X, y, C, folds, scale)
        parts = [(y[folds == fold], decision[folds == fold]) for fold in range(5)]
        accuracy = np.mean([reference.accuracy_score(truth, score > 0) for truth, score in parts])
        auc = np.mean([reference.roc_auc_score(truth, score) for truth, score in parts])
        assert result.mean("accuracy")[lane] == pytest.approx(accuracy, abs=0.002)
        assert result.mean("roc_auc")[lane] == pytest.approx(auc, abs=0.002)


@pytest.mark.parametrize("scale", [None, "standard"])
def test_scores_are_those_of_the_exact_solution(scale):
    assert_matches_exact_scores(*load_breast_cancer(return_X_y=True), [1e-3, 1, 1e3], scale)


@pytest.mark.parametrize("name", ["mammography.csv.gz", "magic.dat.gz"])
def test_scores_on_public_data_are_those_of_the_exact_solution(public, name):
    X, y = public(name)
    assert_matches_exact_scores(X, np.unique(y, return_inverse=True)[1], [0.01, 100], "standard")


@pytest.mark.parametrize("scale", ["standard", "minmax"])
@pytest.mark.parametrize("shape", [(200, 6), (30, 100)])
def test_nothing_is_learnt_from_held_out_rows(scale, shape):
    X, y = noisy(*shape)
    # A fold that differs from the rest in spread and in class share would show any leak.
    folds = np.where(np.arange(len(y)) % 4 + y == 0, 1, np.arange(len(y)) % 3)
    X[folds == 0, :3] *= 30
    result = jaxsvm.cross_validate(X, y, 0.05, folds=folds, scale=scale, class_weight="balanced")
    expected = exact_decisions(X, y, 0.05, folds, scale, balanced=True)
    np.testing.assert_allclose(result.decision, expected, atol=0.02, rtol=0.02)


def test_a_feature_seen_only_in_the_held_out_fold_gets_no_weight():
    folds = np.arange(len(y)) % 3
    rare = np.column_stack([X[:, :5], np.where(folds == 0, 1e6 * X[:, 5], 0.1)])
    result = jaxsvm.cross_validate(rare, y, 0.05, folds=folds, scale="standard")
    expected = exact_decisions(X[:, :5], y, 0.05, folds, "standard")
    np.testing.assert_allclose(result.decision[folds == 0], expected[folds == 0], atol=0.02)


def test_every_metric_is_that_of_the_out_of_fold_scores():
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    folds = np.random.default_rng(1).choice([-1, 2, 5, 9], len(y))
    expected = {
        "accuracy": lambda y, score, **weight: reference.accuracy_score(y, score > 0, **weight),
        "f_score": lambda y, score, **weight: reference.f1_score(y, score > 0, **weight),
        "roc_auc": reference.roc_auc_score,
        "pr_auc": reference.average_precision_score,
    }
    labels = np.array(["no", "yes"])[y]
    result = jaxsvm.cross_validate(
        X, labels, CS, folds=folds, metrics=expected.keys(), sample_weight=weight
    )
    assert result.info.gap.shape == (3, 3)
    decision = np.asarray(result.decision)
    np.testing.assert_allclose(
        decision[1], exact_decisions(X, y, CS[1], folds, weight=weight), atol=0.02
    )
    for name, function in expected.items():
        masks = [folds == fold for fold in (2, 5, 9)]
        table = [
            [function(y[m], row[m], sample_weight=weight[m]) for m in masks] for row in decision
        ]
        np.testing.assert_allclose(result.scores[name], table, atol=1e-6)
        np.testing.assert_allclose(result.std(name), np.std(table, axis=1), atol=1e-6)


def test_metrics_of_ones_own_see_only_real_rows():
    def mean_score(y, score):
        return jnp.mean(score)

    named = {"mean": mean_score, "f2": partial(metrics.f_score, beta=2.0)}
    result = jaxsvm.cross_validate(
        X, y, CS, folds=3, metrics={**named, "auc": reference.roc_auc_score}
    )
    for fold in range(3):
        rows = np.asarray(result.folds) == fold
        score = np.asarray(result.decision)[1, rows]
        assert result.scores["mean"][1, fold] == pytest.approx(score.mean(), abs=1e-6)
        assert result.scores["auc"][1, fold] == pytest.approx(
            reference.roc_auc_score(y[rows], score)
        )
        assert result.scores["f2"][1, fold] == pytest.approx(
            reference.fbeta_score(y[rows], score > 0, beta=2)
        )
    traced = jax.jit(lambda X: jaxsvm.cross_validate(X, y, CS, folds=3, metrics=named).scores)(X)
    np.testing.assert_allclose(traced["mean"], result.scores["mean"], atol=5e-3)


def test_a_positive_label_is_one_of_the_users_own():
    named = {name: partial(getattr(metrics, name), pos_label=1) for name in ("recall", "pr_auc")}
    result = jaxsvm.cross_validate(X, y + 1, folds=3, metrics=named)
    rows = np.asarray(result.folds) == 0
    truth, score = y[rows] == 0, -np.asarray(result.decision)[rows]
    assert result.scores["recall"][0] == pytest.approx(reference.recall_score(truth, score > 0))
    assert result.scores["pr_auc"][0] == pytest.approx(
        reference.average_precision_score(truth, score)
    )


def test_holdout_repeats_and_leave_one_out():
    test = np.asarray(jaxsvm.holdout(0, y))
    result = jaxsvm.cross_validate(X, y, folds=test)
    np.testing.assert_allclose(result.decision, exact_decisions(X, y, 1, test - 1), atol=0.02)

    repeated = np.asarray(jaxsvm.kfold(0, y, 3, repeats=2))
    result = jaxsvm.cross_validate(X, y, folds=repeated)
    assert result.scores["accuracy"].shape == (6,)
    np.testing.assert_allclose(result.decision[1], exact_decisions(X, y, 1, repeated[1]), atol=0.02)

    result = jaxsvm.cross_validate(
        X[:21], y[:21], folds=jaxsvm.leave_one_out(y[:21]), metrics="accuracy"
    )
    expected = exact_decisions(X[:21], y[:21], 1, np.arange(21))
    np.testing.assert_allclose(result.decision, expected, atol=0.02)
    np.testing.assert_array_equal(result.scores["accuracy"], (expected > 0) == y[:21])


def test_folds_without_a_class_are_flagged():
    with (
        pytest.warns(jaxsvm.ConvergenceWarning, match="1 of 3 fits.*two classes"),
        pytest.warns(jaxsvm.UndefinedMetricWarning, match="roc_auc is undefined on folds 0, 1"),
    ):
        result = jaxsvm.cross_validate(X[:6], [0, 0, 0, 0, 0, 1], folds=3)
    assert result.info.status.tolist() == [Status.CONVERGED] * 2 + [Status.INVALID_INPUT]
    assert np.isnan(result.scores["accuracy"]).tolist() == [False, False, True]
    assert np.isnan(result.mean("roc_auc"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 2.5}, "plain integer"),
        ({"folds": 201}, "at least as many rows"),
        ({"folds": np.zeros(200)}, "one with every row"),
        ({"folds": np.zeros(10)}, "folds must have shape"),
        ({"folds": X[:, 0]}, "whole numbers"),
        ({"metrics": "acuracy"}, "Unknown metric 'acuracy'"),
        ({"metrics": [lambda y, s: 0, lambda y, s: 1]}, "same name"),
        ({"key": np.zeros(3)}, "key must be"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.cross_validate(X, y, **arguments)


@pytest.mark.parametrize(
    ("metric", "choose"), [("roc_auc", np.argmax), ("false_positive_rate", np.argmin)]
)
def test_the_search_refits_the_best_C(metric, choose):
    search = jaxsvm.grid_search(X, y, CS, metric=metric, metrics="accuracy")
    means = np.asarray(search.cv.scores[metric]).mean(axis=1)
    assert np.ptp(means) > 0
    assert search.best_params == {"C": CS[choose(means)]}
    assert search.best_score == means[choose(means)]
    assert set(search.cv.scores) == {metric, "accuracy"}
    np.testing.assert_array_equal(search.model.coef, jaxsvm.fit(X, y, **search.best_params).coef)


def test_an_undefined_score_never_wins():
    assert best_candidate([0.7, np.nan, 0.9])[0] == 2
    assert best_candidate([np.nan, np.inf], lower_is_better=True)[0] == 1
    assert not best_candidate([np.nan, np.nan])[1]
    with pytest.warns(jaxsvm.ConvergenceWarning, match="not separable"):
        assert jaxsvm.grid_search(X, y, [np.inf, 1e-3, 1e-3]).best_index == 1
