import jax
import numpy as np
import pytest
from sklearn.metrics.pairwise import laplacian_kernel, polynomial_kernel, rbf_kernel
from sklearn.svm import SVC

import jaxsvm
from jaxsvm.kernels import RBF, Laplacian, Polynomial
from tests.kernel_reference import wavy

X, target = wavy(600, features=2)
unseen = wavy(5000, features=2, seed=1)[0]


@pytest.mark.parametrize(
    ("make", "kernel", "components", "K", "error"),
    [
        (jaxsvm.nystroem, RBF(0.5), 600, rbf_kernel(X, gamma=0.5), 1e-3),
        (jaxsvm.nystroem, Polynomial(0.5, 1, 2), 30, polynomial_kernel(X, None, 2, 0.5, 1), 1e-3),
        (jaxsvm.fourier_features, RBF(0.5), 20_000, rbf_kernel(X, gamma=0.5), 0.04),
        (jaxsvm.fourier_features, Laplacian(0.5), 20_000, laplacian_kernel(X, gamma=0.5), 0.04),
    ],
)
def test_inner_products_approach_the_kernel(make, kernel, components, K, error):
    features = np.asarray(make(0, X, kernel, components)(X), float)
    assert features.shape == (600, components)
    np.testing.assert_allclose(features @ features.T, K, atol=error)


def test_a_linear_fit_on_the_features_stands_in_for_the_kernel_model():
    mapping = jaxsvm.nystroem(0, X.astype(float) + 1e8, components=150)
    model = jaxsvm.fit(mapping(X.astype(float) + 1e8), target > 0)
    expected = SVC().fit(X, target > 0).predict(unseen)
    assert np.mean(model.predict(mapping(unseen.astype(float) + 1e8)) == expected) > 0.99


@pytest.mark.parametrize("make", [jaxsvm.nystroem, jaxsvm.fourier_features])
def test_jit_agrees(make):
    def gram(X):
        features = make(3, X, "rbf", 20)(X)
        return features @ features.T

    np.testing.assert_allclose(jax.jit(gram)(X), gram(X), atol=1e-2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jaxsvm.nystroem(0, X, "linear"), "a kernel that is a function"),
        (lambda: jaxsvm.nystroem(0, X, RBF([1, 2])), "one value of each parameter"),
        (lambda: jaxsvm.fourier_features(0, X, "poly"), "use nystroem"),
        (lambda: jaxsvm.fourier_features(0, X, components=7), "must be even"),
        (lambda: jaxsvm.fourier_features(0, X)(X[:, :1]), "X has 1 features"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
