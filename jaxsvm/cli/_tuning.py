"""What `cv` and `train` share: read a file, cross-validate a grid on it, and report the best."""

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm import CrossValidation, Search, grid_search
from jaxsvm._models import tables
from jaxsvm._problem.status import FitInfo, Status, worst_status
from jaxsvm._selection.search import NoBestCandidateError
from jaxsvm.cli._imputation import filled, learn_fills
from jaxsvm.cli._options import dialect_of
from jaxsvm.cli._plan import GRID_OPTIONS, choosing_metric, fit_arguments, is_regression
from jaxsvm.cli._readers import read_example, read_file
from jaxsvm.cli._readers.cells import spelt
from jaxsvm.cli._readers.encoding import Columns, Encoding, Table
from jaxsvm.cli._readers.tabular import Roles
from jaxsvm.cli._splits import describe_splits, folds_of, groups_of
from jaxsvm.cli._summary import as_inliers, check_labels, report_table
from jaxsvm.cli._terminal import Exit, Report, complain, working
from jaxsvm.metrics._registry import resolve

# A score that leads by less than this share is as good as its neighbours.
NOTABLE = 1e-3
REMEDIES = {
    Status.STEP_LIMIT: "raise --max-steps, or use --solver auto",
    Status.PRECISION_LIMIT: "{precision}, or use --scale standard, a smaller C or a larger --nu",
    Status.NOT_SEPARABLE: "no margin separates the rows, so use a finite C or a larger --nu",
    Status.INVALID_INPUT: "the training rows of each fold need two classes",
    Status.INDEFINITE_KERNEL: "the kernel is not positive semidefinite, so the model has no proof",
    Status.KERNEL_OVERFLOW: "use --scale standard, or a lower --gamma or --degree",
}


class Study(NamedTuple):
    """A file, its encoding with any values for empty cells, X with those filled, and how to fit.

    `inlier` is the label that the file gave a one-class SVM's ordinary rows.
    """

    table: Table
    encoding: Encoding
    X: Any
    arguments: dict[str, Any]
    inlier: str | None


def _read(options: argparse.Namespace) -> tuple[str, Table]:
    if options.file is None:
        return "breast cancer", read_example()
    roles = {name: getattr(options, name) for name in Roles._fields if name != "labelled"}
    roles["labelled"] = options.label is not None or not options.one_class
    return str(options.file), read_file(options.file, dialect=dialect_of(options), **roles)


def _find_inliers(options: argparse.Namespace, table: Table) -> tuple[Table, str | None]:
    """A one-class SVM's table, and its inliers' label. With no outliers nothing can be searched."""
    if np.ndim(table.y) == 2 or (table.y is None and options.inlier is not None):
        raise ValueError("--one-class takes one label for each row from --label, or none")
    inlier = options.inlier
    if table.y is not None:
        classes, counts = np.unique(table.y, return_counts=True)
        inlier = inlier or spelt(classes[counts == counts.max()][-1].item())
        table = as_inliers(table, inlier, "--inlier")
    if table.y is None or (table.y == 1).all():
        table = table._replace(y=None)
        require_one_point(options, "with no outliers to score (see --label)")
    return table, inlier


def require_one_point(options: argparse.Namespace, why: str) -> None:
    """Turn the search off, and refuse a list of values."""
    options.folds = None
    for name in GRID_OPTIONS:
        if len(getattr(options, name) or ()) > 1:
            options.refuse(f"{why}, {name} takes one value")


