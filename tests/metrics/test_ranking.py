import jax
import numpy as np
import pytest
import scipy.stats
from sklearn import metrics as reference

from jaxsvm import metrics
from tests.metrics.cases import ROWS, SCORE_KINDS, WEIGHT_KINDS, assert_close, scores, weights, wide

Y = np.array([0, 0, 1, 0, 0, 1, 1, 0, 1, 1])
SCORE = np.float32([0.1, 0.1, 0.3, 0.4, 0.5, 0.5, 0.6, 0.7, 0.9, 0.9])


def count_pairs(y, score, weight=None):
    weight = np.ones(len(y)) if weight is None else wide(weight)
    above, below = wide(score)[y == 1, None], wide(score)[y == 0]
    pairs = weight[y == 1, None] * weight[y == 0]
    return (pairs * ((above > below) + (above == below) / 2)).sum() / pairs.sum()


def everything(y, score, weight):
    return (
        metrics.roc_auc(y, score, weight),
        metrics.pr_auc(y, score, weight),
        metrics.partial_auc(y, score, weight, max_fpr=0.3),
        metrics.roc_curve(y, score, weight),
        metrics.pr_curve(y, score, weight),
    )


@pytest.mark.parametrize("call", [everything, jax.jit(everything)], ids=["plain", "jit"])
@pytest.mark.parametrize("weighting", WEIGHT_KINDS)
@pytest.mark.parametrize("kind", SCORE_KINDS)
def test_against_pair_counts_and_scikit_learn(kind, weighting, call):
    for seed in range(3):
        random = np.random.default_rng(seed)
        score, weight = scores(kind, random), weights(weighting, random)
        # scikit-learn refuses infinities, and ranks say all that matters.
        ranks = scipy.stats.rankdata(wide(score), "dense")
        y = (ranks / ranks.max() + random.normal(size=ROWS) > 1).astype(np.int32)
        auc, average_precision, partial, roc, pr = call(y, score, weight)

        options = {"sample_weight": wide(weight)}
        assert_close(auc, count_pairs(y, score, weight))
        assert_close(average_precision, reference.average_precision_score(y, ranks, **options))
        assert_close(partial, reference.roc_auc_score(y, ranks, max_fpr=0.3, **options))
        fpr, tpr, cuts = reference.roc_curve(y, ranks, drop_intermediate=False, **options)
        assert roc.thresholds.shape == (ROWS + 1,)
        assert (roc.true_positive_rate[roc.size - 1 :] == 1).all()
        assert_close(roc.trim()[:2], (fpr, tpr))
        np.testing.assert_array_equal(
            roc.trim().thresholds[1:], np.unique(score)[cuts[1:].astype(int) - 1]
        )
        precision, recall, _ = reference.precision_recall_curve(y, ranks, **options)
        assert_close(pr.trim()[:2], (precision[::-1], recall[::-1]))


def test_the_worked_example():
    assert metrics.roc_curve(Y, SCORE).size == metrics.pr_curve(Y, SCORE).size == 8
    assert_close(metrics.roc_auc(Y, SCORE), 0.78)
    assert_close(metrics.pr_auc(Y, SCORE), 97 / 120)
    assert_close(metrics.roc_curve(Y, SCORE > 0.55).trim()[:2], [[0, 0.2, 1], [0, 0.6, 1]])


def test_known_values():
    assert metrics.roc_auc([0, 1, 0, 1], np.float32([40, 45, 50, 55])) == 0.75
    assert_close(metrics.pr_auc([1, 0, 0, 0, 0], [0.3] * 5), 0.2)
    assert metrics.roc_auc([1, 0, 0, 0, 0], [0.3] * 5) == 0.5
    assert metrics.roc_auc([0, 1, 0, 1], np.float32([1e-20, 3e-20, 2e-20, 4e-20])) == 1
    assert metrics.roc_auc([0, 1], [np.inf, np.inf]) == 0.5
    assert_close(metrics.partial_auc(Y, SCORE, max_fpr=0.2, standardize=False), 0.08)


