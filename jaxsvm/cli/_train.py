"""`jaxsvm train`: from a file to a tuned and saved model."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from jaxsvm import fit
from jaxsvm._models import tables
from jaxsvm._models.storage import save_with_input
from jaxsvm._problem.status import Status, has_model
from jaxsvm.cli import _options as shared
from jaxsvm.cli._outputs import check_outputs
from jaxsvm.cli._pictures import boundary_panels, check_picture, draw, search_panels
from jaxsvm.cli._plan import KERNEL_OPTIONS, check_model_options, is_regression
from jaxsvm.cli._readers.encoding import to_json
from jaxsvm.cli._terminal import Exit, Report, working
from jaxsvm.cli._tuning import exit_status, explain_failures, read_study, search_grid

SUMMARY = "search a grid, refit the best point on all rows, and save the model"
EXAMPLES = """\
  jaxsvm train data.csv -o model.jaxsvm --kernel rbf --probability
  jaxsvm train houses.csv -o model.jaxsvm --label price --regress --impute
  jaxsvm train data.libsvm -o model.jaxsvm -C 10 --no-search
"""


def add_options(parser: argparse.ArgumentParser) -> None:
    """Declare the subcommand."""
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help=shared.FILE_HELP)
    add("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")
    about = "fit once, with no cross-validation. C then defaults to 1"
    add("--no-search", action="store_true", help=about)
    shared.add_run_options(parser, "for drawing the folds", "the search, and a 2-D boundary")
    shared.add_column_options(parser)
    shared.add_model_options(parser)
    shared.add_dialect_options(parser)


def _check_options(options: argparse.Namespace) -> None:
    check_model_options(options)
    if options.no_search:
        options.folds = None
        for name in ("C", *KERNEL_OPTIONS, "epsilon"):
            if len(getattr(options, name) or ()) > 1:
                options.refuse(f"with --no-search, {name} takes one value")
    check_picture(options)
    check_outputs([options.output, options.plot], [options.file])


def _only_point(arguments: dict[str, Any]) -> dict[str, Any]:
    """The parameters, where each has one value. A default gamma is None."""
    kernel, epsilon = arguments["kernel"], arguments["epsilon"]
    point = {"C": arguments["C"]} | ({} if kernel == "linear" else kernel.parameters())
    point |= {} if epsilon is None else {"epsilon": epsilon}
    return {name: np.ravel(values)[0] for name, values in point.items()}


def _at(arguments: dict[str, Any], point: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `fit` at one point of their grid."""
    kernel = arguments["kernel"]
    if kernel != "linear":
        kernel = kernel.with_parameters({name: point[name] for name in kernel.parameters()})
    return arguments | {"C": point["C"], "epsilon": point.get("epsilon"), "kernel": kernel}


def run(options: argparse.Namespace) -> Exit:
    """Read, search, refit and save."""
    _check_options(options)
    report = Report(options.json)
    study = read_study(options, report)
    has_plane = not is_regression(options) and study.X.shape[1] == 2
    if options.plot and options.no_search and not has_plane:
        raise ValueError("with --no-search, --plot can only draw a classifier of two features")
    search = None if options.no_search else search_grid(options, study, report)
    best = _only_point(study.arguments) if search is None else search.best_params
    with working("fits") as show:
        model = fit(study.X, study.table.y, progress=show, **_at(study.arguments, best))
    if model.kernel is not None:
        best = {
            name: model.kernel.parameters()[name] if v is None else v for name, v in best.items()
        }
    explain_failures(model.info)
    status = Status(int(model.info.status)).label
    if not has_model(model.info):
        raise ValueError(f"the fit at {tables.format_params(best)} gave no model: {status}")

    save_with_input(model, options.output, to_json(study.encoding))
    facts = {"file": str(options.output), "params": best, "status": status}
    facts |= {"gap": np.asarray(model.info.gap), "objective": np.asarray(model.info.objective)}
    report.add(f"Saved {options.output}: {model}", model=facts)
    if options.plot:
        panels = [] if search is None else search_panels(study, search)
        draw(options.plot, panels + boundary_panels(study, model) * has_plane, report)
    report.finish()
    return exit_status(model.info.converged)
