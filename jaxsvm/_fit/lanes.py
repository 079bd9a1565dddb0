"""Give each lane its labels and weights, walk it up its values of C, and calibrate it."""

from functools import partial
from typing import Any

import jax
from jax import Array

from jaxsvm._backend.arrays import pick
from jaxsvm._backend.choice import ops, xp
from jaxsvm._data.dataset import Dataset
from jaxsvm._fit.family import NU_ROUNDING, largest_nu
from jaxsvm._fit.joint_path import walk_joint
from jaxsvm._fit.l1_path import walk_l1
from jaxsvm._fit.paths import Path, walk_kernel, walk_linear
from jaxsvm._fit.terms import Fits, Lanes
from jaxsvm._fit.training_sets import split_weight
from jaxsvm._models.calibration import CALIBRATION_FOLDS, CERTAIN_LOG_ODDS, Sigmoids, fit_sigmoids
from jaxsvm._models.multiclass import REST
from jaxsvm._problem.form import Form
from jaxsvm._problem.status import has_model
from jaxsvm._solvers.driver import Stopping
from jaxsvm._solvers.interface import Solver

# The score of a class without weight against the rest.
ABSENT_SCORE = -1e9
# The results that grow in proportion to a regressor's targets.
SIZED_FIELDS = ("coef", "bias", "dual", "norm", "scores", "slopes", "epsilon")


def _labelled_rows(data: Dataset, lanes: Lanes, rows: Any, form: Form) -> tuple[Any, ...]:
    """On each lane's rows: y, the split's sample weights, the lane's, and the calibration folds.

    `rows` is (lanes, size) or (1, size) with -1 as filling, or None for all.
    """

    def gather(values: Any, index: Any) -> Any:
        if lanes.training_set is None or len(values) == 1:
            return xp.take_along_axis(values, index, axis=1)
        return values[lanes.training_set[:, None], index]

    def own(values: Any) -> Any:
        return (
            values[:, : data.weight.size] if rows is None else gather(values, xp.maximum(rows, 0))
        )

    training = lanes.training
    y, class_factors = (
        own(data.y[None] if training.y is None else training.y),
        training.class_factors,
    )
    if data.table is not None:
        column = lanes.classes[:, 0]
        y, class_factors = (
            own(data.table[column]),
            pick(class_factors, (xp.arange(column.size), column)),
        )
    weight = own(ops.vectorize(partial(split_weight, data.weight), training.left_out))
    if class_factors is None:
        return y, weight, weight, None
    among_classes = lanes.classes is not None and data.table is None
    positive, negative = lanes.classes.T[..., None] if among_classes else (1, REST)
    if rows is not None:
        weight = weight * (rows >= 0)
    elif among_classes:
        weight = weight * ((y == positive) | (y == negative) | (negative == REST))
    factors = gather(class_factors, y.astype(xp.int32))
    if form.joint:
        return y, weight, weight * factors, None
    factors = factors if form.weigh_rest else xp.where(y == positive, factors, 1)
    sign = 2 * (y == positive).astype(y.dtype) - 1
    if training.folds is None:
        return sign, weight, weight * factors, None
    folds = own(training.folds)
    return sign, weight, weight * factors * (folds != training.fold[:, None]), folds


def _C_and_nu(lanes: Lanes, y: Array, weight: Array, form: Form) -> tuple[Array, Any]:
    """C, which is NaN where ν is infeasible, and ν or None. Both are (lanes, steps)."""
    if not form.nu:
        return lanes.C * (1 + form.mirrored), None
    if form.loss.regression:
        return lanes.C, xp.broadcast_to(lanes.epsilon[:, None], lanes.C.shape)
    limit = xp.ones_like(lanes.C)
    if not form.one_class:
        sides = (ops.row_sum(ops.constant(weight) * (side * y > 0))[:, None] for side in (1, -1))
        limit = xp.fmax(largest_nu(*sides), 0)
    # A calibration fold may allow a little less than the split that it serves.
    allowed = xp.where(lanes.training.fold[:, None] < 0, limit + 10 * NU_ROUNDING, 1)
    feasible = (lanes.C > 0) & (allowed >= lanes.C)
    nu = xp.where(feasible & (limit >= lanes.C), lanes.C, limit)
    return xp.where(feasible, xp.ones_like(nu), xp.nan), nu


def _choose_walk(operators: Any, form: Form, y_unit: Any) -> Any:
    if form.joint:
        return walk_joint
    if form.penalty == "l1":
        return partial(walk_l1, y_unit=y_unit)
    return walk_linear if isinstance(operators, tuple) else walk_kernel


