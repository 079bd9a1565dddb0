"""Score held-out predictions, fold by fold."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import is_traced, namespace, pick, to_device, to_host
from jaxsvm._backend.compiling import is_for_device
from jaxsvm._inputs.checks import list_values, warn_caller
from jaxsvm._selection.held_out import Splits
from jaxsvm.metrics._registry import Metric, built_in, is_multilabel


class UndefinedMetricWarning(UserWarning):
    """A metric had no value on some fold, such as an AUC on one class."""


class Fold(NamedTuple):
    """What a metric that takes a "fold" is given, for one candidate on one split.

    Attributes:
        rows: The indices of the test rows.
        scores: Their `decision_function`, before any calibration.
        probabilities: (rows, classes), or None if the model is not calibrated.
    """

    rows: Any
    scores: Any
    probabilities: Any


def _score_each_fold(
    metric: Metric, splits: Splits, y: Any, predicted: Any, weight: Any, shape: tuple[int, ...]
) -> Any:
    """Call a user's function on one fold and one candidate at a time, with no padding."""
    traced, columns = is_traced(y, predicted, weight), []
    lanes = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[len(shape) - 1 :]), predicted)
    for split, size in enumerate(splits.sizes or [None] * y.shape[0]):
        keywords = {} if weight is None else {"sample_weight": weight[split, :size]}

        def score(one: Any, truth: Any = y[split, :size], keywords: Any = keywords) -> Any:
            return metric.function(truth, one, **keywords)

        fold = pick(lanes, (slice(None), split, slice(size)))
        each = (score(pick(fold, lane)) for lane in range(math.prod(shape[:-1])))
        columns.append(jax.vmap(score)(fold) if traced else np.array([*each]))
        if columns[-1].ndim != 1:
            raise ValueError(f"A metric must return one number, not shape {columns[-1].shape[1:]}")
    return namespace(*columns).stack(columns, axis=-1).reshape(shape)


def _placed(predicted: Any) -> Any:
    """Many scores go back to an accelerator, which sorts them sooner than the host."""
    return to_device(predicted) if is_for_device(predicted) else predicted


def _score_all_folds(metric: Metric, truth: Any, predicted: Any, weight: Any) -> Any:
    """Call a built-in metric once. One that takes a single column is averaged over a table's."""
    if truth.ndim == 2 or is_multilabel(metric.function):
        return to_host(metric.function(truth, _placed(predicted), weight))
    weight = None if weight is None else weight[:, None]
    values = metric.function(truth.swapaxes(-1, -2), _placed(predicted.swapaxes(-1, -2)), weight)
    return to_host(values).mean(axis=-1)


def score_folds(
    metrics: Mapping[str, Metric],
    splits: Splits,
    y: Any,
    predictions: Mapping[str, Any],
    sample_weight: Any,
    usable: Any,
    by_class: bool = False,
) -> dict[str, Array]:
    """Each metric as (..., splits), from predictions (..., splits, h) of every kind on offer.

    With `by_class`, all but labels have a last axis of classes. All have the last axis of a y
    (n, k). Fits that are not `usable` score NaN.
    """
    truth, weight = splits.gather(y), splits.weights(sample_weight)
    unweighted = sample_weight is None and splits.sizes is not None
    unpadded = unweighted and set(splits.sizes or ()) == {truth.shape[1]}
    scores = {}
    for name, metric in metrics.items():
        predicted = predictions[metric.takes]
        rows = predicted.rows if metric.takes == "fold" else predicted
        has_columns = y.ndim == 2 or (by_class and metric.takes != "labels")
        shape = rows.shape[: -2 if has_columns and metric.takes != "fold" else -1]
        if built_in(metric.function):
            values = _score_all_folds(metric, truth, predicted, None if unpadded else weight)
        else:
            values = _score_each_fold(
                metric, splits, truth, predicted, None if unweighted else weight, shape
            )
        if values.shape != shape:
            raise ValueError(f"The metric {name!r} must give one number for each fold")
        xp = namespace(values, usable)
        scores[name] = xp.where(usable, values, xp.nan)
    return scores


def explain_undefined(metric: Metric, splits: Splits, y: Any, weight: Any, folds: Any) -> str:
    """Why a metric has no value on these folds."""
    truth, present = splits.gather(y), splits.weights(weight) > 0
    columns = (one for fold in folds for one in np.atleast_2d(truth[fold][present[fold]].T))
    fewest = min(np.unique(column).size for column in columns)
    if metric.takes == "values":
        return (
            "The targets are constant there" if fewest < 2 else "The predictions are constant there"
        )
    if fewest < 2 and y.ndim == 2:
        return "A label is on no row there, or on all: use average='micro', or fewer folds"
    if fewest < np.unique(truth[present]).size or fewest < 2:
        return "A class is missing there: use fewer folds, or score the pooled predictions"
    if metric.takes == "labels":
        return "A class was never predicted there: a larger C or class_weight='balanced' may help"
    return "The metric gave NaN"


def warn_if_undefined(
    scores: Mapping[str, Any],
    usable: Any,
    metrics: Mapping[str, Metric],
    splits: Splits,
    y: Any,
    weight: Any,
) -> None:
    """Say on which folds a concrete metric is NaN although the fit worked, and why."""
    if is_traced(scores, usable, splits.rows, y, weight):
        return
    for name, values in scores.items():
        folds = np.unique(np.nonzero(np.isnan(np.asarray(values)) & np.asarray(usable))[-1])
        if folds.size:
            cause = explain_undefined(metrics[name], splits, y, weight, folds)
            where = f"{name} is undefined on folds {list_values(folds, most=10)}"
            warn_caller(UndefinedMetricWarning(f"{where}, so its mean is NaN. {cause}."))
