"""`fit_batches`: passes that each measure a model for every lane, and find a better one."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import starmap
from typing import Any

import jax
import numpy as np

from jaxsvm._backend.arrays import ArrayLike, is_traced, to_device
from jaxsvm._backend.choice import forced_backend, using
from jaxsvm._backend.float_pairs import to_pair
from jaxsvm._backend.host import NUMPY
from jaxsvm._backend.memory import require_room
from jaxsvm._backend.threads import limit_blas
from jaxsvm._data.dataset import TOWERING, centre, centre_targets, is_far
from jaxsvm._data.scaling import FROZEN, SCALES
from jaxsvm._fit.grid import Grid
from jaxsvm._fit.options import DEFAULT_EPSILON, DEFAULT_TOL
from jaxsvm._fit.out_of_core.passes import Machine, Rows, Terms
from jaxsvm._fit.out_of_core.search import Lane, search
from jaxsvm._fit.out_of_core.source import Source, Summary, summarise
from jaxsvm._inputs.checks import as_scalar, choose, require, whole_number
from jaxsvm._inputs.labels import Labels, positions
from jaxsvm._models.model import Model, with_intercept_offset
from jaxsvm._models.multiclass import REST, machine_classes
from jaxsvm._problem.losses import LOSSES
from jaxsvm._problem.status import REMEDIES, FitInfo, Status, warn_unless_converged
from jaxsvm._solvers.choice import check_solver


def _typical_square(summary: Summary, origin: np.ndarray) -> np.ndarray:
    """Each feature's. A far row inflates a variance, and a sample can miss a rare feature."""
    sampled = np.quantile(np.square(summary.sample[0] - origin), 0.9, axis=0)
    return np.where(sampled > 0, np.minimum(sampled, summary.variance), summary.variance)


def _machines(summary: Summary, multiclass: str | None) -> list[Machine | None]:
    if multiclass is None:
        return [Machine(1, REST) if summary.by_class else None]
    return [
        *starmap(
            Machine, np.column_stack(machine_classes(multiclass, len(summary.by_class))).tolist()
        )
    ]


def _row_count(summary: Summary, machine: Machine | None) -> int:
    if machine is None or machine.negative == REST:
        return summary.rows
    return sum(summary.by_class[side][0] for side in machine)


def _first_sample(summary: Summary, machine: Machine | None) -> list[np.ndarray]:
    """X, y and weight of some of a machine's rows, and how many rows each stands for."""
    parts = [(summary.rows, summary.sample)]
    if machine is not None and len(summary.by_class) > 2:
        # Among many classes, a sample of all rows has too few of each.
        own = summary.by_class[machine.positive]
        others = summary.sample[1] != summary.outcomes[machine.positive]
        rest = summary.rows - own[0], [column[others] for column in summary.sample]
        parts = [own, rest if machine.negative == REST else summary.by_class[machine.negative]]
    columns = [
        (X, y, weight, np.full(len(X), rows / max(len(X), 1))) for rows, (X, y, weight) in parts
    ]
    return [*map(np.concatenate, zip(*columns, strict=True))]


def _require_room(summary: Summary, machines: list[Machine | None], values: int) -> None:
    """Each machine holds a sample in float64 for each value of C, and two more are in the works."""
    size, features = summary.sample[0].shape
    rows = values * sum(min(_row_count(summary, machine), size) for machine in machines) + 2 * size
    remedy = "use fewer C, multiclass='one_vs_rest' for many classes, or fit with a sparse X"
    require_room("A sample of rows for each machine and C", 1.5 * rows * features * 8, remedy)


def _results(lane: Lane, y_unit: float) -> tuple[np.ndarray, FitInfo]:
    """(w, b) and the proof, in the units of y."""
    narrow, converged = lane.terms.dtype.type, lane.status == Status.CONVERGED
    counts = np.int32(lane.status), np.int32(lane.passes)
    proof: Any = narrow(lane.objective * y_unit**2), narrow(lane.gap), converged, *counts
    return narrow(lane.params * y_unit), FitInfo(*proof)


