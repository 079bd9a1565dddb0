"""The program that solves one batch: some matrices, each with the same number of lanes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxsvm._backend.arrays import even_groups, pick
from jaxsvm._backend.choice import ops, xp
from jaxsvm._backend.shards import Whole
from jaxsvm._data.dataset import Dataset
from jaxsvm._data.sparse import SparseRows
from jaxsvm._data.stacked import Stacked
from jaxsvm._fit.lanes import calibrate, solve_lanes
from jaxsvm._fit.operators import kernel_operator, linear_operators
from jaxsvm._fit.terms import Fits, Lanes, Matrix
from jaxsvm._models.calibration import CALIBRATION_FOLDS
from jaxsvm._problem.form import Form
from jaxsvm._solvers.driver import Stopping
from jaxsvm._solvers.interface import Solver


class Plan(NamedTuple):
    """What the program is compiled for.

    Attributes:
        solver: The method.
        form: The kind of problem.
        shards: How the rows are spread over devices.
        wide: Whether X is solved in the space that its rows span.
        width: The most lanes that take their steps together.
        keep: The fields of `Fits` that the caller wants.
    """

    solver: Solver
    form: Form
    shards: Whole
    wide: bool
    width: int
    keep: tuple[str, ...]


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


def _is_finite(X: Any, plan: Plan) -> Array:
    entries = X.value if isinstance(X, SparseRows) else X
    probe = xp.full(entries.shape[1], 1 / entries.size / plan.shards.count, X.dtype)
    return xp.isfinite(plan.shards.sum(ops.row_sum(ops.einsum("nd,d->n", entries, probe))))


def _solve(
    X: Any, data: Dataset, stopping: Stopping, matrices: Any, lanes: Any, plan: Plan
) -> Fits:
    # Data that a caller's jit closes over must not be folded at compile time, which is slow.
    # One barrier around it all would give every array a derivative, if any had one.
    data, matrices, lanes = jax.tree.map(ops.barrier, (data._replace(X=X), matrices, lanes))
    lanes = lanes._replace(valid=lanes.valid & _is_finite(data.X, plan))
    count, each = lanes.valid.shape

    def operators_of(matrix: Matrix) -> Any:
        if matrix.kernel is None:
            return linear_operators(data, matrix, plan.shards, plan.wide)
        return kernel_operator(data, matrix, each * lanes.C.shape[-1])

    def solve_on(operators: Any, rows: Any, lanes: Lanes) -> tuple[Fits, Any]:
        return solve_lanes(operators, data, stopping, rows, lanes, plan.form, plan.solver)

    def solve_matrix(own: tuple[Matrix, Lanes]) -> tuple[Fits, Any]:
        rows = jax.tree.map(lambda rows: rows[None], own[0].rows)
        solve = partial(solve_on, operators_of(own[0]), rows)
        return _in_rounds(solve, own[1], plan.width)

    if count > 1 and count * each <= plan.width and not ops.compiled:
        owner = np.arange(count).repeat(each)
        stacked = jax.tree.map(
            lambda *operators: Stacked(operators, owner),
            *(operators_of(pick(matrices, index)) for index in range(count)),
            is_leaf=lambda node: hasattr(node, "lanes"),
        )
        rows = pick(matrices.rows, owner)
        fits, calibration = solve_on(stacked, rows, _flatten(lanes))
    else:
        fits, calibration = _flatten(ops.map(solve_matrix, (matrices, lanes)))

    start = fits.start
    if calibration is not None:
        fits = calibrate(fits, *calibration)
        scored = _flatten(lanes.training.scored)[:: 1 + CALIBRATION_FOLDS, None]
        scored = xp.minimum(scored, fits.scores.shape[-1] - 1)
        fits = fits._replace(scores=xp.take_along_axis(fits.scores, scored, axis=2))
    info = fits.info._replace(objective=fits.info.objective * data.y_unit * data.y_unit)
    kept = jax.tree.map(lambda leaf: leaf * data.y_unit, {n: getattr(fits, n) for n in plan.keep})
    return Fits(info, sigmoids=fits.sigmoids, start=start, **kept)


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
