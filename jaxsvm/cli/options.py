"""The options that say what to read and what to fit, and what they mean to the library."""

import argparse
from pathlib import Path
from typing import Any

from jaxsvm import kernels
from jaxsvm.job import DEFAULT_EPSILON, DEFAULT_TOL, FitOptions
from jaxsvm.metrics.registry import BY_NAME
from jaxsvm.multiclass import STRATEGIES
from jaxsvm.problem import LOSSES
from jaxsvm.selection.search import DEFAULT_C
from jaxsvm.solvers.choice import SOLVERS

KERNELS = [name for name in kernels.BY_NAME if name != "precomputed"]
METRICS = [name for name in BY_NAME if name not in ("partial_auc", "one_vs_rest_auc")]
SHOWN = "(default: %(default)s)"


def _numbers(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 0.1,1,10") from None


def add_file_options(parser: argparse.ArgumentParser) -> None:
    """Declare the data file, and how to read it."""
    add = parser.add_argument_group("data").add_argument
    about = "LIBSVM format or CSV, plain or .gz (default: the breast cancer data)"
    add("file", nargs="?", type=Path, metavar="FILE", help=about)
    add("--label", metavar="COLUMN", help="a name, or a position from 1 (default: the last column)")
    about = "leave a column out; may be repeated"
    add("--drop", metavar="COLUMN", action="append", default=[], help=about)
    add("--header", choices=["yes", "no"], help="whether the first line names the columns")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Declare the grid, and how to fit and score it."""
    add = parser.add_argument_group(
        "model", "Lists are searched in every combination."
    ).add_argument
    listed: dict[str, Any] = {"type": _numbers, "metavar": "LIST"}
    about = "such as 0.1,1,inf (default: ten values from 0.001 to 100)"
    add("-C", "--C", default=list(DEFAULT_C), help=about, **listed)
    add("--kernel", choices=KERNELS, default="linear", help=SHOWN)
    add("--gamma", help="(default: 1 / (features x variance), after scaling)", **listed)
    add("--degree", help="for the polynomial kernel (default: 3)", **listed)
    add("--coef0", help="for the polynomial and sigmoid kernels (default: 0)", **listed)
    about = f"the epsilon-insensitive ones regress {SHOWN}"
    add("--loss", choices=list(LOSSES), default="hinge", help=about)
    add("--epsilon", help=f"for regression (default: {DEFAULT_EPSILON})", **listed)
    about = f"learnt inside each fold {SHOWN}"
    add("--scale", choices=["standard", "minmax", "none"], default="standard", help=about)
    add("--multiclass", choices=STRATEGIES, default=STRATEGIES[0], help=SHOWN)
    add("--class-weight", choices=["balanced"], help="give each class the same total weight")

    add = parser.add_argument_group("search").add_argument
    add("--folds", type=int, default=5, help=f"they keep the class shares {SHOWN}")
    add("--seed", type=int, default=0, help=f"for drawing the folds {SHOWN}")
    about = "what chooses the best: %(choices)s (default: accuracy, or r2)"
    add("--metric", metavar="NAME", choices=METRICS, help=about)
    add("--solver", choices=SOLVERS, default="auto", help=SHOWN)
    add("--tol", type=float, default=DEFAULT_TOL, help=f"the gap that counts as converged {SHOWN}")
    add("--max-steps", type=int, help="the most steps for each fit")


def fit_options(options: argparse.Namespace) -> FitOptions:
    """The library's keywords for parsed options."""
    kernel = kernels.BY_NAME[options.kernel]
    for name in ("gamma", "degree", "coef0"):
        if (values := getattr(options, name)) is not None:
            if kernel is None or name not in kernel.parameters():
                raise ValueError(f"--{name} is not for --kernel {options.kernel}")
            kernel = kernel.with_parameters({name: values})
    regression = LOSSES[options.loss].regression
    if options.epsilon is not None and not regression:
        raise ValueError("--epsilon is for regression: pass --loss epsilon_insensitive too")
    calibrated = options.metric is not None and BY_NAME[options.metric].takes == "probabilities"
    return FitOptions(
        kernel=kernel or "linear",
        loss=options.loss,
        epsilon=options.epsilon,
        scale=None if options.scale == "none" else options.scale,
        multiclass=options.multiclass,
        class_weight=options.class_weight,
        probability=calibrated and not regression,
        solver=options.solver,
        tol=options.tol,
        max_steps=options.max_steps,
    )
