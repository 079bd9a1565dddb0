"""The program that solves one batch: some matrices, each with the same number of lanes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxsvm._backend.arrays import even_groups, pick, put_lanes
from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.shards import Whole
from jaxsvm._data.dataset import Dataset
from jaxsvm._data.sparse import SparseRows
from jaxsvm._data.stacked import Stacked
from jaxsvm._fit.lanes import calibrate, solve_lanes
from jaxsvm._fit.operators import (
    gram_operator,
    operators_of,
    plain_features,
    pull_of,
)
from jaxsvm._fit.plan import Plan
from jaxsvm._fit.terms import Fits, Lanes, Matrix
from jaxsvm._models.calibration import CALIBRATION_FOLDS
from jaxsvm._problem.status import Status
from jaxsvm._solvers.driver import Stopping
from jaxsvm._solvers.interface import Solver


def _flatten(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) * leaf.shape[1], *leaf.shape[2:]), tree)


def _in_rounds(solve: Callable[[Lanes], Any], lanes: Lanes, most: int) -> Any:
    """Solve at `most` this many lanes at a time."""
    count = len(lanes.valid)
    rounds, width = even_groups(count, most)
    places = np.arange(rounds * width).reshape(rounds, width)
    lanes = pick(lanes, np.minimum(places, count - 1))
    lanes = lanes._replace(valid=lanes.valid & (places < count))
    solved = ops.map(solve, lanes)
    return pick(_flatten(solved), slice(count))


def is_finite(X: Any, shards: Whole) -> Array:
    """Whether every entry of X is."""
    entries = X.value if isinstance(X, SparseRows) else X
    probe = xp.full(entries.shape[1], 1 / entries.size / shards.count, X.dtype)
    return xp.isfinite(shards.sum(ops.row_sum(ops.einsum("nd,d->n", entries, probe))))


def left_by(attempt: Fits, lanes: Lanes, stopping: Stopping, solver: Solver) -> Array:
    """(lanes, steps): the fits that an attempt on XXᵀ leaves to be solved on X itself."""
    info, most = attempt.info, stopping.for_solver(solver).max_steps
    done = (info.converged & (info.steps < most)) | (info.status == Status.INVALID_INPUT)
    return ~done & lanes.valid[:, None]


def with_weights(fits: Fits, matrix: Matrix, pull: Callable[[Array], Array]) -> Fits:
    """Fits on XXᵀ as linear ones. `pull` gives Xᵀβ, for the unscaled X, as (lanes, steps, d)."""
    # NaN must not reach the derivative of the X that other lanes share.
    invalid = xp.isnan(fits.bias)[..., None]
    coef = pull(xp.where(invalid, 0, fits.dual))
    if matrix.scaling is not None:
        coef = coef / (matrix.scaling.square * matrix.scaling.unit)[:-1]
    return fits._replace(
        coef=ops.unless_idle(invalid, lambda: xp.where(invalid, xp.nan, coef), coef)
    )


def only(left: Array, lanes: Lanes) -> Lanes:
    """The lanes, with nothing to solve but the fits (lanes, steps) that are `left`."""
    return lanes._replace(C=xp.where(left, lanes.C, xp.nan), valid=left.any(axis=-1))


def kept(fits: Fits, plan: Plan) -> Fits:
    """What a linear job uses of fits, which is the same on X and on XXᵀ."""
    return fits._replace(norm=None, coef=fits.coef if "coef" in plan.keep else None)


def _solve_matrix(
    data: Dataset, stopping: Stopping, plan: Plan, matrix: Matrix, lanes: Lanes
) -> tuple[Fits, Any]:
    rows = jax.tree.map(lambda rows: rows[None], matrix.rows)

    def solve(operators: Any, solver: Solver, lanes: Lanes, width: int) -> tuple[Fits, Any]:
        terms = operators, data, stopping.for_solver(solver), rows
        return _in_rounds(partial(solve_lanes, *terms, form=plan.form, solver=solver), lanes, width)

    if plan.on_gram is None:
        return solve(operators_of(data, matrix, plan), plan.solver, lanes, plan.width)
    X = plain_features(data, matrix)
    fits, calibration = solve(gram_operator(X, data, matrix, plan), plan.on_gram, lanes, plan.width)
    if "coef" in plan.keep:
        fits = with_weights(fits, matrix, partial(pull_of, X))
    fits, left = kept(fits, plan), left_by(fits, lanes, stopping, plan.on_gram)

    def solve_on_X() -> Fits:
        own = slice(None) if ops.compiled else left.any(axis=-1).nonzero()[0]
        terms = pick(only(left, lanes), own), plan.fallback_width
        found = kept(solve(operators_of(data, matrix, plan), plan.solver, *terms)[0], plan)
        return put_lanes(fits, own, ops.select(left[own], found, pick(fits, own)))

    return ops.cond(left.any(), solve_on_X, lambda: fits), calibration


def solve_matrices(
    data: Dataset, stopping: Stopping, matrices: Matrix, lanes: Lanes, plan: Plan
) -> tuple[Fits, Any]:
    """`solve_lanes` for lanes (matrices, each, ...), with the results of them all on one axis."""
    count, each = lanes.valid.shape
    solve = partial(_solve_matrix, data, stopping, plan)
    if count == 1 or count * each > plan.width or not (ops.wide or plan.stacks):
        return _flatten(ops.map(lambda own: solve(*own), (matrices, lanes)))
    if ops.wide:
        return _flatten(ops.vectorize(solve, matrices, lanes))
    owner = np.arange(count).repeat(each)
    stacked = jax.tree.map(
        lambda *operators: Stacked(operators, owner),
        *(operators_of(data, pick(matrices, index), plan) for index in range(count)),
        is_leaf=lambda node: hasattr(node, "lanes"),
    )
    terms = stopping.for_solver(plan.solver), pick(matrices.rows, owner), _flatten(lanes)
    return solve_lanes(stacked, data, *terms, plan.form, plan.solver)


def conclude(fits: Fits, calibration: Any, scored: Array, y_unit: Any, plan: Plan) -> Fits:
    """Calibrate lanes that have the folds for it, and keep what is wanted, in the user's units."""
    start = fits.start
    if calibration is not None:
        fits = calibrate(fits, *calibration)
        scored = xp.minimum(scored[:: 1 + CALIBRATION_FOLDS, None], fits.scores.shape[-1] - 1)
        fits = fits._replace(scores=xp.take_along_axis(fits.scores, scored, axis=2))
    info = fits.info._replace(objective=fits.info.objective * y_unit * y_unit)
    wanted = {name: getattr(fits, name) for name in plan.keep}
    if plan.form.loss.regression:
        wanted = jax.tree.map(lambda leaf: leaf * y_unit, wanted)
    return Fits(info, sigmoids=fits.sigmoids, start=start, **wanted)


