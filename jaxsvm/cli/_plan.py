"""From the model options to the library's arguments, with defaults that suit the data."""

import argparse
import re
from functools import partial
from typing import Any

import numpy as np

from jaxsvm import default_gamma, kernels
from jaxsvm._data.sparse_input import HIGH_DENSITY, is_sparse
from jaxsvm._fit.family import choose_form
from jaxsvm._fit.options import DEFAULT_C, DEFAULT_EPSILON, DEFAULT_NU, FitOptions
from jaxsvm._inputs.labels import FEW_CLASSES
from jaxsvm._problem.losses import LOSSES
from jaxsvm.cli._summary import find_class
from jaxsvm.metrics import mae
from jaxsvm.metrics._registry import BY_NAME, Metric

# Around the default gamma, which is seldom off by more.
GAMMA_FACTORS = (0.25, 1.0, 4.0)
KERNEL_OPTIONS = ("gamma", "degree", "coef0")
GRID_OPTIONS = ("C", *KERNEL_OPTIONS, "epsilon", "nu")
ONE_CLASS_NU = 0.5
# The standard deviation of normal data, in units of its median absolute deviation.
NORMAL_DEVIATIONS = 1.4826
# Outliers rule a standard deviation that is this many times a robust one.
INFLATED = 3
# An outlier lies this many times the width of the targets' middle 90% beyond it.
FENCE, MIDDLE = 3, (0.05, 0.95)
# A long tail may be no error, and fitting it takes a C up to this many times as large.
TAIL_ROOM = 10
# An error of this many spreads is past what any candidate could have mended.
CAP = 100


def is_regression(options: argparse.Namespace) -> bool:
    """Whether the loss predicts a number."""
    return LOSSES[options.loss].regression


def _form_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """The library's keywords that say which SVM it is."""
    same = "loss", "epsilon", "nu", "one_class", "penalty", "multiclass", "class_weight"
    given = {name: getattr(options, name) for name in (*same, "probability")}
    return given | {"fit_intercept": not options.no_intercept}


def _in_option_names(message: str) -> str:
    message = message.replace("fit_intercept=False", "--no-intercept")
    return re.sub(
        r"\b(\w+)='(\w+)'|\b(nu|epsilon|probability|class_weight)\b",
        lambda found: f"--{found[3].replace('_', '-')}" if found[3] else f"--{found[1]} {found[2]}",
        message,
    )


def check_model_options(options: argparse.Namespace) -> None:
    """Settle the kernel, and refuse options that contradict each other, before any file is read."""
    options.kernel = options.kernel or ("rbf" if options.one_class else "linear")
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
    if options.C and (options.nu or options.one_class) and not regression:
        options.refuse("--nu takes the place of -C, except in regression")
    if options.inlier is not None and not options.one_class:
        options.refuse("--inlier is for --one-class")
    if options.gap and not (options.time or options.time_order):
        options.refuse("--gap is for --time or --time-order")
    try:
        choose_form(FitOptions(**_form_arguments(options)), linear=kernel is None)
    except ValueError as error:
        options.refuse(_in_option_names(str(error)))


def _spreads(y: np.ndarray) -> tuple[float, float]:
    """The targets' standard deviation as their nearer half shows it, and as all but outliers do.

    Both are the plain one, unless outliers inflate it.
    """
    centre, values, plain = np.median(y), np.unique(y), y.std()
    if values.size == 1:
        return 1.0, 1.0
    # A code for "unknown", such as 99999, is one of the values however many rows have it.
    distances = (np.abs(each[each != centre] - centre) for each in (y, values))
    near = NORMAL_DEVIATIONS * min(np.quantile(each, 0.5, method="lower") for each in distances)
    low, high = np.quantile(y, MIDDLE, method="nearest")
    if values.size > FEW_CLASSES:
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
    C_unit = wide_unit ** ((1 if options.penalty == "l1" else 2) - LOSSES[options.loss].degree)
    found = _form_arguments(options) | {"kernel": kernel or "linear", "scale": scale}
    if options.one_class:
        found["nu"] = options.nu or (DEFAULT_NU if options.folds else ONE_CLASS_NU)
    elif regression or not options.nu:
        found["C"] = options.C or C_unit * np.array(DEFAULT_C if options.folds else [1.0])
    if regression and not options.nu:
        found["epsilon"] = options.epsilon or DEFAULT_EPSILON * unit
    if isinstance(weights := options.class_weight, dict):
        if y.ndim == 2:
            raise ValueError("with several labels for each row, --class-weight takes only balanced")
        classes = np.unique(y)
        labels = [classes[find_class(classes, name, "--class-weight")].item() for name in weights]
        found["class_weight"] = dict(zip(labels, weights.values(), strict=True))
    if options.metric and BY_NAME[options.metric].takes == "probabilities":
        found["probability"] = True
    stopping = {name: getattr(options, name) for name in ("solver", "tol", "max_steps")}
    return found | stopping | {"key": options.seed, "warn": False}
