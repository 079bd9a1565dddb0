"""Independent answers in float64, and data to ask about."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

POWERS = {"hinge": 1, "squared_hinge": 2}


class Exact(NamedTuple):
    w: np.ndarray
    b: float
    objective: float


def signs(y):
    return np.where(np.asarray(y) == np.unique(y)[-1], 1.0, -1.0)


def objective(X, y, w, b, C, weight=1.0, loss="hinge"):
    X, w = np.asarray(X, float), np.asarray(w, float)
    slack = np.maximum(1 - signs(y) * (X @ w + float(b)), 0)
    return w @ w / 2 + (0 if np.isinf(C) else C * (weight * slack ** POWERS[loss]).sum())


def solve_qp(X, y, C, weight=1.0, loss="hinge"):
    """The primal by Clarabel's interior point method, over (w, b, slack)."""
    import clarabel  # The device checks do without it.

    X = np.asarray(X, float)
    (n, d), sign = X.shape, signs(y)
    mean, unit = X.mean(axis=0), np.maximum(X.std(axis=0), 1)
    margins = sign[:, None] * np.column_stack([(X - mean) / unit, np.ones(n)])
    curvature, linear = np.append(unit**-2.0, 0), np.zeros(d + 1)
    if np.isinf(C):
        A, bound = -sp.csc_matrix(margins), -np.ones(n)
    else:
        price = C * weight * np.ones(n)
        curvature = np.append(curvature, 2 * price * (loss != "hinge"))
        linear = np.append(linear, price * (loss == "hinge"))
        A = -sp.bmat([[margins, sp.eye(n)], [None, sp.eye(n)]], format="csc")
        bound = np.append(-np.ones(n), np.zeros(n))
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
    cones = [clarabel.NonnegativeConeT(bound.size)]
    P = sp.diags(curvature, format="csc")
    found = clarabel.DefaultSolver(P, linear, A, bound, cones, settings).solve()
    assert "Solved" in str(found.status), found.status
    w = np.array(found.x[:d]) / unit
    b = found.x[d] - w @ mean
    return Exact(w, b, objective(X, y, w, b, C, weight, loss))


def assert_certified(model, X, y, C, weight=1.0, loss="hinge", tol=1e-3):
    """Recompute the proof in float64 from the public results alone."""
    X, sign = np.asarray(X, float), signs(y)
    dual, w = np.asarray(model.dual_coef, float), np.asarray(model.coef, float)
    alpha, weight = dual * sign, weight * np.ones(len(y))
    assert model.info.converged
    assert model.info.gap <= tol
    assert (alpha >= 0).all()
    assert (alpha[weight == 0] == 0).all()
    if loss == "hinge" and np.isfinite(C):
        assert (alpha <= C * weight * (1 + 1e-6)).all()
    assert abs(dual.sum()) <= 1e-6 * alpha.sum()

    origin = np.asarray(model.origin, float).sum(axis=0)
    pull = dual @ (X - origin)
    ridge = 0 if loss == "hinge" else (alpha**2 / np.maximum(weight, 1e-300)).sum() / (4 * C)
    below = alpha.sum() - pull @ pull / 2 - ridge
    above = objective(X - origin, y, w, model.bias, C, weight, loss)
    assert (above - below) / above <= tol * 1.01
    np.testing.assert_allclose(model.info.objective, above, rtol=tol / 2)
    np.testing.assert_allclose(model.info.gap, (above - below) / above, atol=tol / 2)


def noisy(rows=200, features=6, seed=0, noise=1.0):
    """Gaussian rows labelled by a plane, through noise."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features)).astype(np.float32)
    return X, (X @ random.normal(size=features) + noise * random.normal(size=rows) > 0.3).astype(
        int
    )
