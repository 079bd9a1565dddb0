"""Read true labels, and any program's predictions for them, from one table."""

import argparse
from typing import Any, NamedTuple

import numpy as np

from jaxsvm._inputs.labels import looks_like_targets, positions
from jaxsvm.cli._options import dialect_of
from jaxsvm.cli._predict import PREDICTION, PROBABILITY, SCORE
from jaxsvm.cli._readers import open_data
from jaxsvm.cli._readers.cells import (
    Column,
    Text,
    as_numbers,
    holds_numbers,
    interpret,
    place_of,
    unit_of,
)
from jaxsvm.cli._readers.columns import Source, data_rows, list_names, read_columns
from jaxsvm.cli._readers.counters import is_counter
from jaxsvm.cli._readers.tabular import (
    count_empty,
    format_of,
    learn_labels,
    says_nothing,
    to_labels,
)
from jaxsvm.cli._scoring import Predictions
from jaxsvm.cli._summary import find_class


class ScoreFile(NamedTuple):
    """A file's format, its label column, those that it gives as predictions, and their content."""

    format: str
    label: str
    used: list[str]
    y: np.ndarray
    found: Predictions


def find_positive(classes: np.ndarray, wanted: str | None) -> int:
    """The place of the class that the user names as positive, or of the larger of two."""
    if wanted is None:
        return 1
    if classes.size != 2:
        raise ValueError(f"--positive is for two classes, and there are {classes.size}")
    return find_class(classes, wanted, "--positive")


def _choose_columns(
    source: Source, columns: dict[str, Column], options: argparse.Namespace
) -> tuple[str, str | None, list[str]]:
    """The label, the predicted label and the scores: as named, or as `predict` writes them."""
    names = [name for name in columns if not says_nothing(source, name, columns[name])]
    names = names[1:] if len(names) > 2 and is_counter(columns[names[0]]) else names
    label = source.find(options.label) if options.label else (names or source.names)[0]
    others = [name for name in names if name != label]
    if options.predicted or options.score:
        predicted = options.predicted and source.find(options.predicted)
        return label, predicted, [source.find(name) for name in options.score]
    if label == PREDICTION:
        raise ValueError("it starts with predictions, and not true labels: --label names those")
    predicted = PREDICTION if PREDICTION in others else None
    for kind in (PROBABILITY, SCORE):
        if scores := [name for name in others if name.partition("_")[0] == kind]:
            return label, predicted, scores
    if predicted:
        return label, predicted, []
    if len(others) != 1:
        raise ValueError(
            f"without a MODEL, --score or --predicted has to say which of its columns to set "
            f"against {label}: {list_names(others) or 'it has no other'}"
        )
    if isinstance(only := columns[others[0]], Text) and not holds_numbers(only):
        return label, others[0], []
    return label, None, others


def _classes(y: np.ndarray, predicted: Any, label: str) -> np.ndarray:
    classes = np.unique(y if predicted is None else np.concatenate([y, predicted]))
    if looks_like_targets(classes, y.size):
        raise ValueError(
            f"the labels in column {label}, with any predicted ones, have {classes.size:,} "
            "distinct values, which cannot be classes (perhaps --regress or --label)"
        )
    if classes.size == 1:
        raise ValueError(f"column {label} has one class, and nothing shows which the other is")
    return classes


def _as_probabilities(scores: np.ndarray, names: list[str], positive: int) -> np.ndarray:
    if (outside := (scores < 0) | (scores > 1)).any():
        row, column = np.argwhere(outside)[0]
        raise ValueError(f"{place_of(row, names[column])} is {scores[row, column]}, no probability")
    if scores.shape[1] > 1:
        return scores
    return np.hstack([1 - scores, scores] if positive else [scores, 1 - scores])


def _from_scores(
    classes: np.ndarray, scores: np.ndarray, names: list[str], options: argparse.Namespace
) -> Predictions:
    """A single column is for the positive class, and several for each class in order."""
    if len(names) != classes.size and (len(names), classes.size) != (1, 2):
        raise ValueError(
            f"its {classes.size} classes need a --score each, in ascending order, or --predicted"
        )
    positive, probabilities = find_positive(classes, options.positive), None
    if options.probabilities or names[0].partition("_")[0] == PROBABILITY:
        probabilities = _as_probabilities(scores, names, positive)
    if classes.size > 2:
        return Predictions(classes, scores.argmax(axis=1), scores, probabilities)
    own, threshold = scores[:, positive if len(names) == 2 else 0], options.threshold
    if threshold is not None:
        is_positive = own >= threshold
    elif len(names) == 2:
        is_positive = own > scores[:, 1 - positive]
    elif probabilities is not None:
        is_positive = own > 0.5
    else:
        # Scores of one sign are on a scale of their own, where zero parts nothing.
        is_positive = own > 0 if own.min() < 0 < own.max() else None
    predicted = None if is_positive is None else np.where(is_positive, positive, 1 - positive)
    return Predictions(classes, predicted, own if positive else -own, probabilities)


def _read(source: Source, options: argparse.Namespace) -> ScoreFile:
    columns, decimal = read_columns(data_rows(source), dialect_of(options).decimal)
    form = format_of(source, decimal)
    label, predicted, scores = _choose_columns(source, columns, options)
    used = [predicted, *scores] if predicted else scores

    def numbers(name: Any) -> np.ndarray:
        column = as_numbers(name, columns[name], decimal, unit_of(columns[name]))
        count_empty(name, column)
        return column

    if options.regress:
        if len(used) > 1:
            raise ValueError(f"regression takes one column of predictions, not {list_names(used)}")
        found = Predictions(None, numbers(used[0]))
        return ScoreFile(form, label, used, numbers(label), found)
    truth = interpret(label, columns[label], decimal)
    y, guesses = learn_labels(label, truth, decimal, "keep"), None
    if predicted and y.dtype.kind == "U":
        column = columns[predicted]
        guesses = to_labels(
            predicted, column if isinstance(column, Text) else Text.of(column), np.unique(y)
        )
    elif predicted:
        guesses = to_labels(predicted, numbers(predicted))
    found = Predictions(_classes(y, guesses, label), None)
    if scores:
        found = _from_scores(
            found.classes, np.column_stack([*map(numbers, scores)]), scores, options
        )
    if guesses is not None and options.threshold is None:
        found = found._replace(predicted=positions(found.classes, guesses)[0])
    return ScoreFile(form, label, used, y, found)


def read_score_file(options: argparse.Namespace) -> ScoreFile:
    """The labels and the predictions that the options point to."""
    with open_data(options.file, dialect_of(options)) as source:
        if not isinstance(source, Source):
            raise ValueError("it holds features in LIBSVM format, so a MODEL has to come before it")
        return _read(source, options)
