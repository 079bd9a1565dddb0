"""The compiled program: every C, for some parts and machines, at one kernel and one epsilon."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxsvm._backend.arrays import even_groups, pick
from jaxsvm._backend.choice import compiled_backend, ops
from jaxsvm._backend.compiling import run
from jaxsvm._data.dataset import sample_rows
from jaxsvm._data.scaling import Scaling, learn_scaling, to_unit_range
from jaxsvm._data.sparse import SparseRows
from jaxsvm._fit.paths import Lanes, Path, Task, kernel_path, linear_path
from jaxsvm._fit.terms import Fits, Inputs, Settings
from jaxsvm._models.calibration import (
    CALIBRATION_FOLDS,
    CERTAIN_LOG_ODDS,
    Sigmoids,
    calibration_folds,
    fit_sigmoids,
)
from jaxsvm._models.multiclass import REST, Machines
from jaxsvm._problem.status import FitInfo, has_model
from jaxsvm.kernels import Kernel

# The score of a class without weight against the rest.
ABSENT_SCORE = -1e9
# Up to this size of X, it takes dozens of linear grids to repay the time spent on better code.
QUICK_CELLS = 2**22


class Piece(NamedTuple):
    """Some of a job.

    Attributes:
        C: Every value, ascending.
        kernel: One point of the grid, or None for a linear model.
        epsilon: One value, or None to classify.
        held_out: (parts, h), the rows that each part leaves out, padded with any past the end.
        real_parts: (parts,), False for those that only fill the piece up.
        machines: Which classes to set against each other, or None if there is one problem.
        valid: False if a check on the kernel or on epsilon failed.
        trail: This piece's share of `Inputs.trail`, (machines, sets, ...).
    """

    C: Array
    kernel: Kernel | None
    epsilon: Array | None
    held_out: Array
    real_parts: Array
    machines: Machines | None
    valid: Array
    trail: Any


class Plan(NamedTuple):
    """How to run a piece: the most lanes side by side, and the fields of `Fits` to keep."""

    most_lanes: int
    keep: tuple[str, ...]


# The fits as (machines, C, parts, ...), and each part's scaling.
Solved = tuple[Fits, Scaling | None]


class _TrainingSets(NamedTuple):
    """Each part, followed by its calibration folds if there are any.

    Attributes:
        weight: (sets, n), class weights included.
        trainable: (sets,).
        scaling: Each set's own, or None.
        part_weight: (parts, n), sample weights alone.
        folds: (parts, n), each row's calibration fold, or None.
    """

    weight: Array
    trainable: Array
    scaling: Scaling | None
    part_weight: Array
    folds: Array | None


def _weigh_classes(inputs: Inputs, weight: Array, balanced: bool) -> tuple[Array, Array]:
    """Apply class weights, and tell which sets have enough rows to train on."""
    if inputs.class_factors is None:
        return weight, ops.row_sum(weight) > 0
    index = inputs.data.y.astype(jnp.int32)
    members = index[:, None] == jnp.arange(inputs.class_factors.size)
    totals = ops.einsum("sn,nk->sk", weight, members.astype(weight.dtype))
    factors = inputs.class_factors[None]
    if balanced:
        mean = totals.sum(axis=-1, keepdims=True) / jnp.sign(totals).sum(axis=-1, keepdims=True)
        factors = jnp.where(totals > 0, mean / jnp.where(totals > 0, totals, 1), 0)
    return weight * factors[:, index], (totals * factors > 0).sum(axis=-1) >= 2


def _training_sets(
    inputs: Inputs, settings: Settings, piece: Piece, X: Any, unit: Array
) -> _TrainingSets:
    parts, folds, scaling, shards = piece.real_parts.size, None, None, settings.shards
    weight = jnp.tile(inputs.data.weight, (parts, 1))
    weight = part_weight = weight.at[jnp.arange(parts)[:, None], piece.held_out].set(0, mode="drop")
    if inputs.calibration_key is not None:
        folds = ops.map_lanes(
            partial(calibration_folds, inputs.calibration_key, inputs.data.y), weight
        )
        left_in = folds[:, None] != jnp.arange(-1, CALIBRATION_FOLDS)[:, None]
        weight = (weight[:, None] * left_in).reshape(-1, weight.shape[-1])
    if settings.scale:
        scaling = lax.map(partial(learn_scaling, settings.scale, X, unit, shards=shards), weight)
    weight, trainable = _weigh_classes(inputs, weight, settings.balanced)
    entries = X.value if isinstance(X, SparseRows) else X
    probe = jnp.full(entries.shape[1], 1 / entries.size / shards.count, X.dtype)
    valid = (
        inputs.valid
        & piece.valid
        & jnp.isfinite(shards.sum(ops.row_sum(ops.einsum("nd,d->n", entries, probe))))
    )
    trainable &= valid & jnp.repeat(piece.real_parts, trainable.size // parts)
    return _TrainingSets(weight, trainable, scaling, part_weight, folds)


def _run_lanes(path: Path, task: Task, lanes: Lanes, most_lanes: int) -> Fits:
    """Solve all of `task.C` (m,) for every lane, as (m, lanes, ...)."""
    count, C = lanes.usable.size, task.C
    groups, width = even_groups(count, most_lanes)
    # An accelerator has lanes to spare, so it walks several stretches of the C values at once.
    length, stretches = even_groups(C.size, 1 if not ops.wide else most_lanes // width)
    steps = jnp.pad(C, (0, length * stretches - C.size), constant_values=jnp.nan)
    task = task._replace(C=jnp.repeat(steps.reshape(stretches, length).T, width, axis=1))

    def group(leaf: Array) -> Array:
        leaf = jnp.pad(leaf, [(0, groups * width - count)] + [(0, 0)] * (leaf.ndim - 1))
        return jnp.concatenate([leaf.reshape(groups, width, *leaf.shape[1:])] * stretches, axis=1)

    def ungroup(leaf: Array) -> Array:
        leaf = leaf.reshape(groups, length, stretches, width, *leaf.shape[3:])
        leaf = jnp.moveaxis(leaf, (2, 1, 0), (0, 1, 2))
        return leaf.reshape(stretches * length, groups * width, *leaf.shape[4:])[: C.size, :count]

    return jax.tree.map(ungroup, lax.map(partial(path, task), jax.tree.map(group, lanes)))


def _where_sets(take: Array, chosen: Any, other: Any) -> Any:
    """Choose between two pytrees of (m, sets, ...), set by set."""

    def select(a: Array, b: Array) -> Array:
        return jnp.where(take.reshape(-1, *(1,) * (b.ndim - 2)), a, b).astype(b.dtype)

    return jax.tree.map(select, chosen, other)


def _constant_machines(fits: Fits, score: Array) -> Fits:
    """The optimum of a machine that has weight on one side only, where `score` (sets,) points."""
    zeros = jax.tree.map(jnp.zeros_like, fits)
    info = FitInfo(*zeros.info)._replace(converged=jnp.asarray(True))
    return zeros._replace(info=info, bias=score, scores=score[:, None])


def _calibrate(fits: Fits, y: Array, weight: Array, folds: Array, two_sided: Array) -> Fits:
    """Keep each part's own model, with a sigmoid for the scores that its folds gave."""
    parts = weight.shape[0]
    fits, usable = jax.tree.map(
        lambda leaf: leaf.reshape(leaf.shape[0], parts, -1, *leaf.shape[2:]),
        (fits, has_model(fits.info) & two_sided),
    )
    whole = jax.tree.map(lambda leaf: leaf[:, :, 0], fits)
    # A fold that holds all of a class has no model, so its rows fall back on the part's own.
    scores = jnp.where(usable[..., None], fits.scores, whole.scores[:, :, None])
    scores = jnp.take_along_axis(scores, folds[None, :, None] + 1, axis=2)[:, :, 0]
    # A part with no model or no weight must not send NaN back to what the others share.
    sigmoids = fit_sigmoids(jnp.nan_to_num(scores), y > 0, weight + ~weight.any(-1, keepdims=True))
    certain = Sigmoids(jnp.asarray(CERTAIN_LOG_ODDS), jnp.asarray(0.0))
    sigmoids = _where_sets(two_sided.reshape(parts, -1)[:, 0], sigmoids, certain)
    return whole._replace(sigmoids=sigmoids)


