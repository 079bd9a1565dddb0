"""List a job's lanes, cut them into batches, run those, and put the results in order.

A lane is one machine on one training set, at one kernel and one epsilon, for some values of C.
"""

import contextlib
import math
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm._backend.arrays import (
    invert,
    is_traced,
    namespace,
    pick,
    stack_trees,
    to_device,
    to_host,
)
from jaxsvm._backend.compiling import run
from jaxsvm._backend.host import NUMPY
from jaxsvm._backend.progress import watch_tasks
from jaxsvm._backend.shards import WHOLE
from jaxsvm._backend.threads import count_workers, limit_blas, spread
from jaxsvm._backend.xla import Backend, padded_rows
from jaxsvm._data.dataset import NO_ROW, Dataset
from jaxsvm._data.sparse import SparseRows
from jaxsvm._fit.batch import solve_batch, solve_on_mesh
from jaxsvm._fit.grid import Grid
from jaxsvm._fit.plan import Route, choose_route, make_plan
from jaxsvm._fit.terms import Fits, Lanes, Matrix, Settings, TrainingSets
from jaxsvm._fit.tiles import Tiling, join_tiles
from jaxsvm._fit.workload import Cut, Workload
from jaxsvm._models.calibration import CALIBRATION_FOLDS
from jaxsvm._models.multiclass import REST, Machines
from jaxsvm._solvers.driver import Stopping


def _resized(values: Any, size: int, filler: float) -> Any:
    """The last axis cut, or filled, to this size."""
    if values is None or values.shape[-1] >= size:
        return values if values is None else values[..., :size]
    library = namespace(values)
    filling = library.full((*values.shape[:-1], size - values.shape[-1]), filler, values.dtype)
    return library.concatenate([values, filling], axis=-1)


def _for_backend(
    backend: Backend, data: Dataset, sets: TrainingSets, machines: Machines | None
) -> tuple[Dataset, TrainingSets, Any]:
    """The rows and their lists, at their true lengths for NumPy and padded for a compiler."""

    def fitted(rows: Any, filler: int) -> Any:
        length = rows is not None and rows.shape[1]
        return _resized(rows, backend.padded_rows(length), filler) if length else rows

    sets = sets._replace(left_out=fitted(sets.left_out, NO_ROW), scored=fitted(sets.scored, NO_ROW))
    if backend.compiled:
        # The batches then share one copy.
        data = data._replace(X=jax.tree.map(to_device, data.X))
    elif not isinstance(data.X, SparseRows):
        n = int(data.size)
        data = data._replace(X=to_host(data.X)[:n], y=data.y[:n], weight=data.weight[:n])
        sets = sets._replace(folds=_resized(sets.folds, n, 0))
    return data, sets, fitted(machines and machines.rows, -1)


class _Axes(NamedTuple):
    """The lanes are every combination of these. The leading ones tell their matrices apart."""

    kernel: Any
    machine: Any
    epsilon: Any
    stretch: Any
    training_set: Any


def _describe(
    data: Dataset, settings: Settings, grid: Grid, sets: TrainingSets, machines: Machines | None
) -> tuple[_Axes, Workload]:
    """How many lanes there are if each walks all of C, and how large they are."""
    own_rows = None if machines is None else machines.rows
    rows = data.weight.size if own_rows is None else padded_rows(own_rows.shape[1])
    linear, columns = grid.kernel is None, data.X.shape[1]
    wide = linear and data.is_portable(settings.shards) and columns - 1 > rows
    scaled = settings.scale is not None and (wide or not linear)
    epsilons = 1 if grid.epsilon is None else grid.epsilon.size
    kernels, count = grid.size // grid.C.size // epsilons, len(machines.classes) if machines else 1
    axes = _Axes(kernels, count, epsilons, 1, len(sets.fold))
    matrices = math.prod(axes if scaled else axes[: 1 if own_rows is None else 2])
    pair_rows = 0 if own_rows is None else own_rows.shape[1]
    if isinstance(data.X, SparseRows) and machines and machines.classes[0, 1] != REST:
        # Sparse pairs are listed with all the rows, which is how a compiled program takes them.
        pair_rows = rows * (sets.y is None)
    return axes, Workload(
        rows,
        columns,
        data.X.size // settings.shards.count,
        grid.dtype,
        grid.kernel,
        isinstance(data.X, SparseRows),
        wide,
        scaled,
        matrices,
        math.prod(axes) // matrices,
        1 if sets.folds is None else 1 + CALIBRATION_FOLDS,
        grid.C.size,
        count,
        pair_rows,
    )


