"""Every metric gives one result, whichever backend runs it and wherever its arrays are."""

import itertools
import os
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest

from jaxsvm import metrics, soft
from jaxsvm.metrics._registry import BY_NAME, MULTILABEL
from tests.metrics.cases import ROWS, assert_close


def streamed(empty, *names):
    def compute(*batch):
        state = empty().update(*batch)
        stack = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), state.merge(state))
        return [metrics.merge_all(stack).compute(name) for name in names]

    return compute


FUNCTIONS = {name: (m.function, m.takes) for name, m in BY_NAME.items() if name not in MULTILABEL}
FUNCTIONS |= {
    "confusion_matrix": (metrics.confusion_matrix, "labels"),
    "one_vs_rest_auc": (metrics.one_vs_rest_auc, "columns"),
    "one_vs_rest_pr_auc": (metrics.one_vs_rest_pr_auc, "columns"),
    "top_k_accuracy": (partial(metrics.top_k_accuracy, k=1), "columns"),
    "calibration_curve": (partial(metrics.calibration_curve, strategy="quantile"), "probabilities"),
    "roc_curve": (metrics.roc_curve, "scores"),
    "pr_curve": (metrics.pr_curve, "scores"),
    "best_f": (metrics.best_f_threshold, "scores"),
    "least_cost": (metrics.least_cost_threshold, "scores"),
    "at_fpr": (partial(metrics.threshold_at_fpr, max_fpr=0.2), "scores"),
    "at_precision": (partial(metrics.threshold_at_precision, min_precision=0.5), "scores"),
    "delong_interval": (metrics.delong_interval, "scores"),
    "delong_test": (lambda y, s, w: metrics.delong_test(y, s, np.asarray(s) > 0.5, w), "scores"),
    "t_test": (lambda y, p, _: metrics.corrected_t_test(y, p, test_size=0.2), "values"),
    "AucState": (streamed(metrics.AucState.empty, "roc_auc", "pr_auc"), "probabilities"),
    "ConfusionState": (streamed(metrics.ConfusionState.empty, "mcc"), "labels"),
    "RegressionState": (streamed(partial(metrics.RegressionState.empty, 1), "r2", "rae"), "values"),
    "bootstrap": (partial(metrics.bootstrap, "roc_auc", draws=20), "scores"),
    "bootstrap of r2": (partial(metrics.bootstrap, "r2", draws=20), "values"),
}
SMOOTH = {
    "soft.f_score": (soft.f_score, "scores"),
    "soft.roc_auc": (partial(soft.roc_auc, temperature=1e-10), "scores"),
    "soft.spearman": (partial(soft.spearman, straight_through=True), "values"),
    "soft.area_under_min": (lambda *rows: soft.area_under_min(*rows) * 1e9, "scores"),
}


def arguments(takes, leading=(), wide=False):
    """Labels, predictions and weights. `wide` predictions differ only beyond float32's digits."""
    random = np.random.default_rng(0)
    y, weight = random.random((2, *leading[1:], ROWS)) < np.reshape(
        [0.4, 0.8], (2, 1, 1)[: 2 + bool(leading)]
    )
    share = (random.integers(1, 80, (*leading, ROWS)) + 19 * y) / 100
    if takes == "labels":
        return y, share > 0.5, weight
    if wide:
        share = 1e7 + share if takes == "values" else 1 - (1 - share) * 1e-9
    share = share if wide else np.float32(share)
    if takes == "values":
        return np.float32(y + 1e7 * wide), share, weight
    return y, np.stack([1 - share, share], axis=-1) if takes == "columns" else share, weight