def _solve(X: Any, inputs: Inputs, piece: Piece, settings: Settings, plan: Plan) -> Solved:
    # Data that a caller's jit closes over must not be folded at compile time, which is slow.
    X, inputs, piece = jax.tree.map(lax.optimization_barrier, (X, inputs, piece))
    data, kernel, parts = inputs.data, piece.kernel, piece.real_parts.size
    unit = jnp.ones(X.shape[1], X.dtype)
    if settings.scale:
        X, unit = to_unit_range(X, data.weight, settings.shards)
    sets = _training_sets(inputs, settings, piece, X, unit)
    epsilon = None if piece.epsilon is None else piece.epsilon / data.y_unit

    def make_path(rows: Array | None, present: Array, sample: Array) -> Path:
        if kernel is None:
            return linear_path(X if rows is None else X[rows], sample, present, settings)
        if rows is None:
            # The padding repeats a real row, because a user's kernel may be undefined at zero.
            rows = jnp.where(jnp.arange(present.size) < data.size, jnp.arange(present.size), 0)
        whole, sharing = X[:, :-1], piece.C.size * (1 if settings.scale else sets.trainable.size)
        return kernel_path(
            kernel,
            whole[rows],
            jnp.asarray(kernel.basis(whole))[rows],
            sample,
            present,
            settings,
            sharing,
        )

    has_own_rows = piece.machines is not None and piece.machines.rows is not None
    shared_path = None if has_own_rows else make_path(None, data.weight > 0, data.sample)

    def solve_machine(machine: Machines | None, trail: Any) -> Fits:
        rows, member = (None, True) if machine is None else machine.members(data.y)
        y, weight, part_weight, folds, sample_weight = jax.tree.map(
            lambda values: values if rows is None else values[..., rows],
            (data.y, sets.weight, sets.part_weight, sets.folds, data.weight),
        )
        if epsilon is None:
            y = jnp.where(y == (1 if machine is None else machine.positive), 1, -1).astype(y.dtype)
        weight *= member
        present = sample_weight * member > 0
        path = shared_path or make_path(rows, present, sample_rows(X, present))

        weight_unit = lax.stop_gradient(ops.row_sum(weight) / ops.row_sum(jnp.sign(weight)))
        sides = [(weight * (side * y > 0)).any(axis=-1) for side in (1, -1)]
        two_sided = jnp.ones_like(sets.trainable) if machine is None else sides[0] & sides[1]
        usable = sets.trainable & two_sided & jnp.isfinite(weight_unit)
        weight_unit = jnp.where(usable, weight_unit, 1)
        lanes = Lanes(
            jnp.where(usable[:, None], weight / weight_unit[:, None], 0),
            weight_unit * data.y_unit ** (settings.power - 2),
            usable if machine is None else usable & (machine.positive != machine.negative),
            sets.scaling,
            piece.held_out if folds is None else None,
            trail,
        )
        fits = _run_lanes(path, Task(y, epsilon, piece.C, inputs.stopping), lanes, plan.most_lanes)
        fits, trail = fits._replace(trail=None), pick(fits.trail, 0)

        if machine is not None:
            score = sides[0].astype(y.dtype) - sides[1]
            score = jnp.where(machine.negative == REST, ABSENT_SCORE, score)
            fits = _where_sets(sets.trainable & ~two_sided, _constant_machines(fits, score), fits)
        if folds is not None:
            fits = _calibrate(fits, y, part_weight * member, folds, two_sided)
            scores = jnp.take_along_axis(fits.scores, piece.held_out[None], axis=2, mode="clip")
            fits = fits._replace(scores=scores)
        info = fits.info._replace(objective=fits.info.objective * data.y_unit * data.y_unit)
        kept = {name: getattr(fits, name) for name in plan.keep}
        kept = jax.tree.map(lambda leaf: leaf * data.y_unit, kept)
        return Fits(info, sigmoids=fits.sigmoids, trail=trail, **kept)

    if piece.machines is None:
        fits = jax.tree.map(lambda leaf: leaf[None], solve_machine(None, pick(piece.trail, 0)))
    else:
        fits = lax.map(lambda own: solve_machine(*own), (piece.machines, piece.trail))
    return fits, jax.tree.map(lambda leaf: leaf[:: leaf.shape[0] // parts], sets.scaling)


def _solve_piece(inputs: Inputs, piece: Piece, settings: Settings, plan: Plan) -> Solved:
    rest = inputs._replace(data=inputs.data._replace(X=None))
    solve = partial(_solve, settings=settings, plan=plan)
    return settings.shards.run(solve, inputs.data.X, rest, piece)


def solve_piece(inputs: Inputs, piece: Piece, settings: Settings, plan: Plan) -> Solved:
    """Solve one piece, on every device that holds some of the rows."""
    return run(compiled_backend(), _solve_piece, inputs, piece, settings=settings, plan=plan)


@partial(jax.jit, static_argnames=("settings", "plan"))
def solve_on_mesh(inputs: Inputs, pieces: Piece, settings: Settings, plan: Plan) -> Solved:
    """Solve stacked pieces, of which each device of `settings.mesh` takes an equal share."""
    mesh, everywhere = settings.mesh, PartitionSpec()

    def own(leaf: Array) -> Array:
        return leaf.reshape(mesh.size, len(leaf) // mesh.size, *leaf.shape[1:])[
            lax.axis_index(mesh.axis_names)
        ]

    def solve_share(inputs: Inputs, pieces: Piece) -> Solved:
        solve = partial(solve_piece, inputs, settings=settings, plan=plan)
        solved = lax.map(solve, jax.tree.map(own, pieces))
        return lax.all_gather(solved, mesh.axis_names, tiled=True)

    specs: dict[str, Any] = {"in_specs": everywhere, "out_specs": everywhere, "check_vma": False}
    return jax.shard_map(solve_share, mesh=mesh, **specs)(inputs, pieces)
