"""The folds' smooth scores, and their gradients in the logarithms of the parameters."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm import soft
from jaxsvm._backend.arrays import namespace, pick, stack_trees, take_along_last
from jaxsvm._backend.compiling import run
from jaxsvm._backend.xla import CPU
from jaxsvm._fit.job import Job
from jaxsvm._fit.terms import Fits, Settings
from jaxsvm._models.multiclass import as_duels
from jaxsvm._problem.status import FitInfo, has_model
from jaxsvm._selection.cross_validation import to_decisions
from jaxsvm._selection.held_out import Splits
from jaxsvm._selection.svm_metrics import Decisions, score_decisions
from jaxsvm.metrics._registry import Metric, built_in


class Outcome(NamedTuple):
    """What a fold gives at one point.

    Attributes:
        smooth: Its smooth score.
        gradient: Of that, by each parameter's logarithm.
        decision: The held-out scores.
        info: The fit's proof.
        start: Where to start the next fit.
    """

    smooth: Array
    gradient: dict[str, Array]
    decision: Decisions
    info: FitInfo
    start: Any


class Form(NamedTuple):
    """What the program is compiled for. The metric is the exact one, with its bound keywords."""

    settings: Settings
    multiclass: str | None
    weighs_classes: bool
    metric: Metric
    keywords: tuple[tuple[str, Any], ...]


def split_static(job: Job, metric: Metric) -> tuple[Job, Form]:
    """A job as a pytree of arrays, and the rest of it. Equal metrics give equal forms."""
    keywords: dict[str, Any] = {}
    if isinstance(metric.function, partial) and built_in(metric.function):
        keywords, metric = metric.function.keywords, metric._replace(function=metric.function.func)
    static = "settings", "multiclass", "weighs_classes", "X", "feature_names"
    blank: dict[str, Any] = dict.fromkeys(static)
    arrays = job._replace(**blank)
    return arrays, Form(
        job.settings, job.multiclass, job.weighs_classes, metric, tuple(keywords.items())
    )


def _joined(arrays: Job, form: Form) -> Job:
    job = arrays._replace(X=arrays.data.X, settings=form.settings, multiclass=form.multiclass)
    return job._replace(weighs_classes=form.weighs_classes)


def _smooth_decisions(job: Job, fits: Fits, found: Decisions) -> Decisions:
    """Votes have no gradient, so a class scores by its worst duel, which the winner has won."""
    if job.multiclass != "one_vs_one" or found.plain is None:
        return found
    duels, own = as_duels(fits.scores, job.class_count), jnp.eye(job.class_count, dtype=bool)
    return found._replace(plain=jnp.where(own[..., None], jnp.inf, duels).min(axis=-2).mT)


def _smooth_metric(form: Form, decision: Array, weight: Array, temperature: Array) -> Metric:
    if not built_in(form.metric.function):
        return form.metric
    # In units of the scores' spread, so that stretching them, as a larger C does, gains nothing.
    share = (weight / weight.sum()).reshape(weight.shape + (1,) * (decision.ndim - weight.ndim))
    variance = (share * (decision - (share * decision).sum(axis=1)) ** 2).sum(axis=1).mean()
    spread = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    smooth = soft.counterpart(form.metric)
    keywords = dict(form.keywords, temperature=temperature * spread)
    return smooth._replace(function=partial(smooth.function, **keywords))


def _smooth_score(
    job: Job, split: Splits, found: Decisions, usable: Array, temperature: Array, form: Form
) -> Array:
    weight = split.weights(job.sample_weight)
    metric = _smooth_metric(form, found.followed(job), weight, temperature)
    return score_decisions(job, split, {"": metric}, found, usable)[""][0]


def smooth_fold(
    job: Job, logarithms: dict[str, Array], rows: Any, temperature: Array, start: Any, form: Form
) -> Outcome:
    """Fit one split from a `start`, and differentiate the smooth score of its test rows."""
    job, split = _joined(job, form), Splits(rows[0][None], rows[1][None])

    def score(logarithms: dict[str, Array]) -> tuple[Array, Any]:
        fits = _solve_at(job, logarithms, split, start, ("scores",))
        found, info = to_decisions(job, fits)
        smoothed = _smooth_decisions(job, fits, found)
        value = _smooth_score(job, split, smoothed, has_model(info), temperature, form)
        return value, (*pick((found, info), 0), fits.start)

    (value, rest), gradient = jax.value_and_grad(score, has_aux=True)(logarithms)
    return Outcome(value, gradient, *rest)


def _solve_at(job: Job, logarithms: Any, splits: Splits, start: Any, keep: tuple[str, ...]) -> Fits:
    values = {name: namespace(value).exp(value) for name, value in logarithms.items()}
    job = job._replace(grid=job.grid.with_values(job.grid.values | values))
    return job.solve(keep, splits.left_out, splits.rows, True, start)[0]


def has_slopes(job: Job) -> bool:
    """Whether `smooth_folds_on_numpy` can differentiate this job."""
    kernel, plain = job.grid.kernel, job.multiclass is None and job.calibration_key is None
    simple = kernel is not None and kernel.stationary and not kernel.own_axes
    portable = job.settings.mesh is None and job.data.is_portable(job.settings.shards)
    return simple and plain and portable


def _score_and_gradient(
    job: Job, rows: Any, scores: Array, usable: Array, temperature: Array, form: Form
) -> tuple[Array, Array]:
    job, split = _joined(job, form), Splits(rows[0][None], rows[1][None])
    return jax.value_and_grad(
        lambda f: _smooth_score(job, split, Decisions(f[None]), usable[None], temperature, form)
    )(scores)


def smooth_folds_on_numpy(
    arrays: Job, splits: Splits, temperature: Any, form: Form, logarithms: Any, start: Any
) -> Outcome:
    """`smooth_fold` for all the splits. Only the metric's own gradient is compiled."""
    job = _joined(arrays, form)
    fits = _solve_at(job, logarithms, splits, start, ("scores", "slopes"))
    found, info = to_decisions(job, fits)
    terms = splits[:2], found.plain, has_model(info)
    each = [
        run(CPU, _score_and_gradient, arrays, *pick(terms, fold), temperature, form=form)
        for fold in range(len(splits.rows))
    ]
    smooth, by_score = stack_trees(each)
    rows = splits.rows.clip(max=job.y.size - 1)
    gradient = {
        name: (by_score * take_along_last(fits.slopes[name], rows)).sum(axis=-1)
        for name in logarithms
    }
    return Outcome(smooth, gradient, found, info, fits.start)
