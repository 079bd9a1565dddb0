"""`jaxsvm evaluate`: every metric with its interval, for a model or for a file of scores."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from jaxsvm._inputs.checks import list_values
from jaxsvm._inputs.labels import positions
from jaxsvm._models import tables
from jaxsvm._models.tables import counted
from jaxsvm.cli import _options as shared
from jaxsvm.cli._intervals import Estimate, Resampling, estimate_metrics
from jaxsvm.cli._outputs import check_outputs
from jaxsvm.cli._pictures import check_picture, draw, prediction_panels
from jaxsvm.cli._readers.columns import list_names
from jaxsvm.cli._score_files import find_positive, read_score_file
from jaxsvm.cli._scoring import Predictions, Saved, apply_model, load_model, read_for
from jaxsvm.cli._summary import as_inliers, describe_labels, report_table
from jaxsvm.cli._terminal import Exit, Report, working

SUMMARY = "give every metric with its interval, for a model and a file, or for a file of scores"
EXAMPLES = """\
  jaxsvm evaluate model.jaxsvm test.csv --plot curves.png
  jaxsvm evaluate scores.csv --label truth --score risk --probabilities
"""
MOST_DRAWS, MOST_PRINTED_CLASSES = 100_000, 30
WITHOUT_MODEL = ("score", "predicted", "probabilities", "regress")


def add_options(parser: argparse.ArgumentParser) -> None:
    """Declare the subcommand."""
    add = parser.add_argument
    add("model", nargs="?", type=Path, metavar="MODEL", help=shared.MODEL_HELP)
    add("file", type=Path, metavar="FILE", help=shared.FILE_HELP)
    about = "the truth (default: as in training, or without a model the first column)"
    add("--label", metavar="COLUMN", help=about)
    add("--positive", metavar="CLASS", help="of two classes (default: the larger, or the later)")
    about = "for a one-class model, the label of ordinary rows (default: as in training, or 1)"
    add("--inlier", metavar="CLASS", help=about)
    about = "the score, or the probability if there is one, from which a row counts as positive"
    add("--threshold", type=float, metavar="X", help=about)
    add("--level", type=float, default=0.95, metavar="X", help=f"of the intervals {shared.SHOWN}")
    draws = shared.whole_number(2, MOST_DRAWS)
    add("--draws", type=draws, default=1000, metavar="N", help=f"of the bootstrap {shared.SHOWN}")
    shared.add_run_options(parser, "for the bootstrap", "the curves and the confusion matrix")

    about = "A file of two columns needs none of these, and nor does one from jaxsvm predict."
    add = parser.add_argument_group("without a model", about).add_argument
    add("--score", help="of the positive class, or repeated for each class", **shared.COLUMNS)
    add("--predicted", metavar="COLUMN", help="predicted labels or values")
    add("--probabilities", action="store_true", help="the scores are probabilities")
    add("--regress", action="store_true", help="the labels are numbers to predict")
    shared.add_dialect_options(parser)


def _positive(classes: Any, options: argparse.Namespace) -> Any:
    """The positive one of two classes, or None."""
    if classes is None or classes.size > 2:
        if options.positive is not None or options.threshold is not None:
            raise ValueError("--positive and --threshold are for two classes")
        return None
    return classes[find_positive(classes, options.positive)]


def _from_outputs(saved: Saved, options: argparse.Namespace, report: Report) -> Any:
    """The truth and the predictions of a model of several labels."""
    if options.positive is not None:
        raise ValueError("--positive is for two classes")
    table = read_for(saved, options, labels=True)
    if table.y.ndim != 2:
        raise ValueError("the model has several outputs, and the file one label for each row")
    report_table(report, str(options.file), table, False)
    found = apply_model(saved, table)
    if options.threshold is not None:
        own = found.scores if found.probabilities is None else found.probabilities
        found = found._replace(predicted=(own >= options.threshold).astype(np.int32))
    return table.y, found


def _from_model(options: argparse.Namespace, report: Report) -> tuple[Any, Predictions]:
    model = (saved := load_model(options.model)).model
    if model.outputs:
        return _from_outputs(saved, options, report)
    classes = None if model.labels is None else np.asarray(model.classes)
    positive, table = _positive(classes, options), read_for(saved, options, labels=True)
    if model.one_class and classes is not None:
        table = as_inliers(table, options.inlier or saved.inlier or str(classes[1]), "--inlier")
        table = table._replace(y=classes[(table.y == 1).astype(int)])
    elif options.inlier is not None:
        raise ValueError("--inlier is for a one-class model")
    if classes is not None and not (known := np.isin(table.y, classes)).all():
        raise ValueError(
            f"{options.file}: data row {known.argmin() + 1:,} has a label new to the model: "
            f"{list_values(table.y[~known])}, where its classes are {list_values(classes)}"
        )
    report_table(report, str(options.file), table, classes is None, positive)
    found = apply_model(saved, table)
    if options.threshold is not None:
        place = find_positive(found.classes, options.positive)
        own = found.scores if place else -found.scores
        own = own if found.probabilities is None else found.probabilities[:, place]
        found = found._replace(predicted=np.where(own >= options.threshold, place, 1 - place))
    return table.y, found


def _from_file(options: argparse.Namespace, report: Report) -> tuple[Any, Predictions]:
    form, label, used, y, found = read_score_file(options)
    line, about = describe_labels(label, y, options.regress, _positive(found.classes, options))
    first = f"{options.file} ({form}): {counted(y.size, 'row')}, predictions in {list_names(used)}"
    facts = {"file": str(options.file), "format": form, "rows": y.size, "label": label}
    report.add(first, line, data=facts | {"predictions": used} | about)
    return y, found


def _with_first_positive(found: Predictions) -> Predictions:
    """The same predictions with their two classes swapped."""
    classes, predicted, scores, probabilities = found
    return Predictions(
        classes[::-1],
        None if predicted is None else 1 - predicted,
        None if scores is None else -scores,
        None if probabilities is None else probabilities[:, ::-1],
    )


def _metric_lines(estimates: dict[str, Estimate], level: float) -> list[str]:
    def show(value: float) -> str:
        style = ".4f" if value == 0 or 0.01 <= abs(value) < 10 else ".5g"
        return "undefined" if np.isnan(value) else format(value, style)

    names = ["", *(tables.HEADINGS.get(name, name.replace("_", " ")) for name in estimates)]
    values = ["value", *(show(found.estimate) for found in estimates.values())]
    intervals = [f"{100 * level:g}% interval"] + [
        f"{show(low)} to {show(high)}" * (not np.isnan(low)) for _, low, high in estimates.values()
    ]
    return tables.align([names, values], intervals)


def _matrix_lines(classes: np.ndarray, matrix: np.ndarray) -> list[str]:
    if classes.size > MOST_PRINTED_CLASSES:
        return []
    names = [str(label) for label in classes]
    columns = [[name, *map("{:,}".format, n)] for name, n in zip(names, matrix.T, strict=True)]
    return ["", *tables.align([["true \\ predicted", *names], *columns], [""] * (len(names) + 1))]


def run(options: argparse.Namespace) -> Exit:
    """Gather the truth and the predictions, and report how well they agree."""
    if options.model and (given := [name for name in WITHOUT_MODEL if getattr(options, name)]):
        options.refuse(f"--{given[0]} is for a file of scores, without a MODEL")
    if not 0 < options.level < 1 or np.isnan(options.threshold or 0):
        options.refuse("--level has to lie between 0 and 1, and --threshold to be a number")
    check_picture(options)
    check_outputs([options.plot], [options.model, options.file])
    report, matrix = Report(options.json), None
    y, found = (_from_model if options.model else _from_file)(options, report)
    if found.classes is not None and y.ndim == 1:
        if not find_positive(found.classes, options.positive):
            found = _with_first_positive(found)
        y, count = positions(found.classes, y)[0], found.classes.size
        if found.predicted is not None:
            matrix = np.bincount(y * count + found.predicted, minlength=count**2).reshape(count, -1)

    plan = Resampling(options.draws, options.seed, options.level)
    with working("steps") as show:
        estimates = estimate_metrics(y, found, matrix, plan, show)
    listed = {name: estimate._asdict() for name, estimate in estimates.items()}
    report.add("", *_metric_lines(estimates, options.level), metrics=listed, **plan._asdict())
    if matrix is not None:
        if len(matrix) > 2:
            report.add("The rates and the areas are means over the classes")
        confusion = {"classes": found.classes, "matrix": matrix}
        report.add(*_matrix_lines(found.classes, matrix), confusion=confusion)
    elif y.ndim == 2:
        report.add("Accuracy needs all of a row's labels. The rates and areas pool the labels")
    elif found.classes is not None:
        report.add("The metrics of labels need --threshold, or --probabilities")
    if options.plot:
        draw(options.plot, prediction_panels(y, found), report)
    report.finish()
    return Exit.DONE
