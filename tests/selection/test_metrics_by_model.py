"""A metric's name means what suits the model, or is refused by name."""

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

import jaxsvm

rng = np.random.default_rng(0)
X = rng.normal(size=(90, 3)).astype(np.float32)
y = (X + rng.normal(size=X.shape)).argmax(axis=1)


def test_pr_auc_is_against_the_rest_among_many_classes():
    cv = jaxsvm.cross_validate(X, y, folds=2, metrics="pr_auc", multiclass="one_vs_rest")
    own = np.asarray(cv.folds) == 0
    expected = average_precision_score(np.eye(3)[y[own]], np.asarray(cv.decision)[own])
    assert cv.scores["pr_auc"][0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("labels", [y == 0, X > 0])
@pytest.mark.parametrize("name", ["top_k_accuracy", "one_vs_rest_pr_auc"])
def test_a_metric_of_many_classes_needs_them(labels, name):
    with pytest.raises(ValueError, match=f"{name} needs .* more than two classes"):
        jaxsvm.cross_validate(X, labels, metrics=name)
