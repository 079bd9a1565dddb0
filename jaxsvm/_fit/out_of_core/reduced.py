"""The two small problems that a pass leaves for the solvers: one for a bound, one for a step."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.choice import xp
from jaxsvm._backend.compiling import run
from jaxsvm._backend.xla import CPU
from jaxsvm._data.dataset import sample_rows
from jaxsvm._data.dense import DenseFeatures
from jaxsvm._fit.out_of_core.passes import Digest, Rows, Terms, by_sign
from jaxsvm._problem.linear import TUBE_CLEARANCE, LinearProblem
from jaxsvm._problem.losses import Hinge
from jaxsvm._problem.penalties import L2
from jaxsvm._solvers.driver import Stopping
from jaxsvm._solvers.far_targets import FIRST_WINDOW, cold_start, drawn_in, solve_near
from jaxsvm._solvers.interface import Solver
from jaxsvm._solvers.linear.newton import Newton
from jaxsvm._solvers.linear.primal import Primal

# About the least gap that float64 certifies.
FINEST_TOL = 1e-13
# The gap of the first solution, which is final if the sample holds every row.
FIRST_TOL = np.float64(1e-6)
ROUNDINGS_TRIED = 64


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _MovedHinge(Hinge):
    """A hinge whose corner lies at |y|, which is near 1."""

    def side(self, y: Array, dual: Array, residual: Array) -> Array:
        return xp.sign(y)

    def shortfall(self, y: Array, residual: Array) -> Array:
        return xp.sign(y) * residual


class Step(NamedTuple):
    """A model, its objective, what it gains on the last one, and a good constant's objective."""

    params: Any
    objective: Any
    gain: Any
    constant_objective: Any


def _problem(rows: Rows, terms: Terms, C: float) -> LinearProblem:
    X, y, weight = rows
    unit, features = np.median(weight[weight > 0]), DenseFeatures.of(X, sample_rows(X, weight))
    penalty = L2(terms.factors[None])
    return LinearProblem(
        features, y[None], weight[None] / unit, xp.full(1, C * unit), terms.loss, penalty
    )


def _objective(problem: LinearProblem, params: Any) -> Any:
    loss = problem.total_loss(problem.y - problem.features.scores(params[None]))
    return (problem.penalty.squared_norm(params[None]) / 2 + problem.price(loss))[0]


def _solve(problem: LinearProblem, tol: Any, solver: Solver) -> Any:
    stopping = Stopping(xp.maximum(tol, FINEST_TOL), None).for_solver(solver)
    return solve_near(problem, solver, stopping, problem.C > 0, cold_start(problem, solver))


def _near(problem: LinearProblem, params: Any) -> LinearProblem:
    """The problem with any far targets drawn in towards a model, as the solvers do it."""
    if not (problem.loss.regression and problem.loss.bounded):
        return problem
    scores, reach = problem.features.scores(params[None]), FIRST_WINDOW + 2 * problem.loss.tube
    return replace(problem, y=xp.clip(problem.y, scores - reach, scores + reach))


def _tolerance(problem: LinearProblem, params: np.ndarray, accuracy: float) -> Any:
    """The relative gap that amounts to an absolute one."""
    return accuracy / max(_objective(_near(problem, params), params), accuracy, 1e-300)


def _with_merged(rows: Rows, merged: np.ndarray, digest: Digest, terms: Terms) -> Rows:
    """The rows and one more for each sum, whose weight gives it the β of all that it stands for."""
    merged = merged[merged[:, -2] > 0]
    size, means = merged[:, -2], merged / merged[:, -2:-1]
    X, y = means[:, :-1], means[:, -1] if terms.loss.regression else np.sign(means[:, -1])
    weight = _weight_for(size, X, y, digest, terms)
    return Rows(*map(np.concatenate, zip(rows, (X, y, weight), strict=True)))


def _weight_for(size: Any, X: Any, y: Any, digest: Digest, terms: Terms) -> Any:
    """The weights at which rows past their corner have |β| / C of this size."""
    slack = terms.loss.shortfall(y, y - X @ digest.params)
    return size / terms.loss.slope(xp.maximum(slack.ravel(), 1e-30))


def absolute_gap(digest: Digest, terms: Terms, C: float, accuracy: float) -> float:
    """A bound on how far the digest's model is above the optimum.

    A merged row's β can be shared out among its rows, so every dual point here is one of the whole
    problem, with the same value.
    """
    kept = Rows(*digest.sample.columns()[:3])
    problem = _problem(_with_merged(kept, digest.merged, digest, terms), terms, C)
    dual = _solve(problem, _tolerance(problem, digest.params, accuracy), Newton())[0].dual
    # What a far target adds to both objectives cancels, as far as its β is at the bound.
    near = _near(problem, digest.params)
    beyond = problem.y - near.y
    unmet = (abs(beyond) * problem.row_price - beyond * dual).sum()
    pull = problem.features.pull(dual)
    below = (near.dual_gain(dual, near.y) - problem.penalty.dual_squared_norm(pull) / 2)[0]
    above = _objective(near, digest.params)
    return float(abs(above - below) + FINEST_TOL * above + unmet + C * abs(digest.losses[3]))


