"""From a user's arguments to checked arrays and static settings."""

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
    make_dataset,
    pad_rows,
    require_finite,
)
from jaxsvm._data.scaling import SCALES, WITHOUT_SHIFT, sparse_gamma, usual_gamma
from jaxsvm._data.sparse_input import is_sparse
from jaxsvm._data.splits import first_of_group
from jaxsvm._fit.family import choose_form, grid_values, with_classes
from jaxsvm._fit.grid import Grid
from jaxsvm._fit.job import Job
from jaxsvm._fit.options import FitOptions, KernelLike
from jaxsvm._fit.placement import choose_placement
from jaxsvm._fit.targets import check_targets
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
from jaxsvm._problem.form import Form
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


def check_kernel(kernel: KernelLike, X: Any, scale: str | None) -> Kernel | None:
    """The kernel that a user's argument names, or None for the linear one."""
    shape = X.shape
    if isinstance(kernel, list | tuple | dict):
        raise ValueError("Several kernels are for grid_search or cross_validate: pass one here")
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
    if is_sparse(X) and scale is None and 2 * X.nnz < X.shape[0] * X.shape[1]:
        with np.errstate(all="ignore"):
            gamma = to_host(sparse_gamma(X, data.weight))
    else:
        held = data.sparse_rows or data.X
        terms: Any = {"cells": 10 * held.size, "portable": not is_sparse(X), "scale": scale}
        gamma = to_host(run_small(usual_gamma, held, data.weight, origin, **terms))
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


def _check_stopping(options: FitOptions, dtype: np.dtype) -> tuple[Stopping, Validity]:
    tol, valid = _check_scalar("tol", options.tol, dtype)
    if options.max_steps is None:
        return Stopping(tol, None), valid
    max_steps, valid_steps = _check_scalar("max_steps", options.max_steps, np.int32)
    return Stopping(tol, max_steps), valid & valid_steps


def _is_centred(form: Form, kernel: Kernel | None, scale: str | None) -> bool:
    """Whether X can be centred: only if the kernel, a free b or the scaling makes up for it."""
    if kernel is None:
        return form.intercept and not form.one_class
    return kernel.stationary or (form.intercept and scale is not None)


def _make_grid(values: dict[str, Any], kernel: Kernel | None, form: Form, dtype: np.dtype) -> Grid:
    names = (*values, "epsilon")[:2]
    grid = Grid.of(values[names[0]], kernel, values.get(names[1]), dtype, names)
    finite = grid.narrowed("C") != np.inf
    if form.loss.regression and kernel is None:
        # No stretch can pull a rough linear model into the tube, as one pushes it past a margin.
        require(finite, "A linear regressor needs a finite C")
    if form.nu or form.joint or form.mirrored or form.penalty == "l1":
        require(finite, "C must be finite with nu, penalty='l1' or multiclass='crammer_singer'")
    return grid


def prepare(X: ArrayLike, y: ArrayLike, C: ArrayLike, options: FitOptions) -> Job:
    """Check and convert the arguments of `fit`, once."""
    choose("scale", options.scale, SCALES)
    names, X = column_names(X), as_matrix(X)
    rows, dtype = X.shape[0], float_dtype(X)
    kernel = check_kernel(options.kernel, X, options.scale)
    form = choose_form(options, linear=kernel is None)
    if rows < 2 - form.one_class:
        raise ValueError(f"X has {rows} rows: a fit needs at least two")
    values = grid_values(C, options, form)
    weight, valid = _check_weights(options.sample_weight, rows, dtype)
    stopping, valid_stopping = _check_stopping(options, dtype)
    targets = check_targets(y, rows, weight, values, options, form, dtype)

    classes = 0 if targets.labels is None else targets.labels.values.size
    multiclass = options.multiclass if classes > 2 else None
    form = with_classes(form, options.multiclass, classes)

    linear, solver = kernel is None, options.solver if options.optimizer is None else "primal"
    one_C = sum(map(np.size, jax.tree.leaves(C))) == 1
    X, shards, mesh = choose_placement(
        X, options.mesh, options.shard, kernel=kernel, solver=solver, one_C=one_C
    )
    check_solver(options.solver, options.optimizer, X, linear=linear, whole=shards is WHOLE)
    centred = _is_centred(form, kernel, options.scale)
    scale = options.scale if centred else WITHOUT_SHIFT[options.scale]
    y, is_table = targets.one_for_each_row(), targets.truth.ndim == 2
    fitted = (y, dtype.type(1)) if is_table else (targets.fitted, targets.unit)
    data, origin = make_dataset(
        X, *fitted, weight, dtype, centred=centred, scaled=scale is not None, shards=shards
    )
    if is_sparse(X) and not linear:
        require_finite(X, dtype)
        data = data.by_row_number(X)
    if is_table:
        data = data._replace(table=pad_rows(targets.fitted.T, dtype), table_unit=targets.unit)
    balanced = options.class_weight == "balanced"
    return Job(
        data,
        stopping,
        Settings(options.solver, options.optimizer, form, scale, balanced, shards, mesh),
        _make_grid(values, with_default_gamma(kernel, X, data, origin, scale), form, dtype),
        valid & valid_stopping & targets.valid,
        origin,
        targets.labels,
        targets.class_factors,
        options.class_weight is not None,
        multiclass,
        key_words(options.key) if options.probability else None,
        _check_groups(options.groups, rows),
        y,
        targets.origin,
        weight,
        X,
        names,
        table=targets.truth if is_table else None,
    )
