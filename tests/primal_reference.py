"""The primals of the L1 and Crammer-Singer models, solved by Clarabel in float64."""

import numpy as np
import scipy.sparse as sp

from tests.reference import Exact, signs


def _minimise(curvature, linear, A, bound):
    """½ Σ curvature·x² + linear·x, over Ax ≤ bound."""
    import clarabel  # The device checks do without it.

    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
    terms = sp.diags(curvature, format="csc"), linear, sp.csc_matrix(A), bound
    found = clarabel.DefaultSolver(
        *terms, [clarabel.NonnegativeConeT(bound.size)], settings
    ).solve()
    return np.array(found.x)


def _conditioned(X, intercept):
    """[X, 1] near unit size, with the shift and the unit that made it so."""
    X = np.asarray(X.toarray() if sp.issparse(X) else X, float)
    mean = X.mean(axis=0) * intercept
    unit = np.maximum(np.sqrt(((X - mean) ** 2).mean(axis=0)), 1)
    return np.column_stack([(X - mean) / unit, np.full(len(X), float(intercept))]), mean, unit


def l1_objective(X, y, w, b, C, weight=1.0, loss="hinge", epsilon=0.1):
    scores = X.astype(float) @ np.asarray(w, float) + float(b)
    shortfall = abs(y - scores) - epsilon if "epsilon" in loss else 1 - signs(y) * scores
    cost = np.maximum(shortfall, 0) ** (1 + ("squared" in loss))
    return abs(np.asarray(w, float)).sum() + C * (weight * cost).sum()


def solve_l1(X, y, C, weight=1.0, loss="hinge", epsilon=0.1, intercept=True):
    """Over (w, b), the bounds on |w|, and the slacks."""
    rows, mean, unit = _conditioned(X, intercept)
    n, d = X.shape
    sides, targets = [signs(y)], [np.ones(n)]
    if "epsilon" in loss:
        sides, targets = [np.ones(n), -np.ones(n)], [y - epsilon, -y - epsilon]
    blocks = [[-side[:, None] * rows, None, -sp.eye(n)] for side in sides]
    blocks += [[side * sp.eye(d, d + 1), -sp.eye(d), None] for side in (1, -1)]
    A = sp.bmat([*blocks, [None, None, -sp.eye(n)]])
    bound = -np.concatenate([*targets, np.zeros(2 * d + n)])
    price, squared = C * weight * np.ones(n), "squared" in loss
    curvature = np.concatenate([np.zeros(2 * d + 1), 2 * price * squared])
    x = _minimise(curvature, np.r_[np.zeros(d + 1), 1 / unit, price * (not squared)], A, bound)
    w = x[:d] / unit
    b = x[d] * intercept - w @ mean
    return Exact(w, b, l1_objective(X, y, w, b, C, weight, loss, epsilon))


def joint_objective(X, y, w, b, C, weight=1.0):
    """y holds each row's class as an index."""
    w = np.asarray(w, float)
    scores, own = X.astype(float) @ w.T + np.asarray(b, float), y[:, None] == np.arange(len(w))
    slack = (scores + ~own).max(axis=1) - scores[own]
    return (w**2).sum() / 2 + C * (weight * slack).sum()


def solve_joint(X, y, C, weight=1.0, intercept=True):
    """Over each class's (w, b), and the slacks."""
    rows, mean, unit = _conditioned(X, intercept)
    (n, side), classes = rows.shape, y.max() + 1
    own = y[:, None] == np.arange(classes)
    own_score = sp.hstack([sp.csr_matrix(rows * member[:, None]) for member in own.T])
    lead = sp.block_diag([sp.coo_array(rows)] * classes) - sp.vstack([own_score] * classes)
    A = sp.hstack([lead, -sp.vstack([sp.eye(n)] * classes)])
    curvature = np.append(np.tile(np.append(unit**-2.0, 0), classes), np.zeros(n))
    linear = np.append(np.zeros(classes * side), C * weight * np.ones(n))
    x = _minimise(curvature, linear, A, own.T.ravel() - 1.0)[:-n].reshape(classes, side)
    w = x[:, :-1] / unit
    b = (x[:, -1] - x[:, -1].mean()) * intercept - w @ mean
    return Exact(w, b, joint_objective(X, y, w, b, C, weight))
