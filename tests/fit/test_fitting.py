import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxsvm
from jaxsvm import Status
from jaxsvm._fit.workload import Workload
from tests.reference import assert_certified, noisy, objective, solve_qp
from tests.thorough import thorough

X, y = noisy()


def column(*values):
    return np.array(values, np.float32)[:, None]


def assert_line(model, w, b):
    np.testing.assert_allclose([model.coef[0], model.intercept], [w, b], rtol=1e-4, atol=1e-4)


def assert_same_scores(first, second, rows=X):
    np.testing.assert_allclose(
        first.decision_function(rows), second.decision_function(rows), atol=0.01
    )


def test_the_intercept_is_not_penalised():
    assert_line(jaxsvm.fit(column(100, 102), [0, 1]), 1, -101)


def test_inseparable_points_at_growing_C():
    points, labels = column(0, 1, 2), [0, 1, 0]
    for C in (1e3, 1e10):
        model = jaxsvm.fit(points, labels, C)
        assert_line(model, 0, -1)
        assert model.info.objective == pytest.approx(2 * C, rel=1e-3)
    with pytest.warns(jaxsvm.ConvergenceWarning, match="not separable"):
        jaxsvm.fit(points, labels, np.inf)


@pytest.mark.parametrize(
    "classes", [[3, 7], [-1.0, 1.0], [False, True], ["ham", "spam"], [0.1, 0.2], [2**40, 2**40 + 1]]
)
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_any_two_labels_in_any_order(classes, order):
    model = jaxsvm.fit(column(-1, 1)[order], classes[order])
    assert model.classes.tolist() == classes
    assert model.predict(column(-3, 3)).tolist() == classes
    assert_line(model, 1, 0)


def test_rows_without_weight_keep_their_place():
    model = jaxsvm.fit(column(5, -1, 1, 3), [0, 0, 1, 1], sample_weight=[0, 1, 1, 1])
    assert_line(model, 1, 0)
    np.testing.assert_allclose(model.dual_coef, [0, -0.5, 0.5, 0], atol=1e-3)


def test_an_undetermined_intercept_is_the_middle_of_its_interval():
    assert_line(jaxsvm.fit(column(-2, -1, 1, 2), [0, 0, 1, 1], 1e-3), 0.006, 0)
    assert_line(jaxsvm.fit(column(-2, -1, 1, 8), [0, 0, 1, 1], 1e-3), 0.012, -0.036)
    weight = np.array([1, 1, 1, 1 + 1e-6])
    nudged = jaxsvm.fit(column(-2, -1, 1, 2), [0, 0, 1, 1], 1e-3, sample_weight=weight)
    assert_certified(nudged, column(-2, -1, 1, 2), [0, 0, 1, 1], 1e-3, weight)


@pytest.mark.usefixtures("x64")
def test_float32_input_stays_float32_with_float64_enabled():
    model = jaxsvm.fit(column(-1, 1), [3, 7])
    assert model.coef.dtype == np.float32
    assert_line(model, 1, 0)


@pytest.mark.parametrize("scale", [None, "standard", "minmax"])
def test_weights_remove_and_repeat_rows(scale):
    counts = np.random.default_rng(0).integers(0, 3, len(y))
    junk = np.where(counts[:, None] == 0, np.float32(1e20), X)
    options = {"scale": scale, "class_weight": "balanced"}
    weighted = jaxsvm.fit(junk, y, sample_weight=counts, **options)
    repeated = jaxsvm.fit(X.repeat(counts, axis=0), y.repeat(counts), **options)
    np.testing.assert_allclose(weighted.info.objective, repeated.info.objective, rtol=1e-4)
    assert_same_scores(weighted, repeated)


def test_class_weights_multiply_sample_weights():
    weight = np.random.default_rng(0).lognormal(0, 2, len(y))
    labels = np.array(["no", "yes"])[y]
    model = jaxsvm.fit(X, labels, sample_weight=weight, class_weight={"yes": 5})
    assert_certified(model, X, y, 1, weight * np.where(y, 5, 1))
    balanced = jaxsvm.fit(X, y, class_weight="balanced")
    assert_certified(balanced, X, y, 1, (len(y) / 2 / np.bincount(y))[y])


@pytest.mark.parametrize("scale", ["standard", "minmax"])
@pytest.mark.parametrize("shape", [(200, 6), (30, 100)])
def test_scaling_is_kept_inside_the_model(scale, shape):
    X, y = noisy(*shape)
    X = X * np.logspace(-25, 25, shape[1]).astype(np.float32)
    X[:, 2] = 0.1
    exact = X.astype(float)
    unit = exact.std(axis=0) if scale == "standard" else np.ptp(exact, axis=0) / 2
    unit[2] = 1
    model = jaxsvm.fit(X, y, 0.1, scale=scale)
    best = solve_qp(exact / unit, y, 0.1)
    found = objective(exact / unit, y, np.asarray(model.coef) * unit, model.intercept, 0.1)
    assert found == pytest.approx(best.objective, rel=1e-4)
    np.testing.assert_allclose(
        model.decision_function(X), exact / unit @ best.w + best.b, atol=0.02
    )


