import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit, softmax
from sklearn.metrics import log_loss

import jaxsvm
from jaxsvm import kernels
from jaxsvm._models import calibration
from tests.kernel_reference import blobs, wavy


@pytest.mark.parametrize("separation", [0.5, 3, 50])
def test_the_sigmoid_is_platts_optimum(separation):
    random = np.random.default_rng(0)
    positive, weight = random.random(300) < 0.2, random.integers(4, size=300).astype(float)
    scores = 1e-2 * (random.normal(size=300) + separation * positive) - 1
    ones, zeros = weight @ positive, weight @ ~positive
    target = np.where(positive, (ones + 1) / (ones + 2), 1 / (zeros + 2))

    def loss(log_odds):
        return -weight @ (target * log_expit(log_odds) + (1 - target) * log_expit(-log_odds))

    best = minimize(lambda p: loss(p[0] * 100 * (scores + 1) + p[1]), [0, 0], tol=1e-10)
    found = calibration.fit_sigmoids(jnp.float32(scores), positive, jnp.float32(weight))
    assert loss(np.asarray(found.log_odds(scores), float)) == pytest.approx(best.fun, rel=1e-4)


def test_coupling_recovers_consistent_probabilities():
    logits = 2 * np.random.default_rng(0).normal(size=(5, 40))
    low, high = np.triu_indices(5, 1)
    found = np.exp(calibration.couple(jnp.float32(logits[high] - logits[low]), 5))
    np.testing.assert_allclose(found, softmax(logits, axis=0), atol=1e-5)


def test_probabilities_approach_the_true_ones():
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 2))
    truth = expit(2 * X[:, 0] - X[:, 1] + 1)
    y = random.random(4000) < truth
    model = jaxsvm.fit(X, y, probability=True, class_weight={False: 3})
    assert np.abs(model.predict_proba(X)[:, 1] - truth).mean() < 0.02


def test_noise_that_the_model_memorises_gives_no_confidence():
    X, target = wavy(noise=100)
    model = jaxsvm.fit(X, target > 0, 100, kernel=kernels.RBF(3.0), probability=True)
    assert (np.sign(model.machine_scores(X)) == np.sign(target)).all()
    assert np.abs(model.predict_proba(X) - 0.5).max() < 0.25
    assert model.sigmoids.slope > 0


def test_four_rows_keep_their_order_and_their_labels():
    line = np.linspace(-3, 3, 50)[:, None]
    model = jaxsvm.fit([[-2.0], [-1], [1], [2]], [0, 0, 1, 1], probability=True)
    shares = np.asarray(model.predict_proba(line))
    assert (np.diff(shares[:, 1]) > 0).all()
    np.testing.assert_array_equal(model.predict(line), shares.argmax(axis=1))
    np.testing.assert_array_equal(model.predict(line), model.decision_function(line) > 0)
    assert model.predict([[-2], [2]]).tolist() == [0, 1]


@pytest.mark.parametrize("strategy", ["one_vs_one", "one_vs_rest"])
def test_many_classes(strategy):
    (X, y), (unseen, truth) = blobs(), blobs((350, 250, 225, 175), seed=2)
    model = jaxsvm.fit(X, y, kernel="rbf", probability=True, multiclass=strategy, classes=5)
    shares = np.asarray(model.predict_proba(unseen))
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(model.predict(unseen), shares.argmax(axis=1))
    assert shares[:, 4].max() < 1e-6
    assert shares.max(axis=1).mean() == pytest.approx(np.mean(shares.argmax(1) == truth), abs=0.06)


def test_held_out_labels_do_not_reach_a_folds_calibration():
    X, y = blobs((90, 60, 50))
    folds = np.asarray(jaxsvm.kfold(0, y, 3))
    options = {"folds": folds, "probability": True, "metrics": "log_loss"}
    cv, test = jaxsvm.cross_validate(X, y > 0, **options), folds == 0
    changed = jaxsvm.cross_validate(X, (y > 0) ^ test, **options)
    np.testing.assert_array_equal(cv.decision[test], changed.decision[test])
    expected = log_loss(y[test] > 0, expit(cv.decision[test]))
    assert cv.scores["log_loss"][0] == pytest.approx(expected, rel=1e-4)

    cv = jaxsvm.cross_validate(X, y, **options)
    model = jaxsvm.fit(X, y, probability=True, sample_weight=~test)
    expected = log_loss(y[test], np.asarray(model.predict_proba(X[test])))
    assert cv.scores["log_loss"][0] == pytest.approx(expected, rel=1e-2)


def test_an_uncalibrated_model_says_what_to_do():
    with pytest.raises(ValueError, match="probability=True"):
        jaxsvm.fit([[0.0], [1]], [0, 1]).predict_proba([[0]])


@pytest.mark.parametrize("classes", [2, 3])
def test_predictions_honour_class_weights_and_probabilities_the_data(classes, tmp_path):
    X, y = blobs((600, 25, 25)[:classes], spread=2.5)
    options = {"class_weight": "balanced"}
    plain, model = (jaxsvm.fit(X, y, probability=p, **options) for p in (False, True))
    jaxsvm.save(model, tmp_path / "model")
    for one in (model, jaxsvm.load(tmp_path / "model")):
        assert np.mean(one.predict(X) == plain.predict(X)) > 0.995
        np.testing.assert_allclose(
            one.predict_proba(X).mean(axis=0), np.bincount(y) / y.size, atol=0.02
        )
    metrics = ["balanced_accuracy", "log_loss"]
    found = jaxsvm.cross_validate(X, y, probability=True, metrics=metrics, **options)
    expected = jaxsvm.cross_validate(X, y, metrics=metrics[0], **options)
    assert found.mean(metrics[0]) == pytest.approx(float(expected.mean(metrics[0])), abs=0.005)
    assert found.mean("log_loss") < log_loss(y, np.tile(np.bincount(y) / y.size, (y.size, 1)))
