"""Many pairs of classes on NumPy, each on its own rows, in batches that share their classes.

A tile is every pair between two groups of classes of similar size. Its lanes need little filling,
and between them they read few rows of X.
"""

import math
import threading
from typing import Any

import jax
import numpy as np

from jaxsvm._backend.arrays import aligned_zeros, pick, put_lanes
from jaxsvm._backend.choice import ops, using
from jaxsvm._backend.host import NUMPY
from jaxsvm._data.dataset import Dataset, sample_rows
from jaxsvm._data.gram import Blocks, ClassRows, Gram, SparseRuns, squared_lengths
from jaxsvm._data.kernel_matrix import KernelMatrix
from jaxsvm._data.sparse import SparseRows
from jaxsvm._fit.batch import conclude, is_finite, kept, left_by, only, solve_matrices, with_weights
from jaxsvm._fit.lanes import solve_lanes
from jaxsvm._fit.listing import Axes, Listing
from jaxsvm._fit.operators import deviations, kernel_operator, plain_features
from jaxsvm._fit.plan import LINEAR_BLOCK_ROWS, Plan
from jaxsvm._fit.terms import Fits, Lanes, Matrix, TrainingSets
from jaxsvm._models.multiclass import SHORT_PAIR, ClassMembers, Machines
from jaxsvm._solvers.driver import Stopping
from jaxsvm.kernels import Kernel

# A tile's lanes have about this many rows in all, so that their vectors stay in cache. A single
# pair with many folds is cut once it has twice as many.
TILE_CELLS = 2**16
# Long dense lanes spend their time in products with X, which gain from every lane that shares them.
LONG_TILE_CELLS = 2**18
# NumPy is slow on many short vectors, unless they are stored across the lanes.
SHORT_ROWS = 48
# The fields of `TrainingSets` that run over all the rows or classes, which no lane copies.
LONG_FIELDS = "left_out", "folds", "class_factors", "class_totals", "y"


def _spread_out(dual: Any, rows: Any, size: int) -> Any:
    """β (lanes, steps, m) on the lanes' `rows`, as a sparse matrix over `size` rows, in float64."""
    from scipy.sparse import csr_array

    used = dual != 0
    places = np.broadcast_to(rows[:, None], dual.shape)[used], np.append(0, used.sum(-1).cumsum())
    return csr_array((dual[used].astype(float), *places), (used[..., 0].size, size))


