"""From a user's arguments to checked arrays and static settings."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypedDict

import jax
import numpy as np

from jaxsvm import kernels
from jaxsvm._backend.arrays import (
    ArrayLike,
    float_dtype,
    is_traced,
    namespace,
    to_device,
    to_host,
)
from jaxsvm._backend.choice import compiled_backend
from jaxsvm._backend.compiling import run
from jaxsvm._backend.memory import require_room
from jaxsvm._backend.shards import WHOLE
from jaxsvm._data.dataset import (
    Dataset,
    as_matrix,
    centre_targets,
    make_dataset,
    pad_rows,
    require_finite,
)
from jaxsvm._data.scaling import SCALES, Scaling, default_gamma
from jaxsvm._data.sparse_input import is_sparse
from jaxsvm._fit.grid import Grid
from jaxsvm._fit.placement import choose_placement
from jaxsvm._fit.schedule import solve_grid
from jaxsvm._fit.terms import Fits, Inputs, Settings
from jaxsvm._inputs.checks import (
    Validity,
    as_labels,
    as_numbers,
    as_scalar,
    check_per_row,
    check_weights,
    choose,
    require,
)
from jaxsvm._inputs.keys import Key, key_words
from jaxsvm._inputs.labels import Labels, find_classes
from jaxsvm._models.multiclass import STRATEGIES, machine_classes, make_scheme
from jaxsvm._problem.problem import LOSSES
from jaxsvm._problem.status import REMEDIES, FitInfo, Status
from jaxsvm._solvers.choice import choose_solver
from jaxsvm._solvers.driver import Stopping
from jaxsvm.kernels import Kernel

DEFAULT_TOL, DEFAULT_EPSILON = 1e-3, 0.1

ClassWeight = str | Mapping[Any, ArrayLike] | None
KernelLike = str | Kernel | Callable[..., Any]


class FitOptions(TypedDict, total=False):
    """The keywords of `fit` that `cross_validate` and `grid_search` pass on."""

    kernel: KernelLike
    loss: str
    epsilon: ArrayLike
    sample_weight: ArrayLike
    class_weight: ClassWeight
    scale: str | None
    multiclass: str
    classes: ArrayLike
    probability: bool
    solver: str
    optimizer: Any
    tol: ArrayLike
    max_steps: ArrayLike
    mesh: Any
    shard: str


class Job(NamedTuple):
    """Everything about a fit but the folds.

    Attributes:
        inputs: The arrays that the compiled program takes.
        settings: What it is compiled for.
        grid: The parameters.
        origin: (2, d), what was subtracted from X.
        labels: The classes, or None to regress.
        multiclass: The strategy, or None if there are at most two classes.
        y: (n,), each row's class as an index, or its target as given.
        y_origin: What was subtracted from the targets.
        sample_weight: (n,) as given, or None.
        X: As given, to name a bad entry.
    """

    inputs: Inputs
    settings: Settings
    grid: Grid
    origin: Any
    labels: Labels | None
    multiclass: str | None
    y: Any
    y_origin: Any
    sample_weight: Any
    X: Any

    @property
    def class_count(self) -> int:
        """The number of classes, which is 0 for regression."""
        return 0 if self.labels is None else self.labels.values.size

    @property
    def gathers_pairs(self) -> bool:
        """Whether each pair of classes is solved on a copy of its own rows."""
        in_one_array = self.settings.shards is WHOLE and not is_sparse(self.X)
        return self.multiclass == "one_vs_one" and in_one_array and not is_traced(self.y)

    @property
    def machines(self) -> int:
        """The two-sided problems that make up one model."""
        return len(machine_classes(self.multiclass, self.class_count)[0]) if self.multiclass else 1

    def _require_room(self, held_out: Any, keep: tuple[str, ...]) -> None:
        rows = 2 * self.y.size / self.class_count if self.gathers_pairs else self.y.size
        sizes = {"dual": rows, "coef": self.X.shape[1], "scores": held_out.shape[1]}
        lanes = self.grid.size * len(held_out) * self.machines
        numbers = len(FitInfo._fields) + sum(sizes.get(name, 1) for name in keep)
        # They are held twice while they are put in order.
        needed = 2 * lanes * numbers * self.origin.dtype.itemsize
        require_room(f"Keeping {lanes:,} fits", needed, "split the grid into several calls")

    def without(self, rows: Any) -> "Job":
        """The same job, with the rows of a mask (n,) removed."""
        weight = ~rows if self.sample_weight is None else ~rows * self.sample_weight
        data = self.inputs.data._replace(weight=pad_rows(weight, self.origin.dtype))
        return self._replace(inputs=self.inputs._replace(data=data), sample_weight=weight)

    def solve(
        self, held_out: Any, keep: tuple[str, ...], valid: Validity = True
    ) -> tuple[Fits, Scaling | None]:
        """Run `solve_grid`, and raise for the faults of concrete input that only it comes upon."""
        self._require_room(held_out, keep)
        scheme = None
        if self.multiclass:
            scheme = make_scheme(
                self.multiclass, self.y, self.class_count, gather=self.gathers_pairs
            )
        inputs = self.inputs._replace(valid=self.inputs.valid & valid)
        fits, scaling = solve_grid(inputs, self.settings, self.grid, held_out, scheme, keep)
        if not is_traced(fits.info):
            status = np.asarray(fits.info.status)
            # Looking for the bad entry only now saves a pass over X.
            if (status == Status.INVALID_INPUT).any():
                require_finite(self.X, self.origin.dtype)
            if (status == Status.KERNEL_OVERFLOW).any(axis=-1 if scheme else ()).all():
                raise ValueError(
                    f"Overflow in {self.origin.dtype}: {REMEDIES[Status.KERNEL_OVERFLOW]}"
                )
        return fits, scaling


def _check_scalar(name: str, value: ArrayLike, dtype: Any) -> tuple[Any, Any]:
    value = as_scalar(name, value)
    if dtype == np.int32 and not is_traced(value):
        value = np.minimum(np.float64(value), np.iinfo(np.int32).max)
    valid = require(value > 0, lambda: f"{name} must be positive, not {value:g}")
    value = value.astype(dtype)
    return value, valid & require(value > 0, f"{name} is too small")


def _class_factors(class_weight: ClassWeight, labels: Labels, dtype: np.dtype) -> Any:
    """The weight of each class, apart from balancing, which is learnt in each fold."""
    if not isinstance(class_weight, Mapping):
        choose("class_weight, if it is no dict of labels,", class_weight, (None, "balanced"))
        return np.ones(labels.values.size, dtype)
    classes = as_labels("classes", labels.classes)
    xp = namespace(classes, *class_weight.values())
    factors = xp.ones(classes.size, dtype)
    for label, factor in class_weight.items():
        match = classes == label
        require(match.any(), f"class_weight names {label!r}, which is not a label in y")
        factors = xp.where(match, as_numbers("class_weight", factor), factors)
    return factors.astype(dtype)


def _check_classes(
    y: Any, present: Any, classes: ArrayLike, class_weight: ClassWeight, dtype: np.dtype
) -> tuple[Labels, Any, Any, Validity]:
    """The classes, each row's index in them, and their weights."""
    labels, index, valid = find_classes(y, present, classes)
    factors = _class_factors(class_weight, labels, dtype)
    valid &= check_weights("class_weight", factors, dtype)
    require((factors > 0).sum() >= 2, "class_weight leaves a class with no weight, and no two with")
    return labels, index, factors, valid


