"""Random problems' gradients in float32, against central differences of exact solutions."""

import functools

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxsvm
from jaxsvm import kernels
from tests.kernel_reference import solve_dual, wavy
from tests.thorough import THOROUGH, thorough

ROWS, TEST_ROWS, FEATURES = 100, 6, 5
# Each of these compiles one program.
PROGRAMS = [
    ("rbf", "epsilon_insensitive"),
    ("linear", "epsilon_insensitive"),
    ("linear", "hinge"),
    ("rbf", "hinge"),
    ("poly", "hinge"),
    ("laplacian", "squared_hinge"),
    ("rbf", "squared_epsilon_insensitive"),
    ("linear", "squared_hinge"),
    ("custom", "epsilon_insensitive"),
][: None if THOROUGH else 2]
CASES = 40
# A row that is nearer than this to another state leaves no derivative that float32 could find.
CLEAR = 1e-4
STEP = 1e-5


def random_problem(seed, loss):
    random = np.random.default_rng(seed)
    X, target = wavy(ROWS + TEST_ROWS, FEATURES, seed, noise=random.choice([0.1, 0.5]))
    # Few features that vary make K nearly singular.
    X[:, random.integers(2, FEATURES + 1) :] *= 0.01
    target, weight = target[:ROWS] + random.normal() * X[:ROWS, 1], random.uniform(0.5, 2, ROWS)
    if seed % 3 == 1:
        weight[:2] *= 300
    if seed % 4 == 2 and loss == "epsilon_insensitive":
        target[-3:] = 1e4, -3e3, 50
    values = {
        "C": [1e-3, 1e3, 1e-3, 1e3, 10 ** random.uniform(-2, 2)][seed % 5],
        "gamma": 10 ** random.uniform(-1.5, 0),
        "epsilon": random.uniform(0.05, 0.3),
        "weight": weight,
        "X": X[:ROWS],
        "target": target,
        "test": X[ROWS:],
    }
    return {name: np.asarray(value, np.float32) for name, value in values.items()}


@functools.cache
def jacobian_of(kernel, loss):
    def scores(p):
        known = {"rbf": kernels.RBF, "laplacian": kernels.Laplacian}
        known |= {"poly": lambda gamma: kernels.Polynomial(gamma, 1.0), "linear": lambda _: kernel}
        known["custom"] = lambda gamma: lambda x, z: jax.numpy.exp(-gamma * ((x - z) ** 2).sum())
        options = {"epsilon": p["epsilon"]} if "epsilon" in loss else {}
        y = p["target"] if options else p["target"] > 0
        options |= {"kernel": known[kernel](p["gamma"]), "sample_weight": p["weight"]}
        return jaxsvm.fit(p["X"], y, p["C"], loss=loss, **options).decision_function(p["test"])

    return jax.jit(jax.jacrev(scores))


def matrix(A, p, kernel):
    if kernel in ("rbf", "laplacian", "custom"):
        distance = "cityblock" if kernel == "laplacian" else "sqeuclidean"
        return np.exp(-p["gamma"] * cdist(A, p["X"], distance))
    return A @ p["X"].T if kernel == "linear" else (p["gamma"] * A @ p["X"].T + 1) ** 3


def terms_of(p, loss):
    """y, the tube, and each row's bound and ridge."""
    y, tube = (p["target"], p["epsilon"]) if "epsilon" in loss else (np.sign(p["target"]), 0)
    price, squared = p["C"] * p["weight"], "squared" in loss
    return y, tube, price + (np.inf if squared else 0), squared * 0.5 / price


def solve_in_states(p, kernel, loss, side, free, bound):
    """β and b that put the `free` rows on the margin."""
    K, (y, tube, limit, ridge) = matrix(p["X"], p, kernel), terms_of(p, loss)
    dual, ones = side * np.where(bound, limit, 0), np.ones((free.sum(), 1))
    system = np.block([[(K + np.diag(ridge))[free][:, free], ones], [ones.T, 0]])
    found = np.linalg.solve(system, np.append((y - side * tube - K @ dual)[free], -dual.sum()))
    dual[free] = found[:-1]
    return dual, found[-1]


def optimal_states(p, kernel, loss):
    """Each row's side and state, from Clarabel and then checked, or None if any is in doubt."""
    K, (y, tube, limit, _) = matrix(p["X"], p, kernel), terms_of(p, loss)
    epsilon = tube if "epsilon" in loss else None
    try:
        dual, b, _ = solve_dual(K, y, p["C"], p["weight"], epsilon, 1 + ("squared" in loss))
    except AssertionError:
        return None
    side = y if epsilon is None else np.sign(y - K @ dual - b + dual / np.abs(dual).max())

    def slack_and_room(dual, b):
        room = np.minimum(side * dual, limit - side * dual) / np.percentile(np.abs(dual), 95)
        return side * (y - K @ dual - b) - tube, room

    slack, room = slack_and_room(dual, b)
    free = slack > 0 if "squared" in loss else room > np.abs(slack)
    states = side, free, ~free & (slack > 0)
    if (
        not 0
        < free.sum()
        <= (FEATURES + 1 if kernel == "linear" and "squared" not in loss else ROWS)
    ):
        return None
    slack, room = slack_and_room(*solve_in_states(p, kernel, loss, *states))
    clearance = np.where(free, room, np.where(states[2], slack, -slack) / min(1, 30 * p["C"]))
    return states if clearance.min() > CLEAR else None


def exact_slopes(seed, kernel, loss):
    """For each input: its name, a random change of it, and the slope of the scores along that."""
    p = {name: np.float64(value) for name, value in random_problem(seed, loss).items()}
    random, states = np.random.default_rng(seed), optimal_states(p, kernel, loss)

    def scores(p):
        dual, b = solve_in_states(p, kernel, loss, *states)
        return matrix(p["test"], p, kernel) @ dual + b

    for name in p if states else ():
        change = p[name] * random.normal(size=p[name].shape)
        # A longer step can cross one of the Laplacian kernel's corners.
        step = 1e-8 if kernel == "laplacian" else STEP
        up, down = (scores(p | {name: p[name] + way * step * change}) for way in (1, -1))
        yield name, change, (up - down) / (2 * step)


@thorough
@pytest.mark.parametrize(("kernel", "loss"), PROGRAMS)
def test_gradients_are_within_two_percent(kernel, loss):
    checked = 0
    for seed in range(CASES):
        slopes, p = list(exact_slopes(seed, kernel, loss)), random_problem(seed, loss)
        jacobian, checked = jacobian_of(kernel, loss)(p), checked + bool(slopes)
        for name, change, expected in slopes:
            found = np.tensordot(np.float64(jacobian[name]), change, np.ndim(change))
            # Some slopes are zero, such as that of a linear model in C.
            allowed = 0.02 * np.abs(expected).max() + 2e-3 * min(0.1 * p["C"], 1)
            np.testing.assert_allclose(found, expected, 0, allowed, err_msg=f"{name}, seed {seed}")
    assert checked > CASES / 2
