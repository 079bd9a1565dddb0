"""`jaxsvm cv`: which C is best, and how good is the model?"""

import argparse
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from jaxsvm.cli.readers import Table, read_example, read_file
from jaxsvm.job import DEFAULT_TOL
from jaxsvm.metrics.registry import BY_NAME
from jaxsvm.problem import LOSSES
from jaxsvm.selection.cross_validation import CrossValidation, cross_validate
from jaxsvm.selection.scoring import UndefinedMetricWarning
from jaxsvm.selection.search import DEFAULT_C, best_candidate
from jaxsvm.solvers.choice import SOLVERS
from jaxsvm.status import REMEDIES, ConvergenceWarning, Status

METRICS = [name for name, metric in BY_NAME.items() if metric.takes == "labels"] + [
    "roc_auc",
    "pr_auc",
]
HEADINGS = {"roc_auc": "ROC AUC", "pr_auc": "PR AUC", "f_score": "F", "mcc": "MCC"}


def printable(text: str) -> str:
    """Text on one line, with anything that a terminal would act on spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _numbers(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 0.1,1,10") from None


def add_parser(commands: Any) -> None:
    """Declare the subcommand."""
    summary = "cross-validate a linear SVM over a grid of C"
    parser = commands.add_parser("cv", help=summary, description=summary.capitalize() + ".")
    parser.set_defaults(run=run)
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help="LIBSVM format or CSV, plain or .gz (default: the breast cancer data)",
    )
    add("--label", metavar="COLUMN", help="a name, or a position from 1 (default: the last column)")
    add(
        "--drop",
        metavar="COLUMN",
        action="append",
        default=[],
        help="leave a column out; may be repeated",
    )
    add("--header", choices=["yes", "no"], help="whether the first line names the columns")
    add(
        "-C",
        "--C",
        type=_numbers,
        default=DEFAULT_C,
        metavar="LIST",
        help="such as 0.1,1,inf (default: ten values from 0.001 to 100)",
    )
    add("--folds", type=int, default=5, help="stratified folds (default: %(default)s)")
    add("--seed", type=int, default=0, help="for drawing the folds (default: %(default)s)")
    add(
        "--metric",
        default="accuracy",
        metavar="NAME",
        choices=METRICS,
        help="what chooses C: %(choices)s (default: %(default)s)",
    )
    add(
        "--scale",
        choices=["standard", "minmax", "none"],
        default="standard",
        help="learnt inside each fold (default: %(default)s)",
    )
    add("--loss", choices=list(LOSSES), default="hinge", help="(default: %(default)s)")
    add("--class-weight", choices=["balanced"], help="give each class the same total weight")
    add("--solver", choices=SOLVERS, default="auto", help="(default: %(default)s)")
    add(
        "--tol",
        type=float,
        default=DEFAULT_TOL,
        help="the gap that counts as converged (default: %(default)s)",
    )
    add("--max-steps", type=int, help="the most steps for each fit")


def _check_classes(table: Table, name: str, folds: int) -> str:
    """Require two classes that can fill the folds, and describe them."""
    classes, counts = np.unique(table.y, return_counts=True)
    where = "the label" if table.label is None else f"label column {table.label}"
    if classes.size != 2:
        values = "one value" if classes.size == 1 else f"{classes.size:,} distinct values"
        hint = f" (perhaps --label {table.two_valued[0]})" if table.two_valued else ""
        raise ValueError(f"{name}: {where} has {values}, and cv needs two classes{hint}")
    if counts.min() < folds:
        rare = classes[counts.argmin()]
        raise ValueError(f"{name}: class {rare} has {counts.min()} rows, too few for {folds} folds")
    return (
        f"{where}: {classes[0]} ({counts[0]:,} rows), {classes[1]} ({counts[1]:,} rows, positive)"
    )


def _flags(status: np.ndarray) -> str:
    failures = [(failure, (status == failure).sum()) for failure in REMEDIES]
    return "; ".join(
        f"{count} of {status.size} did not converge ({failure.label})"
        for failure, count in failures
        if count
    )


def format_table(C: list[float], result: CrossValidation, best: int | None) -> list[str]:
    """A row for each C: mean ± standard deviation over the folds, and the largest gap."""
    assert result.info is not None
    columns = [["C", *(f"{value:.3g}" for value in C)]]
    for name in result.scores:
        pairs = zip(result.mean(name).tolist(), result.std(name).tolist(), strict=True)
        cells = [
            "undefined" if np.isnan(mean) else f"{mean:.4f} ± {std:.4f}" for mean, std in pairs
        ]
        columns.append([HEADINGS.get(name, name), *cells])
    columns.append(["gap", *(f"{gap:.0e}" for gap in np.asarray(result.info.gap).max(axis=-1))])
    notes = ["", *(_flags(status) for status in np.asarray(result.info.status))]
    if best is not None:
        notes[best + 1] = f"* best  {notes[best + 1]}"
    aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    return ["   ".join(row).rstrip() for row in zip(*aligned, notes, strict=True)]


def run(options: argparse.Namespace) -> int:
    """Read, cross-validate and report."""
    name = "breast cancer (scikit-learn)" if options.file is None else str(options.file)
    if options.file is None and (options.label or options.drop):
        raise ValueError("--label and --drop need a FILE")
    header = options.header and options.header == "yes"
    table = (
        read_file(options.file, options.label, options.drop, header)
        if options.file
        else read_example()
    )
    classes = _check_classes(table, name, options.folds)
    print(printable(f"{name}: {table.X.shape[0]:,} rows, {table.X.shape[1]:,} features"))
    if table.left_out:
        print(printable(f"left out, as empty or row numbers: {', '.join(table.left_out)}"))
    print(printable(classes), flush=True)

    with warnings.catch_warnings():
        # The table flags these, lane by lane.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.simplefilter("ignore", UndefinedMetricWarning)
        result = cross_validate(
            table.X,
            table.y,
            options.C,
            folds=options.folds,
            key=options.seed,
            metrics=("accuracy", "roc_auc", options.metric),
            scale=None if options.scale == "none" else options.scale,
            loss=options.loss,
            class_weight=options.class_weight,
            solver=options.solver,
            tol=options.tol,
            max_steps=options.max_steps,
        )

    means = np.asarray(result.mean(options.metric))
    lower_is_better = BY_NAME[options.metric].lower_is_better
    best = (
        None
        if np.isnan(means).all()
        else int(best_candidate(means, options.metric, lower_is_better)[0])
    )
    print(f"{options.folds} folds, {options.loss} loss, scale {options.scale}\n")
    print("\n".join(format_table(list(options.C), result, best)))
    assert result.info is not None
    for status in np.unique(np.asarray(result.info.status)):
        if status != Status.CONVERGED:
            print(f"jaxsvm: {Status(status).label}: {REMEDIES[Status(status)]}", file=sys.stderr)
    if best is None:
        raise ValueError(f"{options.metric} is undefined for every C, so none is best")
    print(f"\nBest C by {options.metric}: {options.C[best]:.3g}")
    return 0