def fit_batches(
    source: Iterable[Any],
    C: ArrayLike = 1.0,
    *,
    loss: str = "hinge",
    epsilon: float | None = None,
    scale: str | None = None,
    multiclass: str = "one_vs_one",
    epochs: int = 2,
    optimizer: Any = None,
    tol: float = DEFAULT_TOL,
    max_steps: int = 50,
) -> Model:
    """`fit` a linear classifier or regressor on data larger than memory.

    Args:
        source: Gives the same batches, (X, y) or (X, y, sample_weight), each time that it is
            iterated over. `Batches` makes one of arrays.
        C: A finite positive number, or an array of them, which all share each pass.
        loss: As for `fit`.
        epsilon: As for `fit`, but one number.
        scale: As for `fit`.
        multiclass: "one_vs_one" or "one_vs_rest". All machines share each pass.
        epochs: Passes that are allowed besides `max_steps`.
        optimizer: As for `fit`. It solves the sample of rows that each pass leaves.
        tol: The relative duality gap that counts as converged.
        max_steps: The most passes. Each measures the gap, and finds a better model.

    Returns:
        The model. Its `dual_coef` is empty, because nothing is kept for each row.

    Example:
        >>> batches = [([[0.0], [1.0]], ["no", "no"]), ([[3.0], [4.0]], ["yes", "yes"])]
        >>> fit_batches(batches).predict([[0.5], [5.0]]).tolist()
        ['no', 'yes']
    """
    choose("loss", loss, LOSSES)
    choose("scale", scale, SCALES)
    choose("multiclass", multiclass, ("one_vs_one", "one_vs_rest"))
    check_solver("auto", optimizer, np.empty((0, 0)), linear=True, whole=True)
    forced_backend()
    kind, tube = LOSSES[loss], None
    if is_traced(C, epsilon, tol):
        raise ValueError("fit_batches reads its source in Python, so it cannot be traced")
    require(epsilon is None or kind.regression, "epsilon is for regression")
    tol = float(as_scalar("tol", tol))
    require(tol > 0, "tol must be positive")
    passes = whole_number("epochs", epochs, 0) + whole_number("max_steps", max_steps, 1)
    if kind.regression:
        tube = as_scalar("epsilon", DEFAULT_EPSILON if epsilon is None else epsilon)
    grid = Grid.of(C, None, tube, np.dtype(np.float32))
    require(np.isfinite(grid.narrowed("C")), "fit_batches needs a finite C")

    checked = Source(source, kind.regression)
    rows, variance, half_range, outcomes, (X, y, weight), dtype, _ = summary = summarise(checked)
    strategy = multiclass if outcomes.size > 2 else None
    machines = _machines(summary, strategy)
    _require_room(summary, machines, grid.size)
    origin: Any = np.stack(
        to_pair(np.percentile(X.astype(float), 50, axis=0, method="lower"), dtype)
    )
    y_origin, y_unit = 0.0, dtype.type(1)
    if kind.regression:
        _, y_origin, y_unit, _ = centre_targets(
            np.append(y, outcomes), None, dtype, grid.C, tube, robust=kind.bounded
        )
    unit = float(y_unit)

    def to_rows(X: Any, y: Any, weight: Any) -> Rows:
        y = (y.astype(float) - y_origin) / unit if kind.regression else positions(outcomes, y)[0]
        return Rows(centre(X, origin.astype(float), len(X)), y, weight)

    typical = _typical_square(summary, origin[0].astype(float))
    square = {None: np.ones_like(variance), "standard": variance, "minmax": half_range**2}[scale]
    terms = Terms(
        kind() if tube is None else kind(np.full((1, 1), float(tube) / unit)),
        np.append(np.where(square > 0, square, FROZEN), 0),
        np.append(1 / np.where(typical > 0, typical, np.inf), 1),
        TOWERING * np.quantile(weight, 0.9, method="lower"),
        rows,
        dtype,
        tol,
        optimizer,
        None,
    )
    Cs = grid.C.astype(float).ravel() * unit ** (kind.degree - 2)

    def lanes_of(machine: Machine | None) -> list[Lane]:
        *columns, stands_for = _first_sample(summary, machine)
        sample, own = (
            to_rows(*columns),
            terms._replace(rows=_row_count(summary, machine), machine=machine),
        )
        sample = sample if machine is None else sample._replace(y=machine.signs(sample.y))
        return [Lane(C, own, sample, stands_for) for C in Cs]

    with using(NUMPY), np.errstate(all="ignore"), limit_blas(1):
        lanes = [lane for at_C in zip(*map(lanes_of, machines), strict=True) for lane in at_C]
        search(lambda: starmap(to_rows, checked), lanes, passes)
        found = [_results(lane, unit) for lane in lanes]
    shape = grid.shape + ((len(machines),) if strategy else ())
    params, info = jax.tree.map(
        lambda *leaves: np.reshape(leaves, shape + np.shape(leaves[0])), *found
    )
    duals = (*grid.shape, outcomes.size - 1) if strategy == "one_vs_one" else shape
    no_duals: Any = np.zeros((*duals, 0), dtype)
    model = Model(
        params[..., :-1],
        params[..., -1],
        no_duals,
        info,
        origin,
        None if kind.regression else Labels.of(outcomes),
        epsilon=replace(grid, dtype=dtype).aligned().epsilon,
        multiclass=strategy,
        feature_names=checked.feature_names,
    )
    warn_unless_converged(model.info, REMEDIES | {Status.STEP_LIMIT: "raise max_steps"})
    if kind.regression:
        model = with_intercept_offset(model, y_origin, is_far(y, y_origin, y_unit))
    with jax.default_device(checked.device or jax.default_device.value):
        return jax.tree.map(lambda leaf: to_device(np.asarray(leaf)), model)
