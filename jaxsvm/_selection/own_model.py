"""Cross-validate a model of the user's own, vectorised over the folds through row weights."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.arrays import ArrayLike, float_dtype, namespace, to_device, to_host
from jaxsvm._backend.choice import follows_arrays
from jaxsvm._data.splits import as_vector
from jaxsvm._inputs.checks import as_numbers, check_per_row, check_weights
from jaxsvm._inputs.keys import Key
from jaxsvm._inputs.keywords import checks_keywords
from jaxsvm._inputs.labels import to_strata
from jaxsvm._selection.cross_validation import CrossValidation
from jaxsvm._selection.held_out import Folds, is_splitter, make_splits
from jaxsvm._selection.scoring import score_folds, warn_if_undefined
from jaxsvm.metrics._registry import Metrics, resolve_all


@partial(jax.jit, static_argnames=("fit", "predict", "batch_size"))
def _predict_folds(
    fit: Callable[..., Any],
    predict: Callable[..., Any],
    batch_size: int,
    X: Any,
    y: Array,
    weight: Array,
    rows: tuple[Array, Array],
) -> Any:
    def held_out(values: Array, tested: Array) -> Array:
        if values.shape[-1:] != y.shape:
            raise ValueError(
                f"predict must give the {y.size} rows on its last axis, not {values.shape}"
            )
        return jnp.take(values, tested, axis=-1, mode="clip")

    def run(split: tuple[Array, Array]) -> Any:
        tested, left_out = split
        model = fit(X, y, weight.at[left_out].set(0, mode="drop"))
        return jax.tree.map(lambda values: held_out(values, tested), predict(model, X))

    stacked = lax.map(run, rows, batch_size=min(batch_size, len(rows[0])))
    return jax.tree.map(lambda values: jnp.moveaxis(values, 0, -2), stacked)


@checks_keywords
@follows_arrays
def cross_validate_model(
    fit: Callable[[Any, Array, Array], Any],
    predict: Callable[[Any, Any], Any],
    X: Any,
    y: ArrayLike,
    *,
    metrics: Metrics,
    folds: Folds = 5,
    groups: ArrayLike = None,
    key: Key = None,
    sample_weight: ArrayLike = None,
    stratify: bool | None = None,
    fold_count: int | None = None,
    batch_size: int = 32,
) -> CrossValidation:
    """Cross-validate any pure JAX model whose fit takes row weights.

    Args:
        fit: `fit(X, y, weight)` returns a pytree. It sees every row, and has to ignore those of
            weight 0, in its preprocessing too: they are the held-out ones.
        predict: `predict(model, X)` returns (..., n), whose leading axes lead the results. For
            metrics of several kinds, return a dict keyed by "scores", "labels", "probabilities"
            or "values".
        X: Any pytree of arrays.
        y: (n,), numbers.
        metrics: As for `cross_validate`.
        folds: As for `cross_validate`.
        groups: (n,). Rows of one group share a fold, if the folds are drawn here or by a splitter.
        key: For drawing the folds.
        sample_weight: (n,), for the fits and the scores.
        stratify: Whether drawn folds keep the class shares. By default they do, except with a
            regression metric, or a y with fractions.
        fold_count: The number of folds, needed only when the fold numbers are traced.
        batch_size: The most folds to fit at once.

    Example:
        >>> def fit_slope(x, y, weight):
        ...     return (weight * x * y).sum() / (weight * x * x).sum()
        >>> x = np.arange(10.0)
        >>> cv = cross_validate_model(fit_slope, jnp.multiply, x, 2 * x, metrics="mae")
        >>> float(cv.mean("mae"))
        0.0
    """
    resolved = resolve_all(metrics)
    y = to_host(as_numbers("y", y))
    if y.ndim != 1:
        raise ValueError(f"y must have shape (rows,), not {y.shape}")
    weight, valid = np.ones(y.size, float_dtype()), True
    if sample_weight is not None:
        sample_weight = check_per_row(
            "sample_weight", to_host(as_numbers("sample_weight", sample_weight)), y.size
        )
        weight = sample_weight.astype(float_dtype(sample_weight))
        valid = check_weights("sample_weight", sample_weight, weight.dtype)
    if stratify is None and any(metric.takes == "values" for metric in resolved.values()):
        stratify = False
    present = None if sample_weight is None else sample_weight > 0
    strata = to_strata(y, stratify, present)
    groups = (
        None if groups is None else check_per_row("groups", as_vector("groups", groups), y.size)
    )
    folds = folds.split(np.zeros(y.size), y, groups) if is_splitter(folds) else folds
    splits = make_splits(folds, fold_count, key, strata, groups, present)

    outputs = jax.tree.map(
        to_host, _predict_folds(fit, predict, batch_size, X, y, weight, splits[:2])
    )
    kinds = [metric.takes for metric in resolved.values()] or ["scores"]
    predictions = dict(outputs) if isinstance(outputs, Mapping) else dict.fromkeys(kinds, outputs)
    if missing := set(kinds) - set(predictions):
        raise ValueError(f"The metrics need predict to return {', '.join(sorted(missing))} too")

    xp = namespace(*predictions.values(), splits.valid, valid)
    real = splits.weights(sample_weight) > 0
    usable = splits.valid & valid
    for values in predictions.values():
        usable &= ~(xp.isnan(values) & real).any(axis=-1)
    # A fold that predicts NaN scores NaN, and harms no other.
    cleaned = {
        kind: xp.where(usable[..., None], values, xp.zeros_like(values))
        for kind, values in predictions.items()
    }
    scores = score_folds(resolved, splits, y, cleaned, sample_weight, usable)
    decision = splits.scatter(predictions.get("scores", predictions[kinds[0]]))
    warn_if_undefined(scores, True, resolved, splits, y, sample_weight)
    scores, decision, numbered = jax.tree.map(to_device, (scores, decision, splits.folds))
    return CrossValidation(scores, decision, numbered, None)