def solve_lanes(
    operators: Any,
    data: Dataset,
    stopping: Stopping,
    rows: Any,
    lanes: Lanes,
    form: Form,
    solver: Solver,
) -> tuple[Fits, Any]:
    """Fits (lanes, steps, ...), and what calibration needs of the lanes, if they are calibrated."""
    y, sample_weight, weight, folds = _labelled_rows(data, lanes, rows, form)
    sides = [(weight * (side * y > 0)).any(axis=-1) for side in (1, -1)]
    trainable = lanes.valid & lanes.training.trainable
    is_table = data.table is not None
    # A machine with weight on one side only is a constant, even in a model that has no b.
    may_be_constant = lanes.classes is not None and not form.loss.regression
    two_sided = sides[0] & sides[1] if may_be_constant else xp.ones_like(trainable)
    y_unit = data.table_unit[lanes.classes[:, :1]] if is_table else data.y_unit
    capped = None
    if data.weight_cap is not None:
        capped = ops.constant(weight * xp.fmin(data.weight_cap / sample_weight, 1))
    unit = ops.row_sum(weight if capped is None else capped) / ops.row_sum(xp.sign(weight))
    unit = ops.constant(unit)
    usable = trainable & two_sided & xp.isfinite(unit)
    unit = xp.where(usable, unit, 1)[:, None]
    weight, capped = jax.tree.map(
        lambda values: xp.where(usable[:, None], values / unit, 0), (weight, capped)
    )
    tube = () if lanes.epsilon is None else (lanes.epsilon[:, None] / y_unit * (not form.nu),)
    C, nu = _C_and_nu(lanes, y, weight, form)
    path = Path(
        y,
        weight,
        capped,
        C * (unit * y_unit ** (form.loss.degree - 2)),
        form.loss(*tube),
        usable,
        lanes.training.scaling,
        lanes.training.scored if folds is None else None,
        lanes.start,
        form,
        nu,
    )
    fits = _choose_walk(operators, form, y_unit)(operators, path, solver, stopping)

    if form.mirrored:
        fits = fits._replace(info=fits.info._replace(objective=fits.info.objective / 2))
    if is_table and form.loss.regression:
        fits = _in_units(y_unit, fits)
    if may_be_constant:
        score = sides[0].astype(y.dtype) - sides[1]
        score = score if is_table else xp.where(lanes.classes[:, 1] == REST, ABSENT_SCORE, score)
        fits = _constant_where(trainable & ~two_sided, score, fits)
    positive = xp.broadcast_to(y > 0, weight.shape)
    return fits, None if folds is None else (positive, sample_weight, folds, two_sided)


def _in_units(unit: Array, fits: Fits) -> Fits:
    """Regressors of y / `unit` (lanes, 1), as regressors of y."""
    sized = {name: getattr(fits, name) for name in SIZED_FIELDS}
    sized = jax.tree.map(lambda leaf: leaf * (unit if leaf.ndim == 2 else unit[..., None]), sized)
    info = fits.info._replace(objective=fits.info.objective * unit * unit)
    return fits._replace(info=info, **sized)


def _constant_where(one_sided: Array, score: Array, fits: Fits) -> Fits:
    """A machine that has weight on one side only is solved by a constant `score` (lanes,)."""
    zeros = jax.tree.map(xp.zeros_like, fits._replace(start=None))
    constant = zeros._replace(
        info=zeros.info._replace(converged=~zeros.info.converged),
        bias=zeros.bias + score[:, None],
        scores=zeros.scores + score[:, None, None],
    )
    return ops.select(one_sided, constant, fits._replace(start=None))._replace(start=fits.start)


def calibrate(fits: Fits, positive: Array, weight: Array, folds: Array, two_sided: Array) -> Fits:
    """Keep each split's own model, with a sigmoid for the scores of its calibration folds."""
    fits, usable = jax.tree.map(
        lambda leaf: leaf.reshape(-1, 1 + CALIBRATION_FOLDS, *leaf.shape[1:]),
        (fits._replace(start=None), has_model(fits.info) & two_sided[:, None]),
    )
    whole = jax.tree.map(lambda leaf: leaf[:, 0], fits)
    positive, weight, folds, two_sided = pick(
        (positive[:, None], weight[:, None], folds, two_sided),
        slice(0, None, 1 + CALIBRATION_FOLDS),
    )
    # A fold that holds all of a class has no model, so its rows fall back on the split's own.
    scores = xp.where(usable[..., None], fits.scores, whole.scores[:, None])
    scores = xp.take_along_axis(scores, folds[:, None, None] + 1, axis=1)[:, 0]
    # A split with no model or no weight must not send NaN back to what the others share.
    weight = weight + ~weight.any(axis=-1, keepdims=True)
    sigmoids = fit_sigmoids(xp.nan_to_num(scores), positive, weight)
    certain = Sigmoids(xp.full_like(whole.bias, CERTAIN_LOG_ODDS), xp.zeros_like(whole.bias))
    return whole._replace(sigmoids=ops.select(two_sided, sigmoids, certain))
