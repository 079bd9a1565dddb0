"""How a fit ended, and what to do about it."""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxsvm._backend.arrays import is_traced, pick, to_host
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
    NO_PROOF = 7

    @property
    def label(self) -> str:
        """The status in words."""
        return self.name.lower().replace("_", " ")


# From the least to the most grave. The last three leave no model.
SEVERITY = np.array(
    [
        Status.CONVERGED,
        Status.NO_PROOF,
        Status.STEP_LIMIT,
        Status.PRECISION_LIMIT,
        Status.INDEFINITE_KERNEL,
        Status.NOT_SEPARABLE,
        Status.KERNEL_OVERFLOW,
        Status.INVALID_INPUT,
    ],
    np.int32,
)

REMEDIES = {
    Status.STEP_LIMIT: "raise max_steps, or use solver='auto'",
    Status.PRECISION_LIMIT: "use float64, scale='standard', a smaller C or a larger nu",
    Status.NOT_SEPARABLE: "no margin separates the rows, so use a finite C or a larger nu",
    Status.INVALID_INPUT: "each set of training rows needs finite values and weight in two classes",
    Status.INDEFINITE_KERNEL: (
        "the kernel's matrix is not shown to be positive semidefinite, so the model has no proof. "
        "Use another kernel, or pass semidefinite=True if you know that it is"
    ),
    Status.KERNEL_OVERFLOW: (
        "the kernel's values are too large or not finite, so scale X, or lower gamma or the degree"
    ),
}


def remedy_in(dtype: Any, remedy: str) -> str:
    """A remedy for fits in this precision. One that is float64 already can only ask for less."""
    return remedy.replace("use float64", "use a larger tol") if dtype == np.float64 else remedy


class FitInfo(NamedTuple):
    """The proof of a fit. Every field has one entry for each fit.

    Attributes:
        objective: The primal objective of the returned model.
        gap: (primal - dual) / primal or more, a bound on the objective's relative error.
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
    """Which fits ended with a model that is worth scoring, converged or not."""
    return (to_host(info.status)[..., None] != SEVERITY[-3:]).all(axis=-1)


def worst_status(status: Any) -> Any:
    """The gravest status along the last axis."""
    rank = (to_host(status)[..., None] == SEVERITY).argmax(axis=-1)
    return pick(SEVERITY, rank.max(axis=-1))


def combine_fits(info: FitInfo) -> FitInfo:
    """One proof for the fits on the last axis, such as the machines of a model."""
    objective, gap, converged, status, steps = map(to_host, info)
    totals = objective.sum(axis=-1), gap.max(axis=-1), converged.all(axis=-1)
    return FitInfo(*totals, worst_status(status), steps.sum(axis=-1, dtype=steps.dtype))


class ConvergenceWarning(UserWarning):
    """A fit on concrete arrays ended without a certificate of optimality."""


def warn_unless_converged(
    info: FitInfo,
    remedies: Mapping[Status, str] = REMEDIES,
    category: type[Warning] = ConvergenceWarning,
) -> None:
    """Warn once for each way in which fits failed. Traced results carry only their status."""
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
        advice = remedy_in(gap.dtype, remedy)
        warn_caller(category(f"{fits} did not converge ({cause}): {advice}."))
