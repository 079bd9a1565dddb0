"""Kappa, top-k accuracy, PR AUC of many classes, equal error and calibration."""

import itertools
from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sklearn
from sklearn.calibration import calibration_curve

import jaxsvm
from jaxsvm import metrics, soft
from tests.metrics import cases
from tests.metrics.cases import ROWS, assert_close, wide
from tests.thorough import thorough

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(0, 4, ROWS)
SCORES = np.float32(RANDOM.normal(size=(ROWS, 4)) + np.eye(4)[Y])
TABLE, COUNTS = softmax(SCORES, axis=1), cases.weights("counts", RANDOM)
OF_CLASSES = {
    "cohen_kappa": (partial(metrics.cohen_kappa, weights="linear", classes=4), Y, SCORES.argmax(1)),
    "top_k_accuracy": (metrics.top_k_accuracy, Y, SCORES),
    "one_vs_rest_pr_auc": (metrics.one_vs_rest_pr_auc, Y, SCORES),
    "equal_error_rate": (metrics.equal_error_rate, Y == 0, SCORES[:, 0]),
    "top label": (metrics.calibration_error, Y, TABLE),
    "quantiles": (partial(metrics.calibration_error, strategy="quantile"), Y == 0, TABLE[:, 0]),
}


@pytest.mark.parametrize("kind", cases.WEIGHT_KINDS)
def test_many_classes_match_scikit_learn(kind):
    weight = cases.weights(kind, np.random.default_rng(1))
    weighting = {"sample_weight": None if weight is None else wide(weight) / weight.max()}
    for weights in (None, "linear", "quadratic"):
        expected = sklearn.cohen_kappa_score(Y, SCORES.argmax(1), weights=weights, **weighting)
        assert_close(metrics.cohen_kappa(Y, SCORES.argmax(1), weight, weights=weights), expected)
        assert_close(
            soft.cohen_kappa(Y, SCORES, weight, weights=weights, temperature=1e-6), expected
        )
    for k in (1, 2, 3):
        expected = sklearn.top_k_accuracy_score(Y, SCORES, k=k, **weighting)
        assert_close(metrics.top_k_accuracy(Y, SCORES, weight, k=k), expected)
    for average in ("macro", "micro", "weighted", None):
        expected = sklearn.average_precision_score(Y, SCORES, average=average, **weighting)
        assert_close(metrics.one_vs_rest_pr_auc(Y, SCORES, weight, average=average), expected)


def test_perfect_and_undefined_values():
    assert metrics.cohen_kappa(Y, Y, COUNTS / 7, weights="quadratic") == 1
    assert metrics.cohen_kappa(Y, 0 * Y) == 0
    assert np.isnan(metrics.cohen_kappa([1, 1], [1, 1]))
    assert metrics.top_k_accuracy(Y, SCORES, COUNTS / 7, k=10**12) == 1
    assert [metrics.equal_error_rate([0, 1, 1], s) for s in ([1, 2, 3], [3, 2, 1])] == [0, 1]
    assert np.isnan([metrics.equal_error_rate([side] * 2, [1, 2]) for side in (0, 1)]).all()


@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_tied_classes_count_as_the_mean_over_their_orders(k):
    tied = np.round(SCORES)
    nudges = np.array([*itertools.permutations(range(4))]) / 10
    expected = np.mean([((tied + n).argsort()[:, -k:] == Y[:, None]).any(1) for n in nudges])
    assert_close(metrics.top_k_accuracy(Y, tied, k=k), expected)
    assert_close(soft.top_k_accuracy(Y, 1e9 + wide(tied), k=k, temperature=1e-3), expected)
    assert_close(soft.top_k_accuracy(Y, tied, k=k, temperature=9, straight_through=True), expected)


