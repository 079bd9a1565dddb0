"""How large a job is, and what follows: its backend, and the shape of its batches."""

from typing import Any, NamedTuple

import numpy as np

from jaxsvm._backend.arrays import even_groups
from jaxsvm._backend.compensated import MOST_CELLS_PER_STEP, MOST_ROWS_PER_STEP
from jaxsvm._backend.memory import batch_bytes, require_room, stored_bytes
from jaxsvm._backend.xla import CAREFUL_ROWS, Backend
from jaxsvm._data.kernel_matrix import system_sides
from jaxsvm._problem.form import Form
from jaxsvm.kernels import Kernel

# The working memory of one lane: vectors over the rows, square matrices, and blocks of rows.
FLOATS_PER_ROW, SQUARE_MATRICES, ROW_BLOCKS = 24, 4, 3
# The same for a lane that ascends, which factors nothing: vectors over the rows, and copies of w.
ASCENT_FLOATS_PER_ROW, WEIGHT_COPIES = 48, 4
# A cheap kernel is stored only if much of it stays in cache, and several fits read it.
CACHED_BYTES, FEWEST_SHARING_FITS = 2**26, 3
# What the lanes share, in copies of X: a kernel embeds it, and a wide X is factored in blocks.
KERNEL_COPIES, WIDE_COPIES = 3, 1.25
# On a CPU, more linear lanes than this overflow the cache.
MOST_CPU_LANES = 8
# NumPy's cost for each call is shared by the lanes, until their vectors leave the cache.
NUMPY_CELLS, MOST_NUMPY_LANES = 2**15, 256
# Lanes that ascend on a CPU share each reading of K. They take at least this many steps up C, since
# a lane that starts from the last C is quicker.
FEWEST_ASCENT_LANES, ASCENT_CELLS, FEWEST_ASCENT_STEPS = 32, 2**17, 5
# NumPy's threads only wait for each other, unless a step's vectors have this many numbers, or its
# systems and rows of K are as long as this.
FEWEST_THREADED_CELLS, FEWEST_THREADED_SIDE = 2**13, 256
# BLAS's threads repay waking them from this size of X on.
THREADED_PRODUCT_CELLS = 2**19
# A batch holds at most this many rounds of lanes, and this many matrices. Each worker gets at least
# this many batches where that is possible, so that they all finish together.
MOST_ROUNDS, MOST_MATRICES, BATCHES_PER_WORKER = 32, 16, 4


class _Costs(NamedTuple):
    """The steps of a cold fit, what NumPy loses on each row in a step, and the compiler's time."""

    first_steps: int
    row_seconds: float
    compiling: float


# Measured on generated data, on two cores. Only their ratios matter, and only roughly.
LINEAR_COSTS, KERNEL_COSTS = _Costs(22, 1.2e-8, 3.0), _Costs(12, 1e-7, 5.0)
# What NumPy loses in each step and on each lane of it, and the steps of a fit from the last C.
STEP_SECONDS, LANE_SECONDS, WARM_STEPS = 2.5e-4, 5e-5, 7
# From this many scores on, Crammer-Singer stays on NumPy. On letter it takes a third of the time.
MANY_JOINT_CELLS = 2**18
# What conjugate gradients lose in a step against compiled sweeps, on each number and column of X.
SPARSE_ENTRY_SECONDS, SPARSE_COLUMN_SECONDS = 1e-8, 1e-7


class Cut(NamedTuple):
    """The shape of a job's batches.

    Attributes:
        stretches: The lanes among which the sorted values of C are shared out.
        matrices: The matrices in a batch.
        lanes: The lanes of each matrix in a batch.
        width: The lanes that take their steps together.
        workers: The batches that run at once.
    """

    stretches: int
    matrices: int
    lanes: int
    width: int
    workers: int


