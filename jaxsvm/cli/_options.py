"""The options that several commands share."""

import argparse
import codecs
import re
from pathlib import Path
from typing import Any

from jaxsvm import kernels
from jaxsvm._fit.family import JOINT
from jaxsvm._fit.options import DEFAULT_TOL
from jaxsvm._models.multiclass import STRATEGIES
from jaxsvm._problem.losses import LOSSES
from jaxsvm._solvers.choice import SOLVERS
from jaxsvm.cli._readers.columns import Dialect
from jaxsvm.cli._readers.dates import ORDERS
from jaxsvm.metrics._registry import BY_NAME

KERNELS = [name for name in kernels.BY_NAME if name != "precomputed"]
# Among many classes, `roc_auc` and `pr_auc` are one against the rest already.
METRICS = [name for name in BY_NAME if not name.startswith(("partial_auc", "one_vs_rest"))]
DECIMAL_MARKS = {"point": ".", "comma": ","}
FILE_HELP = "LIBSVM format, or a table such as CSV, .xlsx, ARFF, Parquet or .npz. May be packed"
MODEL_HELP = "from jaxsvm train, jaxsvm.save, or LIBSVM's svm-train"
SHOWN = "(default: %(default)s)"
COLUMNS: dict[str, Any] = {"metavar": "COLUMN", "action": "append", "default": []}


