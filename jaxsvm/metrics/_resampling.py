"""The stratified bootstrap of any metric."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from jaxsvm._backend.arrays import (
    ArrayLike,
    float_dtype,
    is_traced,
    loses_digits,
    to_host,
)
from jaxsvm._backend.choice import compiled_backend, ops, xp
from jaxsvm._backend.compiling import run
from jaxsvm._backend.threads import count_workers, spread
from jaxsvm._inputs.checks import as_labels, blank_unless, check_fraction, is_numeric, whole_number
from jaxsvm._inputs.keys import Key, as_key, key_words
from jaxsvm._inputs.labels import as_classes, distinct_labels, positions, to_strata
from jaxsvm.metrics import _ranking as ranking
from jaxsvm.metrics import _regression as regression
from jaxsvm.metrics._calls import evaluate, finish, follows_input, sweep_backend
from jaxsvm.metrics._draws import Strata, has_numpy_twin, random_bits
from jaxsvm.metrics._inputs import Weights, check_rows, not_a_table
from jaxsvm.metrics._moments import Deviation, check_values
from jaxsvm.metrics._multilabel import in_order_of
from jaxsvm.metrics._ordering import mid_ranks, order_by
from jaxsvm.metrics._probability import ROW_LOSSES, row_losses
from jaxsvm.metrics._registry import Metric, MetricLike, built_in, is_multilabel, resolve
from jaxsvm.metrics._sums import mean

# From this many weights in all, each core takes a share of the draws.
THREADED_WEIGHTS = 2**20
RANKING_METRICS = (ranking.roc_auc, ranking.pr_auc, ranking.partial_auc, ranking.equal_error_rate)


class Bootstrap(NamedTuple):
    """A metric on the rows as given, its percentile interval, and its value in every draw."""

    estimate: Array
    low: Array
    high: Array
    standard_error: Array
    values: Array


def _resample(
    numbers: dict[str, Any],
    arguments: tuple[Any, ...],
    weight: Array | None,
    strata: Strata,
    key: Array,
    first: Array,
    measure: Callable[..., Array],
    fixed: tuple[tuple[str, Any], ...],
    draws: int,
) -> Array:
    """The metric in `draws` draws, from number `first` on, as (draws, ...)."""
    metric, rows = partial(measure, **dict(fixed), **numbers), strata.rows.size
    largest = max(leaf.size for leaf in jax.tree.leaves(arguments))
    batch = min(max(ops.resampled_weights // largest, 1), draws)
    numbered = first + xp.arange(-(-draws // batch) * batch, dtype=np.int32)

    def of_draw(draw: Array) -> Array:
        bits = jax.random.bits(jax.random.fold_in(key, draw), (rows,), np.uint32)
        if _accepts(measure, "sample_weight"):
            return metric(*arguments, sample_weight=strata.draw_weights(bits, weight))
        return metric(*(values[..., strata.draw_rows(bits)] for values in arguments))

    if ops.compiled:
        return lax.map(of_draw, numbered, batch_size=batch)[:draws]

    def of_batch(draws: Any) -> Any:
        # NumPy has no vmap, but the built-in metrics broadcast.
        drawn = ops.map(partial(strata.draw_weights, weight=weight), random_bits(key, draws, rows))  # type: ignore[arg-type]
        models = max(len(values.shape) for values in arguments) - 1
        return metric(*arguments, sample_weight=drawn.reshape(batch, *(1,) * models, rows))

    return np.concatenate(ops.map(of_batch, numbered.reshape(-1, batch)))[:draws]  # type: ignore[return-value]


def _summarise(estimate: Array, values: Array, level: Array) -> Bootstrap:
    """Percentiles and a deviation of the draws in which the metric is defined."""
    values = xp.moveaxis(values.reshape(-1, *estimate.shape), 0, -1)
    values = xp.where(xp.isnan(estimate)[..., None], np.nan, values)
    defined = (values == values).astype(values.dtype)
    freedom = xp.maximum(defined.sum(axis=-1) - 1, 0)
    # NumPy's own quantiles warn of NaN, and make one of infinity.
    place = freedom[..., None] * xp.stack([1 - level, 1 + level]).astype(values.dtype) / 2
    below, above = (
        ops.take_along(xp.sort(values), end(place).astype(np.int32)) for end in (xp.floor, xp.ceil)
    )
    ends = xp.where(below == above, below, below * (1 - place % 1) + above * (place % 1))
    _, _, scaled, unit = Deviation.of(values, defined)
    error = unit * xp.sqrt(ops.row_sum(scaled * scaled) / freedom)
    return Bootstrap(estimate, ends[..., 0], ends[..., 1], error, values)


def _accepts(function: Callable[..., Any], keyword: str) -> bool:
    return keyword in inspect.signature(function).parameters


def _encode_labels(
    metric: Metric, y: Any, prediction: Any, keywords: dict[str, Any]
) -> tuple[Any, Any]:
    """Labels as class numbers, with `keywords` to match: jit cannot hold text, or count classes."""
    arrays = [y, prediction] if metric.takes == "labels" else [y]
    if is_traced(arrays):
        return y, prediction
    given = keywords.get("classes")
    classes = distinct_labels(*arrays) if given is None else to_host(as_classes(given))
    if classes.size < 2 and is_numeric(classes):
        return y, prediction
    encoded = [positions(classes, to_host(array))[0] for array in arrays]
    if (positive := keywords.get("pos_label")) is not None:
        keywords["pos_label"] = [*classes.tolist(), positive].index(positive)
    elif classes.size == 2:
        encoded = [array.astype(bool) for array in encoded]
    if _accepts(metric.function, "classes") and (classes.size > 2 or given is not None):
        keywords["classes"] = classes.size
        encoded = [array.astype(np.int32) for array in encoded]
    return encoded[0], encoded[1] if metric.takes == "labels" else prediction


def _mean_loss(losses: Array, sample_weight: Array) -> Array:
    return evaluate(mean, losses, sample_weight)


def _prepare(
    metric: Metric, y: Any, prediction: Any, weights: Weights, keywords: dict[str, Any]
) -> tuple[Callable[..., Any], Any, dict[str, Any]]:
    """Do once, at the input's own precision, the work that no weight changes.

    Returns what is left for each draw: a function, its arguments and its keywords.
    """
    function = metric.function
    if built_in(function) is None:
        return function, (y, prediction), keywords
    if function in ROW_LOSSES:
        naming = keywords.get("classes"), keywords.get("pos_label")
        losses, _ = row_losses(ROW_LOSSES[function], y, prediction, weights.values, *naming)
        return _mean_loss, (losses,), {}
    if metric.takes != "values":
        if not is_multilabel(function):
            y, prediction = _encode_labels(metric, y, prediction, keywords)
        if function in RANKING_METRICS:
            prediction = order_by(prediction)
        elif metric.takes == "scores" and loses_digits(prediction, float_dtype()):
            # Ranks among all of a model's scores keep their order in 32 bits.
            flat = order_by(prediction.reshape(*prediction.shape[:-2], -1))
            prediction = -evaluate(mid_ranks, flat, None).reshape(prediction.shape)
        return function, (y, prediction), keywords
    if function is regression.spearman:
        return function, (order_by(y), order_by(prediction)), keywords
    prepared = regression.prepare(function.__name__, *check_values(y, prediction, weights.values))
    return regression.summarise, prepared, {"name": function.__name__}


@follows_input
def bootstrap(
    metric: MetricLike,
    y: ArrayLike,
    prediction: ArrayLike,
    sample_weight: ArrayLike = None,
    *,
    key: Key = None,
    draws: int = 1000,
    level: ArrayLike = 0.95,
    stratify: bool | None = None,
    **keywords: Any,
) -> Bootstrap:
    """A percentile interval for any metric. Scores are sorted once, and reweighted in each draw.

    Args:
        metric: A name, or a pure JAX function `(y, prediction, sample_weight)`. One that takes no
            `sample_weight` is given the drawn rows instead.
        y: (n,), or (n, k) for a metric of several labels.
        prediction: Whatever the metric takes. Models along leading axes share their draws, so
            the differences of their `values` are paired.
        sample_weight: (n,). A weight counts as that many rows.
        key: A JAX key or an integer seed.
        draws: How many resamples. Those in which the metric is undefined are left out.
        level: The interval's coverage.
        stratify: Whether each draw keeps the size of every class. By default it does, except
            for a regression metric, a y with fractions, or several labels.
        **keywords: For the metric, such as `average="macro"`.

    Example:
        >>> found = bootstrap("mae", range(100), [50] * 100, draws=200)
        >>> print(f"{found.estimate:.0f}, from {found.low:.0f} to {found.high:.0f}")
        25, from 22 to 28
    """
    _, described = resolve(metric)
    if isinstance(described.function, partial) and not described.function.args:
        keywords = described.function.keywords | keywords
        described = described._replace(function=described.function.func)
    function = described.function
    tables = is_multilabel(function)
    if not tables:
        not_a_table("y", y)
    prediction = as_labels("prediction", in_order_of(y, prediction))
    y = as_labels("y", y)
    if y.ndim != 1 + tables or np.ndim(sample_weight) > 1:
        shape = "(n, k)" if tables else "(n,)"
        raise ValueError(
            f"y must be {shape} and sample_weight (n,): vmap the bootstrap for a batch"
        )
    weights = check_rows(sample_weight, y=y.shape[:1])
    if sample_weight is not None and not _accepts(function, "sample_weight"):
        raise ValueError("sample_weight was given, but the metric does not take it")
    draws = whole_number("draws", draws, 2)
    level, valid = check_fraction("level", level, "(0, 1)")

    weighting = {} if sample_weight is None else {"sample_weight": sample_weight}
    estimate = to_host(function(y, prediction, **weighting, **keywords))
    stratify = False if stratify is None and described.takes == "values" else stratify
    if tables and stratify:
        raise ValueError("Rows with several labels have no one class to stratify by")
    strata = to_strata(y[:, 0] if tables else y, False if tables else stratify, weights.present)

    known = built_in(function) is not None
    function, arguments, keywords = _prepare(described, y, prediction, weights, keywords)
    fixed = {name: v for name, v in keywords.items() if v is None or isinstance(v, str | int)}
    numbers = {name: v for name, v in keywords.items() if name not in fixed}
    inputs = numbers, arguments, weights.values, Strata.of(strata)
    static: dict[str, Any] = {"measure": function, "fixed": tuple(fixed.items())}
    backend = compiled_backend()
    if known and len(y) > 1 and has_numpy_twin(key):
        backend = sweep_backend((*static.values(), draws), (inputs, key), repeats=draws)
    key = as_key(key) if backend.compiled else key_words(key)
    # A user's function may close over tracers, which must stay in this thread.
    threaded = known and draws * y.size >= THREADED_WEIGHTS
    workers = count_workers(inputs, key) if threaded else 1
    each = -(-draws // workers)

    def resample(share: int) -> Array:
        return run(backend, _resample, *inputs, key, np.int32(share * each), **static, draws=each)

    values = to_host(spread(resample, workers, workers, traced=False))
    values = values.reshape(-1, *values.shape[2:])[:draws]
    return finish(True, evaluate(_summarise, blank_unless(valid, estimate), values, level))
