"""Choose C and the other parameters by cross-validation, and refit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm._backend.arrays import ArrayLike, is_traced, namespace, pick, to_device, to_host
from jaxsvm._backend.progress import tracking
from jaxsvm._fit.job import Job
from jaxsvm._fit.options import DEFAULT_C, FitOptions, takes_fit_options
from jaxsvm._inputs.checks import choose, require
from jaxsvm._models import tables
from jaxsvm._models.model import Model
from jaxsvm._problem.status import warn_unless_converged
from jaxsvm._selection.cross_validation import CrossValidation
from jaxsvm._selection.experiment import (
    Experiment,
    Preprocess,
    prepare_experiment,
    publish,
    validate,
)
from jaxsvm._selection.held_out import Folds
from jaxsvm._selection.svm_metrics import default_metrics, suit_metrics
from jaxsvm.metrics._inference import Comparison, corrected_t_test
from jaxsvm.metrics._registry import Metric, MetricLike, Metrics, resolve

# A table shows a parameter to three digits, which are enough to name it.
SHOWN_PRECISION = 5e-3

Candidate = Any


def _is_near(values: Any, wanted: Any) -> Any:
    """Which values equal the wanted one, or failing that, round to it."""
    equal = values == wanted
    if isinstance(wanted, str) or values.dtype.kind == "U" or equal.any():
        return equal
    return np.isclose(values, wanted, rtol=SHOWN_PRECISION, atol=0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Search:
    """The outcome of a grid search.

    Attributes:
        best_params: The best C, and by name any kernel parameters, epsilon and listed kernel.
        best_index: Their position in the flattened grid.
        best_score: Its mean score. Having been chosen for it, it is a little optimistic.
        model: The model refitted on all rows, or None if the search was told not to refit.
        cv: Every candidate's results.
        metric: The name of the metric that chose.
        lower_is_better: Whether that metric was minimised.
        test_size: The test rows' share of the rows that a split uses, on average.
    """

    best_params: dict[str, Any]
    best_index: Array
    best_score: Array
    model: Model
    cv: CrossValidation
    metric: str = field(metadata={"static": True})
    lower_is_better: bool = field(default=False, kw_only=True, metadata={"static": True})
    test_size: Any = field(default=None, kw_only=True)

    def _scores_of(self, candidate: Candidate) -> Any:
        scores = to_host(self.cv.scores[self.metric])
        axes, scores = scores.ndim - 1, scores.reshape(-1, scores.shape[-1])
        if not isinstance(candidate, Mapping):
            count, candidate = len(scores), to_host(candidate)
            if candidate.ndim or candidate.dtype.kind not in "iu":
                raise ValueError("A candidate is a row's number or a dict, as in {'kernel': 'rbf'}")
            known = (candidate >= -count) & (candidate < count)
            require(known, f"There is no candidate {candidate}: the search has {count}")
            return pick(scores, candidate)
        matches: Any = True
        for name, wanted in candidate.items():
            choose("A candidate's parameter", name, self.cv.params)
            values = to_host(self.cv.params[name])
            values = values.reshape(len(scores), *values.shape[axes:])
            matches = matches & _is_near(values, wanted).reshape(len(scores), -1).all(axis=1)
        require(np.any(matches), f"No candidate has {dict(candidate)}: see cv.params")
        scores = namespace(scores, matches).where(np.reshape(matches, (-1, 1)), scores, np.nan)
        return pick(scores, best_candidate(scores.mean(axis=-1), self.lower_is_better)[0])

    def compare(self, first: Candidate, second: Candidate | None = None) -> Comparison:
        """Nadeau and Bengio's (2003) corrected t-test between two candidates, on `metric`.

        Args:
            first: A row of the search's table, by its number. Or a dict of parameters, such as
                `{"kernel": "rbf"}`, which stands for the best candidate that has them.
            second: Another. The default is the best of all.

        Returns:
            The first's mean score less the second's, with its standard error and p-value.

        Example:
            >>> X = np.linspace(-1, 1, 40)[:, None]
            >>> search = grid_search(X, abs(X[:, 0]) > 0.5, C=10, kernel=["linear", "rbf"])
            >>> bool(search.compare({"kernel": "linear"}, {"kernel": "rbf"}).p_value < 0.05)
            True
        """
        scores = map(self._scores_of, (first, self.best_index if second is None else second))
        return corrected_t_test(*scores, test_size=self.test_size)

    def _describe(self, whole: bool) -> str:
        # A network's weights would not fit in a line.
        shown = {n: v for n, v in self.best_params.items() if n in self.cv.params}
        return tables.describe(replace(self, best_params=shown), whole=whole)

    def to_frame(self, *, per_fold: bool = False) -> Any:
        """`cv.to_frame()`, with a column that marks the best point."""
        return tables.to_frame(self.cv, self.best_index, per_fold=per_fold)

    def __repr__(self) -> str:
        return self._describe(whole=False)

    def __str__(self) -> str:
        return self._describe(whole=True)


class NoBestCandidateError(ValueError):
    """The metric is undefined for every candidate. Their results are `cv`."""

    cv: CrossValidation


def best_candidate(means: Any, lower_is_better: bool = False) -> tuple[Any, Any]:
    """The flat index of the first best mean, which is never a NaN, and whether there is one."""
    means = to_host(means).ravel()
    xp = namespace(means)
    defined = ~xp.isnan(means)
    merit = xp.where(defined, -means if lower_is_better else means, -xp.inf)
    return xp.argmax(defined & (merit == merit.max())), defined.any()


def search_metrics(
    job: Job, metric: MetricLike | None, others: Metrics | None
) -> tuple[str, dict[str, Metric]]:
    """The name of the metric that chooses, and all the metrics to report."""
    name, chooser = resolve(default_metrics(job)[0] if metric is None else metric)
    return name, suit_metrics(job, others) | suit_metrics(job, {name: chooser})


def choose_candidate(
    cv: CrossValidation, name: str, metric: Metric, candidate: Callable[[Any], Job]
) -> tuple[Any, Job]:
    """The best candidate's flat index, and its job. Under a trace, C is NaN if there is none."""
    index, found = best_candidate(cv.scores[name].mean(axis=-1), metric.lower_is_better)
    if not (is_traced(found) or found):
        error = NoBestCandidateError(
            f"{name} is undefined for every candidate, so none is best: a fold may lack a class, a "
            "class may never be predicted, or no fit had a solution"
        )
        error.cv = cv
        raise error
    job = candidate(index)
    C = namespace(index, job.grid.C).where(found, job.grid.C, np.nan)
    return index, job._replace(grid=replace(job.grid, C=C))


