"""Smooth ranking metrics and losses, against every pair in float64.

Each is compiled once, with its gradient, for one size of input.
"""

from functools import cache, partial

import jax
import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn import metrics as sklearn

from jaxsvm import soft
from tests.metrics.cases import ROWS, assert_close, equal_error_rate, scores, weights, wide
from tests.soft import definitions
from tests.thorough import thorough

# name: the function and its definition, both of (y, score, weight, temperature or margin).
SMOOTH = {
    f"{name} {step}": (
        lambda y, s, w, t, name=name, step=step: getattr(soft, name)(
            y, s, w, temperature=t, step=step
        ),
        partial(getattr(definitions, name), step=step),
    )
    for name, step in [
        ("roc_auc", "polynomial"),
        ("pr_auc", "polynomial"),
        ("partial_auc", "polynomial"),
        ("spearman", "polynomial"),
        ("pr_auc", "logistic"),
    ]
}
SMOOTH["equal_error_rate"] = (
    lambda y, s, w, t: soft.equal_error_rate(y, s, w, temperature=t),
    definitions.equal_error_rate,
)
LOSSES = {
    "hinge": (
        lambda y, s, w, m: soft.pairwise_hinge(y, s, w, margin=m),
        partial(definitions.hinge, power=1),
    ),
    "squared hinge": (
        lambda y, s, w, m: soft.pairwise_squared_hinge(y, s, w, margin=m),
        partial(definitions.hinge, power=2),
    ),
    "graded hinge": (
        lambda y, s, w, m: soft.pairwise_hinge(y, s, w, margin=m),
        partial(definitions.hinge, power=1),
    ),
    "area under min": (
        lambda y, s, w, _: soft.area_under_min(y, s, w),
        lambda y, s, w, _: definitions.area_under_min(y, s, w),
    ),
}
GRADED = "spearman", "graded"
EVERY = SMOOTH | LOSSES
EXACT = {
    "roc_auc": sklearn.roc_auc_score,
    "pr_auc": sklearn.average_precision_score,
    "partial_auc": partial(sklearn.roc_auc_score, max_fpr=0.1),
    "equal_error_rate": equal_error_rate,
    "spearman": lambda y, s: spearmanr(y, s).statistic if np.ptp(s) else np.nan,
}


@cache
def compiled(name):
    return jax.jit(jax.value_and_grad(EVERY[name][0], (1, 2, 3)))


def evaluate(name, y, score, weight, setting):
    value, slopes = compiled(name)(y, score, np.float32(weight), np.float32(setting))
    return float(value), [wide(slope) for slope in slopes]


def draw(name, kind="plain", weighting="counts"):
    random = np.random.default_rng(7)
    y = (
        np.float32(random.integers(0, 9, ROWS))
        if name.startswith(GRADED)
        else random.random(ROWS) < 0.3
    )
    return y, scores(kind, random), weights(weighting, random), random


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("setting", [0.003, 0.3, 5.0])
@pytest.mark.parametrize("weighting", ["spread", "tiny", "huge"])
def test_value_and_slopes_match_the_definition(name, setting, weighting):
    y, score, weight, random = draw(name, weighting=weighting)
    value, slopes = evaluate(name, y, score, weight, setting)
    unit = float(weight.max())
    arguments, definition = (y, wide(score), wide(weight) / unit, setting), EVERY[name][1]
    assert_close(value, definition(*arguments), 1e-5)
    slopes[1] *= unit
    directions = random.normal(size=ROWS), random.normal(size=ROWS) * arguments[2], setting
    for position, (slope, direction) in enumerate(zip(slopes, directions, strict=True), 1):
        expected = definitions.slope(definition, arguments, position, direction, 1e-7)
        assert np.sum(slope * direction) == pytest.approx(expected, rel=1e-3, abs=2e-5)


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize(
    "kind", ["plain", "heavy ties", "all tied", "infinities", "offset", "huge"]
)
@pytest.mark.parametrize("temperature", [1e-7, 1e-30])
def test_the_limit_is_the_exact_metric_of_repeated_rows(name, kind, temperature):
    y, score, weight, _ = draw(name, kind)
    value, slopes = evaluate(name, y, score, weight, temperature)
    repeated = (np.repeat(v, weight.astype(int)) for v in (y, wide(np.nan_to_num(score))))
    assert_close(value, EXACT[name.split()[0]](*repeated), 2e-6)
    assert np.isfinite(slopes[0]).all()


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("kind", ["heavy ties", "offset"])
def test_ties_and_scores_far_from_zero(name, kind):
    y, score, weight, _ = draw(name, kind)
    expected = EVERY[name][1](y, wide(score) - score.min(), wide(weight) + 1, 0.07)
    assert_close(evaluate(name, y, score, weight + 1, 0.07)[0], expected, 1e-5)


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("scale", [2.0**-90, 2.0**90])
def test_only_scores_over_the_temperature_matter(name, scale):
    y, score, weight, _ = draw(name)
    value, slopes = evaluate(name, y, score, weight, 0.2)
    found, found_slopes = evaluate(name, y, score * scale, weight, 0.2 * scale)
    assert_close(found, value)
    assert_close(found_slopes[0] * scale, slopes[0])
    assert_close(found_slopes[2] * scale, slopes[2])


