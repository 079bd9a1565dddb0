"""Awkward random problems for the L1 penalty and for Crammer and Singer's loss."""

import numpy as np
import pytest
import scipy.sparse as sp

import jaxsvm
from jaxsvm._problem.losses import LOSSES
from tests.primal_reference import joint_objective, l1_objective, solve_joint, solve_l1
from tests.thorough import thorough

CASES = 300
KINDS = ("plain", "raw", "correlated", "binary", "repeated", "small")


def random_case(seed, joint):
    """X, y, C, the weights, and the other keywords."""
    random = np.random.default_rng([seed, joint])
    n, d = (
        random.choice([20, 60, 200]),
        random.choice([1, 3, 10, 30, 80][: 5 - (joint and seed % 3 > 0)]),
    )
    classes, kind = random.choice([3, 4, 7]) if joint else 2, KINDS[seed % len(KINDS)]
    X = random.normal(size=(n, d))
    if kind == "correlated":
        X = 0.1 * X + random.normal(size=(n, 1))
    if kind == "binary":
        X = 1.0 * (random.uniform(0, 1.5, d) < X)
    if kind == "repeated":
        X = X[random.integers(n // 2, size=n)][:, random.integers(d, size=d)]
    truth = random.normal(size=(d, classes)) * (random.random((d, 1)) < 0.2 + 3 / d)
    scores = X @ truth + random.choice([0.01, 0.5, 3]) * random.normal(size=(n, classes))
    y = scores.argmax(axis=1)
    y[:classes] = np.arange(classes)
    if kind == "raw":
        X = (X + random.normal(size=d)) * 10 ** random.uniform(-2, 3, d)
    X = np.float32(X * (0.02 if kind == "small" else 1))
    weight = np.ones(n) if random.random() < 0.6 else random.choice([0, 0.2, 1, 5], n)
    weight[:classes] = 1
    options = {"fit_intercept": bool(random.random() < 0.7)}
    if not joint:
        options["loss"] = str(random.choice([*LOSSES]))
        y = scores[:, 0] * 10 ** random.uniform(-1, 2) if "epsilon" in options["loss"] else y
    X = sp.csr_array(X) if random.random() < (0.7 if kind == "binary" else 0.1) else X
    return X, y, 10 ** random.uniform(-3, 3), weight, options


def error_and_proof(seed, joint):
    """How far a fit's objective is above the optimum, as a share of itself, and its `info`."""
    X, y, C, weight, options = random_case(seed, joint)
    form = {"multiclass": "crammer_singer"} if joint else {"penalty": "l1"}
    model = jaxsvm.fit(X, y, C, sample_weight=weight, warn=False, **form, **options)
    intercept, coef = options.pop("fit_intercept"), np.asarray(model.coef, float)
    dual = np.asarray(model.dual_coef, float)
    assert not intercept or abs(dual.sum(axis=-1)).max() <= 1e-6 * abs(dual).sum(), seed
    assert not joint or abs(dual.sum(axis=0)).max() <= 2e-6 * abs(dual).max(), seed
    exact = (solve_joint if joint else solve_l1)(X, y, C, weight, intercept=intercept, **options)
    bias = np.asarray(model.bias, float) - coef @ np.asarray(model.origin, float).sum(axis=0)
    found = (joint_objective if joint else l1_objective)(X, y, coef, bias, C, weight, **options)
    return (found - exact.objective) / max(found, 1e-30), model.info


@thorough
@pytest.mark.parametrize("joint", [False, True], ids=["l1", "crammer_singer"])
def test_every_gap_is_true_and_nearly_all_reach_tol(joint):
    errors, proofs = zip(*(error_and_proof(seed, joint) for seed in range(CASES)), strict=True)
    assert not [seed for seed in range(CASES) if errors[seed] > proofs[seed].gap + 2e-5]
    assert np.mean([info.converged for info in proofs]) >= 0.98
