"""Choose C and the kernel's parameters by gradient steps on a smooth cross-validated score."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from jaxsvm._backend.arrays import (
    ArrayLike,
    is_staged,
    is_traced,
    namespace,
    pick,
    stack_trees,
    to_device,
    to_host,
)
from jaxsvm._backend.choice import compiled_backend
from jaxsvm._backend.compiling import choose_backend, run
from jaxsvm._backend.progress import tracking, watch_tasks
from jaxsvm._backend.threads import count_workers, limit_blas, spread
from jaxsvm._backend.xla import padded_rows
from jaxsvm._fit.job import Job
from jaxsvm._fit.options import FitOptions, takes_fit_options
from jaxsvm._inputs.checks import as_scalar, require, whole_number
from jaxsvm._selection.cross_validation import summarise_splits
from jaxsvm._selection.experiment import prepare_experiment
from jaxsvm._selection.held_out import Folds, Splits
from jaxsvm._selection.search import Search, conclude, search_metrics
from jaxsvm._selection.smooth_folds import (
    Outcome,
    has_slopes,
    smooth_fold,
    smooth_folds_on_numpy,
    split_static,
)
from jaxsvm.metrics._registry import Metric, MetricLike, Metrics

DEFAULT_STEPS, DEFAULT_TEMPERATURE = 8, 0.1
# No parameter strays further than this factor from its start, where fits grow slow for no gain.
MOST_FACTOR = 1e3
# On few rows NumPy is as quick as a compiled program, because its folds share the rows of K. Past
# them, a program saves about these seconds on each entry of K in a fit, and takes these to compile.
FEW_ROWS, SAVING_PER_ENTRY, COMPILATION = 4096, 1e-9, 12.0

Evaluate = Callable[[dict[str, Array], Any], Outcome]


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


class _Adam:
    """The default tuner (Kingma and Ba, 2015). Optax's takes a second to import and compile."""

    # The gradient's size varies a thousandfold over the parameters and the steps, so its memory is
    # short. Chosen on seven public data sets.
    MEAN_DECAY, SQUARE_DECAY, FIRST_RATE, LAST_RATE, SLOWING_STEPS = 0.55, 0.7, 0.8, 0.3, 12

    def init(self, point: dict[str, Any]) -> Any:
        return np.float32(0), {name: (0 * value, 0 * value) for name, value in point.items()}

    def update(self, gradient: dict[str, Any], state: Any, _: Any) -> tuple[Any, Any]:
        steps, updates, moments = state[0] + 1, {}, {}
        slowed = (state[0] / self.SLOWING_STEPS).clip(max=1)
        rate = self.FIRST_RATE + (self.LAST_RATE - self.FIRST_RATE) * slowed
        for name, (mean, square) in state[1].items():
            mean = mean + (1 - self.MEAN_DECAY) * (gradient[name] - mean)
            square = square + (1 - self.SQUARE_DECAY) * (gradient[name] ** 2 - square)
            size = (square / (1 - self.SQUARE_DECAY**steps)) ** 0.5 + 1e-12
            updates[name] = -rate * mean / (1 - self.MEAN_DECAY**steps) / size
            moments[name] = mean, square
        return updates, (steps, moments)


def _ascend(climb: _Climb, folds: Outcome, start: Any, tuner: Any, metric: Metric) -> _Climb:
    sign, reach = 1 if metric.lower_is_better else -1, math.log(MOST_FACTOR)
    downhill = {
        name: sign * namespace(each).nan_to_num(each).mean(axis=0)
        for name, each in folds.gradient.items()
    }
    update = tuner.update if isinstance(tuner, _Adam) else jax.jit(tuner.update)
    updates, state = update(downhill, climb.optimizer_state, climb.logarithms)
    moved = {
        name: to_host(value + updates[name]).clip(start[name] - reach, start[name] + reach)
        for name, value in climb.logarithms.items()
    }
    return _Climb(moved, state, folds.start)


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


def _prefers_numpy(job: Job, splits: Splits, steps: int, terms: Any) -> bool:
    """Whether to fit the folds on NumPy, since compiling their gradient would not repay itself."""
    rows, fits = padded_rows(job.y.size), steps * len(splits.rows)
    program = "tune", rows, job.data.X.shape[1], type(job.grid.kernel), job.settings
    saving = fits * SAVING_PER_ENTRY * max(rows**2 - FEW_ROWS**2, 0)
    backend = choose_backend((job, terms), program, saving, COMPILATION, portable=has_slopes(job))
    return not backend.compiled


