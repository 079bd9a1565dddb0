"""One fold's smooth score, and its gradient in the logarithms of the parameters."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm import soft
from jaxsvm._fit.job import Job
from jaxsvm._fit.terms import Fits, Settings
from jaxsvm._models.multiclass import as_duels
from jaxsvm._problem.status import FitInfo, has_model
from jaxsvm._selection.cross_validation import to_decisions
from jaxsvm._selection.held_out import Parts
from jaxsvm._selection.svm_metrics import score_decisions
from jaxsvm.metrics._registry import Metric, built_in


class Outcome(NamedTuple):
    """What a fold gives at one point.

    Attributes:
        smooth: Its smooth score.
        gradient: Of that, by each parameter's logarithm.
        decision: (h,) or (h, classes), the held-out scores.
        info: The fit's proof.
        trail: Where to start the next fit.
    """

    smooth: Array
    gradient: dict[str, Array]
    decision: Array
    info: FitInfo
    trail: Any


class Form(NamedTuple):
    """What the program is compiled for. The metric is the exact one, with its bound keywords."""

    settings: Settings
    multiclass: str | None
    metric: Metric
    keywords: tuple[tuple[str, Any], ...]


def split_static(job: Job, metric: Metric) -> tuple[Job, Form]:
    """A job as a pytree of arrays, and the rest of it. Equal metrics give equal forms."""
    keywords: dict[str, Any] = {}
    if isinstance(metric.function, partial) and built_in(metric.function):
        keywords, metric = metric.function.keywords, metric._replace(function=metric.function.func)
    arrays = job._replace(settings=None, multiclass=None, X=None)  # type: ignore[arg-type]
    return arrays, Form(job.settings, job.multiclass, metric, tuple(keywords.items()))


def _smooth_decision(job: Job, fits: Fits, decision: Array) -> Array:
    """Votes have no gradient, so a class scores by its worst duel, which the winner has won."""
    if job.multiclass != "one_vs_one" or fits.sigmoids is not None:
        return decision
    duels, own = as_duels(fits.scores, job.class_count), jnp.eye(job.class_count, dtype=bool)
    return jnp.where(own[..., None], jnp.inf, duels).min(axis=-2).mT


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


def smooth_fold(
    job: Job, logarithms: dict[str, Array], rows: Array, temperature: Array, trail: Any, form: Form
) -> Outcome:
    """Fit without the `rows` (h,), from a `trail`, and differentiate their smooth score."""
    part = Parts(rows[None], None, None, None, True)
    job = job._replace(
        inputs=job.inputs._replace(trail=trail),
        settings=form.settings,
        multiclass=form.multiclass,
        X=job.inputs.data.X,
    )

    def score(logarithms: dict[str, Array]) -> tuple[Array, tuple[Array, FitInfo, Any]]:
        grid = job.grid.with_values(job.grid.values | jax.tree.map(jnp.exp, logarithms))
        fits, _ = job._replace(grid=grid).solve(part.rows, ("scores",))
        decision, info = to_decisions(job, fits)
        smoothed = _smooth_decision(job, fits, decision)
        metric = _smooth_metric(form, smoothed, part.weights(job.sample_weight), temperature)
        value = score_decisions(job, part, {"": metric}, smoothed, has_model(info))[""]
        return value[0], (decision[0], FitInfo(*(leaf[0] for leaf in info)), fits.trail)

    (value, rest), gradient = jax.value_and_grad(score, has_aux=True)(logarithms)
    return Outcome(value, gradient, *rest)
