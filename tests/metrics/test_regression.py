import jax
import numpy as np
import pytest
import scipy.stats
from sklearn import metrics as reference

from jaxsvm import metrics
from tests.metrics.cases import ROWS, SCORE_KINDS, WEIGHT_KINDS, assert_close, scores, weights, wide

NAMES = ["mae", "rmse", "rae", "r2", "pearson"]


def everything(y, predicted, weight=None):
    return {name: getattr(metrics, name)(y, predicted, weight) for name in NAMES}


def exactly(y, predicted, weight):
    y, predicted, weight = wide(y), wide(predicted), wide(weight)
    mae = reference.mean_absolute_error(y, predicted, sample_weight=weight)
    covariance = np.cov(y, predicted, aweights=weight, ddof=0)
    return {
        "mae": mae,
        "rmse": reference.root_mean_squared_error(y, predicted, sample_weight=weight),
        "rae": mae / np.average(np.abs(y - np.average(y, weights=weight)), weights=weight),
        "r2": reference.r2_score(y, predicted, sample_weight=weight),
        "pearson": covariance[0, 1] / np.sqrt(covariance[0, 0]) / np.sqrt(covariance[1, 1]),
    }


def pair(random, offset, scale, dtype):
    y = random.normal(size=ROWS)
    return (
        (offset + scale * values).astype(dtype) for values in (y, y + random.normal(size=ROWS) / 2)
    )


@pytest.mark.parametrize("call", [everything, jax.jit(everything)], ids=["plain", "jit"])
@pytest.mark.parametrize("weighting", WEIGHT_KINDS)
@pytest.mark.parametrize(
    ("offset", "scale"), [(0, 1), (1e6, 1), (-1e6, 100), (0, 1e-25), (0, 1e30)]
)
def test_against_float64(offset, scale, weighting, call):
    for seed in range(3):
        random = np.random.default_rng(seed)
        y, predicted = pair(random, offset, scale, np.float32)
        weight = weights(weighting, random)
        found, expected = call(y, predicted, weight), exactly(y, predicted, weight)
        for name in NAMES:
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("weighting", ["none", "counts"])
@pytest.mark.parametrize(
    ("offset", "scale", "dtype"),
    [(1e9, 1, float), (0, 1e-100, float), (0, 1e100, float), (2**40, 1000, int)],
)
def test_wide_input_is_centred_before_it_is_narrowed(offset, scale, dtype, weighting):
    random = np.random.default_rng(0)
    y, predicted = pair(random, offset, scale, dtype)
    weight = weights(weighting, random)
    expected = exactly(y, predicted, weight)
    for name in NAMES if offset else ["rae", "r2", "pearson"]:
        assert_close(getattr(metrics, name)(y, predicted, weight), expected[name])


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e6, 1), (0, 1e-25), (0, 1e30)])
@pytest.mark.parametrize("weighting", ["none", "counts"])
def test_many_rows_take_the_quick_route_only_where_it_is_safe(offset, scale, weighting):
    random = np.random.default_rng(0)
    y, predicted = (np.tile(values, 100) for values in pair(random, offset, scale, np.float32))
    weight = weights(weighting, random, y.size)
    misleading = y.copy()
    misleading[:: y.size // 31] += np.float32(5 * scale)
    for truth in (y, misleading):
        found, expected = everything(truth, predicted, weight), exactly(truth, predicted, weight)
        for name in NAMES:
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-6, err_msg=name)
    assert np.isnan(metrics.pearson(y, np.full_like(y, 0.1), weight))


def test_a_million_rows_in_batches():
    random = np.random.default_rng(0)
    y = random.lognormal(size=10**6).astype(np.float32)
    batch = np.stack([y + np.float32(0.1), y * 2])
    assert_close(
        metrics.mse(y, batch), [reference.mean_squared_error(wide(y), wide(row)) for row in batch]
    )
    assert_close(metrics.r2(y, batch), [reference.r2_score(wide(y), wide(row)) for row in batch])


def test_unsigned_integers_do_not_wrap():
    for mae in (metrics.mae, jax.jit(metrics.mae)):
        assert mae(np.uint8([0, 10]), np.uint8([4, 8])) == 3


def test_constants():
    assert np.isnan(metrics.r2([2, 2, 2], [2, 2, 2]))
    assert metrics.r2([2, 2, 2], [2, 2, 3]) == -np.inf
    tenths = np.full(7, 0.1, np.float32)
    assert np.isnan(metrics.r2(tenths, tenths))
    assert metrics.rae(tenths, tenths + 1) == np.inf
    assert np.isnan(metrics.pearson([1, 2, 3], [4, 4, 4]))
    assert np.isnan(metrics.pearson(np.float32([1, 2, 3]), np.float32([0.1, 0.1, 9]), [1, 2, 0]))
    assert np.isnan(metrics.spearman([1, 2, 3], [4, 4, 4]))


def test_rows_without_weight_may_hold_anything():
    y, predicted, weight = (
        np.float32([1, 2, np.nan, 4, 1e38]),
        np.float32([1, 3, 0, 3, np.inf]),
        np.float32([1, 2, 0, 1, 0]),
    )
    expected = everything(np.float32([1, 2, 2, 4]), np.float32([1, 3, 3, 3]))
    for found in (
        everything(y, predicted, weight),
        everything(wide(y), wide(predicted), weight),
        jax.jit(everything)(y, predicted, weight),
    ):
        assert_close([found[name] for name in NAMES], [expected[name] for name in NAMES])
    with pytest.raises(ValueError, match="y has NaN"):
        metrics.mse(y, predicted)


@pytest.mark.parametrize("kind", [kind for kind in SCORE_KINDS if kind != "all tied"])
@pytest.mark.parametrize("weighting", ["none", "counts"])
def test_spearman_against_scipy(kind, weighting):
    random = np.random.default_rng(0)
    y, weight = scores(kind, random), weights(weighting, random)
    predicted = np.round(np.sign(y) + random.normal(size=ROWS), 1).astype(np.float32)
    repeats = 1 if weight is None else weight.astype(int)
    expected = scipy.stats.spearmanr(wide(y).repeat(repeats), predicted.repeat(repeats)).statistic
    assert_close(metrics.spearman(y, predicted, weight), expected)
    assert_close(
        jax.jit(metrics.spearman)(y, np.stack([predicted, -predicted]), weight),
        [expected, -expected],
    )


def test_spearman_uses_mid_ranks():
    assert_close(metrics.spearman([1, 1, 2, 2, 3], [1, 2, 2, 3, 3]), 29 / 36)


@pytest.mark.parametrize("name", [*NAMES, "mse"])
def test_gradients_match_finite_differences(name):
    y, predicted = pair(np.random.default_rng(0), 3, 1, np.float32)
    function, nudge = getattr(metrics, name), np.sign(y - predicted) * np.float32(-0.01)
    slope = jax.grad(lambda p: function(y, p))(predicted + 2 * nudge) @ nudge
    expected = (function(y, predicted + 3 * nudge) - function(y, predicted + nudge)) / 2
    np.testing.assert_allclose(slope, expected, rtol=1e-3)
    assert np.isfinite(jax.grad(lambda p: function(y, p))(y)).all()
