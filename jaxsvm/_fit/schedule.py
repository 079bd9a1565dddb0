"""Cut a job's lanes into batches, run those, and put the results in order."""

import contextlib
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxsvm._backend.arrays import (
    invert,
    is_traced,
    pick,
    resized,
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
from jaxsvm._fit.listing import Axes, Listing
from jaxsvm._fit.operators import evenness
from jaxsvm._fit.plan import Route, choose_route, make_plan
from jaxsvm._fit.terms import Fits, Lanes, Matrix, Settings, TrainingSets
from jaxsvm._fit.tiles import Tiling
from jaxsvm._fit.workload import Cut, Workload
from jaxsvm._models.calibration import CALIBRATION_FOLDS
from jaxsvm._models.multiclass import REST, Machines
from jaxsvm._solvers.driver import Stopping


def _for_backend(
    backend: Backend, data: Dataset, sets: TrainingSets, machines: Machines | None
) -> tuple[Dataset, TrainingSets, Any]:
    """The rows and their lists, at their true lengths for NumPy and padded for a compiler."""

    def fitted(rows: Any, filler: int) -> Any:
        length = rows is not None and rows.shape[1]
        return resized(rows, backend.padded_rows(length), filler) if length else rows

    sets = sets._replace(left_out=fitted(sets.left_out, NO_ROW), scored=fitted(sets.scored, NO_ROW))
    if backend.compiled:
        # The batches then share one copy.
        data = data._replace(X=jax.tree.map(to_device, data.X))
    elif not isinstance(data.X, SparseRows):
        n = int(data.size)
        data = data._replace(X=to_host(data.X)[:n], y=data.y[:n], weight=data.weight[:n])
        sets = sets._replace(folds=resized(sets.folds, n, 0))
    return data, sets, fitted(machines and machines.rows, -1)


def _describe(
    data: Dataset, settings: Settings, grid: Grid, sets: TrainingSets, machines: Machines | None
) -> tuple[Axes, Workload]:
    """How many lanes there are if each walks all of C, and how large they are."""
    own_rows = None if machines is None else machines.rows
    rows = data.weight.size if own_rows is None else padded_rows(own_rows.shape[1])
    linear, X = grid.kernel is None, data.X if data.sparse_rows is None else data.sparse_rows
    columns = X.shape[1]
    wide = linear and data.is_portable(settings.shards) and columns - 1 > rows
    # A rotation into the space of the rows would change an L1 penalty.
    wide = wide and settings.form.penalty == "l2"
    scaled = settings.scale is not None and (wide or not linear)
    epsilons = 1 if grid.epsilon is None else grid.epsilon.size
    kernels, count = grid.size // grid.C.size // epsilons, len(machines.classes) if machines else 1
    axes = Axes(kernels, count, epsilons, 1, len(sets.fold))
    matrices = math.prod(axes if scaled else axes[: 1 if own_rows is None else 2])
    pair_rows = 0 if own_rows is None else own_rows.shape[1]
    if isinstance(data.X, SparseRows) and machines and machines.classes[0, 1] != REST:
        # Sparse pairs are listed with all the rows, which is how a compiled program takes them.
        pair_rows = rows * (sets.y is None)
    return axes, Workload(
        rows,
        columns,
        X.size // settings.shards.count,
        grid.dtype,
        grid.kernel,
        isinstance(X, SparseRows),
        wide,
        scaled,
        matrices,
        math.prod(axes) // matrices,
        1 if sets.folds is None else 1 + CALIBRATION_FOLDS,
        grid.C.size,
        count,
        pair_rows,
        settings.form,
    )


def _evenness(data: Dataset, grid: Grid, sets: TrainingSets) -> Iterator[float]:
    kernels, valid = grid.kernels()
    for point in reversed(range(valid.size)):
        yield evenness(data, pick(kernels, point), pick(sets.scaling, 0))  # type: ignore[arg-type]


def _table(axes: Axes, work: Workload, cut: Cut) -> np.ndarray:
    """The lanes of each batch (batches, matrices, lanes) by their flat index, or -1 as filling."""
    lanes, matrices = np.arange(math.prod(axes)).reshape(axes), work.matrices
    # A scaled training set has a matrix of its own, which its stretches of C share.
    lanes = (lanes.swapaxes(-1, -2) if work.scaled else lanes).reshape(matrices, -1)
    rows, columns = -(-matrices // cut.matrices), -(-lanes.shape[1] // cut.lanes)
    table = np.full((rows * cut.matrices, columns * cut.lanes), -1)
    table[:matrices, : lanes.shape[1]] = lanes
    blocks = table.reshape(rows, cut.matrices, columns, cut.lanes).swapaxes(1, 2)
    return blocks.reshape(-1, cut.matrices, cut.lanes)


def _in_order(fits: Fits, flat: np.ndarray, listing: Listing, bundle: int) -> Fits:
    """Results (batches, lanes, steps, ...) of the `flat` lanes, by the axes of `solve_machines`."""
    axes, rank = listing.axes, listing.rank
    steps, slot = fits.info.gap.shape[2], np.flatnonzero(flat >= 0)[invert(flat[flat >= 0])]
    source = (slot[::bundle] // bundle).reshape(*axes[:4], -1).transpose(3, 0, 2, 4, 1)
    source = pick(source, rank // steps) * steps + (rank % steps).reshape(-1, 1, 1, 1, 1)

    def gather(axes: int, index: Any, leaf: Any) -> Any:
        return pick(leaf.reshape(math.prod(leaf.shape[:axes]), *leaf.shape[axes:]), index)

    start = jax.tree.map(partial(gather, 2, slot), fits.start)
    return jax.tree.map(partial(gather, 3, source), fits._replace(start=None))._replace(start=start)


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
        route = choose_route(arrays, work, settings, start is not None, _evenness(data, grid, sets))
    backend, traced = route.backend, is_traced(arrays)
    data, sets, own_rows = _for_backend(backend, data, sets, machines)
    work = work._replace(rows=data.weight.size if own_rows is None else own_rows.shape[1])

    def workers_for(bytes_each: int) -> int:
        return count_workers(arrays, bytes_each=bytes_each) if shards is WHOLE else 1

    cut = work.cut(backend, route.ascends, workers_for, 0 if mesh is None else mesh.size)
    plan = make_plan(route, work, settings, cut, keep)
    axes = axes._replace(stretch=1 if route.tiled else cut.stretches)
    listing, fit_count = Listing(axes, grid, machines, start, route.ascends), work.fit_count
    if route.tiled:
        assert machines is not None
        tiling = Tiling(data, stopping, sets, machines, plan, listing, work.bundle)
        count, workers = len(tiling.tiles), workers_for(1)
        with limit_blas(workers):
            watch = watch_tasks(fit_count, count, traced)
            spread(tiling.solve, count, min(workers, count), traced=traced, watch=watch)
        return tiling.results

    table = _table(axes, work, cut)
    places, count, workers = listing.places(table), len(table), min(cut.workers, len(table))

    def batch_at(index: Any) -> tuple[Matrix, Lanes]:
        at, numbers = pick((places, table), index)
        first = pick(at, (slice(None), 0))
        scaling = pick(sets.scaling, first.training_set) if work.scaled else None
        matrices = Matrix(
            pick(listing.kernels, first.kernel), pick(own_rows, first.machine), scaling
        )
        return matrices, listing.lanes(numbers, at, pick(sets, at.training_set))

    def solve(index: Any) -> Fits:
        return run(backend, solve_batch, data, stopping, *batch_at(index), plan=plan)

    watch = watch_tasks(fit_count, 1 if mesh else count, traced)
    threaded = workers == 1 and work.repays_blas_threads(backend, route.ascends)
    with contextlib.nullcontext() if traced or threaded else limit_blas(workers):
        if mesh is None:
            fits = spread(solve, count, workers, traced=traced, watch=watch, fetch=to_host)
        else:
            shares = range(count + -count % mesh.size)
            batches = stack_trees([batch_at(index % count) for index in shares])
            fits = watch(run(backend, solve_on_mesh, data, stopping, batches, plan=plan, mesh=mesh))
    return _in_order(jax.tree.map(to_host, fits), table.ravel(), listing, work.bundle)
