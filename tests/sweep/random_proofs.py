"""Judge a fit from its public results alone, with NumPy in float64.

A feasible β's dual objective is at most the optimum, so a model within `tol` of it is right.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist

from tests.sweep.random_problems import scaled_features


class Proof(NamedTuple):
    """One machine's figures, each as a share of what it is compared with.

    Attributes:
        gap: (primal - dual) / primal.
        infeasibility: How far β is outside its box, or from meeting its equalities.
        objective_error: How far the reported objective is from the primal one.
        score_error: How far `machine_scores` is from f, beside the size of its terms.
    """

    gap: float
    infeasibility: float
    objective_error: float
    score_error: float


def kernel_matrix(name, X, gamma=None, coef0=None, degree=None):
    formulas = {
        "rbf": lambda: np.exp(-gamma * cdist(X, X, "sqeuclidean")),
        "laplacian": lambda: np.exp(-gamma * cdist(X, X, "cityblock")),
        "custom": lambda: 1 / (1 + gamma * cdist(X, X, "sqeuclidean")),
        "poly": lambda: (gamma * X @ X.T + coef0) ** degree,
        "precomputed": lambda: X,
    }
    return formulas[name]()


def _machines(combination, y, weight, dual):
    """Each machine's targets, weights and β, on all the rows."""
    if combination.regresses:
        return [(y, weight, dual)]
    if combination.form == "one_class":
        return [(np.ones_like(y), weight, dual)]
    y = y.astype(int)
    if combination.class_weight == "balanced":
        weight = weight * weight.sum() / combination.classes / np.bincount(y, weight)[y]
    if combination.classes == 2:
        return [(2.0 * y - 1, weight, dual)]
    if combination.multiclass == "one_vs_rest":
        return [(2.0 * (y == k) - 1, weight, own) for k, own in enumerate(dual)]
    return [
        (
            2.0 * (y == high) - 1,
            weight * np.isin(y, (low, high)),
            dual[high - 1] * (y == low) + dual[low] * (y == high),
        )
        for low, high in combinations(range(combination.classes), 2)
    ]


def _share(part, whole):
    return part / whole if whole else np.inf if part else 0.0


def prove(combination, problem, given, model, scores):
    """The proof of each machine of the `model` for one C or ν, whose `scores` are those of X."""
    X, y, weight = (np.asarray(values, float) for values in (problem.X, problem.y, problem.weight))
    kept, epsilon = weight > 0, float(problem.epsilon or 0)
    one_class, finds_tube = (
        combination.form == "one_class",
        combination.regresses and combination.form == "nu",
    )
    nu, epsilon = (epsilon, float(model.epsilon)) if finds_tube else (given, epsilon)
    squared, spacing = "squared" in combination.loss, np.finfo(model.bias.dtype).eps
    Z, spread = scaled_features(X, weight, combination.scale)
    machines = _machines(combination, y, weight, np.asarray(model.dual_coef, float))

    def prove_machine(index):
        y, weight, dual = machines[index]
        b, own = float(np.ravel(model.bias)[index]), weight > 0
        C, mass = given, np.abs(dual).sum()
        if combination.finds_margin:
            # A classifier is divided by its margin, which leaves a plain one with this C.
            C = 1 if one_class or not mass else mass / (nu * weight.sum())
        wanted = nu * C * weight.sum() if combination.finds_margin or finds_tube else mass
        rent = wanted * epsilon * finds_tube
        if combination.kernel == "linear":
            head, tail = np.asarray(model.origin, float)
            w = np.asarray(model.coef, float).reshape(len(machines), -1)[index]
            terms, norm = (X - head - tail) * w, ((w * spread) ** 2).sum()
            # Any centre gives the same Xᵀβ where Σβ = 0, and a near one forgives its rounding.
            dual_norm = (
                (dual @ (Z - np.median(Z[own], axis=0) * combination.has_intercept)) ** 2
            ).sum()
            level = np.median(terms[own], axis=0).sum() * combination.has_intercept + b
            size = np.abs(terms[kept]).sum(axis=1).max()
        else:
            parameters = {key: float(value) for key, value in problem.parameters.items()}
            K = kernel_matrix(combination.kernel, Z, **parameters)
            terms, level = K * dual, b
            norm = dual_norm = dual @ K @ dual
            size = np.abs(K[kept][:, kept]).max() * np.abs(dual).sum()
        f = terms.sum(axis=1) + b

        def primal(shift):
            residual = y * (not one_class) - f - shift
            slack = np.abs(residual) - epsilon if combination.regresses else y * residual
            return norm / 2 + C * weight @ np.maximum(slack, 0) ** (1 + squared) + rent

        above = primal(0)
        if combination.regresses and combination.has_intercept:
            # The proof is for centred targets, and b is rounded once more as their centre is added.
            search = {"bounds": (-0.5, 0.5), "options": {"xatol": 1e-9}}
            nearest = minimize_scalar(lambda share: primal(share * spacing * b), **search)
            above = min(above, nearest.fun)
        ridge = squared * (dual[own] ** 2 / weight[own]).sum() / (4 * C)
        # What rounding leaves of Σβ is priced at its multiplier, the intercept.
        below = dual @ (y * (not one_class) - level) - dual_norm / 2 - ridge
        below -= 0 if finds_tube else epsilon * mass

        limit = np.where(own & squared, np.inf, C * weight)
        wrong_side = 0 if combination.regresses else np.maximum(-y * dual, 0).sum()
        outside = np.maximum(np.abs(dual) - limit, 0).sum() + wrong_side
        outside += abs(dual.sum()) * combination.has_intercept
        outside += max(mass - wanted, 0) if finds_tube else abs(mass - wanted)
        reported = float(np.ravel(model.machine_info.objective)[index])
        found = np.asarray(scores, float).reshape(len(y), -1)[:, index]
        size += abs(b) + np.abs(y[kept]).max()
        return Proof(
            _share(above - below, above),
            _share(outside, mass),
            _share(abs(reported - above), max(reported, above)),
            _share(np.abs(found - f)[kept].max(), size),
        )

    return [prove_machine(index) for index in range(len(machines))]
