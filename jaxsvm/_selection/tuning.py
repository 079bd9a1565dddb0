"""Choose C and the kernel's parameters by gradient steps on a smooth cross-validated score."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._backend.arrays import (
    ArrayLike,
    is_traced,
    namespace,
    pick,
    stack_trees,
    to_device,
    to_host,
)
from jaxsvm._backend.choice import compiled_backend
from jaxsvm._backend.compiling import run
from jaxsvm._backend.progress import tracking, watch_tasks
from jaxsvm._backend.threads import count_workers, limit_blas, spread
from jaxsvm._fit.job import Job
from jaxsvm._fit.options import FitOptions, takes_fit_options
from jaxsvm._inputs.checks import as_scalar, require, whole_number
from jaxsvm._selection.cross_validation import prepare_study, summarise_splits
from jaxsvm._selection.held_out import Folds, Splits
from jaxsvm._selection.search import Search, conclude, search_metrics
from jaxsvm._selection.smooth_folds import Outcome, smooth_fold, split_static
from jaxsvm.metrics._registry import Metric, MetricLike, Metrics

DEFAULT_STEPS, DEFAULT_TEMPERATURE = 8, 0.1
# No parameter strays further than this factor from its start, where fits grow slow for no gain.
MOST_FACTOR = 1e3


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Search):
    """A search whose candidates are the steps. `cv` is the history, with `cv.params` for each.

    Attributes:
        smooth_scores: (steps,), the mean smooth metric that was followed.
    """

    smooth_scores: Array


class _Climb(NamedTuple):
    logarithms: dict[str, Array]
    optimizer_state: Any
    starts: Any


@cache
def _default_optimizer() -> Any:
    import optax  # Importing it takes longer than most fits.

    # The gradient's size varies a thousandfold over the parameters and the steps, so Adam's memory
    # is short. Chosen on seven public data sets.
    return optax.adam(optax.linear_schedule(0.8, 0.3, 12), b1=0.55, b2=0.7, eps=1e-12)


@partial(jax.jit, static_argnames=("optimizer", "lower_is_better"))
def _ascend(
    climb: _Climb, gradient: Any, start: Any, optimizer: Any, lower_is_better: bool
) -> _Climb:
    sign, reach = 1 if lower_is_better else -1, np.log(MOST_FACTOR)
    downhill = jax.tree.map(lambda folds: sign * jnp.nan_to_num(folds).mean(axis=0), gradient)
    updates, state = optimizer.update(downhill, climb.optimizer_state, climb.logarithms)
    moved = {
        name: jnp.clip(value + updates[name], start[name] - reach, start[name] + reach)
        for name, value in climb.logarithms.items()
    }
    return _Climb(moved, state, climb.starts)


def _starting_point(job: Job, over: Iterable[str] | None) -> dict[str, Any]:
    """The logarithms of the parameters to tune."""
    values = job.grid.values
    if job.grid.shape:
        raise ValueError(f"tune starts from one point, not from a grid of shape {job.grid.shape}")
    over = [over] if isinstance(over, str) else over
    if over is None:
        over = [name for name in values if name not in ("coef0", "degree", "epsilon")]
    start = {}
    for name in over:
        if name not in values or name == "degree":
            known = ", ".join(name for name in values if name != "degree")
            raise ValueError(f"{name!r} cannot be tuned here: choose from {known}")
        value = job.grid.narrowed(name)
        require((value > 0) & (value < np.inf), f"To be tuned, {name} must be positive and finite")
        start[name] = namespace(value).log(value)
    if not start:
        raise ValueError("over names no parameter to tune")
    return start


def _stepper(
    job: Job, splits: Splits, metric: Metric, temperature: Any, start: Any, optimizer: Any
) -> tuple[Callable[[_Climb, Any], tuple[_Climb, tuple[Any, Outcome]]], _Climb]:
    """A step, which also gives the point that it left and the folds' outcomes, and its start."""
    if job.labels is None:
        # The compiled program holds targets in the working precision, so they go in centred.
        job = job._replace(y=job.y - job.y_origin, y_origin=0)
    arrays, form = split_static(job, metric)
    arrays, rows, count = jax.tree.map(to_device, arrays), splits[:2], len(splits.rows)
    traced = is_traced(arrays, rows, start, temperature)
    workers = count_workers(arrays, rows, start, temperature)

    def evaluate(logarithms: Any, last: Any, fold: Any) -> Outcome:
        terms = logarithms, pick(rows, fold), temperature, last
        return run(compiled_backend(), smooth_fold, arrays, *terms, form=form)

    def step(climb: _Climb, _: Any) -> tuple[_Climb, tuple[Any, Outcome]]:
        with limit_blas(workers):
            folds = spread(
                lambda fold: evaluate(climb.logarithms, pick(climb.starts, fold), fold),
                count,
                workers,
                traced=traced,
                fetch=to_host,
                watch=watch_tasks(count * job.machines, count, traced),
            )
        moved = _ascend(
            climb._replace(starts=None), folds.gradient, start, optimizer, metric.lower_is_better
        )
        return moved._replace(starts=folds.start), (climb.logarithms, folds._replace(start=None))

    # A start of zeros has C = 0, from which a fit starts cold.
    shapes = jax.eval_shape(lambda point: evaluate(point, (), 0).start, start)
    starts = jax.tree.map(lambda leaf: np.zeros((count, *leaf.shape), leaf.dtype), shapes)
    return step, _Climb(start, optimizer.init(start), starts)


