"""`jaxsvm predict`: a saved model's labels, scores or probabilities for the rows of a file."""

import argparse
import gzip
import sys
from collections.abc import Iterable
from itertools import compress
from pathlib import Path

import numpy as np

from jaxsvm._models.storage.atomic import replacing
from jaxsvm._models.tables import counted
from jaxsvm.cli import _options as shared
from jaxsvm.cli._outputs import check_outputs, to_csv
from jaxsvm.cli._readers.cells import Column, Text
from jaxsvm.cli._scoring import Predictions, apply_model, load_model, read_for
from jaxsvm.cli._summary import report_table
from jaxsvm.cli._terminal import Exit, Report, write_out

SUMMARY = "write a model's labels, scores or probabilities for a file, as CSV"
EXAMPLES = """\
  jaxsvm predict model.jaxsvm new.csv
  jaxsvm predict model.jaxsvm new.csv --keep id --probabilities -o predictions.csv
"""
PREDICTION, SCORE, PROBABILITY = "prediction", "score", "probability"


def add_options(parser: argparse.ArgumentParser) -> None:
    """Declare the subcommand."""
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help=shared.MODEL_HELP)
    add("file", type=Path, metavar="FILE", help=f"{shared.FILE_HELP}. A table needs no labels")
    add("-o", "--output", type=Path, metavar="FILE", help="(default: standard output)")
    add("--scores", action="store_true", help="add the scores that the labels follow")
    add("--probabilities", action="store_true", help="add each class's probability")
    add("--keep", help="copy a column, such as an id. May be repeated", **shared.COLUMNS)
    about = "the column that is no feature, for a model saved from Python (default: the last)"
    add("--label", metavar="COLUMN", help=about)
    shared.add_run_options(parser, "has no effect, as prediction is not random")
    shared.add_dialect_options(parser)


def _columns(found: Predictions, options: argparse.Namespace) -> dict[str, Column]:
    if found.classes is None and found.predicted.ndim == 2:
        return {f"{PREDICTION}_{n}": values for n, values in enumerate(found.predicted.T, 1)}
    if found.classes is None:
        return {PREDICTION: found.predicted}
    names = [str(label) for label in found.classes]
    predicted = Text(names, found.predicted)
    if found.predicted.ndim == 2:
        sets, codes = np.unique(found.predicted, axis=0, return_inverse=True)
        predicted = Text([",".join(compress(names, row)) for row in sets], codes.ravel())
    columns: dict[str, Column] = {PREDICTION: predicted}
    if options.scores and found.scores.ndim == 1:
        columns[SCORE] = found.scores
    elif options.scores:
        columns |= {f"{SCORE}_{n}": s for n, s in zip(names, found.scores.T, strict=True)}
    if options.probabilities:
        shares = zip(names, found.probabilities.T, strict=True)
        columns |= {f"{PROBABILITY}_{name}": share for name, share in shares}
    return columns


def _write(blocks: Iterable[str], path: Path | None) -> None:
    if path is None:
        write_out(blocks)
        return
    is_gzip = path.suffix.lower() == ".gz"
    with replacing(path) as file:
        for block in blocks:
            file.write(gzip.compress(block.encode(), mtime=0) if is_gzip else block.encode())


def run(options: argparse.Namespace) -> Exit:
    """Load, read, predict and write. What was read is said on stderr, apart from the result."""
    check_outputs([options.output], [options.model, options.file])
    model = (saved := load_model(options.model)).model
    if model.labels is None and (options.scores or options.probabilities):
        raise ValueError(f"{options.model} is a regressor, which has no scores or probabilities")
    if options.probabilities and model.sigmoids is None:
        raise ValueError(f"{options.model} is not calibrated: train it with --probability")
    report = Report(options.json, sys.stderr)
    table = read_for(saved, options, labels=False, keep=options.keep)
    report_table(report, str(options.file), table, model.labels is None)
    found, rows = apply_model(saved, table), table.X.shape[0]
    if options.json:
        classes, predicted = found.classes, found.predicted
        if classes is not None:
            predicted = (
                [classes[r == 1] for r in predicted] if model.outputs else classes[predicted]
            )
        report.add(
            classes=classes,
            predictions=predicted,
            scores=found.scores if options.scores else None,
            probabilities=found.probabilities if options.probabilities else None,
            kept={n: np.array(c.values, object)[c.codes] for n, c in table.kept.items()},
        )
        _write([report.to_json(), "\n"], options.output)
        return Exit.DONE
    columns = _columns(found, options)
    if clash := table.kept.keys() & columns.keys():
        raise ValueError(
            f"--keep cannot copy {min(clash)}, as the output has a column of that name"
        )
    _write(to_csv({**table.kept, **columns}, rows), options.output)
    if options.output:
        report.add(f"Wrote {counted(rows, 'prediction')} to {options.output}")
    return Exit.DONE
