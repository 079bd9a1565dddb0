"""Metrics of rows with several labels, against scikit-learn."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sklearn

from jaxsvm import metrics, soft
from jaxsvm.metrics._registry import BY_NAME, MULTILABEL, for_many_labels, resolve
from tests.metrics import cases
from tests.metrics.cases import assert_close, wide
from tests.thorough import thorough

RANDOM = np.random.default_rng(0)
Y = (RANDOM.random((60, 4)) < [0.2, 0.3, 0.5, 0.7]).astype(int)
SCORES = np.float32(np.round(RANDOM.normal(size=Y.shape) + 2 * Y - 1, 1))
PREDICTED, COUNTS = (SCORES > 0).astype(int), cases.weights("counts", RANDOM, len(Y))
AVERAGES = ["macro", "micro", "weighted", "samples", None]
RATES = {
    "multilabel_precision": partial(sklearn.precision_score, zero_division=np.nan),
    "multilabel_recall": partial(sklearn.recall_score, zero_division=np.nan),
    "multilabel_f_score": partial(sklearn.f1_score, zero_division=np.nan),
}


def prediction(name):
    return PREDICTED if MULTILABEL[name].takes == "labels" else SCORES


@pytest.mark.parametrize("kind", cases.WEIGHT_KINDS)
@pytest.mark.parametrize("average", AVERAGES)
def test_averages_match_scikit_learn(average, kind):
    weight = cases.weights(kind, np.random.default_rng(1), len(Y))

    def check(name, reference, second, defined=True):
        # scikit-learn has no way to leave out the rows on which these are undefined.
        kept = defined | np.full(len(Y), average != "samples")
        weighting = {} if weight is None else {"sample_weight": wide(weight)[kept] / weight.max()}
        expected = reference(Y[kept], second[kept], average=average, **weighting)
        assert_close(getattr(metrics, name)(Y, second, weight, average=average), expected)

    for name, reference in RATES.items():
        check(name, reference, PREDICTED)
    check(
        "multilabel_jaccard",
        partial(sklearn.jaccard_score, zero_division=0),
        PREDICTED,
        (Y | PREDICTED).any(axis=1),
    )
    check("multilabel_roc_auc", sklearn.roc_auc_score, SCORES, np.ptp(Y, axis=1) > 0)
    check("multilabel_pr_auc", sklearn.average_precision_score, SCORES, Y.any(axis=1))


@pytest.mark.parametrize("weight", [None, COUNTS])
def test_whole_tables_match_scikit_learn(weight):
    for own, reference in [
        (metrics.multilabel_accuracy, sklearn.accuracy_score),
        (metrics.hamming_loss, sklearn.hamming_loss),
        (metrics.multilabel_confusion_matrix, sklearn.multilabel_confusion_matrix),
        (
            partial(metrics.multilabel_f_score, beta=2),
            partial(sklearn.fbeta_score, beta=2, average="macro"),
        ),
    ]:
        assert_close(own(Y, PREDICTED, weight), reference(Y, PREDICTED, sample_weight=weight))


@pytest.mark.parametrize("name", MULTILABEL)
def test_batches_broadcast_and_rows_without_weight_may_hold_anything(name, backend):
    function, second = MULTILABEL[name].function, prediction(name)
    models = np.stack([second, second[::-1], second[:, ::-1]])
    weights = np.stack([COUNTS, COUNTS[::-1]])
    spoilt = np.where(weights[..., None] > 0, models[:, None], np.nan).astype(np.float32)
    for average in [{}] if name in ("multilabel_accuracy", "hamming_loss") else AVERAGES:
        metric = function if average == {} else partial(function, average=average)
        expected = [
            [metric(*(rows.repeat(w.astype(int), 0) for rows in (Y, model))) for w in weights]
            for model in models
        ]
        assert_close(metric(*map(jax.device_put, (Y, spoilt, weights))), np.array(expected))
        assert np.isnan(metric(Y, second, 0 * COUNTS)).all()


def test_a_label_that_never_occurs_is_left_out_and_one_never_predicted_is_not():
    padded = [np.pad(table, ((0, 0), (0, 1))) for table in (Y, PREDICTED, SCORES)]
    assert_close(metrics.multilabel_f_score(*padded[:2]), metrics.multilabel_f_score(Y, PREDICTED))
    assert_close(metrics.multilabel_roc_auc(*padded[::2]), metrics.multilabel_roc_auc(Y, SCORES))
    assert np.isnan(metrics.multilabel_f_score(*padded[:2], average=None)[-1])
    assert np.isnan(metrics.multilabel_precision(Y, PREDICTED * [0, 1, 1, 1]))


def test_dataframes_are_matched_by_name():
    truth, scores = (pd.DataFrame(table, columns=list("abcd")) for table in (Y, SCORES))
    expected = sklearn.roc_auc_score(Y, SCORES)
    assert_close(metrics.multilabel_roc_auc(truth, scores[list("dbca")]), expected)
    found = metrics.bootstrap("multilabel_roc_auc", truth, scores[list("dbca")], draws=50)
    assert_close(found.estimate, expected)
    assert found.low < expected < found.high


def test_a_bootstrap_draws_whole_rows():
    wrong = np.where(np.arange(len(Y))[:, None] < 30, Y, 1 - Y)
    found = metrics.bootstrap("hamming_loss", Y, wrong, draws=400)
    assert found.standard_error == pytest.approx(0.5 / len(Y) ** 0.5, rel=0.15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.hamming_loss(Y[:, 0], PREDICTED[:, 0]), r"shape \(rows, labels\)"),
        (lambda: metrics.hamming_loss(Y, PREDICTED[:, :1]), r"shape \(rows, labels\)"),
        (lambda: metrics.hamming_loss(Y, PREDICTED, COUNTS[:4]), "the same rows"),
        (lambda: metrics.multilabel_f_score(Y, SCORES), "apply a threshold"),
        (lambda: metrics.multilabel_roc_auc(2 * Y, SCORES), "y must hold 0 or 1"),
        (lambda: metrics.multilabel_pr_auc(Y, SCORES * np.nan), "scores has NaN"),
        (lambda: metrics.multilabel_recall(Y, Y, average="binary"), "average must be one of"),
        (lambda: metrics.f_score(Y, Y, average="samples"), "multilabel_f_score"),
        (lambda: for_many_labels(BY_NAME["mcc"]), "mcc takes one label a row"),
    ],
)
def test_bad_values_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_metric_of_one_label_has_a_form_for_many():
    metric = for_many_labels(resolve(partial(metrics.f_score, average="micro"))[1])
    assert_close(metric.function(Y, PREDICTED), sklearn.f1_score(Y, PREDICTED, average="micro"))


@pytest.mark.parametrize("name", [name for name in MULTILABEL if "auc" not in name])
def test_smooth_labels_tend_to_the_exact_ones(name):
    whole = name in ("multilabel_accuracy", "hamming_loss")
    for how in [{}] if whole else [{"average": average} for average in AVERAGES]:
        expected = getattr(metrics, name)(Y, PREDICTED, COUNTS, **how)
        smooth = partial(getattr(soft, name), Y, SCORES, COUNTS, **how)
        assert_close(smooth(temperature=1e-4), expected)
        assert_close(smooth(temperature=1, straight_through=True), expected)
        assert not np.allclose(smooth(temperature=1), expected, atol=1e-4)


@thorough
@pytest.mark.parametrize("average", ["macro", "micro", "samples"])
@pytest.mark.parametrize("name", ["multilabel_f_score", "multilabel_roc_auc", "multilabel_pr_auc"])
def test_under_jit_with_slopes_that_match_differences(name, average):
    exact, smooth = (partial(getattr(module, name), average=average) for module in (metrics, soft))
    expected = exact(Y, prediction(name), COUNTS)
    found = jax.jit(jax.vmap(exact, (0, None, None)))(
        np.stack([Y, 2 * Y]), prediction(name), COUNTS
    )
    assert_close(found, [expected, np.nan])
    assert_close(jax.jit(smooth)(Y, SCORES, COUNTS, temperature=1e-4), expected)

    scores, direction = np.float32(np.random.default_rng(2).normal(size=(2, *Y.shape)))
    both = jax.jit(jax.value_and_grad(lambda s: smooth(Y, s, COUNTS, temperature=0.5)))
    rise = (both(scores + 0.01 * direction)[0] - both(scores - 0.01 * direction)[0]) / 0.02
    assert (both(scores)[1] * direction).sum() == pytest.approx(float(rise), abs=1e-4)