def check_kernel(kernel: KernelLike, shape: tuple[int, int], scale: str | None) -> Kernel | None:
    """The kernel that a user's argument names, or None for the linear one."""
    if not callable(kernel):
        choose("kernel, if it is no Kernel or function,", kernel, kernels.BY_NAME)
    if isinstance(kernel, type):
        raise ValueError(f"kernel must be an instance, such as {kernel.__name__}()")
    if isinstance(kernel, str):
        found = kernels.BY_NAME[kernel]
    else:
        found = kernel if isinstance(kernel, Kernel) else kernels.Custom(kernel)
    if isinstance(found, kernels.Precomputed):
        if shape[0] != shape[1]:
            raise ValueError(f"A precomputed kernel must be square, not {shape[0]} x {shape[1]}")
        if scale is not None:
            raise ValueError("A precomputed kernel has no features to scale")
    if found is not None and found.own_axes:
        gamma = found.parameters()["gamma"]
        if gamma is not None and as_numbers("gamma", gamma).shape[-1:] != shape[1:]:
            raise ValueError(f"With per_feature, the last axis of gamma must have size {shape[1]}")
    return found


def with_default_gamma(
    kernel: Kernel | None, X: Any, data: Dataset, origin: Any, scale: str | None
) -> Kernel | None:
    """The kernel, with a number for a gamma that was left as None."""
    if kernel is None or kernel.parameters().get("gamma", 0) is not None:
        return kernel
    gamma = to_host(
        run(compiled_backend(), default_gamma, data.X, data.weight, origin, scale=scale)
    )
    if not is_traced(gamma) and not 0 < gamma < np.inf:
        require_finite(X, gamma.dtype)
        raise ValueError(f"The variance of X is out of {gamma.dtype}'s range: use scale='standard'")
    shape = X.shape[1:] * kernel.own_axes
    return kernel.with_parameters({"gamma": namespace(gamma).broadcast_to(gamma, shape)})


