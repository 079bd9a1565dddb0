"""`fit`: from a user's arguments to a model."""

from typing import Any

import numpy as np

from jaxsvm._backend.arrays import ArrayLike, float_dtype
from jaxsvm._backend.choice import follows_arrays
from jaxsvm._backend.progress import tracking
from jaxsvm._data.dataset import as_dense_matrix, as_matrix, make_dataset
from jaxsvm._data.scaling import SCALES
from jaxsvm._data.sparse_input import is_better_dense, is_sparse
from jaxsvm._fit.arguments import prepare, with_default_gamma
from jaxsvm._fit.options import FitOptions, KernelLike, takes_fit_options
from jaxsvm._inputs.checks import choose
from jaxsvm._models.model import Model
from jaxsvm._problem.status import warn_unless_converged
from jaxsvm.kernels import RBF


@takes_fit_options
def fit(X: ArrayLike, y: ArrayLike, C: ArrayLike = 1.0, **options: Any) -> Model:
    """Minimise ½‖w‖² + C Σ weight·slack, where slack = max(0, 1 - y f(x)) and b is free.

    Arrays of C, of the kernel's parameters and of epsilon fit every combination, and the results
    gain their axes, in that order.

    Args:
        X: (n, d), dense or sparse. If its rows are spread over devices, they stay there.
        y: (n,), labels, or numbers to regress on. Of two labels, the larger is the positive class.
            A table (n, k) holds k labels as 0 or 1, or k targets, and each column gets a machine.
        C: A positive number, or `inf` for a hard margin.
        kernel: "linear", "rbf", "poly", "sigmoid", "laplacian", "precomputed", one of
            `jaxsvm.kernels`, or a JAX function of two rows.
        loss: "hinge", or "epsilon_insensitive" to regress, with slack = max(0, |y - f| - epsilon).
            "squared_hinge" and "squared_epsilon_insensitive" square the slack.
        epsilon: For regression. The default is 0.1.
        nu: In (0, 1]. It takes the place of a classifier's C, or of a regressor's epsilon, and is
            about the share of the rows that become support vectors.
        one_class: True fits as `fit_one_class` does. y then only scores a cross-validation, and
            its larger label marks the inliers.
        penalty: "l1" puts ‖w‖₁ in place of ½‖w‖² in a linear model, which zeroes some weights.
        fit_intercept: False holds b at zero. Any scaling then only divides.
        sample_weight: (n,). A weight of 0 removes a row, and 2 repeats it.
        class_weight: A dict from label to weight, or "balanced" for equal totals in each class.
        scale: "standard" for unit variance or "minmax" for [-1, 1]. The model keeps the scaling,
            and takes rows in the units of X.
        multiclass: For more than two classes: "one_vs_one", "one_vs_rest", or for a linear model
            "crammer_singer", which fits them all as one problem.
        weigh_rest: False applies each class's weight only in its own "one_vs_rest" machine, as
            LIBLINEAR does.
        classes: The labels, or a number k for 0 to k - 1. A traced y needs them if it has more
            than two.
        probability: Whether to calibrate the model, for `predict_proba`.
        groups: (n,). Rows of one group are never parted by the calibration's folds.
        key: A JAX key or an integer seed, for drawing the calibration's folds.
        solver: "primal" for gradient descent through optax, "dual" for ascent on the dual,
            "newton", or "auto" for the fastest. With a kernel, "newton" is an active-set method,
            which also finishes any fit on which "dual" stops gaining.
        optimizer: Any optax optimiser, for the primal solver. The default is L-BFGS.
        tol: The relative duality gap that counts as converged.
        max_steps: The most steps for each C. The default depends on the solver.
        mesh: A `jax.sharding.Mesh`, whose devices share the work.
        shard: "lanes" gives each of them some of the fits, and "rows" some rows of a linear X.
        progress: True for a bar on stderr, or a function of the fits done and their total. Nothing
            is reported under a transformation.
        warn: False leaves out any `ConvergenceWarning`, for a caller that reads `info` itself.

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
    given = FitOptions(**options)
    job = prepare(X, y, C, given)
    with tracking(given.progress, job.grid.size * job.machines):
        model = job.fit()
    if given.warn:
        warn_unless_converged(model.info)
    return model


@takes_fit_options
def fit_one_class(
    X: ArrayLike, nu: ArrayLike = 0.5, *, kernel: KernelLike = "rbf", **options: Any
) -> Model:
    """Learn the region in which unlabelled rows lie (Schölkopf and others, 2001).

    Args:
        X: (n, d), dense or sparse.
        nu: In (0, 1], about the share of the rows that are left outside. An array fits a grid.
        kernel: As for `fit`.
        **options: The other keywords of `fit`, except those that concern labels.

    Returns:
        A model that predicts +1 inside the region, where its score is positive, and -1 outside.

    Example:
        >>> model = fit_one_class([[0.0], [0.1], [0.2], [0.3], [0.4]], nu=0.4)
        >>> model.predict([[9.0]]).tolist()
        [-1]
    """
    return fit(X, None, nu=nu, kernel=kernel, **options | {"one_class": True})


@follows_arrays
def default_gamma(X: ArrayLike, *, scale: str | None = None) -> float:
    """The gamma that a kernel gets if it is left as None: 1 / (features × the variance of X).

    Args:
        X: (n, d), dense or sparse.
        scale: As for `fit`. The variance is that of the scaled rows.

    Example:
        >>> default_gamma([[0.0, 2.0], [2.0, 0.0]])
        0.5
    """
    choose("scale", scale, SCALES)
    X = as_matrix(X)
    X = X if is_sparse(X) and not is_better_dense(X, False) else as_dense_matrix(X)
    data, origin = make_dataset(X, np.zeros(X.shape[0]), 1, None, float_dtype(X), centred=True)
    return float(with_default_gamma(RBF(), X, data, origin, scale).gamma)  # type: ignore[union-attr]
