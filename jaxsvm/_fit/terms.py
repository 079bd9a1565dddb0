"""What goes into the compiled program, and what comes out."""

from typing import Any, NamedTuple

from jax import Array

from jaxsvm._backend.shards import Whole
from jaxsvm._data.dataset import Dataset
from jaxsvm._models.calibration import Sigmoids
from jaxsvm._problem.status import FitInfo
from jaxsvm._solvers.driver import Stopping
from jaxsvm._solvers.interface import Solver


class Inputs(NamedTuple):
    """The traced arguments of a job.

    Attributes:
        data: The rows.
        class_factors: (classes,), or None to regress.
        stopping: When to stop.
        calibration_key: The words of the key that draws the calibration's folds, or None.
        valid: False if a check on any of them failed.
        trail: For a single C: the `Fits.trail` of the same job at nearby parameters, to start from;
            or (), to start cold but still get one.
    """

    data: Dataset
    class_factors: Array | None
    stopping: Stopping
    calibration_key: Array | None
    valid: Any
    trail: Any = None


class Settings(NamedTuple):
    """The static arguments of a job. The rows are spread by `shards`, or the lanes over `mesh`."""

    solver: Solver
    power: int
    scale: str | None
    balanced: bool
    shards: Whole
    mesh: Any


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
        trail: Where the solvers ended, in the form that `Inputs.trail` takes.
    """

    info: FitInfo
    coef: Any = None
    bias: Any = None
    dual: Any = None
    norm: Any = None
    sigmoids: Sigmoids | None = None
    scores: Any = None
    trail: Any = None
