"""Walk a batch of lanes up the C values, on linear features or on a kernel matrix."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._backend.arrays import select_lanes
from jaxsvm._backend.choice import ops
from jaxsvm._backend.shards import WHOLE
from jaxsvm._data.dense import DenseFeatures
from jaxsvm._data.kernel_matrix import KernelMatrix
from jaxsvm._data.scaling import Scaling
from jaxsvm._data.sparse import SparseFeatures, SparseRows
from jaxsvm._fit.terms import Fits, Settings
from jaxsvm._problem.bounds import Anchor
from jaxsvm._problem.problem import LinearProblem, Problem
from jaxsvm._problem.status import FitInfo, Status, has_model
from jaxsvm._solvers.derivative.implicit import Ending, Optimum, with_derivative
from jaxsvm._solvers.driver import Solution, Stopping, Trail, cold_trail, recertify, solve
from jaxsvm.kernels import Kernel


class Lanes(NamedTuple):
    """What sets the lanes of a batch apart.

    Attributes:
        weight: (lanes, n), of mean 1.
        C_unit: (lanes,), what C is multiplied by to make up for that, and for the unit of y.
        usable: (lanes,).
        scaling: Each lane's own, or None.
        watched: (lanes, h), the rows whose scores to keep, or None for all.
        trail: As `Piece.trail`.
    """

    weight: Array
    C_unit: Array
    usable: Array
    scaling: Scaling | None
    watched: Array | None
    trail: Any


class Task(NamedTuple):
    """What the lanes share, apart from X. `C` is (length, lanes), ascending."""

    y: Array
    epsilon: Array | None
    C: Array
    stopping: Stopping


# Gives results as (length, lanes, ...).
Path = Callable[[Task, Lanes], Fits]


def is_wide(X: Any, rows: int, settings: Settings) -> bool:
    """Whether this many rows of [X, 1] are better solved in the space that they span."""
    return X.shape[1] - 1 > rows and settings.shards is WHOLE and not isinstance(X, SparseRows)


def _walk(
    problem: Problem,
    settings: Settings,
    task: Task,
    lanes: Lanes,
    finish: Callable[[Solution, Trail, Array], Fits],
) -> Fits:
    # The steps have no derivative. `finish` gives their result one.
    problem, stopping = lax.stop_gradient((problem, task.stopping))

    def solve_next(trail: Trail, C: Array) -> tuple[Trail, Fits]:
        valid = lanes.usable & (C > 0)
        C = jnp.where(valid, C * lanes.C_unit, 1)
        rung = replace(problem, C=lax.stop_gradient(C))
        solution, trail = solve(rung, settings.solver, stopping, valid, trail)
        fits = finish(solution, trail, C)
        if lanes.watched is not None:
            scores = jnp.take_along_axis(fits.scores, lanes.watched, axis=1, mode="clip")
            fits = fits._replace(scores=scores)
        return trail, fits if lanes.trail is None else fits._replace(trail=trail)

    first = lanes.trail or cold_trail(problem, settings.solver)
    if lanes.trail and not isinstance(problem, LinearProblem):
        # The kernel may have changed since these products were taken.
        first = first._replace(anchor=jax.tree.map(jnp.zeros_like, first.anchor))
    return lax.scan(solve_next, first, task.C)[1]


def _differentiable(
    problem: Problem, solution: Solution, params: Array, scores: Any, trail: Trail
) -> tuple[Optimum, FitInfo]:
    model, dual, info = solution
    found = Optimum(params, dual, scores, model.squared_norm, info.objective)
    found = with_derivative(problem, found, Ending(trail.iterate, trail.anchor, has_model(info)))
    return found, info._replace(objective=found.objective)


def _row_space(X: Array, penalty: Array, sample: Array) -> tuple[DenseFeatures, Array]:
    """Wide data as n features with the same Gram matrix, and the basis that maps w back."""
    X, unit = lax.stop_gradient((X, jnp.sqrt(penalty[:-1])))
    basis, triangle = ops.qr((X[:, :-1] / unit).T)
    return DenseFeatures.of(jnp.column_stack([triangle.T, X[:, -1]]), sample), basis / unit[:, None]


def linear_path(X: Any, sample: Array, present: Array, settings: Settings) -> Path:
    """Lanes share X whatever their scaling, unless it is wide: then scaled lanes come singly."""
    sparse, wide = isinstance(X, SparseRows), is_wide(X, X.shape[0], settings)
    features = (
        SparseFeatures.of(X, present) if sparse else DenseFeatures.of(X, sample, settings.shards)
    )
    unit_penalty = jnp.ones(X.shape[1], X.dtype).at[-1].set(0)
    shared_space = _row_space(X, unit_penalty, sample) if wide and not settings.scale else None

    def path(task: Task, lanes: Lanes) -> Fits:
        count = lanes.usable.size
        penalty = jnp.tile(unit_penalty, (count, 1))
        if lanes.scaling is not None:
            penalty = lanes.scaling.square.at[:, -1].set(0)
        terms = task.y, lanes.weight, lanes.C_unit, task.epsilon, settings.power
        problem = original = LinearProblem(features, *terms, penalty)
        if wide:
            reduced, basis = shared_space or _row_space(X, penalty[0], sample)
            ones = jnp.ones((count, X.shape[0] + 1), X.dtype)
            problem = LinearProblem(reduced, *terms, ones.at[:, -1].set(0))

        def finish(solution: Solution, trail: Trail, C: Array) -> Fits:
            solved = replace(original, C=C)
            constant, params = lax.stop_gradient(solved), solution.model.params
            if wide:
                params = jnp.column_stack(
                    [ops.einsum("dr,lr->ld", basis, params[:, :-1]), params[:, -1]]
                )
                solution = recertify(constant, params, solution, task.stopping.tol)
                params = solution.model.params
            scores = constant.features.scores(params)
            if wide:
                iterate = trail.iterate._replace(
                    params=params, residual=task.y - scores, memory=None
                )
                anchor = Anchor(solution.dual, constant.features.pull(solution.dual))
                trail = trail._replace(iterate=iterate, anchor=anchor)
            found, info = _differentiable(solved, solution, params, scores, trail)
            coef = found.params if lanes.scaling is None else found.params / lanes.scaling.unit
            return Fits(info, coef[:, :-1], found.params[:, -1], found.dual, scores=found.scores)

        return _walk(problem, settings, task, lanes, finish)

    return path


def kernel_path(
    kernel: Kernel,
    X: Array,
    basis: Array,
    sample: Array,
    present: Array,
    settings: Settings,
    sharing: int,
) -> Path:
    """All lanes share K, unless they are scaled and so come singly. `sharing` use each one."""

    def build(X: Array, basis: Array) -> tuple[KernelMatrix, Array]:
        K = KernelMatrix.of(kernel, X, basis, sample, sharing)
        return K, lax.stop_gradient(K).is_semidefinite(present)

    shared = None if settings.scale else build(X, basis)

    def path(task: Task, lanes: Lanes) -> Fits:
        if shared is None:
            assert lanes.scaling is not None
            centre, square, _ = (values[0, :-1] for values in lanes.scaling)
            scaled = (X - centre) / jnp.sqrt(square)
        K, semidefinite = shared or build(scaled, scaled)
        problem = Problem(K, task.y, lanes.weight, lanes.C_unit, task.epsilon, settings.power)

        def finish(solution: Solution, trail: Trail, C: Array) -> Fits:
            model = solution.model
            if lanes.trail is not None:
                # A search that goes on from here needs only a good direction, and this gives one.
                trail = trail._replace(iterate=None)  # type: ignore[arg-type]
            terms = solution, model.params[:, -1:], model.scores, trail
            found, info = _differentiable(replace(problem, C=C), *terms)
            unproved = info._replace(
                gap=info.gap * jnp.nan,
                converged=jnp.zeros_like(info.converged),
                status=jnp.full_like(info.status, Status.INDEFINITE_KERNEL),
            )
            info = select_lanes(
                semidefinite | (info.status == Status.INVALID_INPUT), info, unproved
            )
            status = jnp.where(K.overflows & lanes.usable, Status.KERNEL_OVERFLOW, info.status)
            info = info._replace(objective=info.objective / K.unit, status=status.astype(jnp.int32))
            # The root has no slope at zero.
            square = found.squared_norm / K.unit
            norm = jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), square * 0)
            return Fits(
                info, None, found.params[:, 0], found.dual / K.unit, norm, None, found.scores
            )

        normalised = lanes._replace(
            C_unit=lanes.C_unit * K.unit, usable=lanes.usable & ~K.overflows
        )
        return _walk(problem, settings, task, normalised, finish)

    return path
