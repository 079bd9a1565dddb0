"""`fit`: from a user's arguments to lanes, and back to a model."""

from typing import Any

import jax
import numpy as np

from jaxsvm._backend.arrays import ArrayLike, as_array, namespace, pick, to_device
from jaxsvm._backend.progress import Progress, tracking
from jaxsvm._data.scaling import Scaling
from jaxsvm._fit.job import DEFAULT_TOL, ClassWeight, Job, KernelLike, prepare
from jaxsvm._fit.terms import Fits
from jaxsvm._inputs.keys import Key
from jaxsvm._models.model import Model
from jaxsvm._models.prediction import Expansion
from jaxsvm._problem.status import warn_unless_converged


def model_of_part(job: Job, fits: Fits, scaling: Scaling | None, part: Any) -> Model:
    """The models that one part's fits make up."""
    axis, n, grid = len(job.grid.shape), job.y.size, job.grid.aligned()
    fits = jax.tree.map(lambda leaf: pick(namespace(leaf).moveaxis(leaf, axis, 0), part), fits)
    expansion = None
    if grid.kernel is not None:
        shift = factor = None
        if scaling is not None:
            centre, square, unit = (values[:-1] for values in pick(scaling, part))
            shift, factor = centre * unit, square**-0.5 / unit
        rows = grid.kernel.basis(as_array(job.inputs.data.X)[:n, :-1])
        index = job.y if job.multiclass == "one_vs_one" else None
        expansion = Expansion(grid.kernel, rows, index, shift, factor)
    dual: Any = None if fits.dual is None else fits.dual[..., :n]
    return Model(
        fits.coef,
        (fits.bias + job.y_origin).astype(grid.dtype),
        dual,
        fits.info,
        job.origin,
        job.labels,
        expansion,
        fits.norm,
        fits.sigmoids,
        grid.epsilon,
        job.multiclass,
    )


def fit_job(job: Job) -> Model:
    """Fit prepared data on all its rows."""
    fits, scaling = job.solve(np.zeros((1, 0), np.int32), ("coef", "bias", "dual", "norm"))
    return jax.tree.map(to_device, model_of_part(job, fits, scaling, 0))


def fit(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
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
    key: Key = None,
    solver: str = "auto",
    optimizer: Any = None,
    tol: ArrayLike = DEFAULT_TOL,
    max_steps: ArrayLike = None,
    mesh: Any = None,
    shard: str = "lanes",
    progress: Progress = False,
) -> Model:
    """Minimise ½‖w‖² + C Σ weight·slack, where slack = max(0, 1 - y f(x)) and b is free.

    Arrays of C, of the kernel's parameters and of epsilon fit every combination, and the results
    gain their axes, in that order.

    Args:
        X: (n, d), dense or sparse. If its rows are spread over devices, they stay there.
        y: (n,), labels, or numbers to regress on. Of two labels, the larger is the positive class.
        C: A positive number, or `inf` for a hard margin.
        kernel: "linear", "rbf", "poly", "sigmoid", "laplacian", "precomputed", one of
            `jaxsvm.kernels`, or a JAX function of two rows.
        loss: "hinge", or "epsilon_insensitive" to regress, with slack = max(0, |y - f| - epsilon).
            "squared_hinge" and "squared_epsilon_insensitive" square the slack.
        epsilon: For regression. The default is 0.1.
        sample_weight: (n,). A weight of 0 removes a row, and 2 repeats it.
        class_weight: A dict from label to weight, or "balanced" for equal totals in each class.
        scale: "standard" for unit variance or "minmax" for [-1, 1]. The model keeps the scaling,
            and takes rows in the units of X.
        multiclass: "one_vs_one" or "one_vs_rest", for more than two classes.
        classes: The labels, or a number k for 0 to k - 1. A traced y needs them if it has more
            than two.
        probability: Whether to calibrate the model, for `predict_proba`.
        key: A JAX key or an integer seed, for drawing the calibration's folds.
        solver: "primal" for gradient descent through optax, "dual" for ascent on the dual,
            "newton", or "auto" for the fastest. Kernels are solved in the dual.
        optimizer: Any optax optimiser, for the primal solver. The default is L-BFGS.
        tol: The relative duality gap that counts as converged.
        max_steps: The most steps for each C. The default depends on the solver.
        mesh: A `jax.sharding.Mesh`, whose devices share the work.
        shard: "lanes" gives each of them some of the fits, and "rows" some rows of a linear X.
        progress: True for a bar on stderr, or a function of the fits done and their total. Nothing
            is reported under a transformation.

    Returns:
        The model, with its proof in `model.info`.

    Raises:
        ValueError: For a wrong shape, or a bad concrete value. Under `jit` or `vmap` a bad value
            gives `Status.INVALID_INPUT` and NaN instead.
        MemoryError: For a job that cannot fit, before it allocates.

    Example:
        >>> model = fit([[100.0], [102.0]], ["no", "yes"])
        >>> round(float(model.coef[0]), 3), round(float(model.intercept), 1)
        (1.0, -101.0)
    """
    job = prepare(**{name: value for name, value in locals().items() if name != "progress"})
    with tracking(progress, job.grid.size * job.machines):
        model = fit_job(job)
    warn_unless_converged(model.info)
    return model