def read_study(options: argparse.Namespace, report: Report) -> Study:
    """Read and check the data, and say what it is and what will be fitted."""
    (name, table), inlier = _read(options), None
    if options.one_class:
        table, inlier = _find_inliers(options, table)
    if table.y is not None:
        check_labels(table, name, options.folds or 1, is_regression(options))
    report_table(report, name, table, is_regression(options))
    encoding = learn_fills(table, every=True)
    X = filled(table, encoding)
    arguments = fit_arguments(options, X, table.y, isinstance(encoding, Columns))
    arguments["groups"] = groups_of(options, table)
    settings = {name: getattr(options, name) for name in ("kernel", "loss", "folds", "seed")}
    settings |= {name: arguments[name] for name in ("probability", "penalty", "fit_intercept")}
    settings |= {"scale": arguments["scale"] or "none", "inlier": inlier}
    notes = {
        "{kernel} kernel, {loss} loss, scale {scale}".format(**settings): True,
        "one class" + f", with {inlier} as 1" * (inlier is not None): options.one_class,
        "L1 penalty": options.penalty == "l1",
        "no intercept": options.no_intercept,
        "calibrated": settings["probability"],
        describe_splits(options): options.folds,
    }
    report.add(", ".join(note for note, applies in notes.items() if applies), settings=settings)
    return Study(table, encoding, X, arguments, inlier)


def _candidates(cv: CrossValidation) -> list[dict[str, Any]]:
    scores, info = jax.tree.map(
        lambda leaf: np.asarray(leaf).reshape(-1, leaf.shape[-1]), (cv.scores, cv.info)
    )
    with np.errstate(invalid="ignore"):
        return [
            {
                "params": {name: values.flat[index] for name, values in cv.params.items()},
                "scores": {
                    name: {
                        "mean": folds[index].mean(),
                        "std": folds[index].std(),
                        "folds": folds[index],
                    }
                    for name, folds in scores.items()
                },
                "gap": info.gap[index].max(),
                "status": Status(worst_status(info.status[index])).label,
            }
            for index in range(len(info.gap))
        ]


def explain_failures(info: FitInfo) -> None:
    """Give the remedy for each way in which fits did not converge."""
    precision = "raise --tol" if info.gap.dtype == np.float64 else "set JAX_ENABLE_X64=1"
    for status in map(Status, np.unique(np.asarray(info.status))):
        if remedy := REMEDIES.get(status):
            complain(f"{status.label}: {remedy.format(precision=precision)}")


def _edges(cv: CrossValidation, merit: np.ndarray, best: int) -> Iterator[str]:
    """A note for C and for gamma, if the score was still improving at an end of the list."""
    points, merit = {name: values.ravel() for name, values in cv.params.items()}, merit.ravel()
    for name in ("C", "gamma"):
        if name in points and np.unique(points[name]).size > 2:
            chosen, values = points[name][best], points[name]
            way = {values.min(): "smaller", values.max(): "larger"}.get(chosen)
            lead = merit[best] - merit[values != chosen].max()
            if way and chosen < np.inf and lead > NOTABLE * abs(merit[best]):
                yield f"The best {name} is at the end of its list: a {way} one may do better"


def _report_candidates(report: Report, cv: CrossValidation, best: int | None, **facts: Any) -> Any:
    candidates = _candidates(cv)
    report.add("", *tables.format_table(cv, best), "", candidates=candidates, **facts)
    explain_failures(cv.info)
    return candidates


def search_grid(options: argparse.Namespace, study: Study, report: Report) -> Search:
    """Cross-validate every point, and report them all and the best."""
    table, chooser = study.table, choosing_metric(options, study.table.y)
    try:
        with working("fits") as show:
            search = grid_search(
                study.X,
                table.y,
                metric=chooser,
                metrics=None,
                folds=folds_of(options, table),
                preprocess=(lambda _, rows: filled(table, learn_fills(table, rows)))
                if table.empty
                else None,
                refit=False,
                progress=show,
                **study.arguments,
            )
    except NoBestCandidateError as error:
        _report_candidates(report, error.cv, None)
        raise
    cv, metric, best = search.cv, search.metric, int(search.best_index)
    candidates, means = (
        _report_candidates(report, cv, best, metric=metric),
        np.asarray(cv.mean(metric)),
    )
    chosen = f"Best by {metric}: {tables.format_params(search.best_params)}"
    notes = _edges(cv, -means if resolve(chooser or metric)[1].lower_is_better else means, best)
    report.add(chosen, *notes, best=candidates[best] | {"index": best})
    return search


def exit_status(converged: Any) -> Exit:
    """The status of a run whose best model rests on these fits."""
    return Exit.DONE if np.all(converged) else Exit.NOT_CONVERGED
