from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from jaxsvm import metrics
from jaxsvm.metrics import _resampling as resampling
from tests.metrics.cases import assert_close

# Scores of N(1, 1) against N(0, 1).
TRUE_AUC = scipy.stats.norm.cdf(2**-0.5)


def binormal(*batch, rows=200, seed=0):
    y = np.arange(rows) % 5 < 2
    return y, (np.random.default_rng(seed).normal(size=(*batch, rows)) + y).astype(np.float32)


def pairwise_delong(y, scores):
    """The AUCs and their covariance from every pair, as DeLong defined them."""
    above, below = scores[:, y, None], scores[:, None, ~y]
    wins = (above > below) + (above == below) / 2
    return wins.mean(axis=(1, 2)), np.cov(wins.mean(axis=2)) / y.sum() + np.cov(
        wins.mean(axis=1)
    ) / (~y).sum()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["plain", "jit"])
def test_delong_against_every_pair(weighted, transform):
    y, scores = binormal(2)
    scores = np.round(scores * 2)
    weight = np.random.default_rng(1).integers(0, 4, y.size) if weighted else None
    repeats = weight if weighted else 1
    aucs, covariance = pairwise_delong(y.repeat(repeats), scores.repeat(repeats, axis=1))

    errors = np.sqrt(np.diag(covariance))
    interval = transform(partial(metrics.delong_interval, level=0.9))(y, scores, weight)
    assert_close(interval, (aucs, *scipy.stats.norm.interval(0.9, aucs, errors), errors))
    error = np.sqrt([1, -1] @ covariance @ [1, -1])
    z = (aucs[0] - aucs[1]) / error
    found = transform(metrics.delong_test)(y, *scores, weight)
    assert_close(found, (aucs[0] - aucs[1], error, z, 2 * scipy.stats.norm.sf(abs(z))), 1e-5)


def test_delong_at_its_edges():
    y, score = binormal()
    assert metrics.delong_test(y, score, 2 * score).p_value == 1
    assert np.isnan(metrics.delong_interval([0, 0, 1], [1, 2, 3]).low)


def test_delong_covers_the_truth_and_rejects_as_often_as_it_says():
    y, (first, second) = binormal(2, 2000)
    interval = metrics.delong_interval(y, first)
    assert 0.93 < ((interval.low < TRUE_AUC) & (interval.high > TRUE_AUC)).mean() < 0.965
    assert (
        0.035
        < (
            metrics.delong_test(y, first, 0.6 * first + 0.4 * y + 0.8 * (second - y)).p_value < 0.05
        ).mean()
        < 0.065
    )
    assert (metrics.delong_test(y, first, second + y).p_value < 0.05).mean() > 0.9


def test_the_bootstrap_covers_the_truth():
    y, scores = binormal(400)
    keys = jax.random.split(jax.random.key(0), 400)
    interval = jax.lax.map(
        lambda a: metrics.bootstrap("roc_auc", y, a[0], key=a[1], draws=300), (scores, keys)
    )
    assert 0.91 < ((interval.low < TRUE_AUC) & (interval.high > TRUE_AUC)).mean() < 0.98
    np.testing.assert_allclose(interval.standard_error.mean(), interval.estimate.std(), rtol=0.1)


def test_the_bootstrap_of_a_regression_metric_covers_the_truth():
    y, noise = np.random.default_rng(0).normal(size=(2, 400, 200)).astype(np.float32)
    keys = jax.random.split(jax.random.key(0), 400)
    interval = jax.lax.map(
        lambda a: metrics.bootstrap("mae", *a[:2], key=a[2], draws=300, level=0.8),
        (y, y + noise, keys),
    )
    truth = np.sqrt(2 / np.pi)
    assert 0.74 < ((interval.low < truth) & (interval.high > truth)).mean() < 0.86


def test_draws_keep_each_class_whole_and_match_resampled_rows():
    y, score = binormal()

    def positives(y, score, sample_weight=1):
        return (y * sample_weight).sum()

    assert (metrics.bootstrap(positives, y, score).values == y.sum()).all()
    assert metrics.bootstrap(positives, y, score, stratify=False).values.std() > 5
    on_rows = metrics.bootstrap(lambda y, score: metrics.pr_auc(y, score), y, score, key=3)
    assert_close(metrics.bootstrap("pr_auc", y, score, key=3).values, on_rows.values)


def test_scores_are_sorted_once():
    y, score = binormal()
    program = jax.make_jaxpr(lambda score: metrics.bootstrap("roc_auc", y, score).values)(score)
    (resample,) = (step for step in program.eqns if step.params.get("name") == "_resample")
    assert " sort[" not in str(resample)


@pytest.mark.parametrize("key", [7, -1, jax.random.key(3), jax.random.PRNGKey(4)])
@pytest.mark.parametrize("weighted", [False, True])
def test_numpy_draws_what_jax_does(key, weighted, monkeypatch):
    y, scores = binormal(2)
    weight = np.random.default_rng(1).integers(0, 4, y.size) if weighted else None
    results = []
    for backend in ("numpy", "cpu"):
        monkeypatch.setenv("JAXSVM_BACKEND", backend)
        results.append(metrics.bootstrap("roc_auc", y, scores, weight, key=key, draws=400))
    assert_close(results[0].values, results[1].values)
    for _, low, high, error, values in results:
        assert_close((low, high), np.quantile(values, [0.025, 0.975], axis=-1))
        assert_close(error, np.std(np.float64(values), axis=-1, ddof=1))


