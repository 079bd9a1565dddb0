"""`jaxsvm cv`: which parameters are best, and how good is the model?"""

import argparse
from pathlib import Path

import numpy as np

from jaxsvm.cli import _options as shared
from jaxsvm.cli._outputs import check_outputs
from jaxsvm.cli._pictures import check_picture, draw, search_panels
from jaxsvm.cli._plan import check_model_options
from jaxsvm.cli._terminal import Exit, Report
from jaxsvm.cli._tuning import exit_status, read_study, search_grid

SUMMARY = "cross-validate an SVM over a grid of its parameters"
EXAMPLES = """\
  jaxsvm cv data.csv --label diagnosis --drop name --metric roc_auc
  jaxsvm cv data.libsvm --kernel rbf -C 1,10,100 --plot search.png
"""


def add_options(parser: argparse.ArgumentParser) -> None:
    """Declare the subcommand."""
    about = f"{shared.FILE_HELP} (default: the breast cancer data)"
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help=about)
    shared.add_run_options(parser, "for drawing the folds", "the scores and the held-out curves")
    shared.add_column_options(parser)
    shared.add_model_options(parser)
    shared.add_dialect_options(parser)


def run(options: argparse.Namespace) -> Exit:
    """Read, cross-validate and report."""
    columns = options.label, options.drop, options.keep, options.text, options.group, options.time
    if options.file is None and any(columns):
        options.refuse("options that name a column need a FILE")
    check_model_options(options)
    check_picture(options)
    check_outputs([options.plot], [options.file])
    report = Report(options.json)
    study = read_study(options, report)
    if study.table.y is None:
        raise ValueError("cross-validating --one-class needs some outliers, which --label marks")
    search = search_grid(options, study, report)
    if options.plot:
        draw(options.plot, search_panels(study, search), report)
    report.finish()
    return exit_status(
        np.reshape(search.cv.info.converged, (-1, options.folds))[int(search.best_index)]
    )
