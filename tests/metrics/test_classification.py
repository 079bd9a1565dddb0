from functools import partial

import jax
import numpy as np
import pytest
from sklearn import metrics as reference

from jaxsvm import metrics
from tests.metrics.cases import ROWS, WEIGHT_KINDS, assert_close, weights, wide

RATES = [
    (metrics.precision, reference.precision_score),
    (metrics.recall, reference.recall_score),
    (metrics.f_score, reference.f1_score),
    (partial(metrics.f_score, beta=0.5), partial(reference.fbeta_score, beta=0.5)),
]


def labels(classes, weighting, seed=0):
    random = np.random.default_rng(seed)
    y = random.choice(classes, ROWS, p=random.dirichlet(np.full(classes, 5)))
    predicted = np.where(random.random(ROWS) < 0.6, y, random.integers(0, classes, ROWS))
    return y, predicted, weights(weighting, random)


@pytest.mark.parametrize("weighting", WEIGHT_KINDS)
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("traced", [False, True])
def test_against_scikit_learn(classes, weighting, traced):
    averages = [None, "macro", "micro", "weighted"] + ["binary"] * (classes == 2)
    pairs = [
        (metrics.confusion_matrix, reference.confusion_matrix),
        (metrics.balanced_accuracy, reference.balanced_accuracy_score),
        (metrics.mcc, reference.matthews_corrcoef),
        *(
            (partial(ours, average=a), partial(theirs, average=a))
            for ours, theirs in RATES
            for a in averages
        ),
    ]

    def everything(*arguments):
        options = {"classes": classes} if traced and classes > 2 else {}
        return metrics.accuracy(*arguments), [ours(*arguments, **options) for ours, _ in pairs]

    call = jax.jit(everything) if traced else everything
    for seed in range(2):
        y, predicted, weight = labels(classes, weighting, seed)
        accuracy, rest = call(y, predicted, weight)
        assert_close(accuracy, reference.accuracy_score(y, predicted, sample_weight=wide(weight)))
        for found, (_, theirs) in zip(rest, pairs, strict=True):
            assert_close(found, theirs(y, predicted, sample_weight=wide(weight)))


def test_the_rates_of_a_known_matrix():
    y, predicted = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], [5, 3, 1, 4], axis=1)
    assert metrics.confusion_matrix(y, predicted).tolist() == [[5, 3], [1, 4]]
    assert_close(metrics.true_positive_rate(y, predicted), 4 / 5)
    assert_close(metrics.sensitivity(y, predicted), 4 / 5)
    assert_close(metrics.false_positive_rate(y, predicted), 3 / 8)
    assert_close(metrics.specificity(y, predicted), 5 / 8)
    assert_close(metrics.recall(y, predicted, pos_label=0), 5 / 8)
    assert_close(metrics.f_score(y, predicted, beta=0), 4 / 7)
    names = np.array(["ham", "spam"], object)
    assert_close(metrics.precision(names[y], names[predicted], pos_label="ham"), 5 / 6)
    assert metrics.confusion_matrix(y, predicted, classes=[1, 9, 0]).tolist() == [
        [4, 0, 1],
        [0, 0, 0],
        [3, 0, 5],
    ]


def test_specificity_of_many_classes():
    y, predicted, _ = labels(5, "none")
    (tn, fp), _ = reference.multilabel_confusion_matrix(y, predicted).transpose(1, 2, 0)
    assert_close(metrics.specificity(y, predicted, average=None), tn / (tn + fp))
    # Classes that are listed but never occur change no average.
    assert_close(
        metrics.specificity(y, predicted, average="micro", classes=7), tn.sum() / (tn + fp).sum()
    )
    assert_close(
        metrics.specificity(y, predicted, average="macro", classes=7), (tn / (tn + fp)).mean()
    )


def test_products_of_counts_do_not_overflow():
    y, predicted = np.repeat([[0, 0, 1, 1], [0, 1, 0, 1]], [60_000, 20_000, 20_000, 60_000], axis=1)
    assert_close(metrics.mcc(y, predicted), 0.5)


def test_a_rare_class_is_not_lost_beside_a_huge_one():
    y, predicted, weight = [1, 1, 0, 0], [1, 0, 1, 0], [1e12, 1, 1, 3]
    assert_close(metrics.specificity(y, predicted, weight), 0.75)
    assert_close(metrics.mcc(y, predicted, weight), 0.75)


def test_many_equal_weights_do_not_drift():
    y = np.arange(3_000_000) % 3
    assert_close(metrics.confusion_matrix(y, y, np.full(y.size, 0.1, np.float32)), np.eye(3) * 1e5)
    assert_close(metrics.accuracy(y, y * 0, np.full(y.size, 0.1, np.float32)), 1 / 3)


def test_undefined_values_are_nan():
    assert np.isnan(metrics.precision([0, 1], [0, 0]))
    assert np.isnan(metrics.recall([0, 0], [0, 0]))
    assert np.isnan(metrics.false_positive_rate([1, 1], [1, 1]))
    assert np.isnan(metrics.mcc([0, 1], [1, 1]))
    assert np.isnan(metrics.precision([0, 1, 2], [0, 1, 1], average="macro"))
    assert np.isnan(metrics.accuracy([0, 1], [0, 1], [0, 0]))
    assert metrics.f_score([0, 1], [0, 0]) == 0


def test_leading_axes_broadcast():
    y, _, weight = labels(5, "counts")
    batch = np.stack([labels(5, "none", seed)[1] for seed in range(3)])
    expected = [reference.matthews_corrcoef(y, row, sample_weight=weight) for row in batch]
    assert_close(metrics.mcc(y, batch, weight), expected)
    assert_close(jax.vmap(lambda row: metrics.mcc(y, row, weight, classes=5))(batch), expected)


@pytest.mark.parametrize("weighting", ["none", "counts"])
@pytest.mark.parametrize("columns", [None, 2, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_probabilities_against_scikit_learn(columns, weighting, dtype):
    y, _, weight = labels(columns or 2, weighting)
    table = np.random.default_rng(0).dirichlet(np.ones(columns or 2), ROWS)
    probability = table if columns else table[:, 1]
    for ours, theirs in (
        (metrics.log_loss, reference.log_loss),
        (metrics.brier_score, reference.brier_score_loss),
    ):
        expected = theirs(y, probability, sample_weight=wide(weight))
        assert_close(ours(y + 3, probability.astype(dtype), weight), expected)
        assert_close(jax.jit(ours)(y, probability.astype(dtype), weight), expected)
        assert_close(ours(y, np.stack([probability.astype(dtype)] * 3), weight), [expected] * 3)


def test_log_loss_near_and_at_certainty():
    assert_close(metrics.log_loss([0, 1], [1 - 1e-12, 1e-200]), (12 + 200) * np.log(10) / 2)
    assert metrics.log_loss([0, 1], np.float32([0, 1])) == 0
    assert metrics.log_loss([0, 1], np.float32([1, 1])) == np.inf
    assert np.isfinite(jax.grad(lambda p: metrics.log_loss([0, 1], p))(np.float32([0, 1]))).all()
