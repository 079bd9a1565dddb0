"""Random awkward problems through a covering set of options. None may be wrong yet converged.

A slice runs by default. The whole, with its counts:

    JAXSVM_THOROUGH=all python -m pytest -s tests/sweep
"""

from functools import cache, partial
from itertools import cycle
from typing import NamedTuple

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO

import jaxsvm
from jaxsvm import kernels
from tests.sweep.random_problems import Combination, draw, sparse_pattern
from tests.sweep.random_proofs import Proof, prove
from tests.thorough import EVERYTHING, THOROUGH, thorough

pytestmark = pytest.mark.filterwarnings("ignore::jaxsvm.ConvergenceWarning")

SEEDS, FAMILY_SEEDS = range(100), range(20)
BATCH = 4
# The default `tol`, and a hundredth more for the rounding of the fit's own sums. The reported
# objective is no part of the proof: it also carries the rounding of βᵀKβ, which the gap does not.
LIMITS = Proof(gap=1.01e-3, infeasibility=1e-5, objective_error=2e-3, score_error=1e-5)

HINGE, SQUARED = "hinge", "squared_hinge"
TUBE, SQUARED_TUBE = "epsilon_insensitive", "squared_epsilon_insensitive"
TALL, WIDE, SPARSE = (256, 12), (32, 80), (64, 600)
BALANCED, REST = {"class_weight": "balanced"}, {"multiclass": "one_vs_rest"}
JIT, VMAP = {"transformation": "jit"}, {"transformation": "vmap"}
linear = partial(Combination, "linear")
sparse = partial(linear, storage="sparse", shape=SPARSE)

QUICK = [
    linear(HINGE, path=3),
    linear(TUBE, "dual", "standard"),
    Combination("rbf", TUBE, path=3),
    Combination("poly", SQUARED, scale="minmax", classes=3, **BALANCED),
]
OTHERS = [
    linear(HINGE, shape=TALL),
    linear(HINGE, scale="standard", classes=4, dtype="narrowed", **BALANCED),
    linear(HINGE, shape=(32, 1), **VMAP),
    linear(HINGE, shape=WIDE, path=3),
    linear(SQUARED, scale="minmax", classes=3, shape=TALL, **REST, **JIT),
    linear(SQUARED, dtype="float64", path=3, **BALANCED),
    linear(TUBE, shape=TALL, path=3),
    linear(TUBE, scale="standard", shape=WIDE, dtype="narrowed"),
    linear(SQUARED_TUBE, path=3, **VMAP),
    linear(HINGE, "primal", shape=TALL, path=3, **BALANCED),
    linear(SQUARED, "primal", "standard", classes=3, **VMAP),
    linear(TUBE, "primal"),
    linear(SQUARED_TUBE, "primal", "minmax", dtype="float64", shape=WIDE, **JIT),
    linear(HINGE, "dual", path=3),
    linear(HINGE, "dual", "minmax", classes=3, dtype="float64", shape=TALL, **REST),
    linear(SQUARED, "dual", shape=WIDE, **BALANCED, **VMAP),
    linear(SQUARED_TUBE, "dual", shape=TALL, dtype="narrowed"),
    Combination("rbf", HINGE, shape=TALL, path=3),
    Combination("rbf", HINGE, scale="standard", classes=3, **BALANCED, **VMAP),
    Combination("rbf", SQUARED, classes=3, shape=WIDE, dtype="narrowed", **REST),
    Combination("rbf", TUBE, scale="minmax", shape=TALL, **JIT),
    Combination("rbf", SQUARED_TUBE, shape=(32, 1), dtype="float64", path=3),
    Combination("laplacian", HINGE, classes=4, dtype="float64", **JIT),
    Combination("laplacian", TUBE, scale="standard", dtype="narrowed"),
    Combination("poly", HINGE, shape=TALL, path=3, **JIT),
    Combination("poly", SQUARED_TUBE, scale="standard", **VMAP),
    Combination("precomputed", HINGE, classes=3, **REST, **BALANCED),
    Combination("custom", SQUARED_TUBE, shape=TALL),
    sparse(HINGE, path=3),
    sparse(SQUARED, scale="standard", classes=3, **REST, **BALANCED),
    sparse(TUBE, scale="minmax", dtype="float64"),
    sparse(SQUARED_TUBE, **JIT),
    sparse(HINGE, "newton", classes=3),
    Combination("rbf", HINGE, storage="sparse", shape=SPARSE),
]