def prepare(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike,
    key: Key,
    *,
    kernel: KernelLike = "linear",
    loss: str = "hinge",
    epsilon: ArrayLike = None,
    sample_weight: ArrayLike = None,
    class_weight: ClassWeight = None,
    scale: str | None = None,
    multiclass: str = "one_vs_one",
    classes: ArrayLike = None,
    probability: bool = False,
    solver: str = "auto",
    optimizer: Any = None,
    tol: ArrayLike = DEFAULT_TOL,
    max_steps: ArrayLike = None,
    mesh: Any = None,
    shard: str = "lanes",
) -> Job:
    """Check and convert the arguments of `fit`, once."""
    choose("loss", loss, LOSSES)
    choose("scale", scale, SCALES)
    choose("multiclass", multiclass, STRATEGIES)
    power, regression = LOSSES[loss]
    X = as_matrix(X)
    rows, dtype = X.shape[0], float_dtype(X)
    y = check_per_row("y", as_numbers("y", y) if regression else as_labels("y", y), rows)
    if rows < 2:
        raise ValueError(f"X has {rows} rows: a fit needs at least two")
    chosen = check_kernel(kernel, X.shape, scale)
    linear, asked = chosen is None, solver if optimizer is None else "primal"
    one_C = sum(map(np.size, jax.tree.leaves(C))) == 1
    X, shards, mesh = choose_placement(X, mesh, shard, linear=linear, solver=asked, one_C=one_C)
    method = choose_solver(solver, optimizer, X, linear=linear, whole=shards is WHOLE)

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

    if regression:
        if probability or class_weight is not None or classes is not None:
            raise ValueError(f"probability, class_weight and classes are not for loss={loss!r}")
        labels, factors, epsilon = None, None, DEFAULT_EPSILON if epsilon is None else epsilon
        targets, y_origin, y_unit, valid_y = centre_targets(y, sample_weight, dtype)
    else:
        if epsilon is not None:
            raise ValueError("epsilon is for regression: pass loss='epsilon_insensitive' too")
        labels, y, factors, valid_y = _check_classes(y, present, classes, class_weight, dtype)
        targets, y_origin, y_unit = y, 0, dtype.type(1)

    # Only a kernel that ignores the origin, or a scaling that sets its own, lets X be centred.
    centred = chosen is None or chosen.stationary or scale is not None
    data, origin = make_dataset(
        X, targets, y_unit, sample_weight, dtype, centred=centred, shards=shards
    )
    valid &= valid_y
    valid = valid if is_traced(valid) else np.bool_(valid)
    words = key_words(key) if probability else None
    grid = Grid.of(C, with_default_gamma(chosen, X, data, origin, scale), epsilon, dtype)
    if regression and linear:
        # No stretch can pull a rough linear model into the tube, as one pushes it past a margin.
        require(grid.narrowed("C") < np.inf, "A linear regressor needs a finite C")
    return Job(
        Inputs(data, factors, Stopping(tol, max_steps), words, valid),
        Settings(method, power, scale, class_weight == "balanced", shards, mesh),
        grid,
        to_device(origin),
        labels,
        multiclass if labels is not None and labels.values.size > 2 else None,
        y,
        y_origin,
        sample_weight,
        X,
    )
