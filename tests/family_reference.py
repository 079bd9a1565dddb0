"""The duals of the SVMs with no intercept or with a ν, solved by Clarabel in float64."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp


class Exact(NamedTuple):
    """In LIBSVM's conventions. `margin` is ρ before a classifier is divided by it."""

    dual: np.ndarray
    scores: np.ndarray
    value: float
    margin: float = 1.0
    epsilon: float = 0.0


def _minimise(P, linear, limit, equalities, totals, loose=0):
    """Over 0 ≤ α ≤ limit. Returns α, the minimum, and the equalities' multipliers.

    The last `loose` of those are only upper bounds.
    """
    import clarabel  # The device checks do without it.

    size, bounded = len(linear), np.isfinite(limit)
    A = np.vstack([np.reshape(equalities, (-1, size)), -np.eye(size), np.eye(size)[bounded]])
    bound = np.concatenate([totals, np.zeros(size), limit[bounded]])
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-10
    settings.max_step_fraction = 0.9
    tight = len(totals) - loose
    cones = [clarabel.ZeroConeT(tight), clarabel.NonnegativeConeT(bound.size - tight)]
    terms = sp.csc_matrix(np.triu(P)), linear, sp.csc_matrix(A), bound
    found = clarabel.DefaultSolver(*terms, cones, settings).solve()
    assert "Solved" in str(found.status), found.status
    return np.array(found.x), found.obj_val, found.z[: len(totals)]


def _signed(y, regresses):
    """β is this matrix times the non-negative α."""
    return np.hstack([np.eye(len(y)), -np.eye(len(y))]) if regresses else np.diag(y)


def without_intercept(K, y, C, weight=1.0, epsilon=None, power=1):
    """To classify, y is ±1."""
    signed = _signed(y, epsilon is not None)
    price = C * (weight * np.ones(len(y))) @ np.abs(signed)
    P = signed.T @ K @ signed + np.diag((power == 2) / (2 * price))
    limit = price if power == 1 else price * np.inf
    alpha, value, _ = _minimise(P, (epsilon or 0) - y @ signed, limit, [], [])
    return Exact(signed @ alpha, K @ signed @ alpha, -value)


def one_class(K, nu, weight=1.0):
    limit = weight * np.ones(len(K))
    dual, value, (b,) = _minimise(K, 0 * limit, limit, np.ones(len(K)), [nu * limit.sum()])
    return Exact(dual, K @ dual + b, -value, -b)


def nu_classifier(K, y, nu, weight=1.0):
    """y is ±1."""
    limit = weight * np.ones(len(K))
    totals = [0, nu * limit.sum()]
    alpha, value, (b, tube) = _minimise(y * K * y[:, None], 0 * limit, limit, [y, y * y], totals)
    return Exact(y * alpha / -tube, (K @ (y * alpha) + b) / -tube, -value, -tube)


def nu_regressor(K, y, nu, C, weight=1.0):
    signed, price = _signed(y, True), C * weight * np.ones(len(y))
    equalities, totals = [signed.sum(axis=0), np.ones(2 * len(y))], [0, nu * price.sum()]
    terms = signed.T @ K @ signed, -y @ signed, np.tile(price, 2)
    alpha, value, (b, epsilon) = _minimise(*terms, equalities, totals, loose=1)
    return Exact(signed @ alpha, K @ signed @ alpha + b, -value, epsilon=epsilon)