NU, ONE_CLASS, NO_INTERCEPT = ({"form": form} for form in ("nu", "one_class", "no_intercept"))
# These run on NumPy alone, but for the first three.
FAMILY = [
    linear(TUBE, path=3, **NU),
    Combination("rbf", HINGE, path=3, **NU),
    linear(HINGE, path=3, **ONE_CLASS),
    linear(HINGE, path=3, **NU),
    linear(HINGE, scale="standard", classes=3, shape=TALL, **NU, **BALANCED),
    linear(HINGE, shape=WIDE, dtype="float64", **NU),
    sparse(HINGE, **NU),
    sparse(TUBE, **NU),
    sparse(HINGE, **ONE_CLASS),
    Combination("laplacian", HINGE, scale="minmax", classes=3, shape=TALL, **NU),
    Combination("rbf", TUBE, shape=TALL, **NU),
    Combination("poly", TUBE, dtype="float64", path=3, **NU),
    Combination("rbf", HINGE, shape=TALL, path=3, **ONE_CLASS),
    linear(HINGE, path=3, **NO_INTERCEPT),
    sparse(SQUARED, **NO_INTERCEPT),
    Combination("rbf", TUBE, path=3, **NO_INTERCEPT),
]


def runs_on_numpy(combination):
    plain = combination.transformation == "plain"
    return plain and combination.solver != "primal" and combination.kernel != "custom"


# Every combination that can runs on NumPy. Each is compiled too, for a CPU and an accelerator in
# turn, and the quick ones for both. CI has time to compile a fifth of the others.
CASES = [(one, "numpy") for one in QUICK + (OTHERS + FAMILY) * THOROUGH if runs_on_numpy(one)]
CASES += [(one, backend) for one in QUICK * THOROUGH for backend in ("cpu", "accelerator")]
COMPILED = list(zip(OTHERS + FAMILY[:3], cycle(["cpu", "accelerator"]), strict=False))
CASES += COMPILED[:: 1 if EVERYTHING else 5] * THOROUGH


def cauchy(x, z, gamma):
    return 1 / (1 + gamma * ((x - z) ** 2).sum())


KERNELS = {
    "linear": lambda: "linear",
    "precomputed": lambda: "precomputed",
    "rbf": kernels.RBF,
    "laplacian": kernels.Laplacian,
    "poly": kernels.Polynomial,
    "custom": lambda **parameters: kernels.Custom(cauchy, parameters),
}


def fit_and_score(combination, problem):
    names = "loss", "solver", "scale", "class_weight", "multiclass"
    options = {name: getattr(combination, name) for name in names}
    kernel = KERNELS[combination.kernel](**problem.parameters)
    shared = {"kernel": kernel, "sample_weight": problem.weight}
    if combination.form == "one_class":
        model = jaxsvm.fit_one_class(problem.X, nu=problem.C, **shared)
        return model, model.machine_scores(problem.X)
    options["nu" if combination.finds_margin else "C"] = problem.C
    if combination.regresses:
        options["nu" if combination.form == "nu" else "epsilon"] = problem.epsilon
    else:
        options["classes"] = combination.classes
    model = jaxsvm.fit(
        problem.X, problem.y, fit_intercept=combination.has_intercept, **shared, **options
    )
    return model, model.machine_scores(problem.X)