def _solve(
    X: Any, data: Dataset, stopping: Stopping, matrices: Any, lanes: Any, plan: Plan
) -> Fits:
    # Data that a caller's jit closes over must not be folded at compile time, which is slow.
    # One barrier around it all would give every array a derivative, if any had one.
    data, matrices, lanes = jax.tree.map(ops.barrier, (data._replace(X=X), matrices, lanes))
    lanes = lanes._replace(valid=lanes.valid & is_finite(data.X, plan.shards))
    solved = solve_matrices(data, stopping, matrices, lanes, plan)
    return conclude(*solved, _flatten(lanes.training.scored), data.y_unit, plan)


def solve_batch(
    data: Dataset, stopping: Stopping, matrices: Matrix, lanes: Lanes, plan: Plan
) -> Fits:
    """Solve lanes (matrices, each, ...), on every device that holds some of the rows.

    Returns (lanes, steps, ...). Of calibrated lanes, only each split's own gives a result.
    """
    terms = data._replace(X=None), stopping, matrices, lanes
    return plan.shards.run(partial(_solve, plan=plan), data.X, *terms)


def solve_on_mesh(data: Dataset, stopping: Stopping, batches: Any, plan: Plan, mesh: Any) -> Fits:
    """Solve stacked batches, of which each device takes an equal share."""

    def own(leaf: Array) -> Array:
        shares = leaf.reshape(mesh.size, len(leaf) // mesh.size, *leaf.shape[1:])
        return shares[lax.axis_index(mesh.axis_names)]

    def solve_share(data: Dataset, stopping: Stopping, batches: Any) -> Fits:
        solved = lax.map(
            lambda batch: solve_batch(data, stopping, batch[0], batch[1], plan),
            jax.tree.map(own, batches),
        )
        return lax.all_gather(solved, mesh.axis_names, tiled=True)

    everywhere = PartitionSpec()
    specs: dict[str, Any] = {"in_specs": everywhere, "out_specs": everywhere, "check_vma": False}
    return jax.shard_map(solve_share, mesh=mesh, **specs)(data, stopping, batches)
