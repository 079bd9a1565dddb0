"""The stratified bootstrap, in which a draw is a vector of weights on rows that never move."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.arrays import (
    ArrayLike,
    float_dtype,
    is_traced,
    loses_digits,
    namespace,
    on_host,
)
from jaxsvm._backend.choice import ops
from jaxsvm._backend.threads import count_workers, spread
from jaxsvm._inputs.checks import as_labels, check_fraction, whole_number
from jaxsvm._inputs.keys import Key, as_key
from jaxsvm._inputs.labels import distinct_labels, positions, to_strata
from jaxsvm.metrics import _ranking as ranking
from jaxsvm.metrics import _regression as regression
from jaxsvm.metrics._inputs import Weights, check_rows
from jaxsvm.metrics._moments import host_origin
from jaxsvm.metrics._ordering import order_by
from jaxsvm.metrics._registry import Metric, MetricLike, built_in, resolve

# From this many weights in all, each core takes a share of the draws.
THREADED_WEIGHTS = 2**20
RANKING_METRICS = (ranking.roc_auc, ranking.pr_auc, ranking.partial_auc)


class Bootstrap(NamedTuple):
    """A metric on the rows as given, its percentile interval, and its value in every draw."""

    estimate: Array
    low: Array
    high: Array
    standard_error: Array
    values: Array


class _Strata(NamedTuple):
    """The rows grouped by stratum, and for each place in that order, where its stratum lies."""

    rows: Array
    start: Array
    size: Array

    @classmethod
    def of(cls, strata: Any) -> "_Strata":
        xp = namespace(strata)
        rows = xp.argsort(strata, stable=True)
        start, end = (
            xp.searchsorted(strata[rows], strata[rows], side) for side in ("left", "right")
        )
        return cls(rows.astype(np.int32), start.astype(np.int32), (end - start).astype(np.int32))

    def draw_rows(self, key: Array) -> Array:
        """As many rows as each stratum has, with replacement."""
        bits = jax.random.bits(key, self.rows.shape, jnp.uint32)
        return self.rows[self.start + lax.rem(bits, self.size.astype(jnp.uint32)).astype(jnp.int32)]

    def draw_weights(self, key: Array, weight: Array | None) -> Array:
        """How often each row is drawn.

        A stratum of n rows and total weight W stands for W rows. Only n are drawn, by weight, and
        their deviation is shrunk to the variance of W draws, after Rao and Wu.
        """
        if weight is None:
            return jnp.zeros(self.rows.size, float_dtype()).at[self.draw_rows(key)].add(1)
        ordered = weight[self.rows]
        running = jnp.pad(ops.prefix_sum(ordered), (1, 0))
        total = running[self.start + self.size] - running[self.start]
        mark = running[self.start] + total * jax.random.uniform(key, total.shape, total.dtype)
        place = jnp.clip(
            jnp.searchsorted(running, mark) - 1, self.start, self.start + self.size - 1
        )
        drawn = jnp.zeros_like(ordered).at[place].add(total / self.size)
        share = jnp.sqrt(self.size / jnp.maximum(total, self.size))
        mixed = jnp.where(ordered > 0, (1 - share) * ordered + share * drawn, 0)
        return jnp.zeros_like(ordered).at[self.rows].set(mixed)


@partial(jax.jit, static_argnames=("function", "fixed", "draws"))
def _resample(
    function: Callable[..., Array],
    fixed: tuple[tuple[str, Any], ...],
    draws: int,
    numbers: dict[str, Any],
    arguments: tuple[Any, Any],
    weight: Array | None,
    strata: _Strata,
    key: Array,
    first: Array,
) -> Array:
    """The metric in `draws` draws, from number `first` on, as (draws, ...)."""
    metric = partial(function, **dict(fixed), **numbers)

    def evaluate(draw: Array) -> Array:
        own_key = jax.random.fold_in(key, draw)
        if _accepts(function, "sample_weight"):
            return metric(*arguments, sample_weight=strata.draw_weights(own_key, weight))
        rows = strata.draw_rows(own_key)
        return metric(*(values[..., rows] for values in arguments))

    budget = ops.resampled_weights
    batch = min(max(budget // max(leaf.size for leaf in jax.tree.leaves(arguments)), 1), draws)
    numbered = first + jnp.arange(-(-draws // batch) * batch, dtype=jnp.int32)
    return lax.map(evaluate, numbered, batch_size=batch)[:draws]


@jax.jit
def _summarise(estimate: Array, values: Array, level: Array) -> Bootstrap:
    values = jnp.where(jnp.isnan(estimate)[..., None], jnp.nan, jnp.moveaxis(values, 0, -1))
    low, high = jnp.nanquantile(values, jnp.stack([1 - level, 1 + level]) / 2, axis=-1)
    return Bootstrap(estimate, low, high, jnp.nanstd(values, axis=-1, ddof=1), values)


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
    if given is None:
        classes = distinct_labels(*arrays)
    else:
        classes = np.arange(given) if np.ndim(given) == 0 else as_labels("classes", given)
    if classes.size < 2:
        return y, prediction
    encoded = [positions(classes, np.asarray(array))[0] for array in arrays]
    if keywords.get("pos_label") is not None:
        keywords["pos_label"] = classes.tolist().index(keywords["pos_label"])
    elif classes.size == 2:
        encoded = [array.astype(bool) for array in encoded]
    if _accepts(metric.function, "classes") and (classes.size > 2 or given is not None):
        keywords["classes"] = classes.size
        encoded = [array.astype(np.int32) for array in encoded]
    return encoded[0], encoded[1] if metric.takes == "labels" else prediction


def _prepare(
    metric: Metric, y: Any, prediction: Any, weights: Weights, keywords: dict[str, Any]
) -> tuple[Any, Any]:
    """Do once, at the input's own precision, the work that no weight changes."""
    if built_in(metric.function) is None:
        return y, prediction
    if metric.function is regression.spearman:
        return order_by(y), order_by(prediction)
    if metric.takes != "values":
        y, prediction = _encode_labels(metric, y, prediction, keywords)
        return y, order_by(prediction) if metric.function in RANKING_METRICS else prediction
    if on_host(y, prediction) and any(loses_digits(v, float_dtype(v)) for v in (y, prediction)):
        origin = host_origin(y, weights).astype(np.float64)
        own = host_origin(prediction, weights) if metric.function is regression.pearson else origin
        return y - origin, prediction - own
    return y, prediction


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
        y: (n,).
        prediction: Whatever the metric takes. Models along leading axes share their draws, so
            the differences of their `values` are paired.
        sample_weight: (n,). A weight counts as that many rows.
        key: A JAX key or an integer seed.
        draws: How many resamples. Those in which the metric is undefined are left out.
        level: The interval's coverage.
        stratify: Whether each draw keeps the size of every class. By default it does, except
            for a regression metric, or a y with fractions.
        **keywords: For the metric, such as `average="macro"`.
    """
    _, described = resolve(metric)
    if isinstance(described.function, partial) and not described.function.args:
        keywords = described.function.keywords | keywords
        described = described._replace(function=described.function.func)
    function = described.function
    y, prediction = as_labels("y", y), as_labels("prediction", prediction)
    weights = check_rows(sample_weight, y=y.shape)
    if y.ndim != 1 or (weights.values is not None and weights.values.ndim != 1):
        raise ValueError("y and sample_weight must be vectors: vmap the bootstrap for a batch")
    if sample_weight is not None and not _accepts(function, "sample_weight"):
        raise ValueError("sample_weight was given, but the metric does not take it")
    draws = whole_number("draws", draws, 2)
    level, valid = check_fraction("level", level, "(0, 1)")

    weighting = {} if sample_weight is None else {"sample_weight": sample_weight}
    estimate = function(y, prediction, **weighting, **keywords)
    stratify = False if stratify is None and described.takes == "values" else stratify
    strata = to_strata(y, stratify, weights.present)

    arguments = _prepare(described, y, prediction, weights, keywords)
    fixed = {name: v for name, v in keywords.items() if v is None or isinstance(v, str | int)}
    numbers = {name: v for name, v in keywords.items() if name not in fixed}
    inputs = numbers, arguments, weights.values, _Strata.of(strata), as_key(key)
    # A user's function may close over tracers, which must stay in this thread.
    threaded = built_in(function) is not None and draws * y.size >= THREADED_WEIGHTS
    workers = count_workers(inputs) if threaded else 1
    each = -(-draws // workers)
    resample = partial(_resample, function, tuple(fixed.items()), each, *inputs)
    shares = spread(lambda share: resample(np.int32(share * each)), workers, workers, traced=False)
    values = shares.reshape(-1, *shares.shape[2:])[:draws]
    return _summarise(
        estimate if valid is True else jnp.where(valid, estimate, jnp.nan), values, level
    )