def assert_same(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (type(a), a.dtype, a.shape) == (type(b), b.dtype, b.shape)
        np.testing.assert_allclose(a, b, *((1e-14, 0) if a.dtype == float else (2e-5, 1e-7)))


@pytest.mark.parametrize("backend", ["", "accelerator"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_first_call_on_the_host_compiles_nothing(name, backend, compilations, monkeypatch):
    if backend and "State" in name:
        pytest.skip("There, the state itself is on the device")
    monkeypatch.setenv("JAXSVM_BACKEND", backend)
    function, takes = FUNCTIONS[name]
    y, predicted, weight = arguments(takes)
    jax.clear_caches()
    function(y, predicted, None)
    function(*(v if backend else jax.device_put(v) for v in (y, predicted, weight)))
    assert not compilations


def test_a_shape_that_keeps_coming_back_is_compiled_once(compilations, monkeypatch):
    monkeypatch.delenv("JAXSVM_BACKEND", raising=False)
    y, score = np.arange(200_003) % 3 == 0, np.arange(200_003, dtype=np.float32)
    areas = [metrics.partial_auc(y, score) for _ in range(100)]
    assert len(compilations) == 1
    assert_close(areas[0], areas[-1])


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if "bootstrap" not in name])
def test_numpy_and_the_compiler_agree_on_the_batch_of_a_cross_validation(name, monkeypatch):
    function, takes = FUNCTIONS[name]
    inputs = arguments(takes, (3, 2))
    if "State" in name or takes == "columns":
        inputs = arguments(takes)
    monkeypatch.setenv("JAXSVM_BACKEND", "numpy")
    expected = function(*inputs)
    monkeypatch.setenv("JAXSVM_BACKEND", "accelerator")
    found = function(*map(jax.device_put, inputs))
    assert_same(*jax.tree.map(np.asarray, (found, expected)))


@pytest.mark.parametrize("name", FUNCTIONS | SMOOTH)
def test_float64_keeps_its_digits_beside_arrays_on_an_accelerator(name, monkeypatch):
    function, takes = (FUNCTIONS | SMOOTH)[name]
    y, predicted, weight = arguments(takes, wide=True)
    monkeypatch.setenv("JAXSVM_BACKEND", "cpu")
    expected = function(y, predicted, weight)
    monkeypatch.setenv("JAXSVM_BACKEND", "accelerator")
    for first, second in itertools.product((np.asarray, jax.device_put), repeat=2):
        assert_same(function(first(y), predicted, second(weight)), expected)


@pytest.mark.parametrize("backend", ["numpy", "cpu", "accelerator"])
def test_thresholds_and_large_integers_are_the_real_ones(backend, monkeypatch):
    monkeypatch.setenv("JAXSVM_BACKEND", backend)
    y, score, _ = arguments("scores", wide=True)
    point = metrics.threshold_at_fpr(jax.device_put(y), score, max_fpr=0.2)
    assert point.threshold in score
    assert_close(point.false_positive_rate, (score[~y] >= point.threshold).mean())
    times = np.int32(1_700_000_000 + np.arange(4))
    assert_close(metrics.r2(jax.device_put(times), jax.device_put(times + 1)), 0.2)
    assert metrics.best_f_threshold([0, 1, 1, 1], jax.device_put(times)).threshold == times[1]


@pytest.mark.parametrize("name", FUNCTIONS | SMOOTH)
def test_an_unknown_backend_is_refused(name, monkeypatch):
    function, takes = (FUNCTIONS | SMOOTH)[name]
    monkeypatch.setenv("JAXSVM_BACKEND", "gpu")
    with pytest.raises(ValueError, match="JAXSVM_BACKEND must be one of"):
        function(*arguments(takes))


def test_results_are_on_the_device_of_the_arguments():
    script = """
import os, jax
from tests.metrics.test_metric_backends import FUNCTIONS, SMOOTH, arguments
device = jax.devices()[1]
for os.environ["JAXSVM_BACKEND"] in ("", "accelerator"):
    for name in ("mcc", "r2", "at_fpr", "bootstrap", "soft.f_score"):
        function, takes = (FUNCTIONS | SMOOTH)[name]
        y, predicted, _ = arguments(takes)
        result = function(y, jax.device_put(predicted, device))
        assert jax.tree.leaves(result)[-1].devices() == {device}, name
"""
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)


def test_wide_probabilities_keep_their_digits_beside_traced_weights():
    loss = jax.jit(partial(metrics.log_loss, [False, True], [1 - 1e-9, 1e-9]))(np.ones(2))
    assert_close(loss, -np.log(1e-9))


def test_rows_without_weight_and_a_perfect_fit_leave_finite_slopes():
    y, weight = np.float32([0, 1, 1, 0, 1]), np.float32([1, 2, 1, 1, 0])
    perfect = np.where(weight > 0, y, np.nan)

    def slopes(predicted, names):
        return [jax.grad(partial(getattr(metrics, n), y))(predicted, weight) for n in names]

    errors = "mae", "mse", "rmse", "rae", "r2", "pearson", "brier_score"
    *flat, surprise = jax.jit(partial(slopes, names=(*errors, "log_loss")))(perfect)
    assert_close(flat, np.zeros((len(errors), y.size)))
    assert_close(surprise, weight * (1 - 2 * y) / weight.sum())