@pytest.mark.parametrize("offset", [1e3, 1e6, 1e12])
def test_shifting_float64_features_changes_only_the_intercept(offset):
    moved = X.astype(np.float64) + offset
    model, shifted = jaxsvm.fit(X, y), jaxsvm.fit(moved, y)
    np.testing.assert_allclose(shifted.coef, model.coef, atol=3e-3)
    np.testing.assert_allclose(
        shifted.decision_function(moved), model.decision_function(X), atol=0.01
    )
    expected = model.intercept - offset * np.asarray(shifted.coef, float).sum()
    np.testing.assert_allclose(shifted.intercept, expected, rtol=1e-4)


def test_a_grid_keeps_the_shape_and_order_of_C():
    Cs = np.array([[10, 0.01, 1], [1, 1e3, 0.1]])
    grid = jaxsvm.fit(X, y, Cs)
    assert grid.coef.shape == (2, 3, 6)
    assert (
        grid.dual_coef.shape
        == grid.decision_function(X).shape
        == grid.predict(X).shape
        == (2, 3, 200)
    )
    assert grid.intercept.shape == grid.info.gap.shape == (2, 3)
    assert [len(row) for row in grid] == [3, 3]
    for index in np.ndindex(2, 3):
        assert_certified(grid[index], X, y, Cs[index])
        assert_same_scores(grid[index[0]][index[1]], jaxsvm.fit(X, y, Cs[index]))
    with pytest.raises(IndexError):
        grid[2]


@pytest.mark.parametrize(
    ("name", "most_lanes"),
    [
        ("numpy", 2),
        ("cpu", 2),
        pytest.param("accelerator", 10, marks=thorough),
        pytest.param("accelerator", 100, marks=thorough),
    ],
)
def test_any_batch_layout_gives_the_same_results(monkeypatch, name, most_lanes):
    Cs = [1, 0.01, 100, 0.1, 10]
    expected = jaxsvm.cross_validate(X, y, Cs)
    jax.clear_caches()
    monkeypatch.setenv("JAXSVM_BACKEND", name)
    monkeypatch.setattr(Workload, "width", lambda *_, **__: most_lanes)
    result = jaxsvm.cross_validate(X, y, Cs)
    jax.clear_caches()
    np.testing.assert_allclose(result.info.objective, expected.info.objective, rtol=1e-4)
    np.testing.assert_allclose(result.decision, expected.decision, atol=0.05)


def test_an_inseparable_lane_harms_no_other():
    with pytest.warns(jaxsvm.ConvergenceWarning, match="1 of 3 fits"):
        grid = jaxsvm.fit(X, y, [np.inf, 1, 10])
    assert grid.info.status.tolist() == [Status.NOT_SEPARABLE, Status.CONVERGED, Status.CONVERGED]
    assert_certified(grid[2], X, y, 10)


def with_value(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": with_value(X, (3, 2), np.nan)}, r"X\[3, 2\] is nan"),
        ({"X": with_value(X, (4, 0), np.inf), "scale": "standard"}, r"X\[4, 0\] is inf"),
        ({"X": with_value(X, (0, 1), 1e300)}, "too large for float32"),
        ({"X": X[:, 0]}, "X must have shape"),
        ({"X": X[:, :0]}, "no features"),
        ({"X": X[:1], "y": y[:1]}, "at least two"),
        ({"X": X.astype(str)}, "X must hold real numbers"),
        ({"X": np.broadcast_to(0.0, (20_001, 20_001)), "y": np.arange(20_001) % 2}, "one side"),
        ({"y": y[:-1]}, "y must have shape"),
        ({"y": y[:, None]}, "y must have shape"),
        ({"y": y * 0}, "y has one class"),
        ({"y": X[:, 0]}, "y has 200 classes"),
        ({"y": with_value(y, 0, np.nan)}, "y has NaN"),
        ({"y": [None, *["a", "b"] * 99, "a"]}, "y has missing labels"),
        ({"C": 0}, "C must be positive"),
        ({"C": [1, -1]}, "C must be positive"),
        ({"C": np.nan}, "C must be positive"),
        ({"C": []}, "C is empty"),
        ({"sample_weight": y - 1}, "sample_weight must be finite and not negative"),
        ({"sample_weight": y * 0}, "sample_weight is zero for every row"),
        ({"sample_weight": y}, "only one class"),
        ({"sample_weight": [1, 2]}, "sample_weight must have shape"),
        ({"class_weight": {2: 1}}, "class_weight names 2"),
        ({"class_weight": {1: 0}}, "class_weight leaves fewer than two classes"),
        ({"class_weight": "even"}, "class_weight"),
        ({"tol": 0}, "tol must be positive"),
        ({"max_steps": 0}, "max_steps must be positive"),
        ({"loss": "log"}, "loss must be one of"),
        ({"scale": True}, "scale must be one of"),
        ({"solver": "smo"}, "solver must be one of"),
        ({"solver": "dual", "optimizer": object()}, "optimizer is for solver='primal'"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.fit(**{"X": X, "y": y} | arguments)


def test_bad_rows_to_predict_are_refused():
    model = jaxsvm.fit(X, y)
    with pytest.raises(ValueError, match=r"X\[5, 1\] is nan"):
        model.predict(with_value(X, (5, 1), np.nan))
    with pytest.raises(ValueError, match="X has 5 features"):
        model.predict(X[:, :5])


def test_importing_changes_no_setting_and_needs_no_extra():
    script = """
import sys, jax
before = dict(jax.config.values)
import jaxsvm
from tests.thorough import thorough
assert dict(jax.config.values) == before
assert not {"sklearn", "pyarrow"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
