"""From an exact metric to its smooth counterpart."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from jaxsvm.metrics._registry import BY_NAME, Metric, MetricLike, built_in, resolve
from jaxsvm.soft import _classification as classification
from jaxsvm.soft import _multilabel as multilabel
from jaxsvm.soft import _ranking as ranking


def _ignoring_temperature(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def metric(*args: Any, temperature: Any = None, **keywords: Any) -> Any:
        return function(*args, **keywords)

    return metric


def _smooth_function(name: str) -> Callable[..., Any]:
    for module in (classification, multilabel, ranking):
        if hasattr(module, name):
            return getattr(module, name)
    return _ignoring_temperature(BY_NAME[name].function)


_SMOOTH = {metric.function: _smooth_function(name) for name, metric in BY_NAME.items()}


def counterpart(metric: MetricLike) -> Metric:
    """The differentiable form of a built-in metric.

    Its function is `(y, prediction, sample_weight=None, *, temperature=...)`. It takes scores where
    the exact one takes labels. A metric that has a gradient already ignores the temperature.

    Args:
        metric: A name, a function of `jaxsvm.metrics`, or a `functools.partial` of one.

    Example:
        >>> smooth = counterpart("false_positive_rate")
        >>> smooth.takes, smooth.lower_is_better
        ('scores', True)
    """
    name, exact = resolve(metric)
    entry = built_in(exact.function)
    if entry is None:
        raise ValueError(f"{name} is not a built-in metric, so it has no smooth counterpart")
    function = _SMOOTH[entry.function]
    if isinstance(exact.function, partial):
        function = partial(function, **exact.function.keywords)
    return exact._replace(
        function=function, takes="scores" if entry.takes == "labels" else entry.takes
    )
