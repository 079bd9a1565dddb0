"""List a job's lanes, cut them into batches, run those, and put the results in order.

A lane is one machine on one training set, at one kernel and one epsilon, for some values of C.
"""

import contextlib
import math
from typing import Any

import jax
import numpy as np

from jaxsvm._backend.arrays import invert, is_traced, namespace, pick, to_device, to_host
from jaxsvm._backend.compiling import choose_backend, run
from jaxsvm._backend.progress import watch_tasks
from jaxsvm._backend.shards import WHOLE
from jaxsvm._backend.threads import count_workers, limit_blas, spread
from jaxsvm._backend.xla import Backend, padded_rows
from jaxsvm._data.dataset import NO_ROW, Dataset
from jaxsvm._data.sparse import SparseRows
from jaxsvm._fit.batch import solve_batch, solve_on_mesh
from jaxsvm._fit.grid import Grid
from jaxsvm._fit.terms import Fits, Lanes, Matrix, Plan, Settings, TrainingSets
from jaxsvm._fit.workload import Cut, Workload
from jaxsvm._models.calibration import CALIBRATION_FOLDS
from jaxsvm._models.multiclass import Machines
from jaxsvm._solvers.choice import choose_solver
from jaxsvm._solvers.driver import Stopping


def _resized(values: Any, size: int, filler: int) -> Any:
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
    else:
        n = int(data.size)
        data = data._replace(X=to_host(data.X)[:n], y=data.y[:n], weight=data.weight[:n])
        sets = sets._replace(folds=_resized(sets.folds, n, 0))
    return data, sets, fitted(machines and machines.rows, -1)


def _table(shape: tuple[int, ...], matrices: int, cut: Cut) -> np.ndarray:
    """The lanes of each batch (batches, matrices, lanes) by their flat index, or -1 as filling."""
    lanes = np.arange(math.prod(shape)).reshape(matrices, -1)
    rows, columns = -(-matrices // cut.matrices), -(-lanes.shape[1] // cut.lanes)
    table = np.full((rows * cut.matrices, columns * cut.lanes), -1)
    table[:matrices, : lanes.shape[1]] = lanes
    table = table.reshape(rows, cut.matrices, columns, cut.lanes).swapaxes(1, 2)
    return table.reshape(-1, cut.matrices, cut.lanes)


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
    (kernels, valid_kernels), (epsilons, valid_epsilons) = grid.kernels(), grid.epsilons()
    own_rows, shards = machines is not None and machines.rows is not None, settings.shards
    rows = padded_rows(machines.rows.shape[1]) if machines and own_rows else data.weight.size
    wide = kernels is None and data.is_portable(shards) and data.X.shape[1] - 1 > rows
    bundle = 1 if sets.folds is None else 1 + CALIBRATION_FOLDS
    count = 1 if machines is None else len(machines.classes)
    shape = [valid_kernels.size, count, valid_epsilons.size, 1, len(sets.fold)]
    # The leading axes of the lanes tell their matrices apart.
    scaled = settings.scale is not None and (kernels is not None or wide)
    matrices = math.prod(shape[: 5 if scaled else 2 if own_rows else 1])
    work = Workload(
        rows,
        data.X.shape[1],
        data.X.size // shards.count,
        grid.dtype,
        kernels,
        isinstance(data.X, SparseRows),
        wide,
        scaled,
        matrices,
        math.prod(shape) // matrices,
        bundle,
        grid.C.size,
    )

    arrays, mesh = (data, stopping, grid, sets, start), settings.mesh
    portable = data.is_portable(shards) and mesh is None and not (kernels and kernels.needs_jax)
    portable = portable and settings.solver != "primal" and settings.optimizer is None
    program = work._replace(kernel=type(kernels)), settings, keep
    backend = choose_backend(arrays, program, work.saving(), work.compiling(), portable=portable)
    solver = choose_solver(
        backend,
        settings.solver,
        settings.optimizer,
        linear=kernels is None,
        sparse=work.sparse,
        rank=min(rows, work.columns - 1),
    )
    data, sets, machine_rows = _for_backend(backend, data, sets, machines)
    stopping = stopping.for_solver(solver)

    def workers_for(bytes_each: int) -> int:
        return count_workers(arrays, bytes_each=bytes_each) if shards is WHOLE else 1

    if not backend.compiled:
        rows = machine_rows.shape[1] if own_rows else data.weight.size
        work = work._replace(rows=rows)
    cut = work.cut(backend, workers_for, 0 if mesh is None else mesh.size)
    shape[3], C = cut.stretches, grid.narrowed("C").ravel()
    order, steps = namespace(C).argsort(C), -(-C.size // cut.stretches)
    paths = _resized(C[order], steps * cut.stretches, np.nan).reshape(-1, steps)  # type: ignore[arg-type]
    table, plan = (
        _table(tuple(shape), matrices, cut),
        Plan(solver, settings.loss, shards, wide, cut.width, keep),
    )
    coordinates = np.stack(np.unravel_index(np.maximum(table, 0), shape), 1).astype(np.int32)

    def batch_at(index: Any) -> tuple[Matrix, Lanes]:
        (point, machine, tube, stretch, own), lane = pick((coordinates, table), index)
        scaling = pick(sets.scaling, own[:, 0]) if scaled else None
        return Matrix(
            pick(kernels, point[:, 0]), pick(machine_rows, machine[:, 0]), scaling
        ), Lanes(
            pick(paths, stretch),
            pick(epsilons, tube),
            pick(machines and machines.classes, machine),
            pick(sets, own),
            (lane >= 0) & pick(valid_kernels, point) & pick(valid_epsilons, tube),
            pick(start, lane.clip(min=0)),
        )

    def solve(index: Any) -> Fits:
        return run(backend, solve_batch, data, stopping, *batch_at(index), plan=plan)

    traced, workers = is_traced(arrays), min(cut.workers, len(table))
    fit_count = math.prod(shape) // cut.stretches // bundle * C.size
    watch = watch_tasks(fit_count, 1 if mesh else len(table), traced)
    crowded = not traced and (workers > 1 or not work.repays_blas_threads(backend))
    with limit_blas(workers) if crowded else contextlib.nullcontext():
        if mesh is None:
            fits = spread(solve, len(table), workers, traced=traced, watch=watch, fetch=to_host)
        else:
            shares = [
                batch_at(index % len(table))
                for index in range(len(table) + -len(table) % mesh.size)
            ]
            batches = jax.tree.map(lambda *leaves: namespace(*leaves).stack(leaves), *shares)
            fits = watch(run(backend, solve_on_mesh, data, stopping, batches, plan=plan, mesh=mesh))
            fits = jax.tree.map(to_host, fits)

    # Where each lane's results lie, and then those of each value of C.
    flat = table.ravel()
    slot = np.flatnonzero(flat >= 0)[invert(flat[flat >= 0])]
    source = (slot[::bundle] // bundle).reshape(*shape[:4], -1).transpose(3, 0, 2, 4, 1)
    rank = invert(order)
    source = pick(source, rank // steps) * steps + (rank % steps).reshape(-1, 1, 1, 1, 1)

    def gather(leaf: Any, axes: int, index: Any) -> Any:
        return pick(leaf.reshape(math.prod(leaf.shape[:axes]), *leaf.shape[axes:]), index)

    ended = jax.tree.map(lambda leaf: gather(leaf, 2, slot), fits.start)
    fits = jax.tree.map(lambda leaf: gather(leaf, 3, source), fits._replace(start=None))
    return fits._replace(start=ended)
