"""`fit`: from a user's arguments to lanes, and back to a model."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm.arrays import ArrayLike, as_array, to_device
from jaxsvm.job import DEFAULT_TOL, ClassWeight, Job, check_C, prepare
from jaxsvm.lanes import Inputs, Settings, solve_grid
from jaxsvm.model import Model
from jaxsvm.status import FitInfo, warn_unless_converged


@partial(jax.jit, static_argnames="settings")
def _fit_lanes(inputs: Inputs, settings: Settings, C: Array) -> tuple[Array, Array, Array, FitInfo]:
    nothing_held_out = jnp.zeros((1, 0), jnp.int32)
    lanes = solve_grid(inputs, settings, C.ravel(), nothing_held_out, lambda lane: lane.solution)
    params, dual, info = jax.tree.map(lambda leaf: leaf.reshape(C.shape + leaf.shape[2:]), lanes)
    return params[..., :-1], params[..., -1], dual, info


def fit_job(job: Job, C: Any) -> Model:
    """Fit prepared data for a checked C."""
    coef, bias, dual, info = _fit_lanes(job.inputs, job.settings, C)
    job.raise_if_invalid(info)
    dual = to_device(as_array(dual)[..., : job.index.size])
    return Model(coef, bias, dual, info, job.origin, job.labels)


def fit(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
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
) -> Model:
    """Minimise ½‖w‖² + C Σ weight·slack, where slack = max(0, 1 - y(w·x + b)) and b is free.

    Args:
        X: (n, d).
        y: (n,), any two labels. The larger is the positive class.
        C: A positive number, `inf` for a hard margin, or an array, whose shape the results gain.
        kernel: "linear".
        loss: "hinge", or "squared_hinge" to square the slack.
        sample_weight: (n,). A weight of 0 removes a row, and 2 repeats it.
        class_weight: A dict from label to weight, or "balanced" for equal totals in each class.
        scale: "standard" for unit variance or "minmax" for [-1, 1]. The model keeps the scaling,
            and takes rows in the units of X.
        solver: "primal" for gradient descent through optax, "dual" for projected ascent,
            "newton", or "auto" for the fastest.
        optimizer: Any optax optimiser, for the primal solver. The default is L-BFGS.
        tol: The relative duality gap that counts as converged.
        max_steps: The most steps for each C. The default depends on the solver.

    Returns:
        The model, with its proof in `model.info`.

    Raises:
        ValueError: For a wrong shape, or a bad concrete value. Under `jit` or `vmap` a bad value
            gives `Status.INVALID_INPUT` and NaN instead.

    Example:
        >>> model = fit([[100.0], [102.0]], ["no", "yes"])
        >>> round(float(model.coef[0]), 3), round(float(model.intercept), 1)
        (1.0, -101.0)
    """
    job = prepare(
        X,
        y,
        kernel=kernel,
        loss=loss,
        sample_weight=sample_weight,
        class_weight=class_weight,
        scale=scale,
        solver=solver,
        optimizer=optimizer,
        tol=tol,
        max_steps=max_steps,
    )
    model = fit_job(job, check_C(C, job.origin.dtype))
    warn_unless_converged(model.info)
    return model
