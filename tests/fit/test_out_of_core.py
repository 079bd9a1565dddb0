import tracemalloc

import numpy as np
import optax
import pytest

import jaxsvm
from tests.kernel_reference import wavy
from tests.reference import noisy, objective, solve_qp

X, y = noisy(3000)
X = X * [1, 30, 0.1, 1, 1, 1] + [1e6, 0, 0, 0, 0, 0]
CS = [1e-3, 1, 100]


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_a_sorted_file_reaches_the_optimum_with_a_true_gap(tmp_path, loss):
    order, weight = np.argsort(y), np.arange(y.size) % 3
    np.save(tmp_path / "X.npy", X[order])
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    grid = jaxsvm.fit_batches(jaxsvm.Batches(mapped, y[order], weight[order], 256), CS, loss=loss)
    origin, kept = np.asarray(grid.origin, float).sum(axis=0), weight > 0
    for C, model in zip(CS, grid, strict=True):
        found = objective(X - origin, y, model.coef, model.bias, C, weight, loss)
        optimum = solve_qp(X[kept], y[kept], C, weight[kept], loss).objective
        assert model.info.objective == pytest.approx(found, rel=1e-5)
        assert (found - optimum) / found <= model.info.gap + 1e-5 <= 1.01e-3


@pytest.mark.parametrize("scale", ["standard", "minmax"])
def test_any_list_of_batches_with_text_labels_and_scaling(scale):
    names = np.array(["no", "yes"])[y]
    batches = [
        (X[start : start + 250], names[start : start + 250]) for start in range(0, 3001, 250)
    ]
    model = jaxsvm.fit_batches(batches, [0.01, 1, 10], scale=scale, optimizer=optax.sgd(0.5))
    expected = jaxsvm.fit(X, names, [0.01, 1, 10], scale=scale)
    np.testing.assert_allclose(model.info.objective, expected.info.objective, rtol=1e-3)
    assert np.mean(model.predict(X) == expected.predict(X)) > 0.995


def test_separable_rows_with_repeated_and_constant_columns():
    X, y = noisy(3000, 4, noise=0)
    X = np.column_stack([X, X[:, 0], np.ones(len(X))])
    model = jaxsvm.fit_batches(jaxsvm.Batches(X, y, size=256), CS)
    np.testing.assert_allclose(model.info.objective, jaxsvm.fit(X, y, CS).info.objective, rtol=1e-3)


def test_regression():
    X, target = wavy(3000)
    target, options = 50 * (target + X[:, 2]) + 1000, {"loss": "epsilon_insensitive", "epsilon": 5}
    model = jaxsvm.fit_batches(jaxsvm.Batches(X, target, size=256), CS, **options)
    expected = jaxsvm.fit(X, target, CS, **options)
    np.testing.assert_allclose(model.info.objective, expected.info.objective, rtol=1e-3)
    np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=2)


def test_too_few_passes_give_the_true_gap_and_a_warning():
    with pytest.warns(jaxsvm.ConvergenceWarning, match="step limit"):
        model = jaxsvm.fit_batches(jaxsvm.Batches(X, y, size=256), CS, epochs=4, max_steps=1)
    optimum = jaxsvm.fit(X, y, CS).info.objective
    assert (1 - optimum / model.info.objective <= model.info.gap).all()
    np.testing.assert_allclose(model.info.objective, optimum, rtol=0.2)


def test_memory_does_not_grow_with_the_rows():
    def peak(copies):
        tracemalloc.start()
        jaxsvm.fit_batches([(X[:256], y[:256])] * copies, CS, epochs=1)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(2)
    assert peak(60) < peak(2) + 10 * X[:256].nbytes


class Shrinking(list):
    def __iter__(self):
        self.pop()
        return iter(self[:])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (iter([(X, y)]), "cannot be an iterator"),
        ([], "no rows"),
        ([X], r"must be \(X, y\)"),
        ([(X, y * 0)], "only one class"),
        ([(X, y), (X, y + 1)], "two classes"),
        ([(X, y), (X[:, :2], y)], "Batch 1 has 2 features"),
        ([(X, y), (X * [1, np.nan, 1, 1, 1, 1], y)], r"In batch 1, X\[0, 1\] is nan"),
        (Shrinking([(X[:256], y[:256])] * 4), "rows at first"),
    ],
)
def test_a_bad_source_names_its_cause(source, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.fit_batches(source, CS)
