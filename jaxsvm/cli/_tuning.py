"""What `cv` and `train` share: read a file, cross-validate a grid on it, and report the best."""

import argparse
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsvm._backend.progress import tracking
from jaxsvm._fit.job import Job
from jaxsvm._models import tables
from jaxsvm._problem.status import REMEDIES, FitInfo, Status
from jaxsvm._selection.cross_validation import (
    CrossValidation,
    solve_folds,
    split_job,
    summarise_folds,
    validate_job,
)
from jaxsvm._selection.held_out import Parts
from jaxsvm._selection.search import best_candidate, search_metrics
from jaxsvm.cli._imputation import filled, learn_fills
from jaxsvm.cli._options import dialect_of
from jaxsvm.cli._plan import choosing_metric, is_regression, make_job
from jaxsvm.cli._readers import read_example, read_file
from jaxsvm.cli._readers.encoding import Columns, Encoding, Table
from jaxsvm.cli._summary import check_labels, report_table
from jaxsvm.cli._terminal import Exit, Report, complain, working
from jaxsvm.metrics._registry import Metric

# A score that leads by less than this share is as good as its neighbours.
NOTABLE = 1e-3
# The library's remedies, in the command line's words.
AS_OPTIONS = {
    "max_steps": "--max-steps",
    "solver='auto'": "--solver auto",
    "scale='standard'": "--scale standard",
    "larger tol or float64": "larger --tol, or JAX_ENABLE_X64=1",
    ", or pass semidefinite=True if you know that it is": "",
}


class Study(NamedTuple):
    """A file, its encoding with any values for empty cells, X with those filled, and its job."""

    table: Table
    encoding: Encoding
    X: Any
    job: Job


class Outcome(NamedTuple):
    """A grid's results, the metric that chooses, and the flat index of the best point."""

    cv: CrossValidation
    metric: str
    best: int


def read_study(options: argparse.Namespace, report: Report) -> Study:
    """Read and check the data, and say what it is and what will be fitted."""
    if options.file is None:
        name, table = "breast cancer", read_example()
    else:
        roles = {name: getattr(options, name) for name in ("text", "keep", "impute", "spellings")}
        name, dialect = str(options.file), dialect_of(options)
        table = read_file(options.file, options.label, options.drop, dialect=dialect, **roles)
    check_labels(table, name, options.folds or 1, is_regression(options))
    report_table(report, name, table, is_regression(options))
    encoding = learn_fills(table, every=True)
    X = filled(table, encoding)
    with working("fits"):
        job = make_job(options, X, table.y, isinstance(encoding, Columns))
    settings = {name: getattr(options, name) for name in ("kernel", "loss", "folds", "seed")}
    settings |= {
        "scale": job.settings.scale or "none",
        "probability": job.inputs.calibration_key is not None,
    }
    line = "{kernel} kernel, {loss} loss, scale {scale}".format(**settings)
    line += ", calibrated" * settings["probability"]
    report.add(line + f", {options.folds} folds" * bool(options.folds), settings=settings)
    return Study(table, encoding, X, job)


def _validate_imputing(
    options: argparse.Namespace, study: Study, parts: Parts, metrics: Mapping[str, Metric]
) -> CrossValidation:
    """Each fold has an X of its own, filled from its training rows. They share one program."""
    table, job, solved = study.table, study.job, []
    for part in range(len(parts.rows)):
        X = filled(table, learn_fills(table, ~parts.held_out_mask(part)))
        own = make_job(options, X, table.y, True)._replace(grid=job.grid)
        solved.append(solve_folds(own, parts.rows[part : part + 1], parts.valid))
    joined = jax.tree.map(lambda *leaves: np.concatenate(leaves, len(job.grid.shape)), *solved)
    points = job.grid.at(np.arange(job.grid.size).reshape(job.grid.shape))
    return replace(summarise_folds(job, parts, metrics, *joined), params=points.values)


def _candidates(job: Job, cv: CrossValidation) -> list[dict[str, Any]]:
    assert cv.info is not None
    scores, info = jax.tree.map(
        lambda leaf: np.asarray(leaf).reshape(job.grid.size, -1), (cv.scores, cv.info)
    )
    with np.errstate(invalid="ignore"):
        return [
            {
                "params": job.grid.at(index).values,
                "scores": {
                    name: {
                        "mean": folds[index].mean(),
                        "std": folds[index].std(),
                        "folds": folds[index],
                    }
                    for name, folds in scores.items()
                },
                "gap": info.gap[index].max(),
                "status": Status(info.status[index].max()).label,
            }
            for index in range(job.grid.size)
        ]


def explain_failures(info: FitInfo) -> None:
    """Give the remedy for each way in which fits did not converge."""
    for status in map(Status, np.unique(np.asarray(info.status))):
        if remedy := REMEDIES.get(status):
            for keyword, option in AS_OPTIONS.items():
                remedy = remedy.replace(keyword, option)
            complain(f"{status.label}: {remedy}")


def _edges(job: Job, merit: np.ndarray, best: int) -> Iterator[str]:
    """A note for C and for gamma, if the score was still improving at an end of the list."""
    points, merit = job.grid.at(np.arange(job.grid.size)).values, merit.ravel()
    for name in ("C", "gamma"):
        if name in points and np.unique(points[name]).size > 2:
            chosen, values = points[name][best], points[name]
            way = {values.min(): "smaller", values.max(): "larger"}.get(chosen)
            lead = merit[best] - merit[values != chosen].max()
            if way and chosen < np.inf and lead > NOTABLE * abs(merit[best]):
                yield f"The best {name} is at the end of its list: a {way} one may do better"


def search_grid(options: argparse.Namespace, study: Study, report: Report) -> Outcome:
    """Cross-validate every point, and report them all and the best."""
    job = study.job
    metric, metrics = search_metrics(job, choosing_metric(options, study.table.y), None)
    parts = split_job(job, options.folds, None, options.seed)
    with working("fits") as show, tracking(show, job.grid.size * options.folds * job.machines):
        if study.table.empty:
            cv = _validate_imputing(options, study, parts, metrics)
        else:
            cv = validate_job(job, parts, metrics)
    assert cv.info is not None
    means, best = np.asarray(cv.mean(metric)), None
    if not np.isnan(means).all():
        best = int(best_candidate(means, metric, metrics[metric].lower_is_better)[0])
    candidates = _candidates(job, cv)
    report.add("", *tables.format_table(cv, best), "", metric=metric, candidates=candidates)
    explain_failures(cv.info)
    if best is None:
        raise ValueError(f"{metric} is undefined for every candidate, so none is best")
    chosen = f"Best by {metric}: {tables.format_params(job.grid.at(best).values)}"
    notes = _edges(job, -means if metrics[metric].lower_is_better else means, best)
    report.add(chosen, *notes, best=candidates[best] | {"index": best})
    return Outcome(cv, metric, best)


def exit_status(converged: Any) -> Exit:
    """The status of a run whose best model rests on these fits."""
    return Exit.DONE if np.all(converged) else Exit.NOT_CONVERGED
