"""The folds' smooth scores, and their gradients in the parameters."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm import soft
from jaxsvm._backend.arrays import pick, stack_trees, take_along_last
from jaxsvm._backend.compiling import run
from jaxsvm._backend.xla import CPU
from jaxsvm._fit.job import Job
from jaxsvm._fit.terms import Fits, Settings
from jaxsvm._models.multiclass import as_duels
from jaxsvm._problem.status import FitInfo, has_model
from jaxsvm._selection.ascent import with_tuned
from jaxsvm._selection.cross_validation import to_decisions
from jaxsvm._selection.held_out import Splits
from jaxsvm._selection.svm_metrics import Decisions, score_decisions
from jaxsvm.metrics._registry import Metric, built_in


class Outcome(NamedTuple):
    """What a fold gives at one point.

    Attributes:
        smooth: Its smooth score.
        gradient: Of that, by each parameter.
        decision: The held-out scores.
        info: The fit's proof.
        start: Where to start the next fit.
    """

    smooth: Array
    gradient: dict[str, Array]
    decision: Decisions
    info: FitInfo
    start: Any


class Static(NamedTuple):
    """What the program is compiled for. The metric is the exact one, with its bound keywords."""

    settings: Settings
    multiclass: str | None
    weighs_classes: bool
    metric: Metric
    keywords: tuple[tuple[str, Any], ...]


def split_static(job: Job, metric: Metric) -> tuple[Job, Static]:
    """A job as a pytree of arrays, and the rest of it. Equal metrics give an equal rest."""
    keywords: dict[str, Any] = {}
    if isinstance(metric.function, partial) and built_in(metric.function):
        keywords, metric = metric.function.keywords, metric._replace(function=metric.function.func)
    static = "settings", "multiclass", "weighs_classes", "X", "feature_names"
    blank: dict[str, Any] = dict.fromkeys(static)
    arrays = job._replace(**blank)
    return arrays, Static(
        job.settings, job.multiclass, job.weighs_classes, metric, tuple(keywords.items())
    )


def _joined(arrays: Job, static: Static) -> Job:
    job = arrays._replace(X=arrays.data.X, settings=static.settings, multiclass=static.multiclass)
    return job._replace(weighs_classes=static.weighs_classes)


def _smooth_decisions(job: Job, fits: Fits, found: Decisions) -> Decisions:
    """Votes have no gradient, so a class scores by its worst duel, which the winner has won."""
    if job.multiclass != "one_vs_one" or found.plain is None:
        return found
    duels, own = as_duels(fits.scores, job.class_count), jnp.eye(job.class_count, dtype=bool)
    return found._replace(plain=jnp.where(own[..., None], jnp.inf, duels).min(axis=-2).mT)


def _smooth_metric(static: Static, decision: Array, weight: Array, temperature: Array) -> Metric:
    if not built_in(static.metric.function):
        return static.metric
    # In units of the scores' spread, so that stretching them, as a larger C does, gains nothing.
    share = (weight / weight.sum()).reshape(weight.shape + (1,) * (decision.ndim - weight.ndim))
    variance = (share * (decision - (share * decision).sum(axis=1)) ** 2).sum(axis=1).mean()
    spread = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    smooth = soft.counterpart(static.metric)
    keywords = dict(static.keywords, temperature=temperature * spread)
    return smooth._replace(function=partial(smooth.function, **keywords))


def _smooth_score(
    job: Job, split: Splits, found: Decisions, usable: Array, temperature: Array, static: Static
) -> Array:
    weight = split.weights(job.sample_weight)
    metric = _smooth_metric(static, found.followed(job), weight, temperature)
    return score_decisions(job, split, {"": metric}, found, usable)[""][0]


def smooth_fold(
    job: Job, values: dict[str, Array], rows: Any, temperature: Array, start: Any, static: Static
) -> Outcome:
    """Fit one split from a `start`, and differentiate the smooth score of its test rows."""
    job, split = _joined(job, static), Splits(rows[0][None], rows[1][None])

    def score(values: dict[str, Array]) -> tuple[Array, Any]:
        fits = _solve_at(job, values, split, start, ("scores",))
        found, info = to_decisions(job, fits)
        smoothed = _smooth_decisions(job, fits, found)
        value = _smooth_score(job, split, smoothed, has_model(info), temperature, static)
        return value, (*pick((found, info), 0), fits.start)

    (value, rest), gradient = jax.value_and_grad(score, has_aux=True)(values)
    return Outcome(value, gradient, *rest)


def _solve_at(job: Job, values: Any, splits: Splits, start: Any, keep: tuple[str, ...]) -> Fits:
    job = job._replace(grid=with_tuned(job.grid, values))
    return job.solve(keep, splits.left_out, splits.rows, True, start)[0]


def has_slopes(job: Job) -> bool:
    """Whether `smooth_folds_on_numpy` can differentiate this job."""
    kernel, plain = job.grid.kernel, job.multiclass is None and job.calibration_key is None
    simple = kernel is not None and kernel.stationary and not kernel.own_axes
    portable = job.settings.mesh is None and job.data.is_portable(job.settings.shards)
    return simple and plain and portable and not job.settings.form.nu


def _score_and_gradient(
    job: Job, rows: Any, scores: Array, usable: Array, temperature: Array, static: Static
) -> tuple[Array, Array]:
    job, split = _joined(job, static), Splits(rows[0][None], rows[1][None])
    return jax.value_and_grad(
        lambda f: _smooth_score(job, split, Decisions(f[None]), usable[None], temperature, static)
    )(scores)


def smooth_folds_on_numpy(
    arrays: Job, splits: Splits, temperature: Any, static: Static, values: Any, start: Any
) -> Outcome:
    """`smooth_fold` for all the splits. Only the metric's own gradient is compiled."""
    job = _joined(arrays, static)
    fits = _solve_at(job, values, splits, start, ("scores", "slopes"))
    found, info = to_decisions(job, fits)
    terms = splits[:2], found.plain, has_model(info)
    each = [
        run(CPU, _score_and_gradient, arrays, *pick(terms, fold), temperature, static=static)
        for fold in range(len(splits.rows))
    ]
    smooth, by_score = stack_trees(each)
    rows = splits.rows.clip(max=job.y.size - 1)
    gradient = {
        name: (by_score * take_along_last(fits.slopes[name], rows)).sum(axis=-1) / value
        for name, value in values.items()
    }
    return Outcome(smooth, gradient, found, info, fits.start)
