"""The program that solves one batch: some matrices, each with the same number of lanes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxsvm._backend.arrays import even_groups, pick
from jaxsvm._backend.choice import ops, xp
from jaxsvm._data.dataset import Dataset
from jaxsvm._data.sparse import SparseRows
from jaxsvm._data.stacked import Stacked
from jaxsvm._fit.paths import Path, kernel_operator, linear_operators, walk_kernel, walk_linear
from jaxsvm._fit.terms import Fits, Lanes, Matrix, Plan
from jaxsvm._fit.training_sets import split_weight
from jaxsvm._models.calibration import CALIBRATION_FOLDS, CERTAIN_LOG_ODDS, Sigmoids, fit_sigmoids
from jaxsvm._models.multiclass import REST
from jaxsvm._problem.status import has_model
from jaxsvm._solvers.driver import Stopping

# The score of a class without weight against the rest.
ABSENT_SCORE = -1e9


def _flatten(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) * leaf.shape[1], *leaf.shape[2:]), tree)


def _labelled_rows(data: Dataset, lanes: Lanes, rows: Any) -> tuple[Any, ...]:
    """On each lane's rows: y, the split's sample weights, the lane's, and the calibration folds.

    `rows` is (lanes, size) or (1, size) with -1 as filling, or None for all.
    """

    def own(values: Any) -> Any:
        return values if rows is None else xp.take_along_axis(values, xp.maximum(rows, 0), axis=1)

    training, y = lanes.training, own(data.y[None])
    weight = own(ops.vectorize(partial(split_weight, data.weight), training.left_out))
    if lanes.epsilon is not None:
        return y, weight, weight, None
    positive, negative = (1, REST) if lanes.classes is None else lanes.classes.T[..., None]
    if rows is not None:
        weight = weight * (rows >= 0)
    elif lanes.classes is not None:
        weight = weight * ((y == positive) | (y == negative) | (negative == REST))
    factors = xp.take_along_axis(training.class_factors, y.astype(xp.int32), axis=1)
    sign = 2 * (y == positive).astype(y.dtype) - 1
    if training.folds is None:
        return sign, weight, weight * factors, None
    folds = own(training.folds)
    return sign, weight, weight * factors * (folds != training.fold[:, None]), folds


def _solve_lanes(
    operators: Any, data: Dataset, stopping: Stopping, rows: Any, lanes: Lanes, plan: Plan
) -> tuple[Fits, Any]:
    """Fits (lanes, steps, ...), and what calibration needs of the lanes, if they are calibrated."""
    y, sample_weight, weight, folds = _labelled_rows(data, lanes, rows)
    sides = [(weight * (side * y > 0)).any(axis=-1) for side in (1, -1)]
    trainable = lanes.valid & lanes.training.trainable
    two_sided = xp.ones_like(trainable) if lanes.classes is None else sides[0] & sides[1]
    capped = None
    if data.weight_cap is not None:
        capped = ops.constant(weight * xp.fmin(data.weight_cap / sample_weight, 1))
    unit = ops.row_sum(weight if capped is None else capped) / ops.row_sum(xp.sign(weight))
    unit = ops.constant(unit)
    usable = trainable & two_sided & xp.isfinite(unit)
    unit = xp.where(usable, unit, 1)[:, None]
    weight, capped = jax.tree.map(
        lambda values: xp.where(usable[:, None], values / unit, 0), (weight, capped)
    )
    tube = () if lanes.epsilon is None else (lanes.epsilon[:, None] / data.y_unit,)
    path = Path(
        y,
        weight,
        capped,
        lanes.C * (unit * data.y_unit ** (plan.loss.degree - 2)),
        plan.loss(*tube),
        usable,
        lanes.training.scaling,
        lanes.training.scored if folds is None else None,
        lanes.start,
    )
    walk = walk_linear if isinstance(operators, tuple) else walk_kernel
    fits = walk(operators, path, plan.solver, stopping)

    if lanes.classes is not None:
        score = sides[0].astype(y.dtype) - sides[1]
        score = xp.where(lanes.classes[:, 1] == REST, ABSENT_SCORE, score)
        fits = _constant_where(trainable & ~two_sided, score, fits)
    positive = xp.broadcast_to(y > 0, weight.shape)
    return fits, None if folds is None else (positive, sample_weight, folds, two_sided)


def _constant_where(one_sided: Array, score: Array, fits: Fits) -> Fits:
    """A machine that has weight on one side only is solved by a constant `score` (lanes,)."""
    zeros = jax.tree.map(xp.zeros_like, fits._replace(start=None))
    constant = zeros._replace(
        info=zeros.info._replace(converged=~zeros.info.converged),
        bias=zeros.bias + score[:, None],
        scores=zeros.scores + score[:, None, None],
    )
    return ops.select(one_sided, constant, fits._replace(start=None))._replace(start=fits.start)


def _in_rounds(solve: Callable[[Lanes], Any], lanes: Lanes, most: int) -> Any:
    """Solve at `most` this many lanes at a time."""
    count = len(lanes.valid)
    rounds, width = even_groups(count, most)
    places = np.arange(rounds * width).reshape(rounds, width)
    lanes = pick(lanes, np.minimum(places, count - 1))
    lanes = lanes._replace(valid=lanes.valid & (places < count))
    solved = ops.map(solve, lanes)
    return pick(_flatten(solved), slice(count))


def _calibrate(fits: Fits, positive: Array, weight: Array, folds: Array, two_sided: Array) -> Fits:
    """Keep each split's own model, with a sigmoid for the scores of its calibration folds."""
    fits, usable = jax.tree.map(
        lambda leaf: leaf.reshape(-1, 1 + CALIBRATION_FOLDS, *leaf.shape[1:]),
        (fits._replace(start=None), has_model(fits.info) & two_sided[:, None]),
    )
    whole = jax.tree.map(lambda leaf: leaf[:, 0], fits)
    positive, weight, folds, two_sided = pick(
        (positive[:, None], weight[:, None], folds, two_sided),
        slice(0, None, 1 + CALIBRATION_FOLDS),
    )
    # A fold that holds all of a class has no model, so its rows fall back on the split's own.
    scores = xp.where(usable[..., None], fits.scores, whole.scores[:, None])
    scores = xp.take_along_axis(scores, folds[:, None, None] + 1, axis=1)[:, 0]
    # A split with no model or no weight must not send NaN back to what the others share.
    weight = weight + ~weight.any(axis=-1, keepdims=True)
    sigmoids = fit_sigmoids(xp.nan_to_num(scores), positive, weight)
    certain = Sigmoids(xp.full_like(whole.bias, CERTAIN_LOG_ODDS), xp.zeros_like(whole.bias))
    return whole._replace(sigmoids=ops.select(two_sided, sigmoids, certain))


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

    def solve_matrix(own: tuple[Matrix, Lanes]) -> tuple[Fits, Any]:
        rows = jax.tree.map(lambda rows: rows[None], own[0].rows)
        solve = partial(_solve_lanes, operators_of(own[0]), data, stopping, rows, plan=plan)
        return _in_rounds(solve, own[1], plan.width)

    if count > 1 and count * each <= plan.width and not ops.compiled:
        owner = np.arange(count).repeat(each)
        stacked = jax.tree.map(
            lambda *operators: Stacked(operators, owner),
            *(operators_of(pick(matrices, index)) for index in range(count)),
            is_leaf=lambda node: hasattr(node, "lanes"),
        )
        rows = pick(matrices.rows, owner)
        fits, calibration = _solve_lanes(stacked, data, stopping, rows, _flatten(lanes), plan)
    else:
        fits, calibration = _flatten(ops.map(solve_matrix, (matrices, lanes)))

    start = fits.start
    if calibration is not None:
        fits = _calibrate(fits, *calibration)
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
