"""From the model options to the library's arguments, with defaults that suit the data."""

import argparse
from functools import partial
from typing import Any

import numpy as np

from jaxsvm import default_gamma, kernels
from jaxsvm._data.sparse_input import HIGH_DENSITY, is_sparse
from jaxsvm._fit.options import DEFAULT_EPSILON
from jaxsvm._inputs.labels import FEW_CLASSES
from jaxsvm._problem.losses import LOSSES
from jaxsvm._selection.search import DEFAULT_C
from jaxsvm.metrics import mae
from jaxsvm.metrics._registry import BY_NAME, Metric

# Around the default gamma, which is seldom off by more.
GAMMA_FACTORS = (0.25, 1.0, 4.0)
KERNEL_OPTIONS = ("gamma", "degree", "coef0")
# The standard deviation of normal data, in units of its median absolute deviation.
NORMAL_DEVIATIONS = 1.4826
# Outliers rule a standard deviation that is this many times a robust one.
INFLATED = 3
# A target this many times as far from the median as the nearest tenth is taken for a code.
CODE_DISTANCE = 1e4
# An outlier lies this many times the width of the targets' middle 90% beyond it.
FENCE, MIDDLE = 3, (0.05, 0.95)
# A long tail may be no error, and fitting it takes a C up to this many times as large.
TAIL_ROOM = 10
# An error of this many spreads is past what any candidate could have mended.
CAP = 100


def is_regression(options: argparse.Namespace) -> bool:
    """Whether the loss predicts a number."""
    return LOSSES[options.loss].regression


def check_model_options(options: argparse.Namespace) -> None:
    """Refuse options that contradict each other, before any file is read."""
    kernel, regression = kernels.BY_NAME[options.kernel], is_regression(options)
    for name in KERNEL_OPTIONS:
        if getattr(options, name) and (kernel is None or name not in kernel.parameters()):
            options.refuse(f"--{name} is not for --kernel {options.kernel}")
    if options.epsilon and not regression:
        options.refuse("--epsilon is for regression: pass --regress too")
    if regression and (options.probability or options.class_weight):
        options.refuse("--probability and --class-weight are not for regression")
    if options.metric and (BY_NAME[options.metric].takes == "values") != regression:
        options.refuse(f"--metric {options.metric} is {'not ' * regression}for regression")


def _spreads(y: np.ndarray) -> tuple[float, float]:
    """The targets' standard deviation as their nearer half shows it, and as all but outliers do.

    Both are the plain one, unless outliers inflate it.
    """
    distances, values, plain = np.abs(y - np.median(y)), np.unique(y), y.std()
    if values.size == 1:
        return 1.0, 1.0
    # Most targets may be equal, as amounts that are often zero are.
    distances = distances[distances > 0]
    # Then a code for "unknown" can outnumber the others.
    ordinary = distances <= CODE_DISTANCE * np.quantile(distances, 0.1, method="lower")
    is_mostly_equal = 2 * distances.size < y.size
    near = NORMAL_DEVIATIONS * np.median(distances[ordinary] if is_mostly_equal else distances)
    low, high = np.quantile(y, MIDDLE, method="nearest")
    if values.size > FEW_CLASSES:
        # A code for "unknown", such as 99999, is one value however many rows have it.
        low, high = np.quantile(values, MIDDLE, method="nearest").clip(low, high)
    bulk = y[(low - FENCE * (high - low) <= y) & (y <= high + FENCE * (high - low))].std() or near
    return near if INFLATED * near < plain else plain, min(TAIL_ROOM * bulk, plain)


def capped_mae(y: Any, predicted: Any, sample_weight: Any = None, *, cap: float) -> Any:
    """MAE with no error above `cap`, as far larger ones would round the others away."""
    errors = abs(y - predicted).clip(max=cap)
    return mae(errors, 0 * errors, sample_weight)


def choosing_metric(options: argparse.Namespace, y: np.ndarray) -> str | Metric | None:
    """The user's metric, a robust one where outliers would rule R², or None for the default."""
    if options.metric or not is_regression(options):
        return options.metric
    near, wide = _spreads(y)
    robust = Metric(partial(capped_mae, cap=float(CAP * wide)), "values", lower_is_better=True)
    return robust if near < y.std() else None


def _scale(chosen: str | None, X: Any, table: bool) -> str | None:
    if chosen is not None:
        return None if chosen == "none" else chosen
    # Such data has been scaled already, and unit variance would blow up its rare features.
    sparse = is_sparse(X) and not table and X.nnz < HIGH_DENSITY * X.shape[0] * X.shape[1]
    return None if sparse and np.abs(X.data).max(initial=0) <= 1 else "standard"


def fit_arguments(options: argparse.Namespace, X: Any, y: Any, table: bool) -> dict[str, Any]:
    """C and the library's other keywords. `table` is whether X came from one."""
    scale = _scale(options.scale, X, table)
    kernel, regression = kernels.BY_NAME[options.kernel], is_regression(options)
    if kernel is not None:
        given = {name: getattr(options, name) for name in KERNEL_OPTIONS}
        kernel = kernel.with_parameters({name: given[name] for name in given if given[name]})
        if kernel.stationary and options.folds and not options.gamma:
            gammas = default_gamma(X, scale=scale) * np.array(GAMMA_FACTORS)
            kernel = kernel.with_parameters({"gamma": gammas})
    # Targets in thousands need an epsilon, and with a linear loss a C, a thousand times as large.
    unit, wide_unit = 10 ** np.floor(np.log10(_spreads(y))) if regression else (1.0, 1.0)
    C_unit = wide_unit ** (2 - LOSSES[options.loss].degree)
    calibrated = options.metric is not None and BY_NAME[options.metric].takes == "probabilities"
    return dict(  # noqa: C408
        C=options.C or C_unit * np.array(DEFAULT_C if options.folds else [1.0]),
        kernel=kernel or "linear",
        loss=options.loss,
        epsilon=options.epsilon or DEFAULT_EPSILON * unit if regression else None,
        scale=scale,
        multiclass=options.multiclass,
        class_weight=options.class_weight,
        probability=options.probability or calibrated,
        solver=options.solver,
        tol=options.tol,
        max_steps=options.max_steps,
        key=options.seed,
        warn=False,
    )