@pytest.mark.parametrize(
    "score",
    [
        1 + SCORE * np.float64(1e-12),
        SCORE * np.float64(1e-200),
        2**60 + (SCORE * 10).astype(int),
        (SCORE * 4e9).astype(np.uint32),
        SCORE.astype(jax.numpy.bfloat16),
    ],
)
def test_scores_are_ranked_at_their_own_precision(score):
    assert_close(metrics.roc_auc(Y, score), 0.78)
    assert_close(metrics.roc_auc(Y, score, np.ones(10)), 0.78)
    assert_close(jax.jit(lambda y: metrics.roc_auc(y, score))(Y), 0.78)


def test_float64_thresholds_keep_their_digits():
    score = 1 + SCORE * np.float64(1e-12)
    np.testing.assert_array_equal(
        metrics.roc_curve(Y, score).trim().thresholds[1:], np.unique(score)[::-1]
    )
    assert (score >= metrics.threshold_at_fpr(Y, score, max_fpr=0.2).threshold).sum() == 4


def test_undefined_values_are_nan():
    for labels in ([1, 1, 1], [0, 0, 0], [-1, -1, -1]):
        assert np.isnan(metrics.roc_auc(labels, [0.2, 0.5, 0.9]))
    assert np.isnan(metrics.pr_auc([0, 0], [0.1, 0.2]))
    assert np.isnan(metrics.roc_auc(Y, SCORE, 0 * Y))
    assert np.isnan(metrics.roc_auc(Y, SCORE, Y))


def test_nan_scores_raise_or_give_nan_unless_the_row_is_removed():
    y, score = np.array([0, 1, 1]), np.array([0.1, np.nan, 0.7])
    with pytest.raises(ValueError, match="score has NaN"):
        metrics.roc_auc(y, score)
    batch = jax.jit(metrics.roc_auc)(y, np.stack([score, [0, 1, 2]]))
    np.testing.assert_array_equal(batch, [np.nan, 1])
    for auc in (metrics.roc_auc, jax.jit(metrics.roc_auc)):
        assert auc(np.array([0, 7, 1]), score, np.array([1, 0, 1])) == 1


def test_the_positive_label():
    assert_close(metrics.roc_auc(np.array(["no", "yes"])[Y], SCORE), 0.78)
    assert_close(metrics.roc_auc(np.array(["no", "yes"])[Y], SCORE, pos_label="no"), 0.22)
    assert_close(jax.jit(lambda y: metrics.roc_auc(y, SCORE, pos_label=3))(3 + 4 * Y), 0.22)
    with pytest.raises(ValueError, match="pos_label=2 is neither"):
        metrics.roc_auc(Y, SCORE, pos_label=2)


@pytest.mark.parametrize(
    "shapes", [[(4,), (), None], [(), (4,), None], [(2, 1), (3,), None], [(), (1,), (2, 3)]]
)
def test_leading_axes_broadcast_and_agree_with_vmap(shapes):
    random = np.random.default_rng(0)
    y = random.integers(0, 2, (*shapes[0], 40))
    score = random.integers(0, 9, (*shapes[1], 40)).astype(np.float32)
    weight = None if shapes[2] is None else random.random((*shapes[2], 40))
    full = np.broadcast_arrays(y, score, 1.0 if weight is None else weight)
    expected = np.vectorize(count_pairs, signature="(n),(n),(n)->()")(*full)
    assert_close(metrics.roc_auc(y, score, weight), expected)
    assert_close(jax.jit(metrics.roc_auc)(y, score, weight), expected)
    assert_close(jax.vmap(metrics.roc_auc)(*full[: 2 if weight is None else 3]), expected)
    curve = metrics.roc_curve(y, score, weight)
    assert_close(np.trapezoid(curve.true_positive_rate, curve.false_positive_rate), expected)
    assert metrics.best_f_threshold(y, score, weight).threshold.shape == expected.shape


