"""One fold's smooth score, and its gradient in the logarithms of the parameters."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm import soft
from jaxsvm._backend.arrays import pick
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
    arrays = job._replace(
        settings=None, multiclass=None, weighs_classes=None, X=None, feature_names=None
    )  # type: ignore[arg-type]
    return arrays, Form(
        job.settings, job.multiclass, job.weighs_classes, metric, tuple(keywords.items())
    )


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


def smooth_fold(
    job: Job, logarithms: dict[str, Array], rows: Any, temperature: Array, start: Any, form: Form
) -> Outcome:
    """Fit one split from a `start`, and differentiate the smooth score of its test rows."""
    split = Splits(rows[0][None], rows[1][None], None, None, None, True)
    static = {name: getattr(form, name) for name in ("settings", "multiclass", "weighs_classes")}
    job = job._replace(X=job.data.X, **static)

    def score(logarithms: dict[str, Array]) -> tuple[Array, Any]:
        grid = job.grid.with_values(job.grid.values | jax.tree.map(jnp.exp, logarithms))
        fits, _ = job._replace(grid=grid).solve(
            ("scores",), split.left_out, split.rows, True, start
        )
        found, info = to_decisions(job, fits)
        smoothed, weight = _smooth_decisions(job, fits, found), split.weights(job.sample_weight)
        metric = _smooth_metric(form, smoothed.followed(job), weight, temperature)
        value = score_decisions(job, split, {"": metric}, smoothed, has_model(info))[""]
        return value[0], (*pick((found, info), 0), fits.start)

    (value, rest), gradient = jax.value_and_grad(score, has_aux=True)(logarithms)
    return Outcome(value, gradient, *rest)
