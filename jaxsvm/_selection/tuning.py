"""Choose C and the kernel's parameters by gradient steps on a smooth cross-validated score."""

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
from jaxsvm._backend.parameters import unpack
from jaxsvm._backend.progress import tracking, watch_tasks
from jaxsvm._backend.threads import count_workers, limit_blas, spread
from jaxsvm._backend.xla import padded_rows
from jaxsvm._fit.job import Job
from jaxsvm._fit.options import FitOptions, takes_fit_options
from jaxsvm._inputs.checks import as_scalar, require, whole_number
from jaxsvm._selection.ascent import Adam, Space, with_tuned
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
# On few rows NumPy is as quick as a compiled program, because its folds share the rows of K. Past
# them, a program saves about these seconds on each entry of K in a fit, and takes these to compile.
FEW_ROWS, SAVING_PER_ENTRY, COMPILATION = 4096, 1e-9, 12.0

Evaluate = Callable[[dict[str, Array], Any], Outcome]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Search):
    """A search whose candidates are the steps. `cv` and `cv.params` are the history.

    Attributes:
        smooth_scores: (steps,), the mean smooth metric that was followed.
    """

    smooth_scores: Array


class _Climb(NamedTuple):
    point: dict[str, Any]
    tuner_state: Any
    starts: Any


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
    arrays, static = split_static(job, metric)
    arrays, rows, count = jax.tree.map(to_device, arrays), splits[:2], len(splits.rows)
    traced = is_traced(arrays, rows, start, temperature)
    workers = count_workers(arrays, rows, start, temperature)

    def evaluate_fold(values: Any, last: Any, fold: Any) -> Outcome:
        terms = values, pick(rows, fold), temperature, last
        return run(compiled_backend(), smooth_fold, arrays, *terms, static=static)

    def evaluate(values: Any, starts: Any) -> Outcome:
        with limit_blas(workers):
            return spread(
                lambda fold: evaluate_fold(values, pick(starts, fold), fold),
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
    arrays, static = split_static(job, metric)
    return partial(smooth_folds_on_numpy, arrays, splits, temperature, static), ()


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

    The search starts from `C` and the kernel as given. Numbers and positive vectors move by their
    logarithms, and a custom kernel's other arrays by their entries. Each fit starts from the last.
    The exact metric then chooses among the points visited.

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

    Example:
        >>> X = np.linspace(-1, 1, 40)[:, None]
        >>> tuned = tune(X, np.cos(6 * X[:, 0]) > 0, kernel="rbf", folds=2, steps=3)
        >>> bool(tuned.best_score > tuned.cv.mean("roc_auc")[0])
        True
    """
    whole_number("steps", steps, 1)
    experiment = prepare_experiment(X, y, C, folds, fold_count, FitOptions(**options))
    job, splits = experiment.only_job("tune"), experiment.splits
    if job.outputs:
        raise ValueError("tune takes one column of y: tune each, or use grid_search for them all")
    metric = "roc_auc" if metric is None and job.labels is not None else metric
    name, suited = search_metrics(job, metric, metrics)
    space = Space.of(job.grid, over)
    temperature = as_scalar("temperature", temperature).astype(job.grid.dtype)
    require((temperature > 0) & (temperature < np.inf), "temperature must be positive and finite")
    tuner = Adam(space.unit) if tuner is None else tuner
    if not (hasattr(tuner, "init") and hasattr(tuner, "update")):
        raise ValueError("tuner must be an optax optimiser, such as optax.adam(0.3)")

    job = job._replace(valid=job.valid & splits.valid)
    # A compiled program holds targets in the working precision, so far ones go in centred.
    origin = job.y_origin if job.has_far_targets else 0
    centred = job._replace(y=job.y - origin, y_origin=job.y_origin - origin)
    on_numpy = not is_staged() and _prefers_numpy(job, splits, steps, (splits.rows, temperature))
    prepare_folds = _numpy_folds if on_numpy else _compiled_folds
    evaluate, starts = prepare_folds(centred, splits, suited[name], temperature, space.start)

    sign = 1 if suited[name].lower_is_better else -1

    def step(climb: _Climb, _: Any) -> tuple[_Climb, tuple[Any, Outcome]]:
        found = evaluate(values := space.values(climb.point), climb.starts)
        gradients = jax.tree.map(lambda leaf: sign * leaf, found.gradient)
        moved = space.step(climb.point, gradients, tuner, climb.tuner_state)
        return _Climb(*moved, found.start), (values, found._replace(gradient={}, start=None))

    climb = _Climb(space.start, tuner.init(space.start), starts)
    with tracking(experiment.options.progress, (steps * len(splits.rows) + 1) * job.machines):
        visited, outcomes = _repeat(step, climb, steps, is_traced(job, splits.rows, temperature))
        held_out = jax.tree.map(lambda scores: scores + origin, outcomes.decision)
        cv = summarise_splits(job, splits, suited, held_out, outcomes.info)
        params = {
            n: visited.get(n, namespace(v).stack([v] * steps)) for n, v in job.grid.values.items()
        }

        def job_at(index: Any) -> Job:
            return job._replace(grid=with_tuned(job.grid, pick(visited, index)))

        search = conclude(experiment, replace(cv, params=params), name, suited, job_at)
    trees = {n: search.model.kernel.params[n] for n in visited if n not in params}  # type: ignore[union-attr]
    # A network's activation functions cannot leave a transformation unless they stay wrapped.
    best_params = search.best_params | (trees if is_traced(trees) else unpack(trees))
    smooth_scores = to_device(outcomes.smooth.mean(axis=-1))
    return Tuning(**vars(replace(search, best_params=best_params)), smooth_scores=smooth_scores)
