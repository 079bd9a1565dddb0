"""Figures from Hsu, Chang and Lin's practical guide, and from LIBSVM's public logs."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import jaxsvm
from jaxsvm.kernels import RBF
from tests.kernel_reference import assert_certified, libsvm
from tests.thorough import thorough


@pytest.mark.parametrize(
    ("name", "scale", "C", "gamma", "right"),
    [
        pytest.param("svmguide1", None, 1, 1 / 4, 2677, marks=thorough),
        ("svmguide1", "minmax", 1, 1 / 4, 3846),
        ("svmguide1", "minmax", 2, 2, 3875),
        pytest.param("svmguide3", None, 1, 1 / 21, 1, marks=thorough),
        ("svmguide3", "minmax", 1, 1 / 21, 5),
        ("svmguide3", "minmax", 128, 0.125, 36),
    ],
)
def test_the_guides_test_rows(public, name, scale, C, gamma, right):
    model = jaxsvm.fit(*public(f"{name}.gz"), C, kernel=RBF(gamma), scale=scale)
    X, y = public(f"{name}.t.gz")
    assert (model.predict(X) == y).sum() == right


def test_the_guides_three_classes(public):
    cv = jaxsvm.cross_validate(*public("svmguide2.gz"), 2, kernel=RBF(0.5), scale="minmax")
    assert cv.mean("accuracy") == pytest.approx(0.852, abs=0.02)


@pytest.mark.parametrize(
    ("name", "scale", "objective", "intercept", "support"),
    [
        ("heart_scale", None, 100.877288, 0.424462, 132),
        ("svmguide1", "minmax", 507.307046, 2.627039, 630),
        ("svmguide1", None, 1061.528918, 0.495266, 3050),
    ],
)
def test_libsvms_logs(public, name, scale, objective, intercept, support):
    X, y = public(f"{name}.gz")
    model = jaxsvm.fit(X, y, kernel=RBF(1 / X.shape[1]), scale=scale)
    assert model.info.objective == pytest.approx(objective, rel=1e-4)
    assert abs(model.intercept) == pytest.approx(intercept, rel=2e-3)
    assert (model.dual_coef != 0).sum() == pytest.approx(support, rel=0.01)
    if name == "heart_scale":
        assert ((abs(model.dual_coef) == 1).sum(), (model.predict(X) == y).sum()) == (107, 234)


def test_few_features_at_large_C(public):
    (X, y), unseen = public("svmguide1.gz"), public("svmguide1.t.gz")[0]
    X, unseen = ((rows - X.mean(axis=0)) / X.std(axis=0) for rows in (X, unseen))
    model, K = jaxsvm.fit(X, y, 1000, kernel=RBF(0.25)), rbf_kernel(X, gamma=0.25)
    assert_certified(model, K, y, 1000)
    expected = libsvm(K, y, 1000)[0].predict(rbf_kernel(unseen, X, gamma=0.25))
    assert np.mean(model.predict(unseen) == expected) >= 0.997