def _repeat(step: Callable[..., Any], climb: _Climb, steps: int, traced: bool) -> Any:
    if traced:
        return lax.scan(step, climb, length=steps)[1]
    history = []
    for _ in range(steps):
        climb, visited = step(climb, None)
        history.append(jax.tree.map(to_host, visited))
    return stack_trees(history)


@takes_fit_options
def tune(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = 1.0,
    *,
    metric: MetricLike | None = None,
    over: str | Iterable[str] | None = None,
    steps: int = DEFAULT_STEPS,
    tuner: Any = None,
    temperature: ArrayLike = DEFAULT_TEMPERATURE,
    folds: Folds = 5,
    metrics: Metrics = (),
    fold_count: int | None = None,
    **options: Any,
) -> Tuning:
    """Follow the gradient of a smooth cross-validated metric, and refit at the best point seen.

    The search starts from `C` and the kernel as given, and moves their logarithms. Each fit starts
    from the last. The exact metric then chooses among the points visited.

    Args:
        X: (n, d).
        y: (n,), labels or targets.
        C: Where to start.
        metric: A built-in metric, whose counterpart in `jaxsvm.soft` is followed, or a
            differentiable function of your own. The default is ROC AUC, or R² for regression.
        over: The parameters to move. The default is C, gamma and those of a custom kernel.
        steps: The number of points to visit.
        tuner: An optax optimiser. The default is Adam.
        temperature: That of the smooth metric, in standard deviations of the held-out scores.
        folds: As for `cross_validate`, as is `fold_count`.
        metrics: Further ones to report.
        **options: Any other keyword of `fit`.
    """
    whole_number("steps", steps, 1)
    study = prepare_study(X, y, C, folds, fold_count, FitOptions(**options))
    job, splits = study.job, study.splits
    metric = "roc_auc" if metric is None and job.labels is not None else metric
    name, suited = search_metrics(job, metric, metrics)
    start = _starting_point(job, over)
    temperature = as_scalar("temperature", temperature).astype(job.grid.dtype)
    require((temperature > 0) & (temperature < np.inf), "temperature must be positive and finite")
    tuner = _default_optimizer() if tuner is None else tuner
    if not (hasattr(tuner, "init") and hasattr(tuner, "update")):
        raise ValueError("tuner must be an optax optimiser, such as optax.adam(0.3)")

    job = job._replace(valid=job.valid & splits.valid)
    step, climb = _stepper(job, splits, suited[name], temperature, start, tuner)
    with tracking(study.options.progress, (steps * len(splits.rows) + 1) * job.machines):
        logarithms, outcomes = _repeat(step, climb, steps, is_traced(job, splits.rows, temperature))
        held_out = jax.tree.map(lambda scores: scores + job.y_origin, outcomes.decision)
        cv = summarise_splits(job, splits, suited, held_out, outcomes.info)
        params = {n: namespace(v).stack([v] * steps) for n, v in job.grid.values.items()}
        params |= {n: namespace(v).exp(v) for n, v in logarithms.items()}
        search = conclude(study, replace(cv, params=params), name, suited)
    return Tuning(**vars(search), smooth_scores=to_device(outcomes.smooth.mean(axis=-1)))
