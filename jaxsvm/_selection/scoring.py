"""Score held-out predictions, fold by fold."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import is_traced, namespace, to_device
from jaxsvm._inputs.checks import list_values, warn_caller
from jaxsvm._selection.held_out import Parts
from jaxsvm.metrics._registry import Metric, built_in


class UndefinedMetricWarning(UserWarning):
    """A metric had no value on some fold, such as an AUC on one class."""


def _score_each_fold(
    metric: Metric, parts: Parts, y: Any, predicted: Any, weight: Any, shape: tuple[int, ...]
) -> Any:
    """Call a user's function on one fold and one candidate at a time, with no padding."""
    xp = namespace(y, predicted, weight)
    lanes = predicted.reshape(-1, *predicted.shape[len(shape) - 1 :])
    columns = []
    for part, size in enumerate(parts.sizes or [None] * y.shape[0]):
        keywords = {} if weight is None else {"sample_weight": weight[part, :size]}

        def score(one: Any, truth: Any = y[part, :size], keywords: Any = keywords) -> Any:
            return metric.function(truth, one, **keywords)

        fold = lanes[:, part, :size]
        columns.append(jax.vmap(score)(fold) if xp is jnp else np.array([score(p) for p in fold]))
        if columns[-1].ndim != 1:
            raise ValueError(f"A metric must return one number, not shape {columns[-1].shape[1:]}")
    return namespace(*columns).stack(columns, axis=-1).reshape(shape)


def score_folds(
    metrics: Mapping[str, Metric],
    parts: Parts,
    y: Any,
    predictions: Mapping[str, Any],
    sample_weight: Any,
    usable: Any,
    by_class: bool = False,
) -> dict[str, Array]:
    """Each metric as (..., parts), from predictions (..., parts, h) of every kind on offer.

    With `by_class`, all but labels have a last axis of classes. Lanes that are not `usable` score
    NaN.
    """
    truth, weight = parts.gather(y), parts.weights(sample_weight)
    unweighted = sample_weight is None and parts.sizes is not None
    unpadded = unweighted and set(parts.sizes or ()) == {truth.shape[-1]}
    scores = {}
    for name, metric in metrics.items():
        predicted = predictions[metric.takes]
        shape = predicted.shape[: -2 if by_class and metric.takes != "labels" else -1]
        if built_in(metric.function):
            values = metric.function(truth, predicted, None if unpadded else weight)
        else:
            values = _score_each_fold(
                metric, parts, truth, predicted, None if unweighted else weight, shape
            )
        if values.shape != shape:
            raise ValueError(f"The metric {name!r} must give one number for each fold")
        xp = namespace(values, usable)
        scores[name] = to_device(xp.where(usable, values, xp.nan))
    return scores


def warn_if_undefined(scores: Mapping[str, Array], usable: Any) -> None:
    """Say on which folds a concrete metric is NaN although the fit worked."""
    if is_traced(scores, usable):
        return
    for name, values in scores.items():
        undefined = np.isnan(np.asarray(values)) & np.asarray(usable)
        if undefined.any():
            folds = list_values(np.nonzero(undefined)[-1], most=10)
            warn_caller(
                UndefinedMetricWarning(
                    f"{name} is undefined on folds {folds}, so its mean is NaN. A class may be "
                    "missing there: use fewer folds, or score the pooled predictions."
                )
            )
