"""Walk lanes up their values of C, each fit starting from the last, on X or on K."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.small_batches import in_small_batches
from jaxsvm._data.scaling import Scaling
from jaxsvm._data.through_origin import ThroughOrigin
from jaxsvm._fit.nu_paths import in_usual_terms, nu_terms
from jaxsvm._fit.terms import Fits
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.constraints import SumToZero, Unconstrained
from jaxsvm._problem.form import Form
from jaxsvm._problem.kernel import KernelProblem
from jaxsvm._problem.linear import LinearProblem, with_bias
from jaxsvm._problem.losses import Loss
from jaxsvm._problem.nu import NuKernelProblem, NuLinearProblem
from jaxsvm._problem.penalties import L2
from jaxsvm._problem.problem import Problem
from jaxsvm._problem.status import Status
from jaxsvm._solvers.derivative.implicit import differentiable
from jaxsvm._solvers.derivative.kernel import KernelConditions
from jaxsvm._solvers.derivative.linear import LinearConditions
from jaxsvm._solvers.derivative.slopes import score_slopes
from jaxsvm._solvers.driver import Solution, Stopping, WarmStart, recertify
from jaxsvm._solvers.far_targets import cold_start, drawn_in, solve_near
from jaxsvm._solvers.interface import Solver
from jaxsvm._solvers.linear.tube import NuNewton
from jaxsvm._solvers.ties import resolution, with_ties, without_traces


class Path(NamedTuple):
    """Lanes in the solvers' units, in which a typical weight and target are about 1.

    Attributes:
        y: (lanes, n), or (1, n) if they share it.
        weight: (lanes, n).
        capped: See `Problem`.
        C: (lanes, steps).
        loss: The loss.
        usable: (lanes,).
        scaling: Each lane's own, or None.
        scored: (lanes, h), the rows whose scores to keep, or None for all.
        start: Where to start, () to start cold but hand back where they end, or None.
        form: The kind of problem.
        nu: (lanes, steps), the values of ν of a model that has one, or None.
    """

    y: Array
    weight: Array
    capped: Any
    C: Array
    loss: Loss
    usable: Array
    scaling: Scaling | None
    scored: Any
    start: Any
    form: Form
    nu: Any = None


# Turns the solution of a problem into results.
Finish = Callable[[Problem, Solution, WarmStart], Fits]


def _constraint(form: Form) -> SumToZero:
    return SumToZero() if form.intercept else Unconstrained()


def _terms(path: Path) -> dict[str, Any]:
    """The fields of a path's first problem, but for its features."""
    terms = {name: getattr(path, name) for name in ("y", "weight", "loss", "capped")}
    terms |= {
        "C": path.C[:, 0],
        "constraint": _constraint(path.form),
    }
    if path.form.nu:
        terms |= nu_terms(path.form, path.y, path.weight, path.loss, path.nu[:, 0])
    return terms


def _walk(problem: Any, path: Path, solver: Solver, stopping: Stopping, finish: Finish) -> Fits:
    """Results as (lanes, steps, ...)."""
    # The steps have no derivative. `finish` gives their result one.
    constant, stopping = ops.constant((problem, stopping))
    finds_margin = path.form.nu and not path.loss.regression
    if finds_margin:
        constant = replace(constant, C=xp.ones_like(constant.C))
    elif path.form.nu:
        constant = constant.with_first_tube()
    # A classifier's large ν is a small C, which is the easier end.
    order = slice(None, None, -1 if finds_margin and not path.form.one_class else 1)

    def solve(problem: Problem, *terms: Any) -> tuple[Solution, WarmStart]:
        return solve_near(problem, solver, *terms)

    def solve_next(start: WarmStart, step: tuple[Array, Any]) -> tuple[WarmStart, Fits]:
        C, nu = step
        valid = path.usable & (C > 0) & (True if nu is None else (nu > 0) & xp.isfinite(C))
        C = xp.where(valid, C, 1)
        varied = {"C": xp.ones_like(C) if finds_margin else C}
        varied |= {} if nu is None else {"nu": xp.where(valid, nu, 0.5)}
        at_step = replace(constant, **ops.constant(varied))
        terms = at_step, stopping, valid, start
        solution, start = in_small_batches(solve, at_step.features, *terms)
        near, left_out = drawn_in(replace(problem, **varied), start)
        fits = finish(near, solution, start)
        fits = fits._replace(info=fits.info._replace(objective=fits.info.objective + left_out))
        fits = in_usual_terms(path.form, problem.features, fits, C) if finds_margin else fits
        if path.scored is not None:
            scored = xp.minimum(path.scored, fits.scores.shape[1] - 1)
            fits = fits._replace(scores=xp.take_along_axis(fits.scores, scored, axis=1))
        return start, fits

    steps = jax.tree.map(lambda leaf: leaf.T[order], (path.C, path.nu))
    start, fits = ops.scan(solve_next, path.start or cold_start(constant, solver), steps)
    fits = jax.tree.map(lambda leaf: leaf[order].swapaxes(0, 1), fits)
    return fits if path.start is None else fits._replace(start=start)


