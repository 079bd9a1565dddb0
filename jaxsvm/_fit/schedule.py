"""Cut a job into pieces of one shape, run them, and put their results in order."""

import contextlib
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm._backend.arrays import (
    as_array,
    even_groups,
    fill_groups,
    invert,
    is_traced,
    namespace,
    pick,
    to_device,
)
from jaxsvm._backend.choice import ops
from jaxsvm._backend.memory import batch_bytes, require_room
from jaxsvm._backend.progress import watch_pieces
from jaxsvm._backend.shards import WHOLE
from jaxsvm._backend.threads import count_workers, limit_blas, spread
from jaxsvm._data.kernel_matrix import is_stored, system_sides
from jaxsvm._data.scaling import Scaling
from jaxsvm._data.sparse import SparseRows
from jaxsvm._fit.batch import Piece, Plan, Solved, solve_on_mesh, solve_piece
from jaxsvm._fit.grid import Grid
from jaxsvm._fit.paths import is_wide
from jaxsvm._fit.terms import Fits, Inputs, Settings
from jaxsvm._models.calibration import CALIBRATION_FOLDS
from jaxsvm._models.multiclass import Machines, Scheme

# On a CPU, more linear lanes than this overflow the cache, and forgo warm starts for nothing.
MOST_CPU_LANES = 8
# The working memory of one lane.
FLOATS_PER_ROW, SQUARE_MATRICES = 16, 4
# A piece holds this many parts or machines at most, and each worker gets at least this many pieces
# where that is possible, so that they all finish together.
MOST_PARTS, MOST_MACHINES, PIECES_PER_WORKER = 32, 16, 4


class _Cut(NamedTuple):
    """The C values, parts and machines in a piece, its lanes side by side, and pieces at once."""

    C: int
    parts: int
    machines: int
    lanes: int
    workers: int