def _numbers(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 0.1,1,10") from None


def _class_weights(text: str) -> str | dict[str, float]:
    # A label may hold commas and equals signs itself, as <=50K does.
    pairs = re.findall(pair := r"(.+?)=(\d*\.?\d+(?:[eE][-+]?\d+)?)(?:,|$)", text)
    if text != "balanced" and (not pairs or re.sub(pair, "", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not balanced, or a list such as yes=5,no=1")
    return {label.strip(): float(weight) for label, weight in pairs} or text


def _separator(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1 or character in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one character, tab or space")
    return character


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is no encoding, such as cp1251") from None


def whole_number(least: int, most: int) -> Any:
    """The type of an option that takes a whole number in a range."""

    def convert(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{text!r} is no whole number from {least} to {most}")
        return int(text)

    return convert


def add_dialect_options(parser: argparse.ArgumentParser) -> None:
    """Declare what settles a file that is ambiguous."""
    about = "The file shows these, and the run asks for any that it does not."
    add = parser.add_argument_group("file format", about).add_argument
    add("--header", choices=["yes", "no"], help="whether the first line names the columns")
    add("--separator", type=_separator, metavar="CHARACTER", help="or tab, or space")
    add("--decimal", choices=list(DECIMAL_MARKS), help="the decimal mark")
    add("--dates", choices=ORDERS, help="the order of day, month and year in 01/02/03")
    add("--encoding", type=_encoding, metavar="NAME", help="unless it is Unicode or Windows-1252")
    add("--sheet", metavar="NAME", help="of a workbook (default: the first with two columns)")
    add("--first-index", type=int, choices=[0, 1], help="of the features in LIBSVM format")


def dialect_of(options: argparse.Namespace) -> Dialect:
    """What the user says about how the file is written."""
    given = Dialect(*(getattr(options, name) for name in Dialect._fields))
    header = None if options.header is None else options.header == "yes"
    return given._replace(header=header, decimal=DECIMAL_MARKS.get(options.decimal))


def add_run_options(parser: argparse.ArgumentParser, seed: str, plot: str | None = None) -> None:
    """Declare the form of the output, and the seed."""
    parser.add_argument("--json", action="store_true", help="give one JSON object, for scripts")
    seeds = whole_number(0, 2**31 - 1)
    parser.add_argument("--seed", type=seeds, default=0, metavar="N", help=f"{seed} {SHOWN}")
    if plot:
        about = f"draw {plot}, as .png, .svg or .pdf"
        parser.add_argument("--plot", type=Path, metavar="FILE", help=about)


def add_column_options(parser: argparse.ArgumentParser) -> None:
    """Declare how a table becomes X and y."""
    about = "A COLUMN is a name, or a position from 1. --drop, --keep and --text may be repeated."
    add = parser.add_argument_group("tables", about).add_argument
    add("--label", metavar="COLUMN", help="what to predict (default: the last column)")
    add("--drop", help="leave a column out", **COLUMNS)
    add("--keep", help="use a column that numbers the rows, or labels such as NA", **COLUMNS)
    add("--text", help="read a column as categories, even if it holds numbers", **COLUMNS)
    about = "fill empty cells with the median of each fold's training rows"
    add("--impute", action="store_true", help=about)
    about = "whether texts such as Red and red are one category"
    add("--spellings", choices=["merge", "keep"], help=about)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Declare the grid, and how to fit and score it."""
    about = "Lists, such as 0.1,1,10, are searched in every combination."
    group = parser.add_argument_group("model", about)
    add = group.add_argument
    listed: dict[str, Any] = {"type": _numbers, "metavar": "LIST"}
    about = "inf is a hard margin (default: ten values from 0.001 to 100)"
    add("-C", "--C", help=about, **listed)
    about = "about the share of support vectors, in place of C, or of epsilon in regression"
    add("--nu", help=about, **listed)
    add("--kernel", choices=KERNELS, help="(default: linear, or rbf for --one-class)")
    about = "(default: 1 / (features x variance), and for rbf and laplacian 1/4 and 4 times that)"
    add("--gamma", help=about, **listed)
    add("--degree", help="for the poly kernel (default: 3)", **listed)
    add("--coef0", help="for the poly and sigmoid kernels (default: 0)", **listed)
    losses = group.add_mutually_exclusive_group().add_argument
    losses(
        "--loss", choices=list(LOSSES), default="hinge", metavar="NAME", help=f"%(choices)s {SHOWN}"
    )
    regress: dict[str, Any] = {"action": "store_const", "const": "epsilon_insensitive"}
    losses("--regress", dest="loss", help="predict a number: --loss %(const)s", **regress)
    add("--epsilon", help="for regression (default: 0.1, in the targets' unit)", **listed)
    about = "learnt inside each fold (default: standard, or none for sparse data within -1 to 1)"
    add("--scale", choices=["standard", "minmax", "none"], help=about)
    about = f"l1 zeroes some weights of a linear model {SHOWN}"
    add("--penalty", choices=["l2", "l1"], default="l2", help=about)
    add("--no-intercept", action="store_true", help="hold b at zero")
    add("--multiclass", choices=[*STRATEGIES, JOINT], default=STRATEGIES[0], help=SHOWN)
    about = "such as yes=5,no=1, or balanced to give each class the same total weight"
    add("--class-weight", type=_class_weights, metavar="WEIGHTS", help=about)
    about = "learn where the rows lie, and predict -1 outside. Labels only score the search"
    add("--one-class", action="store_true", help=about)
    add("--inlier", metavar="CLASS", help="the label of ordinary rows (default: the commonest)")
    add("--probability", action="store_true", help="calibrate the model, which takes six fits")

    group = parser.add_argument_group("search")
    add, splits = group.add_argument, group.add_mutually_exclusive_group().add_argument
    count: dict[str, Any] = {"type": whole_number(2, 2**31 - 1), "metavar": "N"}
    add("--folds", default=5, help=f"they keep the class shares {SHOWN}", **count)
    splits("--group", metavar="COLUMN", help="keep rows that share its value in one fold")
    splits("--time", metavar="COLUMN", help="test each fold on rows later than its training rows")
    splits("--time-order", action="store_true", help="the same, by the order of the file's rows")
    about = f"in time order, the rows to leave out before each test {SHOWN}"
    add("--gap", type=whole_number(0, 2**31 - 1), default=0, metavar="N", help=about)
    about = "what chooses the best: %(choices)s (default: accuracy, or r2)"
    add("--metric", metavar="NAME", choices=METRICS, help=about)
    add("--solver", choices=SOLVERS, default="auto", help=SHOWN)
    add("--tol", type=float, default=DEFAULT_TOL, help=f"the gap that counts as converged {SHOWN}")
    add("--max-steps", type=int, metavar="N", help="the most steps for each fit")
