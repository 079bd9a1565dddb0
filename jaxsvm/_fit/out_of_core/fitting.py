"""`fit_batches`: minibatch epochs over a whole grid of C, and then passes that prove the result."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import jax
import numpy as np

from jaxsvm._backend.arrays import ArrayLike, is_traced, to_device
from jaxsvm._backend.float_pairs import to_pair
from jaxsvm._data.dataset import centre, pad_rows
from jaxsvm._data.scaling import FROZEN, SCALES
from jaxsvm._fit.grid import Grid
from jaxsvm._fit.options import DEFAULT_EPSILON, DEFAULT_TOL
from jaxsvm._fit.out_of_core.passes import Pass, Terms, minibatch_step
from jaxsvm._fit.out_of_core.proof import prove
from jaxsvm._fit.out_of_core.source import Summary, read, summarise
from jaxsvm._inputs.checks import as_scalar, choose, require, whole_number
from jaxsvm._inputs.labels import Labels
from jaxsvm._models.model import Model
from jaxsvm._problem.losses import LOSSES
from jaxsvm._problem.status import FitInfo, Status, warn_unless_converged

# In whitened coordinates a step of 1 moves the scores by about 1.
LEARNING_RATE = 0.1


@cache
def _default_optimizer() -> Any:
    import optax

    return optax.adam(LEARNING_RATE)


def _descend(one_pass: Pass, terms: Terms, summary: Summary, epochs: int, *static: Any) -> Any:
    """(w, b) for each lane after minibatch steps, whose length falls in a line to zero."""
    width, dtype = terms.penalty.size, summary.dtype
    covariance = np.eye(width)
    covariance[:-1, :-1] = summary.covariance[: width - 1, : width - 1]
    curvature = covariance + np.diag(terms.penalty) / (terms.C[:, None, None] * summary.weight)
    curvature *= 1 + 1e-6 * np.eye(width)
    whitening = np.linalg.inv(np.linalg.cholesky(curvature)).mT
    position = np.zeros((terms.C.size, width), dtype)
    state, steps = (position, jax.vmap(static[1].init)(position)), epochs * summary.batches
    on_device, done = to_device(whitening.astype(dtype)), 0
    for _ in range(epochs):
        for batch, weight in one_pass():
            numbers = dtype.type(weight / summary.weight), dtype.type(1 - done / steps)
            # Waiting keeps batches from piling up in memory.
            state = jax.block_until_ready(
                minibatch_step(batch, terms, on_device, *numbers, state, *static)
            )
            done += 1
    return np.nan_to_num(np.einsum("lij,lj->li", whitening, state[0])).astype(dtype)


def fit_batches(
    source: Iterable[Any],
    C: ArrayLike = 1.0,
    *,
    loss: str = "hinge",
    epsilon: float | None = None,
    scale: str | None = None,
    epochs: int = 2,
    optimizer: Any = None,
    tol: float = DEFAULT_TOL,
    max_steps: int = 50,
) -> Model:
    """`fit` a linear model of two classes, or a linear regressor, on data larger than memory.

    Args:
        source: Gives the same batches, (X, y) or (X, y, sample_weight), each time that it is
            iterated over. `Batches` makes one of arrays.
        C: A finite positive number, or an array of them, which all share each pass.
        loss: As for `fit`.
        epsilon: As for `fit`, but one number.
        scale: As for `fit`.
        epochs: The passes of minibatch steps.
        optimizer: The optax optimiser for those, in whitened coordinates. The default is Adam.
        tol: The relative duality gap that counts as converged.
        max_steps: The most passes that follow. Each measures the gap, and takes a Newton step.

    Returns:
        The model. Its `dual_coef` is empty, because nothing is kept for each row.
    """
    choose("loss", loss, LOSSES)
    choose("scale", scale, SCALES)
    power, regression = LOSSES[loss].degree, LOSSES[loss].regression
    if is_traced(C, epsilon, tol):
        raise ValueError("fit_batches reads its source in Python, so it cannot be traced")
    require(epsilon is None or regression, "epsilon is for regression")
    require(as_scalar("tol", tol) > 0, "tol must be positive")
    epochs, max_steps = whole_number("epochs", epochs, 0), whole_number("max_steps", max_steps, 1)
    tube = (
        as_scalar("epsilon", DEFAULT_EPSILON if epsilon is None else epsilon)
        if regression
        else None
    )
    grid = Grid.of(C, None, tube, np.dtype(np.float32))
    require(np.isfinite(grid.narrowed("C")), "fit_batches needs a finite C")

    summary = summarise(source, regression)
    dtype, features = summary.dtype, summary.mean.size - regression
    variance = np.where(summary.half_range > 0, np.diag(summary.covariance), 0)
    square = {None: np.ones_like(variance), "standard": variance, "minmax": summary.half_range**2}
    penalty = np.where(square[scale] > 0, square[scale], FROZEN)[:features]
    origin = np.stack(to_pair(summary.mean[:features], dtype))
    y_origin, y_unit = (summary.mean[-1], variance[-1] ** 0.5 or 1.0) if regression else (0.0, 1.0)
    terms = Terms(
        (grid.C.ravel() * y_unit ** (power - 2)).astype(dtype),
        np.append(penalty, 0).astype(dtype),
        None if tube is None else dtype.type(tube / y_unit),
    )

    def one_pass() -> Iterator[tuple[tuple[Any, ...], float]]:
        rows = 0
        for X, y, weight in read(source, regression):
            y = (
                (y - y_origin) / y_unit
                if summary.classes is None
                else 2 * (y == summary.classes[1]) - 1
            )
            yield (centre(X, origin), pad_rows(y, dtype), pad_rows(weight, dtype)), weight.sum()
            rows += len(X)
        if rows != summary.rows:
            raise ValueError(f"The source gave {summary.rows:,} rows at first, and then {rows:,}")

    params = _descend(one_pass, terms, summary, epochs, power, optimizer or _default_optimizer())
    params, objective, gap, steps = prove(one_pass, terms, params, power, tol, max_steps)
    status: Any = np.where(gap <= tol, Status.CONVERGED, Status.STEP_LIMIT).astype(np.int32)
    objective = (objective * y_unit**2).astype(dtype)
    info = FitInfo(objective, gap.astype(dtype), gap <= tol, status, steps)
    coef, bias = params[:, :-1] * y_unit, params[:, -1] * y_unit + y_origin
    coef, bias, dual, info = jax.tree.map(
        lambda leaf: to_device(leaf.reshape(grid.shape + leaf.shape[1:])),
        (coef.astype(dtype), bias.astype(dtype), np.zeros((len(params), 0), dtype), info),
    )
    warn_unless_converged(info)
    labels = None if summary.classes is None else Labels.of(summary.classes)
    epsilon_by_lane = jax.tree.map(to_device, grid.aligned().epsilon)
    return Model(coef, bias, dual, info, to_device(origin), labels, epsilon=epsilon_by_lane)
