"""From a user's arguments to checked arrays and static settings."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxsvm import kernels
from jaxsvm._backend.arrays import (
    ArrayLike,
    float_dtype,
    is_traced,
    namespace,
    to_host,
)
from jaxsvm._backend.compiling import run_small
from jaxsvm._backend.shards import WHOLE
from jaxsvm._data.dataset import (
    Dataset,
    as_matrix,
    centre_targets,
    make_dataset,
    require_finite,
)
from jaxsvm._data.scaling import SCALES, WITHOUT_SHIFT, usual_gamma
from jaxsvm._data.splits import first_of_group
from jaxsvm._fit.family import JOINT, choose_form, grid_values
from jaxsvm._fit.grid import Grid
from jaxsvm._fit.job import INLIER_LABELS, Job
from jaxsvm._fit.options import FitOptions, KernelLike
from jaxsvm._fit.placement import choose_placement
from jaxsvm._fit.terms import Settings
from jaxsvm._inputs.checks import (
    OutOfRangeError,
    Validity,
    as_labels,
    as_numbers,
    as_scalar,
    check_per_row,
    check_weights,
    choose,
    column_names,
    require,
)
from jaxsvm._inputs.keys import key_words
from jaxsvm._inputs.labels import Labels, find_classes
from jaxsvm._solvers.choice import check_solver
from jaxsvm._solvers.driver import Stopping
from jaxsvm.kernels import Kernel


def _check_scalar(name: str, value: ArrayLike, dtype: Any) -> tuple[Any, Any]:
    value = to_host(as_scalar(name, value))
    if dtype == np.int32 and not is_traced(value):
        value = np.minimum(np.float64(value), np.iinfo(np.int32).max)
    valid = require(value > 0, lambda: f"{name} must be positive, not {value:g}")
    value = value.astype(dtype)
    return value, valid & require(value > 0, f"{name} is too small")


def _class_factors(class_weight: Any, labels: Labels, dtype: np.dtype) -> Any:
    """The weight of each class, apart from balancing, which is learnt in each fold."""
    if not isinstance(class_weight, Mapping):
        choose("class_weight, if it is no dict of labels,", class_weight, (None, "balanced"))
        return np.ones(labels.values.size, dtype)
    classes = to_host(labels.classes)
    given = {label: to_host(as_numbers("class_weight", w)) for label, w in class_weight.items()}
    xp = namespace(classes, *given.values())
    factors = xp.ones(classes.size, dtype)
    for label, factor in given.items():
        match = classes == label
        require(match.any(), f"class_weight names {label!r}, which is not a label in y")
        factors = xp.where(match, factor, factors)
    return factors.astype(dtype)


def _check_classes(
    y: Any, present: Any, classes: ArrayLike, class_weight: Any, dtype: np.dtype
) -> tuple[Labels, Any, Any, Validity]:
    """The classes, each row's index in them, and their weights."""
    labels, index, valid = find_classes(y, present, classes)
    factors = _class_factors(class_weight, labels, dtype)
    valid &= check_weights("class_weight", factors, dtype)
    require((factors > 0).sum() >= 2, "class_weight leaves fewer than two classes with any weight")
    return labels, index, factors, valid


def check_kernel(kernel: KernelLike, X: Any, scale: str | None) -> Kernel | None:
    """The kernel that a user's argument names, or None for the linear one."""
    shape = X.shape
    if not callable(kernel):
        choose("kernel, if it is no Kernel or function,", kernel, kernels.BY_NAME)
    if isinstance(kernel, type):
        raise ValueError(f"kernel must be an instance, such as {kernel.__name__}()")
    if isinstance(kernel, str):
        found = kernels.BY_NAME[kernel]
    else:
        found = kernel if isinstance(kernel, Kernel) else kernels.Custom(kernel)
    if isinstance(found, kernels.Custom):
        return found.closed(shape[1], float_dtype(X))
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
        run_small(usual_gamma, data.X, data.weight, origin, cells=10 * data.X.size, scale=scale)
    )
    if not is_traced(gamma) and not 0 < gamma < np.inf:
        require_finite(X, gamma.dtype)
        raise OutOfRangeError(
            f"The variance of X is out of {gamma.dtype}'s range: use scale='standard'"
        )
    shape = X.shape[1:] * kernel.own_axes
    return kernel.with_parameters({"gamma": namespace(gamma).broadcast_to(gamma, shape)})


def _check_weights(sample_weight: ArrayLike, rows: int, dtype: np.dtype) -> tuple[Any, Validity]:
    if sample_weight is None:
        return None, True
    weight = check_per_row(
        "sample_weight", to_host(as_numbers("sample_weight", sample_weight)), rows
    )
    valid = check_weights("sample_weight", weight, dtype)
    require((weight > 0).any(), "sample_weight is zero for every row")
    return weight, valid


