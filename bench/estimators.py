"""The estimators, against the core that they wrap and against scikit-learn's own."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn import svm
from sklearn.model_selection import GridSearchCV, check_cv

import jaxsvm
from bench import datasets
from bench.kernel_own import compared_rows
from bench.kernels import _agreement
from bench.measure import TimeLimit, best_time, cold_time, in_child, timed
from bench.report import Row, Verdict, speed_verdict
from jaxsvm import sklearn as estimators
from jaxsvm._selection.search import DEFAULT_C

MOST_OVERHEAD = 0.1
# The two sides take turns for this long, and for at least this many turns.
RACE_SECONDS, FEWEST_TURNS = 1.0, 7
LINEAR_SVC_TARGETS = {"debian_minilm": 5, "debian_sections": 2}
# Every class's objective has to be this near its own solver's optimum.
MATCHED_ERROR = 1e-3
# For the dual solver and the primal one, from the loosest.
LIBLINEAR_TOLERANCES = {True: (1, 0.3, 0.1, 0.03, 0.01, 1e-3), False: (0.1, 0.01, 1e-3)}


class Case(NamedTuple):
    """An estimator, by name, with its kernel and its data set."""

    estimator: str
    kernel: str
    data: str


BUNDLED = [
    Case("SVC", "rbf", "breast_cancer"),
    Case("SVC", "linear", "breast_cancer"),
    Case("SVCCV", "rbf", "breast_cancer"),
    Case("SVC", "linear", "generated_500k"),
]
PUBLIC = [
    Case("SVC", "rbf", "spambase"),
    Case("SVCCV", "rbf", "svmguide1"),
    Case("SVC", "rbf", "magic_10k"),
    Case("SVC", "rbf", "mnist_digits"),
    Case("SVR", "rbf", "cpusmall"),
    Case("SVC", "linear", "a9a"),
    Case("SVCCV", "linear", "magic"),
]


def _load(case: Case, folder: Path | None) -> datasets.Data:
    """In float64, which is what scikit-learn's users have."""
    X, y = datasets.load(case.data, folder)
    return X.astype(float), y


def _core_fit(case: Case, X: np.ndarray, y: np.ndarray) -> Callable[[], jaxsvm.Model]:
    """The call of the core that does the estimator's work, on the same folds."""
    if case.estimator != "SVCCV":
        loss = "epsilon_insensitive" if case.estimator == "SVR" else "hinge"
        return lambda: jax.block_until_ready(jaxsvm.fit(X, y, kernel=case.kernel, loss=loss))
    folds = np.empty(len(y), int)
    for fold, (_, test) in enumerate(check_cv(None, y, classifier=True).split(X, y)):
        folds[test] = fold
    return lambda: jax.block_until_ready(
        jaxsvm.grid_search(X, y, kernel=case.kernel, folds=folds).model
    )


def _take_turns(own: Callable[[], Any], core: Callable[[], Any]) -> tuple[float, float]:
    """Each side's median seconds. Taking turns exposes both to the same noise."""
    own(), core()
    turns: list[tuple[float, float]] = []
    while len(turns) < FEWEST_TURNS or np.sum(turns) < RACE_SECONDS:
        turns.append((timed(own)[0], timed(core)[0]))
    return median(turn[0] for turn in turns), median(turn[1] for turn in turns)


def time_own(case: Case, folder: Path | None) -> Iterator[dict[str, Any]]:
    """The estimator's first fit, and then its fits and predictions beside the core's."""
    X, y = _load(case, folder)
    estimator = getattr(estimators, case.estimator)(kernel=case.kernel)
    cold, core_fit = cold_time(lambda: estimator.fit(X, y))[0], _core_fit(case, X, y)
    model = core_fit()
    yield {
        "cold": cold,
        "fit": _take_turns(lambda: estimator.fit(X, y), core_fit),
        "predict": _take_turns(lambda: estimator.predict(X), lambda: np.asarray(model.predict(X))),
        "predicted": estimator.predict(compared_rows(X)),
    }


def time_peer(case: Case, folder: Path | None, cap: float) -> Iterator[Any]:
    """The seconds of scikit-learn's fit and prediction, and what it predicts."""
    X, y = _load(case, folder)
    peer = (svm.SVR if case.estimator == "SVR" else svm.SVC)(kernel=case.kernel, cache_size=2000)
    if case.estimator == "SVCCV":
        peer = GridSearchCV(peer, {"C": DEFAULT_C}, n_jobs=-1)
        # Its workers start outside the timing.
        GridSearchCV(svm.SVC(), {"C": [1]}, n_jobs=-1).fit(X[:20], np.arange(20) % 2)
    yield TimeLimit(cap)
    fit = best_time(lambda: peer.fit(X, y))[0]
    yield {"fit": fit}
    predict = best_time(lambda: peer.predict(X))[0]
    yield {"fit": fit, "predict": predict, "predicted": peer.predict(compared_rows(X))}


