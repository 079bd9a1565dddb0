import tracemalloc

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy.optimize import LinearConstraint, minimize
from sklearn.svm import SVC, SVR

import jaxsvm
from jaxsvm._fit.out_of_core import sample, search
from tests.kernel_reference import wavy
from tests.reference import noisy, objective, solve_qp

X, y = noisy(3000)
X = X * [1, 30, 0.1, 1, 1, 1] + [1e6, 0, 0, 0, 0, 0]
CS = [1e-3, 1, 100]
REGRESS = {"loss": "epsilon_insensitive"}


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    """Most rows then have to be merged, as in a job that is larger than memory."""
    monkeypatch.setattr(sample, "FEWEST_ROWS", 512)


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


def many_classes(sizes=(1500, 900, 400, 3)):
    """Sorted by class, so that most batches lack most classes."""
    random, index = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    X = random.normal(size=(index.size, 5)) + 1.5 * random.normal(size=(len(sizes), 5))[index]
    labels, weight = np.array([*"dcba"])[index], 1 + np.arange(index.size) % 2
    cuts = [slice(start, start + 500) for start in range(0, index.size, 500)]
    return X, labels, weight, [(X[cut], labels[cut], weight[cut]) for cut in cuts]


@pytest.mark.parametrize("multiclass", ["one_vs_one", "one_vs_rest"])
def test_many_classes_share_each_pass_and_match_fit(tmp_path, multiclass):
    class Counted(list):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return super().__iter__()

    X, labels, weight, batches = many_classes()
    source, options = Counted(batches), {"multiclass": multiclass, "scale": "standard"}
    model = jaxsvm.fit_batches(source, [0.01, 10], **options)
    expected = jaxsvm.fit(X, labels, [0.01, 10], sample_weight=weight, **options)
    found = model.machine_info
    assert source.passes == 1 + found.steps.max()
    assert found.converged.all()
    excess = 1 - expected.machine_info.objective / found.objective
    assert ((excess <= found.gap + 1e-6) & (excess > -1e-3)).all()
    assert model.dual_coef.shape == (*expected.dual_coef.shape[:-1], 0)
    assert np.mean(model.predict(X) == expected.predict(X)) > 0.995
    jaxsvm.save(model[1], tmp_path / "model.jaxsvm")
    np.testing.assert_array_equal(
        jaxsvm.load(tmp_path / "model.jaxsvm").predict(X), model.predict(X)[1]
    )


def test_pairs_of_classes_match_libsvm():
    X, labels, weight, batches = many_classes()
    model, exact = jaxsvm.fit_batches(batches), SVC(kernel="linear", tol=1e-6, break_ties=True)
    exact.fit(X, labels, weight)
    np.testing.assert_allclose(model.coef, -exact.coef_, atol=0.03)
    assert np.mean(model.predict(X) == exact.predict(X)) > 0.998


def test_separable_rows_with_repeated_and_constant_columns():
    X, y = noisy(3000, 4, noise=0)
    X = np.column_stack([X, X[:, 0], np.ones(len(X))])
    model = jaxsvm.fit_batches(jaxsvm.Batches(X, y, size=256), CS)
    np.testing.assert_allclose(model.info.objective, jaxsvm.fit(X, y, CS).info.objective, rtol=1e-3)


def test_a_narrow_margin_survives_rounding_to_float32():
    X, y = noisy(20_000, 2, noise=0)
    X = X * np.float32(1e4)
    model = jaxsvm.fit_batches(jaxsvm.Batches(X, y, size=2048))
    centred = X - np.asarray(model.origin, float).sum(axis=0)
    near = np.argsort(abs(centred @ np.asarray(model.coef, float) + float(model.bias)))[:200]
    # The least ½‖w‖² that puts the nearest rows past the margin, and with them all the others.
    sides = np.column_stack([centred[near], np.ones(200)]) * (2.0 * y[near, None] - 1)
    past = LinearConstraint(sides, lb=1)
    optimum = minimize(lambda v: v[:2] @ v[:2] / 2, np.zeros(3), constraints=past, tol=1e-12).fun
    assert model.info.converged
    assert objective(centred, y, model.coef, model.bias, 1) == pytest.approx(optimum, rel=1e-3)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
def test_regression(loss):
    X, target = wavy(3000)
    target, options = 50 * (target + X[:, 2]) + 1000, {"loss": loss, "epsilon": 5}
    model = jaxsvm.fit_batches(jaxsvm.Batches(X, target, size=256), CS, **options)
    expected = jaxsvm.fit(X, target, CS, **options)
    np.testing.assert_allclose(model.info.objective, expected.info.objective, rtol=1e-3)
    np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=2)


def hard_labels(case):
    (X, y), random = noisy(3000), np.random.default_rng(1)
    weight = np.ones(y.size)
    if case == "ties":
        y = X[:, 0] + 3 * random.normal(size=y.size) > 3
    elif case == "copies":
        X = np.float32(X > 0.5)
    elif case == "far rows":
        X[:10] *= 1e5
    elif case == "rare class":
        y = np.arange(y.size) == 7
    else:
        X[1], y[:2], weight[:2] = X[0], (0, 1), 1e6
    return X, y, weight


