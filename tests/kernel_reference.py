"""Kernel problems in float64: scikit-learn's matrices, LIBSVM's optima, and the gap recomputed."""

import numpy as np
import scipy.sparse as sp
from sklearn.svm import SVC, SVR

from tests.reference import signs


def wavy(rows=200, features=4, seed=0, noise=0.3):
    """Gaussian rows, and a target that no plane fits."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features)).astype(np.float32)
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, -1] / 2 + noise * random.normal(size=rows)


def blobs(sizes=(70, 50, 45, 35), features=4, seed=0, spread=1.0):
    """Overlapping classes, in shuffled rows."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    centres = 1.5 * np.random.default_rng(1).normal(size=(len(sizes), features))
    return (centres[y] + spread * random.normal(size=(y.size, features))).astype(np.float32), y


def objectives(K, y, dual, b, C, weight=1.0, epsilon=None, power=1):
    """The primal and the dual objective of β and b."""
    dual, y = np.asarray(dual, float), signs(y) if epsilon is None else np.asarray(y, float)
    residual, half_norm = y - K @ dual - float(b), dual @ K @ dual / 2
    slack = np.maximum(y * residual if epsilon is None else np.abs(residual) - epsilon, 0)
    loss = (weight * slack**power).sum()
    ridge = (dual**2 / np.maximum(weight, 1e-300)).sum() / (4 * C) if power == 2 else 0
    below = dual @ y - (epsilon or 0) * np.abs(dual).sum() - half_norm - ridge
    return half_norm + (C * loss if loss else 0), below


def libsvm(K, y, C, weight=None, epsilon=None):
    """A tightly converged model of a precomputed kernel, and its dual objective."""
    kind, extra = (SVC, {}) if epsilon is None else (SVR, {"epsilon": epsilon})
    model = kind(C=C, kernel="precomputed", tol=1e-7, **extra).fit(K, y, sample_weight=weight)
    dual = np.zeros(len(y))
    dual[model.support_] = model.dual_coef_[0]
    return model, objectives(K, y, dual, 0, C, epsilon=epsilon)[1]


def assert_certified(model, K, y, C, weight=1.0, epsilon=None, power=1, tol=1e-3):
    """Recompute the proof from `dual_coef` and `intercept` alone."""
    dual = np.asarray(model.dual_coef, float)
    assert model.info.converged
    assert epsilon is not None or (dual * signs(y) >= 0).all()
    assert (np.abs(dual) <= (C * weight * (1 + 1e-6) if power == 1 else np.inf)).all()
    assert abs(dual.sum()) <= 1e-6 * np.abs(dual).sum()
    above, below = objectives(K, y, dual, model.intercept, C, weight, epsilon, power)
    assert (above - below) / above <= tol
    np.testing.assert_allclose(model.info.objective, above, rtol=tol)


def solve_dual(K, y, C, weight=1.0, epsilon=None, power=1, tol=1e-13):
    """β, b and the optimum by Clarabel, with K in float64. To classify, y is ±1."""
    import clarabel  # The device checks do without it.

    n, price = len(y), C * weight * np.ones(len(y))
    # β is the sum of non-negative parts, each with a sign.
    signed = np.diag(y) if epsilon is None else np.hstack([np.eye(n), -np.eye(n)])
    size, price = signed.shape[1], price @ np.abs(signed)
    P = signed.T @ K @ signed + np.diag((power == 2) / (2 * price))
    limits = np.eye(size)[np.isfinite(price) & (power == 1)]
    A = np.vstack([signed.sum(axis=0), -np.eye(size), limits])
    bound = np.concatenate([np.zeros(size + 1), limits @ np.nan_to_num(price)])
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tol
    cones = [clarabel.ZeroConeT(1), clarabel.NonnegativeConeT(bound.size - 1)]
    terms = sp.csc_matrix(np.triu(P)), (epsilon or 0) - y @ signed, sp.csc_matrix(A), bound
    found = clarabel.DefaultSolver(*terms, cones, settings).solve()
    assert "Solved" in str(found.status), found.status
    return signed @ found.x, found.z[0], -found.obj_val