class Tiling:
    """A job's pairs of classes, and all that their tiles share.

    Attributes:
        tiles: The numbers of each tile's lanes.
        results: Those of `solve_machines`, which each tile fills in as it is solved.
    """

    def __init__(
        self,
        data: Dataset,
        stopping: Stopping,
        sets: TrainingSets,
        machines: Machines,
        plan: Plan,
        listing: Listing,
        bundle: int,
    ) -> None:
        self.data, self.stopping, self.sets = jax.tree.map(np.asarray, (data, stopping, sets))
        self.machines, self.plan, self.sparse = machines, plan, isinstance(data.X, SparseRows)
        self.index = self.data.y[: data.size].astype(np.int32)
        self.members = ClassMembers.of(self.index, sets.class_factors.shape[1])
        with using(NUMPY), np.errstate(all="ignore"):
            self.finite = is_finite(self.data.X, plan.shards)
            self.X = plain_features(self.data, Matrix(None, None, None))
        self.listing, self.bundle, self._allocating = listing, bundle, threading.Lock()
        self.tiles = self._list_tiles()
        self.results: Any = None

    def _list_tiles(self) -> list[np.ndarray]:
        lanes, bundle = (
            np.arange(math.prod(self.listing.axes)).reshape(self.listing.axes),
            self.bundle,
        )
        if self.sets.scaling is not None:
            # Each scaling makes another matrix, as each kernel does.
            lanes = np.moveaxis(lanes, -1, 1).reshape(-1, *lanes.shape[1:-1])
        counts, each = self.members.counts, lanes[0, 0].size
        cells = np.where((2 * counts > SHORT_PAIR) & (not self.sparse), LONG_TILE_CELLS, TILE_CELLS)
        group, number, members = np.zeros_like(counts), 0, 0
        for label in np.argsort(-counts).tolist():
            if not members:
                number, members = number + 1, (cells[label] / (2 * counts[label] + 1) / each) ** 0.5
                members = max(int(members), 1)
            group[label], members = number, members - 1
        sides = group[self.machines.classes]
        tile = sides.max(axis=1) * (number + 1) + sides.min(axis=1)
        order, tiles = np.argsort(tile, kind="stable"), []
        for pairs in np.split(order, np.flatnonzero(np.diff(tile[order])) + 1):
            size = counts[self.machines.classes[pairs]].sum(axis=1).max() + 1
            most = max(2 * cells.max() // size // bundle, 1) * bundle
            for own in lanes[:, pairs].reshape(len(lanes), -1):
                tiles += np.split(own, range(most, own.size, most))
        return tiles

    def _operator(self, matrix: Matrix, rows: Any) -> tuple[Gram, Any, Any]:
        """The lanes' Gram matrices, the features that they read if linear, and their rows there."""
        if self.sparse:
            return SparseRuns(self.X, rows, squared_lengths(self.X)), self.X, rows
        used = np.bincount(rows[rows >= 0], minlength=self.index.size) > 0
        # A tile of absent classes still needs a row.
        used[0] |= not used.any()
        matrix = matrix._replace(rows=used.nonzero()[0])
        rows = np.where(rows >= 0, np.cumsum(used, dtype=np.int32)[rows] - 1, -1)
        if matrix.kernel is not None:
            return (
                Blocks(kernel_operator(self.data, matrix, True), rows.clip(min=0)),
                None,
                rows,
            )
        X, present = plain_features(self.data, matrix), self.data.weight[used] > 0
        scaled = X if matrix.scaling is None else X / deviations(matrix)
        if rows.shape[1] > LINEAR_BLOCK_ROWS:
            return ClassRows(scaled, rows, squared_lengths(scaled), self.index[used]), X, rows
        K = KernelMatrix.of_features(scaled, sample_rows(X, present), present)
        return Blocks(K, rows.clip(min=0)), X, rows

    def _as_linear(self, fits: Fits, matrix: Matrix, X: Any, rows: Any, scored: Any) -> Fits:
        """Add w. Sparse pairs are listed with all the rows, so they get β and scores for those."""

        def dense(product: Any) -> Any:
            product = product.astype(fits.dual.dtype)
            return (product.toarray() if self.sparse else product).reshape(*fits.bias.shape, -1)

        def pull(dual: Any) -> Any:
            return _spread_out(np.nan_to_num(dual), rows, X.shape[0]) @ X

        if "coef" in self.plan.keep:
            fits = with_weights(fits, matrix, lambda dual: dense(pull(dual)))
        if not self.sparse:
            return fits
        scores = np.zeros((*fits.bias.shape, 0), fits.bias.dtype)
        if scored.size:
            scores = dense(pull(fits.dual) @ X.T) + fits.bias[..., None]
            scores = np.take_along_axis(scores, np.minimum(scored, X.shape[0] - 1)[:, None], axis=2)
        return fits._replace(dual=dense(_spread_out(fits.dual, rows, X.shape[0])), scores=scores)

    def _solve_on_X(self, fits: Fits, left: Any, matrix: Matrix, lanes: Lanes, rows: Any) -> Fits:
        plan = self.plan._replace(on_gram=None, width=self.plan.fallback_width)
        (failed,) = left.any(axis=-1).nonzero()
        for own in np.split(failed, range(plan.width, failed.size, plan.width)):
            chosen = pick(only(left, lanes._replace(training=None)), own)  # type: ignore[arg-type]
            training = pick(self.sets, chosen.training_set)
            chosen = chosen._replace(training=training, training_set=None)
            if self.sparse:
                terms = matrix, pick(chosen, None)
            else:
                scaling = matrix.scaling and training.scaling
                terms = Matrix(None, rows[own], scaling), pick(chosen, (slice(None), None))
            found = kept(solve_matrices(self.data, self.stopping, *terms, plan)[0], plan)
            fits = put_lanes(fits, own, ops.select(left[own], found, pick(fits, own)))
        return fits

    def _solve(self, kernel: Kernel | None, lanes: Lanes) -> Fits:
        sets, plan, rows = self.sets, self.plan, self.members.of_pairs(lanes.classes)
        rows = np.pad(rows, ((0, 0), (0, max(2 - rows.shape[1], 0))), constant_values=-1)
        if rows.shape[1] <= SHORT_ROWS and not self.sparse:
            rows = np.asfortranarray(rows)
        matrix = Matrix(kernel, None, pick(sets.scaling, lanes.training_set[0]))
        short = sets._replace(**dict.fromkeys(LONG_FIELDS), scaling=None, scored=sets.scored[:, :0])
        long = {name: getattr(sets, name) for name in LONG_FIELDS}
        training = pick(short, lanes.training_set)._replace(**long)
        lanes = lanes._replace(training=training, valid=lanes.valid & self.finite)
        gram, X, places = self._operator(matrix, rows)
        solver, scored = plan.on_gram or plan.solver, sets.scored[lanes.training_set]
        stopping = self.stopping.for_solver(solver)
        fits, calibration = solve_lanes(gram, self.data, stopping, rows, lanes, plan.form, solver)
        if kernel is None:
            fits = kept(self._as_linear(fits, matrix, X, places, scored), plan)
            if (left := left_by(fits, lanes, stopping, solver)).any():
                fits = self._solve_on_X(fits, left, matrix, lanes, rows)
        return conclude(fits, calibration, scored, self.data.y_unit, plan)

    def _record(self, fits: Fits, at: Axes) -> None:
        """Results can be as large as memory, so they are written once, into their final places."""
        axes, rank = self.listing.axes, self.listing.rank
        shape = rank.size, axes.kernel, axes.epsilon, axes.training_set // self.bundle, axes.machine
        with self._allocating:
            if self.results is None:
                empty = jax.tree.map(
                    lambda leaf: aligned_zeros(shape + leaf.shape[2:], leaf.dtype), fits
                )
                if fits.dual is not None and not self.sparse:
                    dual = np.zeros((*shape, self.machines.rows.shape[1]), fits.dual.dtype)
                    empty = empty._replace(dual=dual)
                self.results = empty
        at = pick(at, slice(0, None, self.bundle))
        places = slice(None), at.kernel, at.epsilon, at.training_set // self.bundle, at.machine
        for whole, own in zip(*map(jax.tree.leaves, (self.results, fits)), strict=True):
            own = own if rank.size == 1 else own[:, rank]
            whole[(*places, *map(slice, own.shape[2:]))] = own.swapaxes(0, 1)

    def solve(self, tile: int) -> None:
        """Solve one of the `tiles`."""
        numbers, listing = self.tiles[tile], self.listing
        at = listing.places(numbers)
        lanes = listing.lanes(numbers, at, self.sets)._replace(training_set=at.training_set)
        with using(NUMPY), np.errstate(all="ignore"):
            self._record(self._solve(pick(listing.kernels, at.kernel[0]), lanes), at)