@pytest.mark.parametrize("case", ["ties", "copies", "far rows", "rare class", "huge weights"])
def test_hard_labels_reach_the_optimum(case):
    X, y, weight = hard_labels(case)
    model = jaxsvm.fit_batches(jaxsvm.Batches(X, y, weight, 256))
    # Two copies of a row with opposite labels cost twice their weight, whatever the model.
    fixed = 2 * weight[0] * (case == "huge weights")
    found = objective(X, y, model.coef, model.intercept, 1, weight) - fixed
    assert 1 - (solve_qp(X, y, 1, weight).objective - fixed) / found <= model.info.gap + 1e-5


@pytest.mark.parametrize("outlier", [999_999_999, -1e17, None])
def test_outliers_and_heavy_tails_in_the_targets_hide_nothing(outlier):
    X = noisy(2000, 24)[0]
    target = 3 * X[:, 0] + np.random.default_rng(1).normal(size=2000)
    if outlier:
        target[:10] = outlier
    else:
        target = np.exp(1.7 * target)
    model = jaxsvm.fit_batches(jaxsvm.Batches(X, target, size=256), **REGRESS)
    # A target outside the tube pulls equally hard from any distance.
    exact = SVR(kernel="linear").fit(X.astype(float), target.clip(-1e4, 1e4)).predict(X)
    assert np.std(model.predict(X) - exact) < 0.02 * exact.std()


def test_far_targets_keep_their_digits():
    X = noisy(2000)[0]
    target = 1.7e9 + 50 + 10 * X[:, 0].astype(float)
    model = jaxsvm.fit_batches(jaxsvm.Batches(X, target, size=256), [1, 10], **REGRESS)
    assert abs(model.predict(X) - target).max() < 0.15


def test_data_frames_are_matched_by_name():
    frame = pd.DataFrame(X, columns=[*"abcdef"], index=np.arange(y.size)[::-1])
    backwards, expected = frame.iloc[:, ::-1], jaxsvm.fit(X, y).predict(X)
    mixed = [(frame[:1000], y[:1000]), (backwards[1000:], y[1000:])]
    for source in (mixed, jaxsvm.Batches(frame, pd.Series(y, frame.index), size=256)):
        model = jaxsvm.fit_batches(source)
        assert model.feature_names == tuple("abcdef")
        assert np.mean(model.predict(backwards) == expected) > 0.995
    with pytest.raises(ValueError, match="not those of the first batch: it lacks 'a'"):
        jaxsvm.fit_batches([(frame, y), (frame.rename(columns={"a": "z"}), y)])


def test_an_unfinished_fit_is_no_worse_than_a_constant():
    X, y = noisy(3000, 15, noise=100)
    y = y * (np.arange(y.size) % 10 > 0)
    with pytest.warns(jaxsvm.ConvergenceWarning, match=r"raise max_steps\.$"):
        model = jaxsvm.fit_batches([(X, y)], epochs=0, max_steps=1)
    assert objective(X, y, model.coef, model.intercept, 1) <= 2 * y.sum() * (1 + 1e-5)


def test_a_precision_limit_is_lifted_by_float64():
    X, y = noisy(1000, noise=0)
    with pytest.warns(jaxsvm.ConvergenceWarning, match="precision limit.*float64"):
        jaxsvm.fit_batches([(X, y)], 1e4, tol=1e-9)
    with jax.enable_x64(True):
        assert jaxsvm.fit_batches([(X.astype(float), y)], 1e4, tol=1e-9).info.converged


def test_too_few_passes_give_the_true_gap_and_a_warning():
    with pytest.warns(jaxsvm.ConvergenceWarning, match="step limit"):
        model = jaxsvm.fit_batches(jaxsvm.Batches(X, y, size=256), CS, epochs=0, max_steps=1)
    optimum = jaxsvm.fit(X, y, CS).info.objective
    assert (1 - optimum / model.info.objective <= model.info.gap).all()
    np.testing.assert_allclose(model.info.objective, optimum, rtol=0.2)


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(search, "MOST_DOUBLINGS", 0)

    def peak(copies):
        tracemalloc.start()
        jaxsvm.fit_batches([(X[:256], y[:256])] * copies, loss="squared_hinge")
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(2)
    assert peak(100) < peak(20) + 4 * 80 * 256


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
        ([(X, y), (X, X[:, 1])], "To regress, pass loss="),
        ([(X[:99], np.arange(99))], "at least 99 classes"),
        ([(X, y), (X[:, :2], y)], "Batch 1 has 2 features"),
        ([(X, y), (X * [1, np.nan, 1, 1, 1, 1], y)], r"In batch 1, X\[0, 1\] is nan"),
        (Shrinking([(X[:256], y[:256])] * 4), "rows at first"),
    ],
)
def test_a_bad_source_names_its_cause(source, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.fit_batches(source, CS)
