"""Arguments, transformations and memory of the smooth metrics."""

import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import metrics as sklearn

from jaxsvm import metrics, soft
from jaxsvm.metrics._registry import BY_NAME
from tests.metrics.cases import assert_close, wide
from tests.soft import definitions
from tests.thorough import thorough

RANDOM = np.random.default_rng(5)
Y = np.arange(20) % 3 == 0
SCORES, ONES = np.float32(RANDOM.normal(size=(3, Y.size))), np.ones(Y.size)
SCORE = SCORES[0]


@pytest.mark.parametrize("name", BY_NAME)
def test_every_metric_has_a_counterpart_with_its_arguments(name):
    smooth, exact = soft.counterpart(name), BY_NAME[name]
    assert smooth.lower_is_better == exact.lower_is_better
    assert (smooth.function is getattr(soft, name, None)) == (
        exact.takes in ("labels", "scores") or name == "spearman"
    )
    ours, theirs = (inspect.signature(metric.function).parameters for metric in (smooth, exact))
    assert all(ours[key] == parameter for key, parameter in theirs.items())


def test_a_counterpart_keeps_bound_keywords_and_always_takes_a_temperature():
    bound = soft.counterpart(partial(metrics.f_score, beta=0)).function
    assert_close(bound(Y, SCORE, temperature=2), soft.precision(Y, SCORE, temperature=2))
    assert soft.counterpart("mse").function(SCORE, SCORE + 2, temperature=2) == pytest.approx(4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: soft.roc_auc(Y, SCORE, temperature=0), "temperature must be positive"),
        (lambda: soft.accuracy(Y, SCORE, temperature=np.nan), "temperature must be positive"),
        (lambda: soft.spearman(Y, SCORE, temperature=[1, 2]), "temperature must be one number"),
        (lambda: soft.pr_auc(Y, SCORE, step="cubic"), "step must be one of"),
        (lambda: soft.partial_auc(Y, SCORE, max_fpr=2), "max_fpr must be in"),
        (lambda: soft.roc_auc(Y, SCORE[:, None]), "shape"),
        (lambda: soft.accuracy(Y, SCORE[:, None]), "shape"),
        (lambda: soft.accuracy(Y, SCORE * np.nan), "predicted has NaN"),
        (lambda: soft.accuracy(SCORE, Y), "y holds scores"),
        (lambda: soft.accuracy(Y, np.eye(Y.size)), "column for each class, or a batch"),
        (lambda: soft.mcc(Y, SCORES.T, pos_label=True), "pos_label is for one score a row"),
        (lambda: soft.recall(Y * 2, SCORES.T), "There are 3 classes"),
        (lambda: soft.pairwise_hinge(Y, SCORE, margin=-1), "margin must be finite"),
        (lambda: soft.area_under_min(Y, SCORE * np.inf), "score has infinite values"),
        (lambda: soft.counterpart(lambda y, score: 0), "no smooth counterpart"),
    ],
)
def test_bad_values_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@thorough
def test_stacked_transformations_agree():
    smooth = partial(soft.roc_auc, Y, temperature=0.5)
    definition = partial(definitions.roc_auc, Y, weight=ONES, temperature=0.5, step="polynomial")
    direction = np.float32(RANDOM.normal(size=Y.size))
    expected = [definitions.slope(definition, [wide(score)], 0, direction) for score in SCORES]
    through = partial(smooth, straight_through=True)

    assert_close(jax.jit(jax.vmap(jax.grad(smooth)))(SCORES) @ direction, expected, 1e-5)
    of_batch = jax.jit(jax.grad(lambda scores: jax.vmap(through)(scores).sum()))
    assert_close(of_batch(SCORES) @ direction, expected, 1e-5)
    forward = jax.jit(lambda s: jax.jvp(through, (s,), (jnp.tile(direction, (3, 1)),)))(SCORES)
    assert_close(forward, ([sklearn.roc_auc_score(Y, score) for score in SCORES], expected), 1e-5)


@pytest.mark.usefixtures("x64")
def test_second_derivatives_in_float64():
    slope = jax.grad(partial(soft.roc_auc, Y, temperature=0.5))
    direction = RANDOM.normal(size=Y.size)
    bend = jax.jit(lambda score: jax.jvp(slope, (score,), (direction,)))
    expected = definitions.slope(lambda score: bend(score)[0], [wide(SCORE)], 0, direction)
    assert_close(bend(wide(SCORE))[1], expected, 1e-8)


def test_many_classes_and_float64_scores_far_from_zero():
    y, scores = np.arange(Y.size) % 3, 1e9 + wide(SCORES)
    expected = [definitions.roc_auc(y == k, scores[k], ONES, 0.1, "logistic") for k in range(3)]
    assert_close(soft.one_vs_rest_auc(y, scores.T, average=None, step="logistic"), expected)


def test_all_pairs_take_linear_memory_in_the_backward_pass():
    rows = 100_000
    slope = jax.jit(jax.grad(partial(soft.roc_auc, step="logistic"), 1))
    program = slope.lower(np.zeros(rows, bool), np.zeros(rows, np.float32)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 200 * rows


def test_each_device_can_differentiate_its_own_rows():
    def slope(y, score):
        return jax.grad(soft.roc_auc, 1)(y, score)

    mesh = jax.sharding.AbstractMesh((2,), ("rows",), (jax.sharding.AxisType.Auto,))
    rows = jax.sharding.PartitionSpec("rows")
    sharded = jax.shard_map(slope, mesh=mesh, in_specs=rows, out_specs=rows)
    assert jax.eval_shape(sharded, Y, SCORE).shape == SCORE.shape


def test_gradients_lower_for_accelerators_without_float64():
    def everything(score):
        return soft.partial_auc(Y, score) + soft.mcc(Y, score)

    exported = jax.export.export(jax.jit(jax.grad(everything)), platforms=["cuda", "tpu"])(SCORE)
    assert "f64>" not in exported.mlir_module()