def walk_linear(operators: Any, path: Path, solver: Solver, stopping: Stopping) -> Fits:
    """Lanes share X whatever their scaling, which is a penalty."""
    (features, reduced), lanes = operators, len(path.weight)

    def problem_on(features: Any, scaling: Scaling | None) -> LinearProblem:
        ones = xp.ones((lanes, features.mean_square.shape[1]), path.weight.dtype)
        penalty = L2(with_bias(ones if scaling is None else scaling.square, 0))
        intercept = path.form.intercept and not path.form.one_class
        kind = NuLinearProblem if path.form.nu else LinearProblem
        return kind(
            features if intercept else ThroughOrigin(features), penalty=penalty, **_terms(path)
        )

    original = problem_on(features, path.scaling)

    def finish(problem: Any, solution: Solution, end: WarmStart) -> Fits:
        problem = replace(problem, features=original.features, penalty=original.penalty)
        constant = ops.constant(problem)
        if reduced is not None:
            solution = recertify(constant, reduced.lift(solution.model.params), solution, stopping)
        step = xp.zeros_like(constant.C)
        ranks = not (problem.loss.regression or path.form.one_class)
        if problem.loss.bounded and ranks and reduced is None:
            reached = constant.at(solution.model.tube)
            step = resolution(reached, solution.dual)
            solution = without_traces(reached, solution, step, ops.constant(stopping.tol))
        params = solution.model.params
        scores = constant.features.scores(params)
        if reduced is not None:
            iterate = end.iterate._replace(params=params, residual=constant.y - scores, memory=None)
            iterate = iterate._replace(tube=solution.model.tube)
            anchor = Anchor(solution.dual, constant.features.pull(solution.dual))
            end = end._replace(iterate=iterate, anchor=anchor)
        found, info = differentiable(LinearConditions(problem), solution, params, scores, end)
        coef = found.params if path.scaling is None else found.params / path.scaling.unit
        return Fits(
            info,
            coef[:, :-1],
            found.params[:, -1],
            found.dual,
            scores=with_ties(found.scores, step),
            epsilon=found.tube,
        )

    solved = original if reduced is None else problem_on(reduced, None)
    return _walk(solved, path, NuNewton() if path.form.nu else solver, stopping, finish)


def walk_kernel(K: Any, path: Path, solver: Solver, stopping: Stopping) -> Fits:
    """The solver sees K over its unit, and so C times it."""
    overflows = K.overflows & path.usable
    path = path._replace(C=path.C * K.unit[:, None], usable=path.usable & ~overflows)
    if path.start:
        # The kernel may have changed since these products were taken.
        anchor = jax.tree.map(xp.zeros_like, path.start.anchor)
        path = path._replace(start=path.start._replace(anchor=anchor))

    def finish(problem: Any, solution: Solution, end: WarmStart) -> Fits:
        if path.start is not None:
            # A search that goes on from here needs only a good direction, and this gives one.
            end = end._replace(iterate=None)  # type: ignore[arg-type]
        model, conditions = solution.model, KernelConditions(problem)
        found, info = differentiable(conditions, solution, model.params[:, -1:], model.scores, end)
        proved = K.semidefinite | (info.status == Status.INVALID_INPUT)
        status = xp.where(proved, info.status, xp.int32(Status.INDEFINITE_KERNEL))
        info = info._replace(
            gap=xp.where(proved, info.gap, xp.nan),
            converged=info.converged & proved,
            status=xp.where(overflows, xp.int32(Status.KERNEL_OVERFLOW), status),
        )
        # The root has no slope at zero.
        square = found.squared_norm / K.unit
        norm = xp.where(square > 0, xp.sqrt(xp.where(square > 0, square, 1)), square * 0)
        dual = found.dual / K.unit[:, None]
        fits = Fits(
            info, None, found.params[:, 0], dual, norm, None, found.scores, epsilon=found.tube
        )
        if path.start is None or ops.compiled or path.form.nu:
            return fits
        return fits._replace(slopes=score_slopes(problem, solution))

    problem = (NuKernelProblem if path.form.nu else KernelProblem)(K, **_terms(path))
    fits = _walk(problem, path, solver, stopping, finish)
    return fits._replace(info=fits.info._replace(objective=fits.info.objective / K.unit[:, None]))
