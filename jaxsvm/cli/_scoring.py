"""What `predict` and `evaluate` share: a saved model, applied to a file."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxsvm import load_libsvm
from jaxsvm._models.model import Model, to_class_index, to_probabilities
from jaxsvm._models.storage import load_with_input
from jaxsvm._problem.status import Status, has_model
from jaxsvm.cli._imputation import filled
from jaxsvm.cli._options import dialect_of
from jaxsvm.cli._readers import read_like
from jaxsvm.cli._readers.cells import whole_if_possible
from jaxsvm.cli._readers.encoding import Encoding, Indexed, Table, from_json
from jaxsvm.cli._readers.tabular import Wanted
from jaxsvm.cli._terminal import working

# Rows are scored in batches, which show progress and bound a sparse file's dense copy.
BATCH_ROWS, BATCH_CELLS = 2**16, 2**25


class Predictions(NamedTuple):
    """What a classifier or a regressor says about some rows. What is not known is None.

    Attributes:
        classes: The labels in order, or None for a regressor.
        predicted: (n,), each row's place in `classes`, or its value. For a model of several
            labels or targets it is (n, k), with 0 or 1 for each label.
        scores: (n,) for the second of two classes, or (n, classes).
        probabilities: (n, classes).
    """

    classes: Any
    predicted: Any
    scores: Any = None
    probabilities: Any = None


class Saved(NamedTuple):
    """A model, how its training file was read, and the label there of a one-class SVM's inliers."""

    model: Model
    encoding: Encoding
    inlier: str | None


def _is_libsvm_model(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8) == b"svm_type"


def load_model(path: Path) -> Saved:
    """One usable model, from a file of ours or of LIBSVM's."""
    if path.is_file() and _is_libsvm_model(path):
        model = load_libsvm(path)
        return Saved(model, Indexed(1, model.origin.shape[-1]), None)
    model, saved = load_with_input(path)
    if model.shape:
        raise ValueError(f"{path} holds a grid of shape {model.shape}: save one of its models")
    if not has_model(model.info):
        raise ValueError(f"{path} holds a failed fit: {Status(int(model.info.status)).label}")
    try:
        encoding = from_json(saved, model.origin.shape[-1])
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if isinstance(encoding, Indexed) and model.outputs and model.labels is not None:
        encoding.labels = encoding.labels or list(map(float, range(model.outputs)))
    return Saved(model, encoding, saved and saved.get("inlier"))


def read_for(
    saved: Saved, options: argparse.Namespace, *, labels: bool, keep: Sequence[str] = ()
) -> Table:
    """The file in the model's own features."""
    classes = None if saved.model.labels is None else np.asarray(saved.model.classes)
    # A file may mark its inliers and outliers in any words.
    classes = np.array([], str) if saved.model.one_class else classes
    text = classes if classes is not None and classes.dtype.kind == "U" else None
    wanted = Wanted(labels, text, options.label, keep)
    return read_like(options.file, saved.encoding, wanted, dialect_of(options))


def apply_model(saved: Saved, table: Table) -> Predictions:
    """Score every row once, and derive the rest as the model's own methods do."""
    model = saved.model
    X, batches, shares = filled(table, table.encoding), [], []
    rows, dense_width = X.shape[0], 1 if model.kernel is None else X.shape[1]
    size = max(min(BATCH_ROWS, BATCH_CELLS // dense_width), 1)
    with working("rows") as show:
        for start in range(0, rows, size):
            show(start, rows)
            batches.append(np.asarray(model.decision_function(X[start : start + size])))
            if model.weighs_classes:
                shares.append(np.asarray(model.predict_proba(X[start : start + size])))
    scores, by_class = np.concatenate(batches), bool(model.multiclass)
    if model.labels is None:
        return Predictions(None, scores)
    probabilities = np.concatenate(shares) if shares else None
    predicted, classes = to_class_index(scores, by_class), np.asarray(model.classes)
    if model.sigmoids is not None and not model.weighs_classes:
        probabilities = to_probabilities(scores, by_class)
        predicted = to_class_index(probabilities, True)
        probabilities = probabilities[..., 1] if model.outputs else probabilities
    if isinstance(saved.encoding, Indexed) and saved.encoding.labels:
        classes = whole_if_possible(np.array(saved.encoding.labels))
    return Predictions(classes, predicted, scores, probabilities)
