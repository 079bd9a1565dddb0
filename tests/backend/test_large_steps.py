"""What an accelerator does in place of loops for which the host would wait."""

import jax
import numpy as np
import pytest

import jaxsvm
from jaxsvm._backend.choice import using
from jaxsvm._backend.compensated import wide_compensated_product
from jaxsvm._backend.host import NUMPY
from jaxsvm._backend.xla import ACCELERATOR
from jaxsvm._solvers.linear.line_search import SLOPE_LEFT, search_in_rounds
from tests import reference
from tests.thorough import thorough


def search(gain_at, lanes):
    with using(NUMPY), np.errstate(all="ignore"):
        return search_in_rounds(gain_at, np.ones(lanes, np.float32), np.ones(lanes, bool))


def test_a_search_in_rounds_finds_lengths_of_any_size():
    units = np.float32([1e-11, 1e-8, 1e-5, 1e-3, 0.1, 0.6, 2, 50, 1e4, 1e7])
    corners = np.random.default_rng(0).uniform(0, 3, 10).astype(np.float32)

    def gain(length):
        return 0.1 * length + np.clip(np.subtract.outer(length, corners), 0, 0.3).sum(axis=-1)

    found = search(lambda length: gain(length / units), units.size)
    np.testing.assert_allclose(gain(found / units), 1, atol=SLOPE_LEFT)


def test_a_search_in_rounds_keeps_a_whole_step_and_stops_short_of_an_overflow():
    found = search(lambda t: np.where(t < [9, 9, 1e-3], t * np.float32([1.1, 0.9, 0]), np.nan), 3)
    assert found.tolist()[:2] == [1, 1]
    assert 0.8e-3 < found[2] < 1e-3


def test_the_exact_sum_keeps_what_is_left_after_terms_cancel():
    random = np.random.default_rng(0)
    X = (1000 + random.normal(size=(8192, 3))).astype(np.float32)
    dual = np.float32([np.repeat([0.1, -0.1], 4096), np.arange(8192) == 5])
    value, error, reach = jax.jit(wide_compensated_product)(dual, X)
    np.testing.assert_allclose(value + error, dual.astype(float) @ X.astype(float), rtol=1e-5)
    np.testing.assert_array_equal(reach, [X.max(axis=0), X[5]])


@thorough
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_sampled_rows_and_failed_factorisations_cost_few_steps(monkeypatch, loss):
    monkeypatch.setitem(vars(ACCELERATOR), "gram_rows", 64)
    plain, y = reference.noisy(12_000, 16)
    rare, repeated = plain.copy(), plain.copy()
    rare[:, 8:] = np.random.default_rng(0).random((y.size, 8)) < 5e-4
    repeated[:, 8:] = 30 * (plain[:, :8] + plain[:, 7::-1])
    for X in (plain, rare, repeated):
        steps = {}
        for backend in ("numpy", "accelerator"):
            monkeypatch.setenv("JAXSVM_BACKEND", backend)
            model = jaxsvm.fit(X, y, 100, loss=loss)
            reference.assert_certified(model, X, y, 100, loss=loss)
            steps[backend] = int(model.info.steps)
        assert steps["accelerator"] <= 2 * steps["numpy"] + 5