@pytest.mark.parametrize("weighting", ["none", "counts", "spread"])
@pytest.mark.parametrize("kind", cases.SCORE_KINDS)
def test_equal_error_rate_is_on_scikit_learns_curve(kind, weighting):
    random = np.random.default_rng(2)
    score, weight = cases.scores(kind, random), cases.weights(weighting, random)
    expected = cases.equal_error_rate(Y == 0, wide(np.nan_to_num(score)), wide(weight))
    assert_close(metrics.equal_error_rate(Y == 0, score, weight), expected)


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_calibration_matches_scikit_learns_curve(strategy):
    options, first = {"bins": 6, "strategy": strategy}, TABLE[:, 0]
    for y, probability, happened, claimed in [
        (Y == 0, first, Y == 0, first),
        (np.where(Y == 0, "yes", "no"), np.c_[1 - first, first], Y == 0, first),
        (Y, TABLE, TABLE.argmax(1) == Y, TABLE.max(1)),
    ]:
        observed, predicted = calibration_curve(happened, claimed, n_bins=6, strategy=strategy)
        curve = np.array(metrics.calibration_curve(y, probability, **options))
        assert np.isnan(curve[:2, curve[2] == 0]).all()
        share = (
            np.histogram(claimed, 6, (0, 1))[0] / ROWS
            if strategy == "uniform"
            else np.full(6, 1 / 6)
        )
        assert_close(curve[:, curve[2] > 0], [predicted, observed, share[share > 0]])
        expected = share[share > 0] @ abs(observed - predicted)
        assert_close(metrics.calibration_error(y, probability, **options), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_probability_on_an_edge_is_in_the_bin_below(dtype):
    edges = (np.arange(101) / 100).astype(dtype)
    share = metrics.calibration_curve(edges > 0.5, edges, bins=100).share
    assert_close(share * 101, [2, *[1] * 99], 1e-5)


@pytest.mark.parametrize("name", OF_CLASSES)
def test_batches_and_weights_that_repeat_or_remove_rows(name, backend):
    function, y, prediction = OF_CLASSES[name]
    models, weights = np.stack([prediction, prediction[::-1]]), np.stack([COUNTS, COUNTS[::-1]])
    expected = [
        [function(*(rows.repeat(w.astype(int), 0) for rows in (y, model))) for w in weights]
        for model in models
    ]
    present = (weights > 0).reshape(weights.shape + (1,) * (prediction.ndim - 1))
    spoilt = np.float32(np.where(present, models[:, None], np.nan))
    assert_close(function(*map(jax.device_put, (np.stack([y, y]), spoilt, weights))), expected)
    assert np.isnan(function(y, prediction, 0 * COUNTS))
    drawn = metrics.bootstrap(function, y, prediction, draws=20)
    assert 0 < drawn.standard_error < 0.1
    assert abs(drawn.values.mean() - function(y, prediction)) < 0.05


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.top_k_accuracy(Y, SCORES, k=1.5), "k must be a whole number"),
        (lambda: metrics.top_k_accuracy(Y, SCORES[:, 0]), r"shape \(rows, classes\)"),
        (lambda: metrics.cohen_kappa(Y, Y, weights=COUNTS), "weights must be one of"),
        (lambda: metrics.calibration_error(Y, TABLE, bins=0), "bins must be a plain integer"),
        (lambda: metrics.calibration_error(Y, TABLE, strategy="even"), "strategy must be one of"),
        (lambda: metrics.calibration_curve(Y == 0, SCORES[:, 0]), "between 0 and 1"),
        (lambda: soft.pairwise_hinge([0, 1, 2, np.nan], [1, 2, 3, 4]), "y has NaN"),
    ],
)
def test_bad_values_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_search_takes_them_by_name():
    names = ["top_k_accuracy", "one_vs_rest_pr_auc", "cohen_kappa", "calibration_error"]
    folds = np.arange(ROWS) % 2
    cv = jaxsvm.cross_validate(SCORES, Y, folds=folds, metrics=names, probability=True)
    y, held_out = Y[folds == 0], np.asarray(cv.decision)[folds == 0]
    expected = [
        sklearn.top_k_accuracy_score(y, held_out),
        sklearn.average_precision_score(y, held_out),
        sklearn.cohen_kappa_score(y, held_out.argmax(1)),
        metrics.calibration_error(y, softmax(held_out, axis=1)),
    ]
    assert_close([cv.scores[name][0] for name in names], expected, 1e-5)


@pytest.mark.parametrize("name", ["top_k_accuracy", "one_vs_rest_auc", "one_vs_rest_pr_auc"])
def test_five_folds_of_five_rows_are_not_taken_for_five_classes(name):
    with pytest.raises(ValueError, match=r"needs a y with .* more than two classes"):
        jaxsvm.cross_validate(SCORES[:25], Y[:25] > 1, metrics=name)


@thorough
@pytest.mark.parametrize("name", ["top_k_accuracy", "cohen_kappa", "calibration_error"])
def test_slopes_match_differences(name, x64):
    metric = soft.counterpart(name)
    squash = jax.nn.softmax if metric.takes == "probabilities" else lambda scores: scores
    both = jax.jit(jax.value_and_grad(lambda s: metric.function(Y, squash(s), wide(COUNTS))))
    direction, scores = np.random.default_rng(3).normal(size=SCORES.shape), wide(SCORES)
    rise = (both(scores + 1e-7 * direction)[0] - both(scores - 1e-7 * direction)[0]) / 2e-7
    assert_close((both(scores)[1] * direction).sum(), rise)