def _test_size(experiment: Experiment) -> Any:
    """The mean share of test rows among those that a split uses, which may not be all."""
    job, splits = experiment.job, experiment.splits
    present = np.ones(len(job.y), bool) if job.sample_weight is None else job.sample_weight > 0
    tested = splits.weights(present).sum(axis=-1)
    left_out = splits._replace(rows=splits.left_out).weights(present).sum(axis=-1)
    return (tested / (tested + present.sum() - left_out)).mean().astype(job.grid.dtype)


def conclude(
    experiment: Experiment,
    cv: CrossValidation,
    name: str,
    metrics: dict[str, Metric],
    candidate: Callable[[Any], Job],
    refit: bool = True,
) -> Search:
    """Choose the best candidate, refit it on all rows, and warn of what went wrong."""
    published = publish(experiment, metrics, cv)
    index, best = choose_candidate(cv, name, metrics[name], candidate)
    model: Any = best.fit() if refit else None
    if refit and experiment.options.warn:
        warn_unless_converged(model.info)
    score = to_device(pick(cv.scores[name].mean(axis=-1).ravel(), index))
    params = {"kernel": pick(cv.params["kernel"], index)} if experiment.kernel_names else {}
    params = {
        n: v if is_traced(v) or v.ndim else v.item() for n, v in (params | best.grid.values).items()
    }
    return Search(
        params,
        to_device(index),
        score,
        model,
        published,
        name,
        lower_is_better=metrics[name].lower_is_better,
        test_size=to_device(_test_size(experiment)),
    )


@takes_fit_options
def grid_search(
    X: ArrayLike,
    y: ArrayLike,
    C: ArrayLike = DEFAULT_C,
    *,
    metric: MetricLike | None = None,
    folds: Folds = 5,
    metrics: Metrics | None = (),
    fold_count: int | None = None,
    preprocess: Preprocess = None,
    refit: bool = True,
    **options: Any,
) -> Search:
    """Cross-validate a grid, and refit on all rows the point whose mean `metric` is best.

    Args:
        X: (n, d).
        y: (n,), labels or targets.
        C: The values to try. The default is ten from 0.001 to 100.
        metric: The one that chooses: by default accuracy, or R². A tie goes to the first point.
        folds: As for `cross_validate`, as are `fold_count` and `preprocess`.
        metrics: Further ones to report.
        refit: False leaves out the last fit, and so the model.
        **options: Any keyword of `fit`. `kernel` may be a list of kernels, each with its own grid.

    Example:
        >>> X = np.linspace(-1, 1, 40)[:, None]
        >>> search = grid_search(X, abs(X[:, 0]) > 0.5, C=[0.01, 10], kernel=["linear", "rbf"])
        >>> search.best_params["kernel"], search.model.predict([[0.0], [0.9]]).tolist()
        ('rbf', [False, True])
    """
    given = FitOptions(**options)
    experiment = prepare_experiment(X, y, C, folds, fold_count, given, preprocess=preprocess)
    name, suited = search_metrics(experiment.job, metric, metrics)
    fits = experiment.fits_per_split * len(experiment.splits.rows) + refit * experiment.job.machines
    with tracking(given.progress, fits):
        cv = validate(experiment, suited)
        return conclude(experiment, cv, name, suited, experiment.candidate, refit)