def _most_lanes(lane_bytes: int) -> int:
    return max(batch_bytes() // lane_bytes, 1)


def _cut(inputs: Inputs, settings: Settings, grid: Grid, parts: int, machines: Any) -> _Cut:
    X, kernel, on_cpu = inputs.data.X, grid.kernel, not ops.wide
    rows = X.shape[0] if machines is None or machines.rows is None else machines.rows.shape[1]
    (_, width), size = X.shape, X.dtype.itemsize
    wide = kernel is None and is_wide(X, rows, settings)
    side = system_sides(rows)[-1] if kernel is not None else rows if wide else width
    sparse = isinstance(X, SparseRows)
    squares = FLOATS_PER_ROW * width + X.size if sparse else SQUARE_MATRICES * side**2
    lane_bytes = (FLOATS_PER_ROW * rows + squares) * size
    sets = 1 if inputs.calibration_key is None else 1 + CALIBRATION_FOLDS
    sharing = grid.C.size * (1 if settings.scale else parts * sets)
    stored = kernel is not None and is_stored(kernel, rows, width - 1, X.dtype, sharing)
    held_bytes = X.size * size // settings.shards.count + stored * rows**2 * size
    require_room(
        "One fit",
        lane_bytes + held_bytes,
        "use fewer rows or features, or fit_batches",
        on_device=True,
    )

    lanes = _most_lanes(lane_bytes)
    if on_cpu:
        lanes = min(lanes, MOST_CPU_LANES if kernel is None and not sparse else 1)
    if settings.scale and (kernel is not None or wide):
        lanes = 1
    workers = count_workers(inputs, grid, bytes_each=lanes * lane_bytes + held_bytes)
    if settings.mesh is not None or settings.shards is not WHOLE:
        workers = 1 if settings.mesh is None else settings.mesh.size

    count = 1 if machines is None else machines.positive.size
    points = grid.size // grid.C.size
    together, fair_share = max(lanes // sets, 1), parts * points * count // workers
    if kernel is not None and (count > 1 or (stored and not settings.scale)):
        # Parts that share a piece share its K and its rows, but every worker needs a piece.
        together = max(together, min(fair_share, MOST_PARTS))
    if settings.mesh is not None:
        together = min(together, fair_share)
    part_groups, together = even_groups(parts, together)
    others = count * points * part_groups
    group = even_groups(count, min(others // (PIECES_PER_WORKER * workers), MOST_MACHINES))[1]
    # Cutting up C forgoes warm starts, so it is only for devices that would otherwise idle.
    stretches = 1 if settings.mesh is None else max(workers // others, 1)
    return _Cut(-(-grid.C.size // stretches), together, group, lanes, workers)


def _solve_machines(
    inputs: Inputs,
    settings: Settings,
    grid: Grid,
    held_out: Any,
    machines: Machines | None,
    keep: tuple[str, ...],
) -> Solved:
    """The fits of machines of one size as (C, points, parts, machines, ...), and the scalings."""
    parts, count = held_out.shape[0], 1 if machines is None else machines.positive.size
    inputs, trail = inputs._replace(trail=None), inputs.trail
    cut = _cut(inputs, settings, grid, parts, machines)
    C = grid.narrowed("C").ravel()
    order = namespace(C).argsort(C)
    points, part_groups = grid.points(), fill_groups(held_out, cut.parts)
    real_parts = np.arange(part_groups.shape[0] * cut.parts).reshape(-1, cut.parts) < parts
    machine_groups = None if machines is None else machines.in_groups(cut.machines)
    paths = fill_groups(C[order], cut.C)
    shape = len(paths), grid.size // C.size, len(real_parts), -(-count // cut.machines)
    pieces, plan = math.prod(shape), Plan(cut.lanes, keep)

    def piece_at(index: Any) -> Piece:
        path, point, part, machine = (
            index // math.prod(shape[axis + 1 :]) % shape[axis] for axis in range(4)
        )
        kernel, epsilon, valid = pick(points, point)
        return Piece(
            pick(paths, path),
            kernel,
            epsilon,
            pick(part_groups, part),
            pick(real_parts, part),
            pick(machine_groups, machine),
            valid & (index < pieces),
            pick(trail, index % pieces),
        )

    def run(index: Any) -> Solved:
        return solve_piece(inputs, piece_at(index), settings, plan)

    traced, workers = is_traced(inputs, grid, held_out), min(cut.workers, pieces)
    # One linear piece keeps OpenBLAS's threads, which pay on its few large factorisations.
    crowded = not traced and (workers > 1 or grid.kernel is not None)
    watch = watch_pieces(grid.size * parts * count, 1 if settings.mesh else pieces, traced)
    with limit_blas(workers) if crowded else contextlib.nullcontext():
        if settings.mesh is None:
            fits, scaling = spread(run, pieces, workers, traced=traced, watch=watch)
        else:
            stacked = piece_at(np.arange(pieces + -pieces % settings.mesh.size))
            solved = watch(solve_on_mesh(inputs, stacked, settings, plan))
            fits, scaling = jax.tree.map(lambda leaf: as_array(leaf)[:pieces], solved)

    def arrange(leaf: Any) -> Any:
        leaf = leaf.reshape(*shape, *leaf.shape[1:])
        leaf = namespace(leaf).moveaxis(leaf, (0, 5, 1, 2, 6, 3, 4), range(7))
        leaf = leaf.reshape(paths.size, shape[1], real_parts.size, -1, *leaf.shape[7:])
        return pick(leaf[:, :, :parts, :count], invert(order))

    def by_part(leaf: Any) -> Any:
        return leaf.reshape(*shape, *leaf.shape[1:])[0, 0, :, 0].reshape(-1, leaf.shape[-1])[:parts]

    arranged = jax.tree.map(arrange, fits._replace(trail=None))
    return arranged._replace(trail=fits.trail), jax.tree.map(by_part, scaling)


def solve_grid(
    inputs: Inputs,
    settings: Settings,
    grid: Grid,
    held_out: Any,
    scheme: Scheme | None,
    keep: tuple[str, ...],
) -> tuple[Fits, Scaling | None]:
    """Fits as (*grid.shape, parts, ...), with a next axis for machines if there is a `scheme`.

    Row i of `held_out` (parts, h) lists the rows that part i leaves out, padded with any index
    past the end. Also returns each part's scaling.
    """
    if settings.mesh is None:
        # Pieces then share one copy.
        X = jax.tree.map(to_device, inputs.data.X)
        inputs = inputs._replace(data=inputs.data._replace(X=X))
    groups: list[Any] = [None] if scheme is None else scheme.groups
    solved = [
        _solve_machines(inputs._replace(trail=trail), settings, grid, held_out, group, keep)
        for group, trail in zip(groups, inputs.trail or [inputs.trail] * len(groups), strict=True)
    ]
    batches, trails = zip(
        *((fits._replace(trail=None), fits.trail) for fits, _ in solved), strict=True
    )
    if scheme is None:
        fits = jax.tree.map(lambda leaf: leaf[:, :, :, 0], batches[0])
    else:
        rest = (batch._replace(dual=None) for batch in batches)
        fits = jax.tree.map(lambda *leaves: scheme.join(leaves, axis=3), *rest)
        if "dual" in keep:
            fits = fits._replace(dual=scheme.join_duals([batch.dual for batch in batches]))
    fits = jax.tree.map(lambda leaf: leaf.reshape(grid.shape + leaf.shape[2:]), fits)
    return fits._replace(trail=trails), solved[0][1]
