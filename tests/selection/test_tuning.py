import jax
import numpy as np
import optax
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

import jaxsvm
from jaxsvm.kernels import RBF, Laplacian
from tests.kernel_reference import blobs, solve_dual, wavy
from tests.thorough import thorough

KERNEL = RBF(np.full(8, 0.1), per_feature=True)


def with_noise_columns(rows, seed):
    X, target = wavy(rows, 3, seed)
    noise = np.random.default_rng(seed + 100).normal(size=(rows, 5))
    return np.hstack([X, noise]).astype(np.float32), target > 0


@pytest.fixture(scope="module")
def tuned():
    return jaxsvm.tune(*with_noise_columns(250, 0), kernel=KERNEL, folds=3)


def test_noise_columns_are_turned_down_and_new_rows_gain(tuned):
    X, y = with_noise_columns(250, 0)
    test, truth = with_noise_columns(1000, 1)
    gamma = tuned.best_params["gamma"]
    assert gamma[0] > 3 * gamma[3:].max()
    singles = (SVC(C=C, gamma=g).fit(X, y) for C in (1, 10, 100) for g in (0.01, 0.03, 0.1, 0.3))
    best_single = max(roc_auc_score(truth, model.decision_function(test)) for model in singles)
    assert roc_auc_score(truth, tuned.model.decision_function(test)) > best_single + 0.02


def test_every_warm_started_step_scores_as_a_fresh_fit_would(tuned):
    X, y = with_noise_columns(250, 0)
    assert tuned.cv.info.converged.all()
    assert tuned.best_index == np.argmax(tuned.cv.mean("roc_auc"))
    assert tuned.smooth_scores[tuned.best_index] > tuned.smooth_scores[0]
    test = np.asarray(tuned.cv.folds) == 1
    for step, (C, gamma) in enumerate(zip(*tuned.cv.params.values(), strict=True)):
        scaled = X * np.sqrt(gamma)
        fresh = SVC(C=float(C), gamma=1, tol=1e-6).fit(scaled[~test], y[~test])
        expected = fresh.decision_function(scaled[test])
        np.testing.assert_allclose(tuned.cv.decision[step, test], expected, atol=2e-2)


def test_other_numbers_compile_nothing(tuned, compilations):
    jaxsvm.tune(*with_noise_columns(250, 2), 3.0, kernel=KERNEL, folds=3, temperature=0.2, key=1)
    assert not compilations


@pytest.mark.parametrize(
    ("kernel", "loss", "C", "scale"),
    [
        (RBF, "hinge", 3.0, None),
        (RBF, "hinge", 0.01, None),
        (Laplacian, "squared_hinge", 1.0, "standard"),
        (RBF, "epsilon_insensitive", 3.0, None),
    ],
)
def test_the_first_step_follows_the_exact_gradient(kernel, loss, C, scale):
    X, target = wavy(80, 3)
    test, regress = np.arange(80) >= 60, "epsilon" in loss
    y = target + 5 if regress else np.where(target > np.median(target[~test]), 1.0, -1.0)
    start = {"C": C, "gamma": 0.4} | ({"epsilon": 0.2} if regress else {})

    def exact(C, gamma, epsilon=None):
        Z = X / X[~test].std(axis=0) if scale else X
        K = np.exp(-gamma * cdist(Z, Z[~test], "sqeuclidean" if kernel is RBF else "cityblock"))
        if C > 0.1:
            dual, b, _ = solve_dual(K[~test], y[~test], C, 1.0, epsilon, 1 + ("squared" in loss))
        else:
            # Every row is at its bound, and b lies in the middle of its interval.
            dual = C * y[~test]
            rest = y[~test] - K[~test] @ dual
            b = (rest[y[~test] > 0].min() + rest[y[~test] < 0].max()) / 2
        return np.sin(K[test] @ dual + b).mean()

    def metric(_, scores, sample_weight=None):
        return jax.numpy.average(jax.numpy.sin(scores), weights=sample_weight)

    options = {"loss": loss, "scale": scale, "epsilon": start.get("epsilon"), "over": [*start]}
    options |= {"folds": test, "steps": 2, "tuner": optax.sgd(1.0), "metric": metric}
    path = jaxsvm.tune(X, y, C, kernel=kernel(0.4), **options).cv.params
    for name, value in start.items():
        up, down = (exact(**start | {name: value * np.exp(h)}) for h in (1e-4, -1e-4))
        slope = np.log(path[name][1] / path[name][0])
        np.testing.assert_allclose(slope, (up - down) / 2e-4, rtol=0.03, atol=1e-5, err_msg=name)


def test_the_default_tuner_is_adam():
    X, y = with_noise_columns(100, 0)
    adam = optax.adam(optax.linear_schedule(0.8, 0.3, 12), b1=0.55, b2=0.7, eps=1e-12)
    ours, theirs = (jaxsvm.tune(X, y, kernel="rbf", steps=4, tuner=t) for t in (None, adam))
    for name in ("C", "gamma"):
        np.testing.assert_allclose(ours.cv.params[name], theirs.cv.params[name], rtol=0.02)


def test_one_gamma_compiles_only_the_metric(compilations, monkeypatch):
    monkeypatch.delenv("JAXSVM_BACKEND", raising=False)
    tuned = jaxsvm.tune(*with_noise_columns(170, 0), kernel="rbf", class_weight="balanced")
    assert len(compilations) <= 1 or jax.default_backend() != "cpu"
    assert tuned.cv.info.converged.all()


@thorough
def test_a_calibrated_search_over_many_classes_can_be_traced():
    X, y = blobs((40, 40, 40))
    options = {"metric": "log_loss", "probability": True, "classes": 3, "tuner": optax.sgd(1.0)}

    def shapes(X, y):
        return jaxsvm.tune(X, y, kernel="rbf", steps=3, **options).cv.scores["log_loss"]

    assert jax.eval_shape(shapes, X, y).shape == (3, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": [1, 2]}, "one point"),
        ({"C": np.inf}, "C must be positive and finite"),
        ({"over": "gamma"}, "'gamma' cannot be tuned here: choose from C"),
        ({"over": ()}, "no parameter"),
        ({"steps": 0}, "steps must be"),
        ({"temperature": 0}, "temperature must be positive"),
        ({"tuner": "adam"}, "optax optimiser"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        jaxsvm.tune(*with_noise_columns(30, 0), **options)