def stand_ins(digest: Digest, terms: Terms) -> Rows:
    """The sample, weighted to stand for all rows, and adjusted to have their very gradient."""
    X, _, weight, y, dual, importance = digest.sample.columns()
    stands_for = np.maximum(digest.sample.threshold / importance, 1)
    X, y, weight, merged = X.copy(), y.copy(), weight * stands_for, digest.merged.copy()
    for sums, size in zip(merged, by_sign(dual * (stands_for > 1)), strict=True):
        (own,) = size.nonzero()
        if not own.size:
            continue
        total, size = sums[:-1] + size @ X, size[own] * stands_for[own]
        size *= total[-1] / size.sum()
        # No row may cross its corner: a target moves along, and else the slack sets the share.
        share = size if terms.loss.regression else size * abs(y[own] - X[own] @ digest.params)
        shift = np.outer(share / share.sum() / size, total - size @ X[own])
        X[own] += shift
        y[own] += shift @ digest.params * terms.loss.regression
        weight[own], sums[:] = _weight_for(size, X[own], y[own], digest, terms), 0
    return _with_merged(Rows(X, y, weight), merged, digest, terms)


def _best_rounding(problem: LinearProblem, exact: Any, safe: Any, dtype: np.dtype) -> Any:
    """The best of a `safe` model and of slight multiples of the `exact` one, once each is rounded.

    The safe one leaves room for any rounding, which costs more than `tol` where the margin is
    narrow. Each multiple rounds differently, and some lose hardly any of the margin.
    """
    room = max(np.linalg.norm(safe) / np.linalg.norm(exact) - 1, 0) if exact.any() else 0
    multiples = 1 + room * np.linspace(0, 1, ROUNDINGS_TRIED)[:, None] ** 2
    models = np.vstack([safe, multiples * exact]).astype(dtype).astype(float)
    losses = problem.total_loss(problem.y - problem.features.scores(models))
    return models[np.argmin(models**2 @ problem.penalty.factors[0] / 2 + problem.price(losses))]


def step(rows: Rows, terms: Terms, C: float, params: Any, accuracy: Any) -> Step:
    """Solve some rows to an absolute `accuracy`, for a model that the working precision holds."""
    filling = 0 if terms.optimizer is None else CPU.padded_rows(rows.y.size + 2) - rows.y.size
    X, y = (np.concatenate([column, column[:1].repeat(filling, 0)]) for column in rows[:2])
    problem = _problem(Rows(X, y, np.pad(rows.weight, (0, filling))), terms, C)
    # Rounding the model must not push the rows that it fits exactly past their corners.
    rounding = np.finfo(terms.dtype).eps * np.median(abs(rows.X) @ abs(params))
    loss = _MovedHinge() if type(terms.loss) is Hinge else terms.loss
    problem = replace(problem, loss=loss.narrowed(TUBE_CLEARANCE * rounding))
    tol = FIRST_TOL if accuracy is None else _tolerance(problem, params, accuracy)
    if terms.optimizer is None:
        (model, dual, _), end = _solve(problem, tol, Newton())
    else:
        with jax.enable_x64(True), jax.default_device("cpu"):
            solved = run(CPU, _solve, problem, tol, solver=Primal(terms.optimizer))
            (model, dual, _), end = jax.tree.map(np.asarray, solved)
    near = replace(problem, y=drawn_in(problem, end)[0].y)
    # In the working precision, the bound stretches a model clear of its rounding.
    narrow = replace(near, C=near.C.astype(terms.dtype))
    residual = near.y - near.features.scores(model.params)
    found = narrow.bound_from_above(model.params, residual, dual).params[0]
    if problem.loss.stretches:
        found = _best_rounding(near, model.params[0], found, terms.dtype)
    constant = near.aim(xp.asarray(tol)).constant_objective[0]
    gain = _objective(near, params) - model.value[0]
    return Step(found.astype(terms.dtype).astype(float), model.value[0], gain, constant)


def best_constant(rows: Rows, terms: Terms) -> Any:
    """(w, b) of the best model with w = 0."""
    near = _near(_problem(rows, terms, 1.0), np.zeros_like(terms.factors))
    params = near.constant_model(*near.best_constant(xp.asarray(True))).params[0]
    return params.astype(terms.dtype).astype(float)
