"""With balanced classes and a tiny C every β is at its bound, and b is free over an interval.

Its middle is near zero. At either end the model would predict one class for every row.
"""

import numpy as np
import pytest

import jaxsvm


@pytest.mark.parametrize("seed", range(4))
def test_rounded_class_weights_still_balance_on_many_rows(seed):
    rng = np.random.default_rng(seed)
    y = rng.random(4000) < rng.uniform(0.1, 0.4)
    X = np.float32(rng.normal(size=(y.size, 3)) + y[:, None])
    weight = rng.uniform(0.5, 2, y.size)
    model = jaxsvm.fit(X, y, 1e-6, class_weight="balanced", sample_weight=weight)
    assert jaxsvm.metrics.balanced_accuracy(y, model.predict(X)) > 0.7


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_pairs_that_share_their_steps_are_centred_too(kernel):
    rng = np.random.default_rng(1)
    y = np.repeat(np.arange(5), [11, 12, 16, 19, 4])
    X = np.float32(rng.normal(size=(5, 3))[y] + rng.normal(size=(y.size, 3)))
    model = jaxsvm.fit(X, y, 1e-4, kernel=kernel, class_weight="balanced")
    assert np.abs(model.intercept).max() < 0.05
