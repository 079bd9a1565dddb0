"""`jaxsvm train`: from a file to a tuned and saved model."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from jaxsvm import fit, save_libsvm
from jaxsvm._models import tables
from jaxsvm._models.storage import save_with_input
from jaxsvm._problem.status import Status, has_model
from jaxsvm.cli import _options as shared
from jaxsvm.cli._outputs import check_outputs
from jaxsvm.cli._pictures import boundary_panels, check_picture, draw, search_panels
from jaxsvm.cli._plan import GRID_OPTIONS, KERNEL_OPTIONS, check_model_options, is_regression
from jaxsvm.cli._readers.encoding import Indexed, to_json
from jaxsvm.cli._terminal import Exit, Report, working
from jaxsvm.cli._tuning import (
    Study,
    exit_status,
    explain_failures,
    read_study,
    require_one_point,
    search_grid,
)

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
    add("--libsvm-model", type=Path, metavar="FILE", help="also write it as LIBSVM's model file")
    about = "fit once, with no cross-validation. C then defaults to 1"
    add("--no-search", action="store_true", help=about)
    shared.add_run_options(parser, "for drawing the folds", "the search, and a 2-D boundary")
    shared.add_column_options(parser)
    shared.add_model_options(parser)
    shared.add_dialect_options(parser)


def _check_options(options: argparse.Namespace) -> None:
    check_model_options(options)
    if options.no_search:
        require_one_point(options, "with --no-search")
    check_picture(options)
    check_outputs([options.output, options.libsvm_model, options.plot], [options.file])


def _require_libsvm_terms(study: Study) -> None:
    """Refuse before the search what most often keeps a model from LIBSVM's format."""
    encoding, y = study.encoding, study.table.y
    if isinstance(encoding, Indexed) and (encoding.first_index != 1 or encoding.offsets):
        raise ValueError("--libsvm-model needs indices from 1, with none left out")
    if study.arguments["kernel"] != "linear" and study.arguments["scale"]:
        raise ValueError("--libsvm-model cannot hold a kernel's scaling: pass --scale none")
    if y is not None and (y.ndim == 2 or y.dtype.kind == "U"):
        raise ValueError("--libsvm-model needs one number as each row's label")


def _only_point(arguments: dict[str, Any]) -> dict[str, Any]:
    """The parameters, where each has one value. A default gamma is None."""
    kernel = arguments["kernel"]
    given = arguments | ({} if kernel == "linear" else kernel.parameters())
    names = [
        n for n in GRID_OPTIONS if n in given and (n in KERNEL_OPTIONS or given[n] is not None)
    ]
    return {name: np.ravel(given[name])[0] for name in names}


def _at(arguments: dict[str, Any], point: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `fit` at one point of their grid."""
    kernel = arguments["kernel"]
    if kernel != "linear":
        kernel = kernel.with_parameters({name: point[name] for name in kernel.parameters()})
    others = {name: value for name, value in point.items() if name not in KERNEL_OPTIONS}
    return arguments | others | {"kernel": kernel}


def run(options: argparse.Namespace) -> Exit:
    """Read, search, refit and save."""
    _check_options(options)
    report = Report(options.json)
    study = read_study(options, report)
    if options.libsvm_model:
        _require_libsvm_terms(study)
    has_plane = not is_regression(options) and study.X.shape[1] == 2 and np.ndim(study.table.y) < 2
    if options.plot and not options.folds and not has_plane:
        raise ValueError("with no search, --plot can only draw a classifier of two features")
    search = search_grid(options, study, report) if options.folds else None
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

    save_with_input(model, options.output, to_json(study.encoding) | {"inlier": study.inlier})
    facts = {"file": str(options.output), "params": best, "status": status}
    facts |= {"gap": np.asarray(model.info.gap), "objective": np.asarray(model.info.objective)}
    report.add(f"Saved {options.output}: {model}", model=facts)
    if options.libsvm_model:
        save_libsvm(model, options.libsvm_model)
        report.add(f"Saved {options.libsvm_model}", libsvm_model=str(options.libsvm_model))
    if options.penalty == "l1":
        used = np.asarray(model.coef).reshape(-1, study.X.shape[1]).any(axis=0)
        report.add(f"It uses {used.sum():,} of {used.size:,} features", used_features=used.sum())
    if options.plot:
        panels = [] if search is None else search_panels(study, search)
        draw(options.plot, panels + boundary_panels(study, model) * has_plane, report)
    report.finish()
    return exit_status(model.info.converged)