def as_stored(combination, problem):
    if combination.storage == "dense":
        return problem
    places = np.nonzero(sparse_pattern(combination.shape))
    X = sp.csr_array((problem.X[places], places), problem.X.shape)
    return problem._replace(
        X=X if combination.transformation == "plain" else BCOO.from_scipy_sparse(X)
    )


def solve_all(combination, problems):
    """Each problem's models and scores, on the host."""
    solve, stored = (
        partial(fit_and_score, combination),
        [as_stored(combination, p) for p in problems],
    )
    if combination.transformation != "vmap":
        solve = jax.jit(solve) if combination.transformation == "jit" else solve
        yield from (jax.device_get(solve(problem)) for problem in stored)
        return
    solve = jax.jit(jax.vmap(solve))
    for start in range(0, len(stored), BATCH):
        batch = jax.tree.map(lambda *leaves: np.stack(leaves), *stored[start : start + BATCH])
        yield from zip(*jax.device_get(solve(batch)), strict=True)


class Outcome(NamedTuple):
    seed: int
    C: float
    converged: bool
    proof: Proof
    has_margin: bool = True

    @property
    def is_wrong(self):
        return self.converged and not (np.abs(self.proof) <= LIMITS).all()


@cache
def sweep(combination, backend):
    """The outcome of each fit, with the worst figures of its machines."""
    seeds = SEEDS if combination.form == "plain" else FAMILY_SEEDS
    problems, outcomes = [draw(combination, seed) for seed in seeds], []
    with jax.enable_x64(combination.dtype == "float64"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXSVM_BACKEND", backend)
        for seed, problem, solved in zip(
            seeds, problems, solve_all(combination, problems), strict=True
        ):
            for C, model, scores in zip(problem.C.tolist(), *solved, strict=True):
                with np.errstate(invalid="ignore"):
                    worst = np.abs(prove(combination, problem, C, model, scores)).max(axis=0)
                has_margin = np.all(model.machine_info.status != jaxsvm.Status.NOT_SEPARABLE)
                converged = bool(np.all(model.machine_info.converged))
                outcomes.append(Outcome(seed, C, converged, Proof(*worst.tolist()), has_margin))
    jax.clear_caches()  # A process may map only so many programs.
    return outcomes


def count(name, outcomes):
    """Print the counts, and return the share that converged."""
    converged, wrong = np.sum([(one.converged, one.is_wrong) for one in outcomes], axis=0)
    print(f"\n{len(outcomes):6} fits {converged:6} converged {wrong:3} wrong  {name}", end=" ")
    return converged / len(outcomes)


@pytest.mark.parametrize(
    ("combination", "name"),
    [
        pytest.param(one, name, id=f"{one.name}-{name}", marks=[thorough] * THOROUGH)
        for one, name in CASES
    ],
)
def test_no_converged_fit_is_wrong(combination, name):
    outcomes = sweep(combination, name)
    if combination.finds_margin:
        outcomes = [outcome for outcome in outcomes if outcome.has_margin]
    share = count(f"{combination.name} on {name}", outcomes)
    assert not [outcome for outcome in outcomes if outcome.is_wrong]
    # With a tube of no width, every free row pays C times the rounding of its score.
    # A polynomial's values magnify rounding, most of all beside heavy weights at a large C.
    usual = 0.95 if combination.kernel == "poly" else 0.97
    least = 0.9 if combination.loss == TUBE else usual
    # Many values of ν leave a margin as narrow as rounding, or close the tube.
    assert share >= (0.7 if combination.form in ("nu", "one_class") else least)


@thorough
def test_at_least_98_in_100_fits_converge():
    # Another worker may have swept these, and the compiled ones take too long to do twice.
    cases = [(one, name) for one, name in CASES if name == "numpy" and one.form == "plain"]
    assert count("in all", [outcome for case in cases for outcome in sweep(*case)]) >= 0.98