def _compiled_folds(
    job: Job, splits: Splits, metric: Metric, temperature: Any, start: Any
) -> tuple[Evaluate, Any]:
    """A function of the point and the folds' starts that gives their outcomes, and first starts."""
    arrays, form = split_static(job, metric)
    arrays, rows, count = jax.tree.map(to_device, arrays), splits[:2], len(splits.rows)
    traced = is_traced(arrays, rows, start, temperature)
    workers = count_workers(arrays, rows, start, temperature)

    def evaluate_fold(logarithms: Any, last: Any, fold: Any) -> Outcome:
        terms = logarithms, pick(rows, fold), temperature, last
        return run(compiled_backend(), smooth_fold, arrays, *terms, form=form)

    def evaluate(logarithms: Any, starts: Any) -> Outcome:
        with limit_blas(workers):
            return spread(
                lambda fold: evaluate_fold(logarithms, pick(starts, fold), fold),
                count,
                workers,
                traced=traced,
                fetch=to_host,
                watch=watch_tasks(count * job.machines, count, traced),
            )

    # A start of zeros has C = 0, from which a fit starts cold.
    shapes = jax.eval_shape(lambda point: evaluate_fold(point, (), 0).start, start)
    return evaluate, jax.tree.map(lambda leaf: np.zeros((count, *leaf.shape), leaf.dtype), shapes)


def _numpy_folds(
    job: Job, splits: Splits, metric: Metric, temperature: Any, _: Any
) -> tuple[Evaluate, Any]:
    arrays, form = split_static(job, metric)
    return partial(smooth_folds_on_numpy, arrays, splits, temperature, form), ()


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
    experiment = prepare_experiment(X, y, C, folds, fold_count, FitOptions(**options))
    job, splits = experiment.only_job("tune"), experiment.splits
    metric = "roc_auc" if metric is None and job.labels is not None else metric
    name, suited = search_metrics(job, metric, metrics)
    start = _starting_point(job, over)
    temperature = as_scalar("temperature", temperature).astype(job.grid.dtype)
    require((temperature > 0) & (temperature < np.inf), "temperature must be positive and finite")
    tuner = _Adam() if tuner is None else tuner
    if not (hasattr(tuner, "init") and hasattr(tuner, "update")):
        raise ValueError("tuner must be an optax optimiser, such as optax.adam(0.3)")

    job = job._replace(valid=job.valid & splits.valid)
    # A compiled program holds targets in the working precision, so far ones go in centred.
    origin = job.y_origin if job.has_far_targets else 0
    centred = job._replace(y=job.y - origin, y_origin=job.y_origin - origin)
    on_numpy = not is_staged() and _prefers_numpy(job, splits, steps, (splits.rows, temperature))
    prepare_folds = _numpy_folds if on_numpy else _compiled_folds
    evaluate, starts = prepare_folds(centred, splits, suited[name], temperature, start)

    def step(climb: _Climb, _: Any) -> tuple[_Climb, tuple[Any, Outcome]]:
        found = evaluate(climb.logarithms, climb.starts)
        moved = _ascend(climb, found, start, tuner, suited[name])
        return moved, (climb.logarithms, found._replace(start=None))

    climb = _Climb(start, tuner.init(start), starts)
    with tracking(experiment.options.progress, (steps * len(splits.rows) + 1) * job.machines):
        logarithms, outcomes = _repeat(step, climb, steps, is_traced(job, splits.rows, temperature))
        held_out = jax.tree.map(lambda scores: scores + origin, outcomes.decision)
        cv = summarise_splits(job, splits, suited, held_out, outcomes.info)
        params = {n: namespace(v).stack([v] * steps) for n, v in job.grid.values.items()}
        params |= {n: namespace(v).exp(v) for n, v in logarithms.items()}

        def visited(index: Any) -> Job:
            return job._replace(grid=job.grid.with_values(pick(params, index)))

        search = conclude(experiment, replace(cv, params=params), name, suited, visited)
    return Tuning(**vars(search), smooth_scores=to_device(outcomes.smooth.mean(axis=-1)))
