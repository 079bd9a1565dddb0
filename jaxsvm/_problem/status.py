"""How a fit ended, and what to do about it."""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import as_array, is_traced, namespace
from jaxsvm._inputs.checks import warn_caller


class Status(enum.IntEnum):
    """The values of `info.status`."""

    CONVERGED = 0
    STEP_LIMIT = 1
    PRECISION_LIMIT = 2
    NOT_SEPARABLE = 3
    INVALID_INPUT = 4
    INDEFINITE_KERNEL = 5
    KERNEL_OVERFLOW = 6

    @property
    def label(self) -> str:
        """The status in words."""
        return self.name.lower().replace("_", " ")


REMEDIES = {
    Status.STEP_LIMIT: "raise max_steps, or use solver='auto'",
    Status.PRECISION_LIMIT: "use scale='standard', a smaller C, a larger tol or float64",
    Status.NOT_SEPARABLE: "no model fits every row, so use a finite C",
    Status.INVALID_INPUT: "each training part needs finite values and weight in two classes",
    Status.INDEFINITE_KERNEL: (
        "the kernel's matrix is not shown to be positive semidefinite, so the model has no proof. "
        "Use another kernel, or pass semidefinite=True if you know that it is"
    ),
    Status.KERNEL_OVERFLOW: (
        "the kernel's values are too large or not finite, so scale X, or lower gamma or the degree"
    ),
}


class FitInfo(NamedTuple):
    """The proof of a fit. Every field has one entry per lane.

    Attributes:
        objective: The primal objective of the returned model.
        gap: (primal - dual) / primal, a bound on the objective's relative error.
        converged: Whether `gap <= tol`.
        status: A `Status`, as an integer.
        steps: The solver steps taken.
    """

    objective: Array
    gap: Array
    converged: Array
    status: Array
    steps: Array


def has_model(info: FitInfo) -> Any:
    """Which lanes ended with a model that is worth scoring, converged or not."""
    status = as_array(info.status)
    failed = (status == Status.INVALID_INPUT) | (status == Status.KERNEL_OVERFLOW)
    return ~failed & (status != Status.NOT_SEPARABLE)


def combine_machines(info: FitInfo) -> FitInfo:
    """The proof of a model from those of its machines, which lie on the last axis."""
    objective, gap, converged, status, steps = map(as_array, info)
    xp, usable = namespace(status), has_model(info)
    gravest = xp.where(usable & ~usable.all(axis=-1, keepdims=True), 0, status).max(axis=-1)
    steps = steps.sum(axis=-1, dtype=steps.dtype)
    return FitInfo(objective.sum(axis=-1), gap.max(axis=-1), converged.all(axis=-1), gravest, steps)


class ConvergenceWarning(UserWarning):
    """A fit on concrete arrays ended without a certificate of optimality."""


def warn_unless_converged(
    info: FitInfo,
    remedies: Mapping[Status, str] = REMEDIES,
    category: type[Warning] = ConvergenceWarning,
) -> None:
    """Warn once for each way in which lanes failed. Traced results carry only their status."""
    if is_traced(info):
        return
    status, gap = np.asarray(info.status), np.asarray(info.gap)
    for failure, remedy in remedies.items():
        failed = status == failure
        if not failed.any():
            continue
        fits = "The fit" if status.size == 1 else f"{failed.sum()} of {status.size} fits"
        limit = failure in (Status.STEP_LIMIT, Status.PRECISION_LIMIT)
        cause = failure.label + (f", gap {gap[failed].max():.2g}" if limit else "")
        warn_caller(category(f"{fits} did not converge ({cause}): {remedy}."))