@pytest.mark.parametrize("name", EVERY)
def test_a_row_without_weight_may_hold_anything(name):
    y, score, weight, random = draw(name)
    junk = np.float32(random.choice([np.nan, np.inf, -np.inf, 1e38, -1e38], ROWS))
    value, slopes = evaluate(name, y, score, weight, 0.2)
    found, found_slopes = evaluate(name, y, np.where(weight > 0, score, junk), weight, 0.2)
    assert_close(found, value)
    assert_close(found_slopes[0], slopes[0])
    assert not found_slopes[0][weight == 0].any()


@pytest.mark.parametrize("name", EVERY)
def test_a_weight_of_two_has_the_slope_of_both_copies(name):
    y, score, _, _ = draw(name)
    y, score = (np.tile(values[: ROWS // 2], 2) for values in (y, score))
    value, (slope, *_) = evaluate(name, y, score, np.ones(ROWS), 0.2)
    doubled, (doubled_slope, *_) = evaluate(name, y, score, np.repeat([2, 0], ROWS // 2), 0.2)
    assert_close(doubled, value)
    assert_close(doubled_slope[: ROWS // 2], 2 * slope[: ROWS // 2])


@pytest.mark.parametrize("name", [name for name in EVERY if not name.startswith(GRADED)])
def test_training_can_start_from_equal_scores(name):
    y, score, weight, _ = draw(name, "all tied")
    slope = evaluate(name, y, score, weight + 1, 0.5)[1][0]
    slope = -slope if name in (*LOSSES, "equal_error_rate") else slope
    np.testing.assert_array_equal(np.sign(slope), np.where(y, 1, -1))


@pytest.mark.parametrize("name", EVERY)
def test_an_undefined_value_is_nan_without_a_slope(name):
    y, score, weight, _ = draw(name)
    faults = [
        (np.zeros_like(y), score, weight, 0.1),
        (y, score, 0 * weight, 0.1),
        (y, np.where(weight == 3, np.nan, score), weight, 0.1),
    ]
    for arguments in faults + [(y, score, weight, -1.0)] * ("area" not in name):
        value, slopes = evaluate(name, *arguments)
        assert np.isnan(value)
        assert not slopes[0].any()


@thorough
@pytest.mark.parametrize("grades", [2, 3, 4, 17, 10**6])
def test_any_number_of_grades_concrete_or_traced(grades):
    _, score, weight, random = draw("", "heavy ties")
    y = random.integers(0, grades, (2, ROWS)) - 1
    y[0] %= 2
    for power, loss in enumerate((soft.pairwise_hinge, soft.pairwise_squared_hinge), 1):
        expected = [definitions.hinge(query, wide(score), wide(weight), 1, power) for query in y]
        assert_close(loss(1e9 + y / 2, score, weight), expected, 1e-5)
        assert_close(jax.jit(jax.vmap(loss, (0, None, None)))(y, score, weight), expected, 1e-5)
    assert loss(y[1], 2.0 * y[1]) == 0


def test_area_under_min_of_counts():
    y, score, weight, _ = draw("", "heavy ties")
    expected = definitions.area_under_min(y, wide(score), wide(weight), rates=False)
    assert_close(soft.area_under_min(y, score, weight, rates=False), expected)


def test_a_million_scores_keep_their_digits_at_any_temperature():
    random = np.random.default_rng(0)
    y = random.random(10**6) < 0.3
    score = np.float32(50 + random.normal(size=y.size) + y)
    weight = np.full(y.size, 0.1, np.float32)
    function = jax.jit(
        jax.value_and_grad(lambda y, s, w, t: soft.roc_auc(y, s, w, temperature=t), 1)
    )
    rows, pairs = np.flatnonzero(y)[:20], y.sum() * (~y).sum()
    for temperature in (1.0, 2e-5):
        value, slope = function(y, score, weight, temperature)
        x = (wide(score[rows, None]) - score[~y]) / (3 * temperature)
        expected = np.maximum(1 - x**2, 0).sum(axis=1) / (4 * temperature * pairs)
        np.testing.assert_allclose(np.asarray(slope)[rows], expected, atol=1e-4 * expected.max())
    assert_close(value, sklearn.roc_auc_score(y, score))