def _run_kernel_estimators(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    rows, added = [], {}
    for case in BUNDLED + (PUBLIC if folder else []):
        if names and case.data not in names:
            continue
        name = f"{case.estimator}, {case.kernel}, {case.data}"
        print(name, file=sys.stderr, flush=True)
        (own,) = in_child("bench.estimators.time_own", case, folder)
        *_, peer = in_child("bench.estimators.time_peer", case, folder, cap)
        stopped = isinstance(peer, TimeLimit)
        for work in ("fit", "predict"):
            seconds, core = own[work]
            added[f"{work}, {name}"] = seconds / core - 1
            note = f"{seconds / core - 1:+.0%} on the core"
            if work == "predict" and not stopped:
                note += f"; {_agreement(own['predicted'], peer['predicted'])}"
            if not (stopped and work == "predict"):
                theirs = cap if stopped else peer[work]
                row = Row(f"estimator's {work}", name, seconds, "scikit-learn", theirs, stopped)
                rows.append(row._replace(note=note, cold=own["cold"] if work == "fit" else None))
    if not added:
        return [], []
    worst = max(added, key=added.__getitem__)
    measured = f"median {median(added.values()):+.0%}; most {added[worst]:+.0%} ({worst})"
    target, met = f"at most {MOST_OVERHEAD:.0%}", added[worst] <= MOST_OVERHEAD
    return rows, [
        Verdict("time that an estimator adds to the core's", target, measured, met),
        *speed_verdict(rows, "estimator's fit", mean=2),
        *speed_verdict(rows, "estimator's predict", mean=2),
    ]


def _liblinear_objectives(peer: Any, X: Any, y: np.ndarray) -> np.ndarray:
    """Each class's objective, in which LIBLINEAR penalises the intercept."""
    margins = np.where(y[:, None] == peer.classes_, 1, -1) * peer.decision_function(X)
    penalty = (peer.coef_**2).sum(axis=1) + peer.intercept_**2
    return penalty / 2 + (np.maximum(1 - margins, 0) ** 2).sum(axis=0)


def time_linear_svc(name: str, folder: Path) -> Iterator[Row]:
    """`LinearSVC` beside its namesake, at their defaults and at matched accuracy."""
    X, y = datasets.debian(name, folder)

    def fit(estimator: Any) -> tuple[float, Any]:
        return best_time(lambda: estimator.fit(X, y))

    def row(work: str, own: tuple[float, Any], peer: tuple[float, Any], note: str) -> Row:
        note += f"; {_agreement(own[1].predict(X), peer[1].predict(X))}"
        return Row(f"LinearSVC {work}, {name}", name, own[0], "scikit-learn", peer[0], note=note)

    cold = cold_time(lambda: estimators.LinearSVC().fit(X, y))[0]
    own, peer = fit(estimators.LinearSVC()), fit(svm.LinearSVC(random_state=0))
    yield row("at the defaults", own, peer, "both at tol=0.0001")._replace(cold=cold)

    optimum = _liblinear_objectives(svm.LinearSVC(dual=True, tol=1e-4).fit(X, y), X, y)
    matched = [peer]
    for dual, tolerances in LIBLINEAR_TOLERANCES.items():
        for tol in tolerances:
            peer = fit(svm.LinearSVC(dual=dual, tol=tol, random_state=0))
            if (_liblinear_objectives(peer[1], X, y) <= (1 + MATCHED_ERROR) * optimum).all():
                matched.append(peer)
                break
            if peer[0] > min(seconds for seconds, _ in matched):
                break
    peer = min(matched, key=lambda found: found[0])
    own = fit(estimators.LinearSVC(tol=MATCHED_ERROR))
    yield row("matched", own, peer, f"peer at dual={peer[1].dual}, tol={peer[1].tol:g}")


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Measure the cases on the named sets, or all that can be had."""
    rows, verdicts = _run_kernel_estimators(names, folder, cap)
    for name, target in LINEAR_SVC_TARGETS.items():
        if folder and (not names or name in names):
            print(f"LinearSVC, {name}", file=sys.stderr, flush=True)
            for row in in_child("bench.estimators.time_linear_svc", name, folder):
                rows.append(row)
                verdicts += speed_verdict([row], row.work, least=target)
    return rows, verdicts
