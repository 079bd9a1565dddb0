import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import LinearSVC

import jaxsvm
from jaxsvm.kernels import RBF
from tests.family_reference import without_intercept
from tests.kernel_reference import objectives, wavy
from tests.thorough import thorough

CS = (0.01, 1.0, 100.0)


def check(X, target, loss, **options):
    """Shifted features and targets, which an intercept would absorb."""
    X, weight = X + np.float32(0.5), np.random.default_rng(0).integers(1, 4, len(X))
    epsilon, power = 0.1 if "epsilon" in loss else None, 1 + ("squared" in loss)
    y = target + 2 if epsilon else np.sign(target + 0.4)
    wide = X.astype(float)
    K = rbf_kernel(wide, gamma=0.3) if "kernel" in options else wide @ wide.T
    given = sp.csr_array(X) if options.pop("sparse", False) else X
    models = jaxsvm.fit(
        given, y, CS, loss=loss, sample_weight=weight, fit_intercept=False, **options
    )
    assert models.info.converged.all()
    assert not np.any(models.intercept)
    for C, model in zip(CS, models, strict=True):
        exact = without_intercept(K, y, C, weight, epsilon, power)
        below = objectives(K, y, model.dual_coef, 0, C, weight, epsilon, power)[1]
        np.testing.assert_allclose([model.info.objective, below], exact.value, rtol=1e-3)
        np.testing.assert_allclose(model.decision_function(X), exact.scores, atol=0.03)


@pytest.mark.parametrize(
    "options",
    [{}, {"solver": "dual"}, {"sparse": True}, {"kernel": RBF(0.3)}],
    ids=["newton", "dual", "sparse", "rbf"],
)
@pytest.mark.parametrize("loss", ["hinge", "squared_epsilon_insensitive"])
def test_each_solver_finds_the_optimum(backend, loss, options):
    check(*wavy(80), loss, **options)


@pytest.mark.parametrize("options", [{}, {"kernel": RBF(0.3)}], ids=["linear", "rbf"])
@pytest.mark.parametrize("loss", ["squared_hinge", "epsilon_insensitive"])
def test_more_features_than_rows(loss, options):
    X, target = wavy(30, 70)
    check(X / 4, target, loss, **options)


@thorough
def test_the_primal_solver():
    check(*wavy(80), "hinge", solver="primal")


def test_it_is_liblinears_model(backend):
    X, target = wavy(300, 20)
    X[::7] = 0
    peer = LinearSVC(fit_intercept=False, tol=1e-8).fit(X, target > 0.3)
    model = jaxsvm.fit(sp.csr_array(X), target > 0.3, loss="squared_hinge", fit_intercept=False)
    np.testing.assert_allclose(model.coef, peer.coef_[0], atol=2e-3)
