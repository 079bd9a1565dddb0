"""From a user's arguments to checked arrays and static settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypedDict

import jax
import numpy as np

from jaxsvm.arrays import ArrayLike, float_dtype, is_traced, namespace, to_device
from jaxsvm.checks import (
    as_labels,
    as_numbers,
    as_scalar,
    check_per_row,
    check_weights,
    choose,
    list_values,
    require,
)
from jaxsvm.dataset import as_matrix, make_dataset, pad_rows, require_finite
from jaxsvm.labels import Labels, find_classes
from jaxsvm.lanes import Inputs, Settings
from jaxsvm.problem import LOSS_POWERS
from jaxsvm.scaling import SCALES
from jaxsvm.solvers.driver import Stopping
from jaxsvm.solvers.dual import Dual
from jaxsvm.solvers.interface import Solver
from jaxsvm.solvers.newton import Newton
from jaxsvm.solvers.primal import Primal
from jaxsvm.status import FitInfo, Status

DEFAULT_TOL = 1e-3
SOLVERS = ("auto", "newton", "primal", "dual")
# The solvers factor a square matrix of this side, the smaller of the rows and the features.
MOST_RANK = 20_000
# From this side on, a factorisation costs so much that gradient steps between them pay.
PRIMAL_RANK = 512

ClassWeight = str | Mapping[Any, ArrayLike] | None


class FitOptions(TypedDict, total=False):
    """The keywords of `fit` that `cross_validate` and `grid_search` pass on."""

    kernel: str
    loss: str
    sample_weight: ArrayLike
    class_weight: ClassWeight
    scale: str | None
    solver: str
    optimizer: Any
    tol: ArrayLike
    max_steps: ArrayLike


class Job(NamedTuple):
    """Everything about a fit but C and the folds.

    Attributes:
        inputs: The arrays that the compiled program takes.
        settings: What it is compiled for.
        origin: (2, d), what was subtracted from X.
        labels: The classes.
        index: (n,), each row's class.
        sample_weight: (n,) as given, or None.
        X: As given, to name a bad entry.
    """

    inputs: Inputs
    settings: Settings
    origin: Any
    labels: Labels
    index: Any
    sample_weight: Any
    X: Any

    def without(self, rows: Any) -> "Job":
        """The same job, with the rows of a mask (n,) removed."""
        weight = ~rows if self.sample_weight is None else ~rows * self.sample_weight
        data = self.inputs.data._replace(weight=pad_rows(weight, self.origin.dtype))
        return self._replace(inputs=self.inputs._replace(data=data), sample_weight=weight)

    def raise_if_invalid(self, info: FitInfo) -> None:
        """Look for the bad entry of X only once a fit has met one, which saves a pass over X."""
        if not is_traced(info) and (np.asarray(info.status) == Status.INVALID_INPUT).any():
            require_finite(self.X, self.origin.dtype)


def check_C(C: ArrayLike, dtype: np.dtype) -> Any:
    """C as an array of any shape, in the working precision."""
    C = as_numbers("C", C)
    if C.size == 0:
        raise ValueError("C is empty")
    with np.errstate(over="ignore"):
        narrowed = C.astype(dtype)
    require(narrowed > 0, lambda: f"C must be positive, not {list_values(C[~(narrowed > 0)])}")
    return narrowed


def _check_scalar(name: str, value: ArrayLike, dtype: Any) -> tuple[Any, Any]:
    value = as_scalar(name, value)
    if dtype == np.int32 and not is_traced(value):
        value = np.minimum(np.float64(value), np.iinfo(np.int32).max)
    valid = require(value > 0, lambda: f"{name} must be positive, not {value:g}")
    value = value.astype(dtype)
    return value, valid & require(value > 0, f"{name} is too small")


def _class_factors(class_weight: ClassWeight, labels: Labels, dtype: np.dtype) -> Any:
    """The weight of each class (2,), apart from balancing, which is learnt in each fold."""
    if not isinstance(class_weight, Mapping):
        choose("class_weight, if it is no dict of labels,", class_weight, (None, "balanced"))
        return np.ones(2, dtype)
    classes = as_labels("classes", labels.classes)
    xp = namespace(classes, *class_weight.values())
    factors = xp.ones(2, dtype)
    for label, factor in class_weight.items():
        match = classes == label
        require(match.any(), f"class_weight names {label!r}, which is not a label in y")
        factors = xp.where(match, as_numbers("class_weight", factor), factors)
    return factors.astype(dtype)


def _choose_solver(name: str, optimizer: Any, shape: tuple[int, int]) -> Solver:
    choose("solver", name, SOLVERS)
    if min(shape) > MOST_RANK:
        raise ValueError(f"X is {shape[0]} x {shape[1]}: one side must be at most {MOST_RANK}")
    if optimizer is not None:
        if name not in ("auto", "primal"):
            raise ValueError(f"optimizer is for solver='primal', not {name!r}")
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise ValueError("optimizer must be an optax optimiser, such as optax.adam(0.1)")
        return Primal(optimizer)
    if name == "auto":
        name = (
            "primal" if min(shape) >= PRIMAL_RANK and jax.default_backend() == "cpu" else "newton"
        )
    solvers: dict[str, Solver] = {"newton": Newton(), "primal": Primal(), "dual": Dual()}
    return solvers[name]


def prepare(
    X: ArrayLike,
    y: ArrayLike,
    *,
    kernel: str = "linear",
    loss: str = "hinge",
    sample_weight: ArrayLike = None,
    class_weight: ClassWeight = None,
    scale: str | None = None,
    solver: str = "auto",
    optimizer: Any = None,
    tol: ArrayLike = DEFAULT_TOL,
    max_steps: ArrayLike = None,
) -> Job:
    """Check and convert the arguments of `fit`, once."""
    choose("kernel", kernel, ("linear",))
    choose("loss", loss, LOSS_POWERS)
    choose("scale", scale, SCALES)
    X = as_matrix(X)
    rows, dtype = X.shape[0], float_dtype(X)
    y = check_per_row("y", as_labels("y", y), rows)
    if rows < 2:
        raise ValueError(f"X has {rows} rows: a fit needs at least two")
    method = _choose_solver(solver, optimizer, X.shape)

    max_steps = method.default_max_steps if max_steps is None else max_steps
    tol, valid_tol = _check_scalar("tol", tol, dtype)
    max_steps, valid_steps = _check_scalar("max_steps", max_steps, np.int32)
    valid = valid_tol & valid_steps
    present = None
    if sample_weight is not None:
        sample_weight = as_numbers("sample_weight", sample_weight)
        check_per_row("sample_weight", sample_weight, rows)
        valid &= check_weights("sample_weight", sample_weight, dtype)
        present = sample_weight > 0
        require(present.any(), "sample_weight is zero for every row")

    labels, index, valid_labels = find_classes(y, present)
    if present is not None:
        both = (present & (index == 0)).any() & (present & (index == 1)).any()
        require(both, "sample_weight leaves only one class with any weight")
    factors = _class_factors(class_weight, labels, dtype)
    valid &= valid_labels & check_weights("class_weight", factors, dtype)
    require(factors > 0, "class_weight leaves a class with no weight")

    data, origin = make_dataset(X, 2 * index - 1, sample_weight, dtype)
    valid = valid if is_traced(valid) else np.bool_(valid)
    inputs = Inputs(data, factors, Stopping(tol, max_steps), valid)
    settings = Settings(method, LOSS_POWERS[loss], scale, balanced=class_weight == "balanced")
    return Job(inputs, settings, to_device(origin), labels, index, sample_weight, X)
