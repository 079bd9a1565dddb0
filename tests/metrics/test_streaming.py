import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from sklearn import metrics as reference

from jaxsvm import metrics
from jaxsvm.metrics import AucState, ConfusionState, RegressionState
from tests.metrics.cases import ROWS, SCORE_KINDS, assert_close, scores, weights, wide


def three_ways(empty, *arrays):
    """A state built batch by batch, in a scan, and from batches merged after a vmap."""
    batches = [None if array is None else array.reshape(10, -1) for array in arrays]
    state = empty
    for index in range(10):
        state = state.update(*(None if batch is None else batch[index] for batch in batches))
    yield state
    yield jax.lax.scan(lambda state, batch: (state.update(*batch), None), empty, batches)[0]
    yield metrics.merge_all(jax.vmap(empty.update)(*batches))


@pytest.mark.parametrize("weighting", ["none", "counts"])
def test_counts(weighting):
    random = np.random.default_rng(0)
    y, predicted = np.sort(random.integers(0, 3, ROWS)), random.integers(0, 3, ROWS)
    weight = weights(weighting, random)
    for state in three_ways(ConfusionState.empty(3), y, predicted, weight):
        np.testing.assert_array_equal(
            state.matrix, reference.confusion_matrix(y, predicted, sample_weight=weight)
        )
        assert_close(
            state.compute("mcc"), reference.matthews_corrcoef(y, predicted, sample_weight=weight)
        )
        assert_close(
            state.compute("f_score", average="macro"),
            reference.f1_score(y, predicted, average="macro", sample_weight=weight),
        )


def test_counts_stay_exact_past_any_32_bit_type():
    one = ConfusionState.empty(["no", "yes"]).update(["yes"], ["yes"])
    state = one
    for _ in range(40):
        state = state.merge(state).merge(one)
    assert state.matrix[1, 1] == 2**41 - 1


def test_a_bad_batch_under_a_trace_spoils_the_result_visibly():
    state = jax.jit(ConfusionState.empty().update)(np.array([0, 5]), np.array([0, 1]))
    assert np.isnan(state.compute("accuracy"))
    assert np.isnan(
        jax.jit(AucState.empty().update)(np.array([0, 1]), np.array([0, np.nan])).compute()[0]
    )


def test_unlike_states_do_not_merge():
    with pytest.raises(ValueError, match="different classes"):
        ConfusionState.empty([0, 1]).merge(ConfusionState.empty([1, 2]))
    with pytest.raises(ValueError, match="different edges"):
        AucState.empty([0.5]).merge(AucState.empty([0.4]))


@pytest.mark.parametrize("edges", [None, np.linspace(-1, 1, 9)], ids=["default", "coarse"])
@pytest.mark.parametrize("kind", SCORE_KINDS)
def test_the_binned_auc_is_within_its_bound(kind, edges):
    random = np.random.default_rng(0)
    score, weight = scores(kind, random), weights("counts", random)
    y = (np.sign(score) + random.normal(size=ROWS) > 0).astype(int)
    state = (
        AucState.empty(edges)
        .update(y[:150], score[:150], weight[:150])
        .update(y[150:], score[150:], weight[150:])
    )
    for name in ("roc_auc", "pr_auc"):
        estimate, bound = state.compute(name)
        assert abs(estimate - getattr(metrics, name)(y, score, weight)) <= bound + 1e-6
        if edges is None and kind in ("plain", "huge", "every scale"):
            assert bound < (0.002 if name == "roc_auc" else 0.03)


def test_the_binned_auc_however_the_rows_are_split():
    y, score = np.array([0, 0, 1, 1] * 5), np.float32([0.2, 0.9, 1.1, 1.5] * 5)
    for state in three_ways(AucState.empty(), y, score):
        assert state.compute() == (1, 0)


@pytest.mark.parametrize("weighting", ["none", "counts"])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_regression(offset, weighting):
    random = np.random.default_rng(0)
    y = (offset + np.sort(random.normal(size=ROWS))).astype(np.float32)
    predicted, weight = (
        y + random.normal(size=ROWS).astype(np.float32) / 2,
        weights(weighting, random),
    )
    if weight is not None:
        weight[:30] = weight[90:120] = 0
    mean = RegressionState.empty().update(y, predicted, weight).mean
    np.testing.assert_allclose(mean, np.average(wide(y), weights=wide(weight)), atol=1e-6, rtol=0)
    for state in three_ways(RegressionState.empty(mean), y, predicted, weight):
        for name in ("mae", "mse", "rmse", "rae", "r2", "pearson"):
            assert_close(state.compute(name), getattr(metrics, name)(y, predicted, weight))


def test_regression_on_float64_far_from_zero_and_on_constants():
    y, noise = np.random.default_rng(0).normal(size=(2, ROWS))
    state = (
        RegressionState.empty()
        .update(1e7 + y[:99], 1e7 + (y + noise)[:99])
        .update(1e7 + y[99:], 1e7 + (y + noise)[99:])
    )
    assert_close(state.compute("r2"), reference.r2_score(y, y + noise))
    constant = RegressionState.empty().update([0.1] * 7, [0.1] * 7).update([0.1] * 3, [0.1] * 3)
    assert np.isnan(constant.compute("r2"))
    with pytest.raises(ValueError, match="second pass"):
        state.compute("rae")


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_regression_whose_squares_leave_float32(scale):
    y, noise = np.random.default_rng(0).normal(size=(2, ROWS)) * np.geomspace(1, 100, ROWS)
    y[:30] = noise[:30] = 0
    for state in three_ways(RegressionState.empty(), *np.float32([y, y + noise]) * scale):
        assert_close(state.compute("r2"), reference.r2_score(y, y + noise))
        assert_close(state.compute("pearson"), np.corrcoef(y, y + noise)[0, 1])
        assert_close(state.compute("rmse") / scale, np.sqrt(np.mean(noise**2)))


def test_merging_across_four_devices():
    script = """
import jax, numpy as np
from jax.sharding import Mesh, PartitionSpec as P
from jaxsvm import metrics as m
y = np.arange(400) // 3 % 2
score = np.random.default_rng(0).normal(size=400).astype("f") + y

def evaluate(y, score):
    states = [m.ConfusionState.empty().update(y, score > 0), m.AucState.empty().update(y, score)]
    states.append(m.RegressionState.empty().update(y, score))
    return [m.merge_across(state, "rows") for state in states]

mesh = Mesh(np.array(jax.devices()).reshape(4), ["rows"])
sharded = jax.shard_map(evaluate, mesh=mesh, in_specs=P("rows"), out_specs=P())
counts, auc, moments = jax.jit(sharded)(y, score)
assert (counts.matrix == m.confusion_matrix(y, score > 0)).all()
assert abs(auc.compute().estimate - m.roc_auc(y, score)) <= auc.compute().error_bound + 1e-6
assert abs(moments.compute("r2") - m.r2(y, score)) < 1e-5
"""
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)
