"""`jaxsvm cv`: which parameters are best, and how good is the model?"""

import argparse
import sys
from typing import Any

import numpy as np

from jaxsvm.cli.options import add_file_options, add_model_options, fit_options
from jaxsvm.cli.readers import Table, read_example, read_file
from jaxsvm.grid import Grid
from jaxsvm.job import prepare
from jaxsvm.labels import looks_like_targets
from jaxsvm.problem import LOSSES
from jaxsvm.selection.cross_validation import CrossValidation, split_job, validate_job
from jaxsvm.selection.search import best_candidate, search_metrics
from jaxsvm.status import REMEDIES, Status

HEADINGS = {"roc_auc": "ROC AUC", "pr_auc": "PR AUC", "f_score": "F", "r2": "R2"}
HEADINGS |= {name: name.upper() for name in ("mcc", "mae", "mse", "rmse", "rae")}
LISTED_CLASSES = 10


def printable(text: str) -> str:
    """Text on one line, with anything that a terminal would act on spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def add_parser(commands: Any) -> None:
    """Declare the subcommand."""
    summary = "cross-validate an SVM over a grid of its parameters"
    parser = commands.add_parser("cv", help=summary, description=f"C{summary[1:]}.")
    parser.set_defaults(run=run)
    add_file_options(parser)
    add_model_options(parser)


def _check_labels(table: Table, name: str, folds: int, regression: bool) -> str:
    """Require targets, or classes that can fill the folds, and describe them."""
    where = "the label" if table.label is None else f"label column {table.label}"
    if regression:
        if table.y.dtype.kind not in "iuf":
            raise ValueError(f"{name}: {where} holds text, and regression needs numbers")
        return f"{where}: targets from {table.y.min():g} to {table.y.max():g}"
    classes, counts = np.unique(table.y, return_counts=True)
    hints = [f"--label {table.two_valued[0]}"] if table.two_valued else []
    hints += ["--loss epsilon_insensitive"] * (classes.size > 2 and table.y.dtype.kind in "iuf")
    hint = f" (perhaps {' or '.join(hints)})" if hints else ""
    if classes.size == 1 or looks_like_targets(classes, table.y.size):
        values = "one value" if classes.size == 1 else f"{classes.size:,} distinct values"
        raise ValueError(f"{name}: {where} has {values}, which do not make classes{hint}")
    if counts.min() < folds:
        rare = f"class {classes[counts.argmin()]} has {counts.min()} rows"
        raise ValueError(f"{name}: {rare}, too few for {folds} folds{hint}")
    if classes.size > LISTED_CLASSES:
        return f"{where}: {classes.size} classes of {counts.min():,} to {counts.max():,} rows"
    notes = ["", ", positive"] if classes.size == 2 else [""] * classes.size
    listed = (f"{c} ({n:,} rows{note})" for c, n, note in zip(classes, counts, notes, strict=True))
    return f"{where}: {', '.join(listed)}"


def _flags(status: np.ndarray) -> str:
    failures = [(failure, (status == failure).sum()) for failure in REMEDIES]
    return "; ".join(
        f"{count} of {status.size} did not converge ({failure.label})"
        for failure, count in failures
        if count
    )


def format_table(grid: Grid, result: CrossValidation, best: int | None) -> list[str]:
    """A row for each point: mean ± standard deviation over the folds, and the largest gap."""
    assert result.info is not None
    points = grid.at(np.arange(grid.size)).values
    columns = [[name, *(f"{value:.3g}" for value in values)] for name, values in points.items()]
    for name in result.scores:
        pairs = zip(np.ravel(result.mean(name)), np.ravel(result.std(name)), strict=True)
        cells = [
            "undefined" if np.isnan(mean) else f"{mean:.4f} ± {std:.4f}" for mean, std in pairs
        ]
        columns.append([HEADINGS.get(name, name), *cells])
    gap, status = (np.reshape(v, (grid.size, -1)) for v in (result.info.gap, result.info.status))
    columns.append(["gap", *(f"{value:.0e}" for value in np.asarray(gap).max(axis=-1))])
    notes = ["", *map(_flags, np.asarray(status))]
    if best is not None:
        notes[best + 1] = f"* best  {notes[best + 1]}"
    aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in columns]
    return ["   ".join(row).rstrip() for row in zip(*aligned, notes, strict=True)]


def run(options: argparse.Namespace) -> int:
    """Read, cross-validate and report."""
    name = "breast cancer (scikit-learn)" if options.file is None else str(options.file)
    if options.file is None and (options.label or options.drop):
        raise ValueError("--label and --drop need a FILE")
    keywords, header = fit_options(options), options.header and options.header == "yes"
    table = (
        read_file(options.file, options.label, options.drop, header)
        if options.file
        else read_example()
    )
    labels = _check_labels(table, name, options.folds, LOSSES[options.loss].regression)
    print(printable(f"{name}: {table.X.shape[0]:,} rows, {table.X.shape[1]:,} features"))
    if table.left_out:
        print(printable(f"left out, as empty or row numbers: {', '.join(table.left_out)}"))
    print(printable(labels), flush=True)

    job = prepare(table.X, table.y, options.C, options.seed, **keywords)
    metric, metrics = search_metrics(job, options.metric, None)
    result = validate_job(job, split_job(job, options.folds, None, options.seed), metrics)
    means, best = np.asarray(result.mean(metric)), None
    if not np.isnan(means).all():
        best = int(best_candidate(means, metric, metrics[metric].lower_is_better)[0])

    model = f"{options.kernel} kernel, {options.loss} loss"
    print(f"{options.folds} folds, {model}, scale {options.scale}\n")
    print("\n".join(format_table(job.grid, result, best)))
    assert result.info is not None
    for status in np.unique(np.asarray(result.info.status)):
        if status != Status.CONVERGED:
            print(f"jaxsvm: {Status(status).label}: {REMEDIES[Status(status)]}", file=sys.stderr)
    if best is None:
        raise ValueError(f"{metric} is undefined for every candidate, so none is best")
    chosen = ", ".join(f"{n} = {value:.3g}" for n, value in job.grid.at(best).values.items())
    print(f"\nBest by {metric}: {chosen}")
    return 0