def _check_groups(groups: ArrayLike, rows: int) -> Any:
    if groups is None:
        return None
    groups = check_per_row("groups", to_host(as_labels("groups", groups)), rows)
    require(groups.dtype.kind != "f" or (groups == groups).all(), "groups has NaN values")
    return first_of_group(groups)


def prepare(X: ArrayLike, y: ArrayLike, C: ArrayLike, options: FitOptions) -> Job:
    """Check and convert the arguments of `fit`, once."""
    choose("scale", options.scale, SCALES)
    scale, names, X = options.scale, column_names(X), as_matrix(X)
    rows, dtype = X.shape[0], float_dtype(X)
    kernel = check_kernel(options.kernel, X, scale)
    form = choose_form(options, linear=kernel is None)
    loss, values = form.loss, grid_values(C, options, form)
    unlabelled = form.one_class and y is None
    y = np.ones(rows, np.int32) if unlabelled else y
    y = check_per_row("y", to_host((as_numbers if loss.regression else as_labels)("y", y)), rows)
    if rows < 2 - form.one_class:
        raise ValueError(f"X has {rows} rows: a fit needs at least two")
    (name, C), *others = values.items()
    other_name, epsilon = others[0] if others else ("epsilon", None)
    linear, solver = kernel is None, options.solver if options.optimizer is None else "primal"
    one_C = sum(map(np.size, jax.tree.leaves(C))) == 1
    X, shards, mesh = choose_placement(
        X, options.mesh, options.shard, linear=linear, solver=solver, one_C=one_C
    )
    check_solver(options.solver, options.optimizer, X, linear=linear, whole=shards is WHOLE)

    weight, valid = _check_weights(options.sample_weight, rows, dtype)
    (tol, valid_tol), max_steps = _check_scalar("tol", options.tol, dtype), options.max_steps
    if max_steps is not None:
        max_steps, valid_steps = _check_scalar("max_steps", max_steps, np.int32)
        valid &= valid_steps

    class_weight = options.class_weight
    if loss.regression:
        labels, factors = None, None
        sizes = as_numbers("C", C), as_numbers(other_name, epsilon)
        targets, y_origin, y_unit, valid_y = centre_targets(
            y, weight, dtype, *sizes, robust=loss.bounded, centred=form.intercept
        )
    elif form.one_class:
        labels, factors, valid_y = Labels.of(INLIER_LABELS), None, True
        if not unlabelled:
            labels, y, valid_y = find_classes(y, None, options.classes)
            require(labels.values.size == 2, "y must have two labels: the larger marks an inlier")
        targets, y_origin, y_unit = np.ones(rows, dtype), 0, dtype.type(1)
    else:
        present = None if weight is None else weight > 0
        labels, y, factors, valid_y = _check_classes(
            y, present, options.classes, class_weight, dtype
        )
        targets, y_origin, y_unit = y, 0, dtype.type(1)

    multiclass = options.multiclass if labels is not None and labels.values.size > 2 else None
    if labels is not None and multiclass == JOINT:
        form = form._replace(joint=True, classes=labels.values.size)
    form = form._replace(weigh_rest=form.weigh_rest or multiclass != "one_vs_rest")
    # X is centred only where a free b, the kernel or the scaling makes up for it.
    shifts = form.intercept and not (form.one_class and linear)
    stationary = kernel is not None and kernel.stationary
    centred = stationary or (shifts and (linear or scale is not None))
    scale = scale if centred else WITHOUT_SHIFT[scale]
    data, origin = make_dataset(
        X, targets, y_unit, weight, dtype, centred=centred, scaled=scale is not None, shards=shards
    )
    kernel = with_default_gamma(kernel, X, data, origin, scale)
    grid = Grid.of(C, kernel, epsilon, dtype, (name, other_name))
    if form.nu or form.joint or form.penalty == "l1":
        require(
            grid.narrowed("C") != np.inf,
            "C must be finite with nu, an L1 penalty or Crammer-Singer",
        )
    if loss.regression and linear:
        # No stretch can pull a rough linear model into the tube, as one pushes it past a margin.
        require(grid.narrowed("C") < np.inf, "A linear regressor needs a finite C")
    balanced = class_weight == "balanced"
    return Job(
        data,
        Stopping(tol, max_steps),
        Settings(options.solver, options.optimizer, form, scale, balanced, shards, mesh),
        grid,
        valid & valid_tol & valid_y,
        origin,
        labels,
        factors,
        class_weight is not None,
        multiclass,
        key_words(options.key) if options.probability else None,
        _check_groups(options.groups, rows),
        y,
        y_origin,
        weight,
        X,
        names,
    )
