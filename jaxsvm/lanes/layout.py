"""Cut a job into pieces of one shape, run them, and put their results in order."""

import contextlib
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm.arrays import even_groups, invert, is_traced, namespace, to_device
from jaxsvm.calibration import CALIBRATION_FOLDS
from jaxsvm.grid import Grid
from jaxsvm.lanes.paths import is_wide
from jaxsvm.lanes.piece import Piece, Plan, solve_piece
from jaxsvm.lanes.terms import Fits, Inputs, Settings
from jaxsvm.multiclass import Machines, Scheme
from jaxsvm.operators.kernel_matrix import is_stored, system_sides
from jaxsvm.parallel import count_workers, limit_blas, pick, spread
from jaxsvm.scaling import Scaling

# On a CPU, more linear lanes than this overflow the cache, and forgo warm starts for nothing.
MOST_CPU_LANES = 8
# The working memory that a batch of lanes may take, and what one lane needs of it.
BATCH_BYTES = 2**31
FLOATS_PER_ROW, SQUARE_MATRICES = 16, 4
# A piece holds this many parts or machines at most, and each worker gets at least this many pieces
# where that is possible, so that they all finish together.
MOST_PARTS, MOST_MACHINES, PIECES_PER_WORKER = 32, 16, 4


class _Cut(NamedTuple):
    """The parts and the machines in a piece, its lanes side by side, and the pieces at once."""

    parts: int
    machines: int
    lanes: int
    workers: int


def _most_lanes(lane_bytes: int) -> int:
    return max(BATCH_BYTES // lane_bytes, 1)


def _cut(inputs: Inputs, settings: Settings, grid: Grid, parts: int, machines: Any) -> _Cut:
    X, kernel, on_cpu = inputs.data.X, grid.kernel, jax.default_backend() == "cpu"
    rows = X.shape[0] if machines is None or machines.rows is None else machines.rows.shape[1]
    side = min(rows, X.shape[1]) if kernel is None else system_sides(rows)[-1]
    lane_bytes = (FLOATS_PER_ROW * rows + SQUARE_MATRICES * side**2) * X.dtype.itemsize
    sets = 1 if inputs.calibration_key is None else 1 + CALIBRATION_FOLDS
    sharing = grid.C.size * (1 if settings.scale else parts * sets)
    stored = kernel is not None and is_stored(kernel, rows, X.shape[1] - 1, X.dtype, sharing)
    wide = kernel is None and is_wide(np.broadcast_to(0, (rows, X.shape[1])))

    lanes = _most_lanes(lane_bytes)
    if on_cpu:
        lanes = min(lanes, MOST_CPU_LANES if kernel is None else 1)
    if settings.scale and (kernel is not None or wide):
        lanes = 1
    held_bytes = X.nbytes + stored * rows**2 * X.dtype.itemsize
    workers = count_workers(inputs, grid, bytes_each=lanes * lane_bytes + held_bytes)

    count = 1 if machines is None else machines.positive.size
    points = grid.size // grid.C.size
    together = max(lanes // sets, 1)
    if kernel is not None and (count > 1 or (stored and not settings.scale)):
        # Parts that share a piece share its K and its rows, but every worker needs a piece.
        together = max(together, min(parts * points * count // workers, MOST_PARTS))
    part_groups, together = even_groups(parts, together)
    most_machines = count * points * part_groups // (PIECES_PER_WORKER * workers)
    return _Cut(together, even_groups(count, min(most_machines, MOST_MACHINES))[1], lanes, workers)


def _fill(leaf: Any, size: int) -> Any:
    """Cut the first axis into groups of `size`, filling the last with repeats."""
    index = np.minimum(np.arange(-(-len(leaf) // size) * size), len(leaf) - 1)
    return leaf[index.reshape(-1, size)]


def _solve_machines(
    inputs: Inputs,
    settings: Settings,
    grid: Grid,
    held_out: Any,
    machines: Machines | None,
    keep: tuple[str, ...],
) -> tuple[Fits, Scaling | None]:
    """The fits of machines of one size as (C, points, parts, machines, ...), and the scalings."""
    parts, count = held_out.shape[0], 1 if machines is None else machines.positive.size
    cut = _cut(inputs, settings, grid, parts, machines)
    C = grid.narrowed("C").ravel()
    order = namespace(C).argsort(C)
    points, part_groups = grid.points(), _fill(held_out, cut.parts)
    real_parts = np.arange(part_groups.shape[0] * cut.parts).reshape(-1, cut.parts) < parts
    machine_groups = None if machines is None else machines.in_groups(cut.machines)
    shape = grid.size // C.size, len(real_parts), -(-count // cut.machines)

    def run(index: Any) -> tuple[Fits, Scaling | None]:
        kernel, epsilon, valid = pick(points, index // (shape[1] * shape[2]))
        left_out, real = pick((part_groups, real_parts), index // shape[2] % shape[1])
        piece = Piece(
            C[order], kernel, epsilon, left_out, real, pick(machine_groups, index % shape[2])
        )
        checked = inputs._replace(valid=inputs.valid & valid)
        return solve_piece(checked, piece, settings, Plan(cut.lanes, keep))

    pieces, traced = int(np.prod(shape)), is_traced(inputs, grid, held_out)
    workers = min(cut.workers, pieces)
    # One linear piece keeps OpenBLAS's threads, which pay on its few large factorisations.
    crowded = not traced and (workers > 1 or grid.kernel is not None)
    with limit_blas(workers) if crowded else contextlib.nullcontext():
        fits, scaling = spread(run, pieces, workers, traced=traced)

    def arrange(leaf: Any) -> Any:
        leaf = leaf.reshape(*shape, *leaf.shape[1:])
        leaf = namespace(leaf).moveaxis(leaf, (4, 0, 1, 5, 2, 3), range(6))
        leaf = leaf.reshape(C.size, shape[0], real_parts.size, -1, *leaf.shape[6:])
        return pick(leaf[:, :, :parts, :count], invert(order))

    def by_part(leaf: Any) -> Any:
        return leaf.reshape(*shape, *leaf.shape[1:])[0, :, 0].reshape(-1, leaf.shape[-1])[:parts]

    return jax.tree.map(arrange, fits), jax.tree.map(by_part, scaling)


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
    if not is_traced(inputs.data.X):
        # Pieces then share one copy.
        inputs = inputs._replace(data=inputs.data._replace(X=to_device(inputs.data.X)))
    groups: list[Any] = [None] if scheme is None else scheme.groups
    solved = [_solve_machines(inputs, settings, grid, held_out, group, keep) for group in groups]
    batches = [fits for fits, _ in solved]
    if scheme is None:
        fits = jax.tree.map(lambda leaf: leaf[:, :, :, 0], batches[0])
    else:
        rest = (batch._replace(dual=None) for batch in batches)
        fits = jax.tree.map(lambda *leaves: scheme.join(leaves, axis=3), *rest)
        if "dual" in keep:
            fits = fits._replace(dual=scheme.join_duals([batch.dual for batch in batches]))
    return jax.tree.map(lambda leaf: leaf.reshape(grid.shape + leaf.shape[2:]), fits), solved[0][1]