class Workload(NamedTuple):
    """The sizes of some lanes of one shape.

    Attributes:
        rows: Those of each matrix.
        columns: Those of [X, 1].
        held: The numbers in X on each device.
        dtype: The working precision.
        kernel: The kernel, or None.
        sparse: Whether X is.
        wide: Whether a linear X is solved in the space of its rows.
        scaled: Whether scaling gives each lane a matrix of its own.
        matrices: How many different X or K there are.
        lanes: The lanes of each, if one walks all of C.
        bundle: The consecutive lanes that calibration needs in one batch.
        steps: The values of C.
        machines: The two-sided problems in a model.
        pair_rows: The rows of the largest, if they are pairs of classes and known, or else 0.
        form: The kind of problem.
    """

    rows: int
    columns: int
    held: int
    dtype: np.dtype
    kernel: Kernel | None
    sparse: bool
    wide: bool
    scaled: bool
    matrices: int
    lanes: int
    bundle: int
    steps: int
    machines: int
    pair_rows: int
    form: Form

    @property
    def cells(self) -> int:
        """The scores of one lane, which has one for each class if it holds them all."""
        return self.rows * max(self.form.classes, 1)

    @property
    def fit_count(self) -> int:
        """The fits that a user counts, which leave out those of the calibration."""
        return self.matrices * self.lanes // self.bundle * self.steps

    def saving(self) -> float:
        """About how many seconds sooner a compiled program would finish than NumPy."""
        if self.sparse and self.kernel is not None:
            # SciPy multiplies sparse rows with each other sooner than a compiled program does.
            return 0.0
        if self.form.penalty == "l1" and (self.sparse or self.columns > self.rows):
            # NumPy steps on the few columns that move, which a compiled program cannot.
            return 0.0
        if self.form.joint and (self.sparse or self.cells >= MANY_JOINT_CELLS):
            # The same goes for the entries whose classes tie.
            return 0.0
        paths, costs = self.matrices * self.lanes, KERNEL_COSTS if self.kernel else LINEAR_COSTS
        together = min(paths, max(NUMPY_CELLS // self.cells, 1))
        each_step = STEP_SECONDS / together + LANE_SECONDS + self.cells * costs.row_seconds
        each_step += self.sparse * (
            self.held * SPARSE_ENTRY_SECONDS + self.columns * SPARSE_COLUMN_SECONDS
        )
        return paths * (costs.first_steps + WARM_STEPS * (self.steps - 1)) * each_step

    def compiling(self) -> float:
        """About how many seconds the program takes to compile."""
        long = self.kernel or self.sparse or self.wide or not self.form.is_plain
        return (KERNEL_COSTS if long else LINEAR_COSTS).compiling

    def repays_blas_threads(self, backend: Backend, ascends: bool) -> bool:
        """Whether one batch has factorisations, or NumPy products, that several cores speed up."""
        if self.kernel is not None:
            return ascends and self.rows**2 >= THREADED_PRODUCT_CELLS
        return backend.compiled or self.rows * self.columns >= THREADED_PRODUCT_CELLS

    def lane_bytes(self, backend: Backend) -> int:
        """The working memory of one lane."""
        if self.kernel is not None:
            runs = backend.kernel_rows[0] // CAREFUL_ROWS
            numbers = SQUARE_MATRICES * system_sides(self.rows)[-1] ** 2 + runs * self.rows
        elif self.sparse or (self.columns > self.rows and self.form.penalty == "l1"):
            numbers = FLOATS_PER_ROW * self.columns + self.held
        else:
            side = self.rows if self.wide else self.columns
            exact_sum = min(MOST_ROWS_PER_STEP * self.columns, MOST_CELLS_PER_STEP)
            block = min(backend.gram_rows, self.rows) * side + exact_sum
            numbers = SQUARE_MATRICES * side**2 + ROW_BLOCKS * block + FLOATS_PER_ROW * self.columns
        return (
            (FLOATS_PER_ROW * self.rows + numbers) * max(self.form.classes, 1) * self.dtype.itemsize
        )

    def can_store(self) -> bool:
        """Whether there is room for a square matrix of the rows."""
        return self.rows**2 * self.dtype.itemsize <= stored_bytes()

    def stores(self, backend: Backend) -> bool:
        """Whether K is kept in memory: where it fits, and enough fits use it to repay that."""
        if self.kernel is not None and backend.compiled and self.kernel.is_cheap(self.columns - 1):
            cached = self.rows**2 * self.dtype.itemsize <= CACHED_BYTES
            return cached and self.lanes * self.steps >= FEWEST_SHARING_FITS
        return self.kernel is not None and self.can_store()

    def _ascent_bytes(self) -> int:
        weights = 0 if self.kernel else WEIGHT_COPIES * self.columns
        return (ASCENT_FLOATS_PER_ROW * self.rows + weights) * self.dtype.itemsize

    def width(self, backend: Backend, ascends: bool) -> int:
        """The most lanes that take their steps together."""
        each = self._ascent_bytes() if ascends else self.lane_bytes(backend)
        most = max(batch_bytes() // each, 1)
        if backend.wide:
            return max(most // 2, 1) if ascends else most
        if ascends:
            return min(most, max(FEWEST_ASCENT_LANES, ASCENT_CELLS // self.rows))
        if not backend.compiled:
            return min(most, max(NUMPY_CELLS // self.cells, 1), MOST_NUMPY_LANES)
        # Such lanes differ in the rows that they read, so on a CPU they gain nothing together.
        return 1 if self.kernel is not None or self.sparse else min(most, MOST_CPU_LANES)

    def cut(self, backend: Backend, ascends: bool, count_workers: Any, devices: int) -> Cut:
        """Cut the lanes into batches for some workers, or for a mesh of this many `devices`."""
        stored = self.stores(backend) or (ascends and (self.wide or self.kernel is not None))
        copies = KERNEL_COPIES if self.kernel else WIDE_COPIES if self.wide else 1
        shared = int(self.held * copies + stored * self.rows**2) * self.dtype.itemsize
        width, lane_bytes = self.width(backend, ascends), self.lane_bytes(backend)
        remedy = "use fewer rows or features, or fit_batches"
        require_room("One fit", lane_bytes + shared, remedy, on_device=True)
        total = self.matrices * self.lanes
        workers = devices or count_workers(self.width(backend, False) * lane_bytes + shared)
        side = self.rows // 4 if self.kernel else min(self.rows, self.columns)
        if not (backend.compiled or side >= FEWEST_THREADED_SIDE):
            # NumPy's threads wait for each other unless each has enough to work on.
            busy = total // -(-FEWEST_THREADED_CELLS // self.rows)
            enough = self.rows * width >= FEWEST_THREADED_CELLS
            workers = max(min(workers, busy), 1) if enough else 1

        # Cutting up C forgoes warm starts, so it is only for lanes or devices that would idle.
        spare = max(width // self.lanes if backend.wide else 1, devices * self.bundle // total, 1)
        if ascends and self.kernel is not None and not backend.wide:
            spare = max(min(workers * width // total, self.steps // FEWEST_ASCENT_STEPS), spare)
        # Where calibration folds have their own matrices, each of those has a single lane.
        single = self.scaled and self.bundle > 1
        stretches = 1 if single else even_groups(self.steps, -(-self.steps // spare))[0]
        lanes, fair_share = self.lanes * stretches, -(-total * stretches // workers)
        most = width
        if stored or self.wide or (self.matrices > 1 and self.kernel is not None):
            # Lanes in one batch share the work of making its matrix, but every worker needs one.
            most = max(width, min(fair_share, MOST_ROUNDS * self.bundle))
        if devices or not backend.compiled or (ascends and not backend.wide):
            most = min(most, fair_share)
        unit = min(self.bundle, lanes)
        chunks, bundles = even_groups(lanes // unit, most // unit)

        most = self.matrices * chunks // (BATCHES_PER_WORKER * workers)
        most = min(most, MOST_MATRICES) if backend.compiled else min(width, fair_share) // lanes
        if backend.wide and not devices:
            # An accelerator solves a batch's matrices side by side.
            copied = min(self.rows * self.columns, self.held) * copies
            own = (copied + stored * self.rows**2) * self.dtype.itemsize
            # Of the lanes that ascend, few need a system of their own, and they can take turns.
            systems = 1 if ascends else min(lanes, width)
            room = batch_bytes() // (2 * int(own + systems * lane_bytes))
            most = max(min(width // lanes, room), 1)
        # Where each calibration fold has a matrix of its own, the bundles are of matrices.
        run = self.bundle // unit
        matrices = run * even_groups(self.matrices // run, most // run)[1]
        return Cut(stretches, matrices, bundles * unit, width, workers)