def test_counts_stay_exact_past_float32s_integers():
    rows = 2**24 + 2**21
    random = np.random.default_rng(0)
    y = random.random(rows, np.float32) < 0.97
    score = random.integers(0, 3, rows, np.int8) + y
    negative, positive = np.bincount(4 * y + score).reshape(2, 4)
    expected = (
        (positive * (negative.cumsum() - negative / 2)).sum() / positive.sum() / negative.sum()
    )
    assert_close(metrics.roc_auc(y, score), expected)
    assert metrics.confusion_matrix(y, y).tolist() == [[rows - y.sum(), 0], [0, y.sum()]]


@pytest.mark.parametrize("average", ["macro", "weighted", "micro", None])
@pytest.mark.parametrize("weighting", ["none", "counts"])
def test_one_vs_rest(average, weighting):
    random = np.random.default_rng(0)
    y, weight = random.choice(4, ROWS, p=[0.1, 0.2, 0.3, 0.4]), weights(weighting, random)
    probability = scipy.special.softmax(
        np.round(random.normal(size=(ROWS, 4)) + np.eye(4)[y]), 1
    ).astype(np.float32)
    expected = reference.roc_auc_score(
        y, probability, multi_class="ovr", average=average, sample_weight=weight
    )
    assert_close(
        metrics.one_vs_rest_auc(np.array(list("abcd"))[y], probability, weight, average=average),
        expected,
    )
    assert_close(
        jax.jit(lambda *a: metrics.one_vs_rest_auc(*a, average=average))(y, probability, weight),
        expected,
    )


@pytest.mark.parametrize("seed", range(10))
def test_thresholds_against_trying_every_one(seed):
    random = np.random.default_rng(seed)
    y, weight = random.integers(0, 2, 60), random.integers(0, 4, 60)
    score = np.round(random.normal(size=60) + y, 1).astype(np.float32)
    cuts = np.append(np.float64(np.inf), np.unique(score[weight > 0])[::-1])
    tp, fp = ((score >= cuts[:, None]) @ (weight * (y == label)) for label in (1, 0))
    fn, fpr, precision = tp[-1] - tp, fp / fp[-1], tp / np.maximum(tp + fp, 1)

    def choose(y, score, weight):
        return (
            metrics.best_f_threshold(y, score, weight, beta=2),
            metrics.least_cost_threshold(y, score, weight, false_positive_cost=3),
            metrics.threshold_at_fpr(y, score, weight, max_fpr=0.25),
            metrics.threshold_at_precision(y, score, weight, min_precision=0.75),
        )

    merits = (
        5 * tp / (5 * tp + 4 * fn + fp),
        -3 * fp - fn,
        tp * (fpr <= 0.25),
        tp * (precision >= 0.75),
    )
    for point, merit in zip(
        (jax.jit(choose) if seed < 2 else choose)(y, score, weight), merits, strict=True
    ):
        best = merit.argmax()
        if merit is merits[-1] and not merit.any():
            assert np.isnan(point.threshold)
            continue
        assert point.threshold == cuts[best]
        assert_close(point[1:3], (tp[best] / tp[-1], fpr[best]))


def test_a_precision_that_no_threshold_reaches():
    assert np.isnan(metrics.threshold_at_precision([1, 0], [0.1, 0.9], min_precision=0.9)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_batch_of_long_vectors(dtype):
    random = np.random.default_rng(0)
    y = random.random((3, 10_000)) < [[0.3], [0.9], [0]]
    score = (random.normal(size=(2, *y.shape)) + y).astype(dtype)
    score[1] = score[1].round(2)
    for own, peer in [
        (metrics.roc_auc, reference.roc_auc_score),
        (metrics.pr_auc, reference.average_precision_score),
    ]:
        assert_close(own(y, score), [[*map(peer, y[:2], model), np.nan] for model in score])
