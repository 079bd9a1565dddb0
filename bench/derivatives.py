"""The cost of a fit's gradient, and tuning by gradient beside a grid."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxsvm
from bench import datasets
from bench.measure import TimeLimit, best_time, cold_time, in_child, timed
from bench.report import Row, Verdict, speed_verdict
from jaxsvm.kernels import RBF

SETS = ("magic", "higgs", "spambase", "credit_default")
ROWS, TEST_ROWS, NOISE_COLUMNS = 2000, 2000, 20
OVERHEAD, JAXOPT, TUNING = "value and gradient", "gradient, against JAXopt", "tune C and gamma"
# JAXopt's tolerances, of which it gets the loosest that puts its gradient within 2% of ours.
TOLERANCES = (1e-3, 1e-5)


def _split(name: str, folder: Path | None) -> list[np.ndarray]:
    X, y = datasets.load(name, folder)
    order = np.random.default_rng(0).permutation(len(y))
    return [v[rows] for rows in (order[:ROWS], order[ROWS : ROWS + TEST_ROWS]) for v in (X, y)]


def _loss(scores: Any, y: Any) -> Any:
    return jnp.logaddexp(0, -(2 * y - 1) * scores).mean()


def _our_loss(linear: bool, point: Any, X: Any, y: Any, test: Any, truth: Any) -> Any:
    """A held-out loss, by C and by gamma, which for a linear model scales X."""
    C, gamma = point
    if linear:
        return _loss(jaxsvm.fit(X * gamma, y, C).decision_function(test * gamma), truth)
    return _loss(jaxsvm.fit(X, y, C, kernel=RBF(gamma)).decision_function(test), truth)


def jaxopt_gradients(point: Any, data: Any, cap: float) -> Iterator[Any]:
    """The same RBF gradient through JAXopt's `BoxOSQP` on the dual, at each tolerance."""
    import jaxopt

    def loss(tol: float, point: Any, X: Any, y: Any, test: Any, truth: Any) -> Any:
        (C, gamma), sign = point, 2.0 * y - 1
        solver = jaxopt.BoxOSQP(matvec_A=lambda _, dual: (dual, dual.sum()), tol=tol)
        box = [(jnp.where(side * sign > 0, side * C, 0), 0.0) for side in (-1, 1)]
        found = solver.run(None, (RBF(gamma)(X, X), -sign), None, tuple(box)).params
        return _loss(RBF(gamma)(test, X) @ found.primal[0] + found.dual_eq[1], truth)

    for tol in TOLERANCES:
        program = jax.jit(jax.grad(partial(loss, tol))).lower(point, *data).compile()
        yield TimeLimit(cap)
        yield tol, *timed(lambda program=program: np.asarray(program(point, *data)))


def _against_jaxopt(row: Row, gradient: Any, point: Any, data: Any, cap: float) -> Row:
    row = row._replace(work=JAXOPT, peer="JAXopt", peer_seconds=cap, lower_bound=True)
    for message in in_child("bench.derivatives.jaxopt_gradients", point, data, cap):
        if isinstance(message, TimeLimit):
            continue
        tol, seconds, found = message
        error = float(np.linalg.norm((found - gradient) * point) / np.linalg.norm(gradient * point))
        note = f"tol {tol:g}: gradient off by {error:.1%}"
        if error <= 0.02:
            return row._replace(peer_seconds=seconds, lower_bound=False, note=note)
        # Where no tolerance is enough, its quickest time is the bound.
        row = row._replace(peer_seconds=min(seconds, row.peer_seconds), note=note)
    return row


def _finished(program: Any, *arguments: Any) -> Any:
    return jax.block_until_ready(program(*arguments))


def _gradients(name: str, data: list[np.ndarray], cap: float) -> Iterator[Row]:
    # As in five-fold cross-validation, a quarter as many rows are held out.
    data = [*data[:2], *(values[: ROWS // 4] for values in data[2:])]
    jax.clear_caches()
    for linear in (True, False):
        point = np.float32([1, 1 if linear else 1 / data[0].shape[1]])
        loss = partial(_our_loss, linear)
        seconds = []
        for program in (jax.jit(loss), jax.jit(jax.value_and_grad(loss))):
            call = partial(_finished, program, point, *data)
            cold, result = timed(call)
            seconds.append(best_time(call)[0])
        label = f"{name}, {'linear' if linear else 'RBF'}"
        row = Row(OVERHEAD, label, seconds[1], "the value alone", seconds[0], cold=cold)
        yield row
    yield _against_jaxopt(row, np.asarray(result[1]), point, data, cap)


def _tuning(name: str, X: np.ndarray, y: np.ndarray) -> tuple[Row, float]:
    kernel = RBF(np.logspace(-3, 1, 10) / X.shape[1])
    search = partial(jaxsvm.grid_search, X, y, metric="roc_auc")
    # A smaller grid compiles the same program.
    search(np.logspace(-2, 3, 10), kernel=RBF(kernel.gamma[:2]))
    grid_seconds, grid = timed(lambda: search(np.logspace(-2, 3, 10), kernel=kernel))
    jax.clear_caches()
    cold = cold_time(lambda: jaxsvm.tune(X, y, kernel="rbf"))[0]
    seconds, tuned = best_time(lambda: jaxsvm.tune(X, y, kernel="rbf"))
    note = f"AUC {tuned.best_score:.4f} against {grid.best_score:.4f}"
    row = Row(TUNING, name, seconds, "10 x 10 grid", grid_seconds, note=note, cold=cold)
    return row, float(grid.best_score - tuned.best_score)


def _noise_columns(name: str, data: list[np.ndarray]) -> Verdict:
    random, (X, y, test, truth) = np.random.default_rng(0), data
    X, test = (np.float32(np.c_[A, random.normal(size=(len(A), NOISE_COLUMNS))]) for A in (X, test))
    kernel = RBF(np.logspace(-2, 1, 7) / X.shape[1])
    single = jaxsvm.grid_search(X, y, np.logspace(-1, 2, 7), kernel=kernel, metric="roc_auc")
    each = jaxsvm.tune(X, y, kernel=RBF(per_feature=True))
    areas = [jaxsvm.metrics.roc_auc(truth, s.model.decision_function(test)) for s in (each, single)]
    measured = "test AUC {:.4f} against {:.4f}".format(*areas)
    work = f"a gamma for each feature, {name} with noise"
    return Verdict(work, "beats the best single gamma", measured, bool(areas[0] > areas[1]))


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Measure everything."""
    rows, verdicts, shortfalls = [], [], []
    for name in names or (SETS if folder else ["generated_50k"]):
        data = _split(name, folder)
        row, shortfall = _tuning(name, *data[:2])
        rows += [*_gradients(name, data, cap), row]
        shortfalls.append(shortfall)
        verdicts.append(_noise_columns(name, data))
    worst = max(shortfalls)
    return rows, [
        *speed_verdict(rows, OVERHEAD, least=0.5),
        *speed_verdict(rows, JAXOPT, least=10),
        *speed_verdict(rows, TUNING, least=3),
        Verdict(TUNING, "within 0.002 of the grid's AUC", f"{worst:.4f} below", worst <= 0.002),
        *verdicts,
    ]