def test_undefined_draws_are_left_out_and_infinite_ones_kept():
    y, score = np.arange(8) < 2, np.float32([3, 6, 0, 1, 2, 4, 5, 7])
    _, low, high, error, values = metrics.bootstrap("roc_auc", y, score, stratify=False)
    assert np.isnan(values).any()
    assert_close((low, high), np.nanquantile(values, [0.025, 0.975]))
    assert_close(error, np.nanstd(np.float64(values), ddof=1))
    assert metrics.bootstrap("log_loss", y, score / 7).high == np.inf


def test_draws_keep_the_digits_of_float64():
    random = np.random.default_rng(0)
    y, (small, noise) = np.arange(200) % 2, random.uniform(1e-10, 1e-9, (2, 200))
    values, columns = 1e6 * random.normal(size=200), 1 + np.eye(2)[y] * 3e-10 + np.c_[small, noise]
    for name, *arguments in [
        ("log_loss", y, np.where(y, small, 1 - small)),
        ("brier_score", y, np.where(y, 1 - small, 0)),
        ("mae", values, values + 1e6 * noise),
        ("rae", values, values + 1e6 * noise),
        ("r2", 1e100 * small, 1e100 * noise),
        ("one_vs_rest_auc", y, columns),
    ]:
        estimate, low, high, error, _ = metrics.bootstrap(name, *arguments, draws=200)
        assert low < estimate < high, name
        assert 0 < error < abs(estimate) / 3, name


def test_weights_count_as_repeated_rows():
    y, score = binormal()
    weight = np.random.default_rng(1).integers(0, 6, y.size)
    weighted = metrics.bootstrap("roc_auc", y, np.where(weight, score, np.nan), weight, draws=4000)
    repeated = metrics.bootstrap("roc_auc", y.repeat(weight), score.repeat(weight), draws=4000)
    assert_close(weighted.estimate, repeated.estimate)
    np.testing.assert_allclose(weighted.standard_error, repeated.standard_error, rtol=0.06)
    np.testing.assert_allclose(weighted[1:3], repeated[1:3], atol=0.005)


def test_the_bootstrap_takes_every_kind_of_metric():
    random = np.random.default_rng(0)
    y, other = random.integers(0, 3, (2, 200))
    names, predicted = np.array(["a", "b", "c"]), np.where(random.random(200) < 0.6, y, other)
    values = 1e12 + random.normal(size=200)
    results = [
        metrics.bootstrap("mcc", names[y], names[predicted]),
        metrics.bootstrap(partial(metrics.f_score, beta=2.0), y, predicted, average="macro"),
        metrics.bootstrap("precision", names[y % 2], names[predicted % 2], pos_label="a"),
        metrics.bootstrap("partial_auc", y > 0, values + y, max_fpr=0.5),
        metrics.bootstrap("log_loss", y, random.dirichlet([5, 5, 5], 200)),
        metrics.bootstrap("r2", values, values + other / 4),
        metrics.bootstrap("spearman", values, values + other),
        metrics.bootstrap(lambda y, p: jnp.median(jnp.abs(y - p)), values - 1e12, other),
    ]
    for result in results:
        assert result.low < result.estimate < result.high
        assert abs(result.values.mean() - result.estimate) < result.standard_error / 2


def test_a_compiled_bootstrap_of_one_text_label(monkeypatch):
    monkeypatch.setenv("JAXSVM_BACKEND", "cpu")
    y = ["ham"] * 4
    assert metrics.bootstrap("specificity", y, y, pos_label="spam", draws=3).low == 1


def test_models_along_a_leading_axis_share_their_draws():
    y, scores = binormal(2)
    both = metrics.bootstrap("roc_auc", y, scores, draws=50)
    assert_close(both.values[1], metrics.bootstrap("roc_auc", y, scores[1], draws=50).values)


def test_the_corrected_t_test_against_its_formula():
    first, second = 0.8 + np.random.default_rng(0).normal(size=(2, 6, 30)) * 0.02
    first += np.linspace(0, 0.08, 6)[:, None]
    error = np.sqrt((1 / 30 + 1 / 9) * (first - second).var(axis=1, ddof=1))
    t = (first - second).mean(axis=1) / error
    found = metrics.corrected_t_test(first, second, test_size=0.1)
    np.testing.assert_allclose(found[1:], (error, t, 2 * scipy.stats.t.sf(abs(t), 29)), rtol=1e-4)
    assert metrics.corrected_t_test(first[0], first[0], test_size=0.1).p_value == 1


def test_the_corrected_t_test_holds_its_level_where_the_plain_one_does_not():
    """Two nearest-mean classifiers, each on its own equally useful feature."""
    random = np.random.default_rng(0)
    y = np.arange(100) % 2 * 2 - 1
    X = random.normal(size=(2, 500, 100)) + y / 2
    accuracies = []
    for _ in range(30):
        test = random.permutation(100) < 20
        middle = (
            sum(X[..., ~test & (y == label)].mean(axis=-1, keepdims=True) for label in (-1, 1)) / 2
        )
        accuracies.append((np.sign(X - middle) == y)[..., test].mean(axis=-1))
    first, second = np.stack(accuracies, axis=-1)
    assert (metrics.corrected_t_test(first, second, test_size=0.2).p_value < 0.05).mean() < 0.08
    assert (scipy.stats.ttest_rel(first, second, axis=-1).pvalue < 0.05).mean() > 0.3


def test_the_draws_are_the_same_however_many_cores_share_them(monkeypatch):
    y, scores = binormal(2)
    alone = metrics.bootstrap("roc_auc", y, scores, draws=50).values
    monkeypatch.setattr(resampling, "THREADED_WEIGHTS", 0)
    monkeypatch.setattr(resampling, "count_workers", lambda *inputs: 3)
    assert_close(metrics.bootstrap("roc_auc", y, scores, draws=50).values, alone)
