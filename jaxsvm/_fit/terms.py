"""What goes into the program that solves a batch of lanes, and what comes out."""

from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.shards import Whole
from jaxsvm._data.scaling import Scaling
from jaxsvm._models.calibration import Sigmoids
from jaxsvm._problem.form import Form
from jaxsvm._problem.status import FitInfo
from jaxsvm.kernels import Kernel


class Settings(NamedTuple):
    """A job's static arguments. The rows are spread by `shards`, or the lanes over `mesh`."""

    solver: str
    optimizer: Any
    form: Form
    scale: str | None
    balanced: bool
    shards: Whole
    mesh: Any


class TrainingSets(NamedTuple):
    """The rows that models train on, and what is learnt from each such set alone.

    Every field leads with an axis of sets: each split, followed by its calibration folds if any.

    Attributes:
        left_out: (sets, l), the rows that the split does not train on, and then `NO_ROW`.
        scored: (sets, h), the rows whose scores to keep, padded alike.
        folds: (sets, n), each row's calibration fold, or None.
        fold: (sets,), the calibration fold that is left out too, or -1.
        class_factors: (sets, classes), or (sets, k, 2) for k labels. None without classes.
        trainable: (sets,), False for bad input, or too few classes.
        scaling: Each set's own, or None.
        class_totals: The weight of each class, shaped likewise.
        y: (sets, n), each set's own `Dataset.y`, or None if they share that.
    """

    left_out: Any
    scored: Any
    folds: Any
    fold: Any
    class_factors: Any = None
    trainable: Any = None
    scaling: Scaling | None = None
    class_totals: Any = None
    y: Any = None


class Matrix(NamedTuple):
    """What sets one X or K apart from the job's others.

    Attributes:
        kernel: One point of the grid, or None for a linear model.
        rows: The rows of one pair of classes and then -1s, or None for all rows.
        scaling: That of the only set which uses it, or None if scaling leaves the matrix alone.
    """

    kernel: Kernel | None
    rows: Any
    scaling: Scaling | None


class Lanes(NamedTuple):
    """What sets apart the lanes that share a matrix. Every field leads with their axis.

    Attributes:
        C: (lanes, steps), ascending, and then NaN. They are values of ν if that replaces C.
        epsilon: (lanes,), or ν if that replaces it, or None to classify.
        classes: (lanes, 2), the positive and the negative class, or None if there is one machine.
            For a two-dimensional y, the first is the lane's column.
        training: Their sets.
        valid: False for those that only fill a batch up, or whose parameters failed a check.
        start: Where their solvers start, or None.
        training_set: (lanes,) or None. If it is given, the fields of `training` that run over rows
            or classes lead with the job's sets, and this picks among them. It comes only with each
            lane's own rows.
    """

    C: Array
    epsilon: Any
    classes: Any
    training: TrainingSets
    valid: Array
    start: Any
    training_set: Any = None


class Fits(NamedTuple):
    """Solved lanes, in the units of X and y. What the caller has no use for is None.

    Attributes:
        info: The proofs.
        coef: (..., d), for a linear model.
        bias: The score at the origin, or b for a kernel.
        dual: (..., rows).
        norm: ‖w‖, for a kernel.
        sigmoids: The calibration.
        scores: (..., h), f on the held-out rows.
        start: Where the solvers ended, for a later solve at nearby parameters.
        slopes: (..., rows) by name, of f in each parameter's logarithm. Only NumPy gives them, for
            a stationary kernel and a solve with a start.
        epsilon: The ε that a ν-regressor found.
    """

    info: FitInfo
    coef: Any = None
    bias: Any = None
    dual: Any = None
    norm: Any = None
    sigmoids: Sigmoids | None = None
    scores: Any = None
    start: Any = None
    slopes: Any = None
    epsilon: Any = None