def _table(axes: _Axes, matrices: int, cut: Cut) -> np.ndarray:
    """The lanes of each batch (batches, matrices, lanes) by their flat index, or -1 as filling."""
    lanes = np.arange(math.prod(axes)).reshape(matrices, -1)
    rows, columns = -(-matrices // cut.matrices), -(-lanes.shape[1] // cut.lanes)
    table = np.full((rows * cut.matrices, columns * cut.lanes), -1)
    table[:matrices, : lanes.shape[1]] = lanes
    blocks = table.reshape(rows, cut.matrices, columns, cut.lanes).swapaxes(1, 2)
    return blocks.reshape(-1, cut.matrices, cut.lanes)


def _in_order(fits: Fits, flat: np.ndarray, axes: _Axes, bundle: int, rank: Any) -> Fits:
    """Results (batches, lanes, steps, ...) of the `flat` lanes, by the axes of `solve_machines`.

    `rank` is each C's place among the stretches, laid end to end.
    """
    steps, slot = fits.info.gap.shape[2], np.flatnonzero(flat >= 0)[invert(flat[flat >= 0])]
    source = (slot[::bundle] // bundle).reshape(*axes[:4], -1).transpose(3, 0, 2, 4, 1)
    source = pick(source, rank // steps) * steps + (rank % steps).reshape(-1, 1, 1, 1, 1)

    def gather(axes: int, index: Any, leaf: Any) -> Any:
        return pick(leaf.reshape(math.prod(leaf.shape[:axes]), *leaf.shape[axes:]), index)

    start = jax.tree.map(partial(gather, 2, slot), fits.start)
    return jax.tree.map(partial(gather, 3, source), fits._replace(start=None))._replace(start=start)


def _stretches(C: Any, count: int, alternate: bool) -> tuple[Any, Any]:
    """Ascending values of C as (count, steps), and each one's flat place there.

    Stretches that `alternate` are at similar values at the same time, and so take similar steps.
    """
    order = namespace(C).argsort(C)
    paths, rank = _resized(C[order], C.size + -C.size % count, np.nan), invert(order)
    if not alternate:
        return paths.reshape(count, -1), rank
    return paths.reshape(-1, count).T, rank % count * (paths.size // count) + rank // count


def solve_machines(
    data: Dataset,
    stopping: Stopping,
    settings: Settings,
    grid: Grid,
    sets: TrainingSets,
    machines: Machines | None,
    keep: tuple[str, ...],
    start: Any,
) -> Fits:
    """Fit machines of one size, as (C, kernels, epsilons, splits, machines, ...).

    `start` is None; or the `Fits.start` of the same lanes at nearby parameters; or (), to start
    cold but get one.
    """
    axes, work = _describe(data, settings, grid, sets, machines)
    arrays, mesh, shards = (data, stopping, grid, sets, start), settings.mesh, settings.shards
    route = Route(NUMPY, False)
    if "slopes" not in keep:
        route = choose_route(arrays, work, settings, start is not None)
    backend, traced = route.backend, is_traced(arrays)
    data, sets, own_rows = _for_backend(backend, data, sets, machines)
    work = work._replace(rows=data.weight.size if own_rows is None else own_rows.shape[1])

    def workers_for(bytes_each: int) -> int:
        return count_workers(arrays, bytes_each=bytes_each) if shards is WHOLE else 1

    cut = work.cut(backend, route.ascends, workers_for, 0 if mesh is None else mesh.size)
    axes = axes._replace(stretch=1 if route.tiled else cut.stretches)
    plan = make_plan(route, work, settings, cut.width, keep)
    (kernels, valid_kernels), (epsilons, valid_epsilons) = grid.kernels(), grid.epsilons()
    paths, rank = _stretches(grid.narrowed("C").ravel(), axes.stretch, route.ascends)

    def lanes_at(at: _Axes, lane: Any, training: TrainingSets) -> Lanes:
        return Lanes(
            pick(paths, at.stretch),
            pick(epsilons, at.epsilon),
            pick(machines and machines.classes, at.machine),
            training,
            (lane >= 0) & pick(valid_kernels, at.kernel) & pick(valid_epsilons, at.epsilon),
            pick(start, lane.clip(min=0)),
        )

    join: Any
    if route.tiled:
        assert machines is not None
        tiling = Tiling(data, stopping, sets, machines, plan)
        batches: Any = tiling.list_tiles(np.arange(math.prod(axes)).reshape(axes), work.bundle)
        flat, workers, join = np.concatenate(batches), workers_for(1), join_tiles

        def solve(index: Any) -> Fits:
            at = _Axes(*np.unravel_index(batches[index], axes))
            lanes = lanes_at(at, batches[index], sets)._replace(training_set=at.training_set)
            return tiling.solve(pick(kernels, at.kernel[0]), lanes)
    else:
        batches, workers, join = _table(axes, work.matrices, cut), cut.workers, stack_trees
        flat, places = batches.ravel(), _Axes(*np.unravel_index(np.maximum(batches, 0), axes))

        def batch_at(index: Any) -> tuple[Matrix, Lanes]:
            at, lane = pick((places, batches), index)
            scaling = pick(sets.scaling, at.training_set[:, 0]) if work.scaled else None
            rows, lanes = pick(own_rows, at.machine[:, 0]), pick(sets, at.training_set)
            return Matrix(pick(kernels, at.kernel[:, 0]), rows, scaling), lanes_at(at, lane, lanes)

        def solve(index: Any) -> Fits:
            return run(backend, solve_batch, data, stopping, *batch_at(index), plan=plan)

    count, fit_count = len(batches), work.matrices * work.lanes // work.bundle * work.steps
    workers, watch = min(workers, count), watch_tasks(fit_count, 1 if mesh else count, traced)
    crowded = not traced and (
        workers > 1 or not (route.ascends or work.repays_blas_threads(backend))
    )
    with limit_blas(workers) if crowded else contextlib.nullcontext():
        if mesh is None:
            fits = spread(
                solve, count, workers, traced=traced, watch=watch, fetch=to_host, join=join
            )
        else:
            shares = range(count + -count % mesh.size)
            stacked = stack_trees([batch_at(index % count) for index in shares])
            fits = watch(run(backend, solve_on_mesh, data, stopping, stacked, plan=plan, mesh=mesh))
    return _in_order(jax.tree.map(to_host, fits), flat, axes, work.bundle, rank)
