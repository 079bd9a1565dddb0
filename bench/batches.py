"""On a CPU: jobs whose many fits share X or K, against scikit-learn's one fit at a time."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.svm import SVC, LinearSVC

import jaxsvm
from bench import datasets
from bench.measure import TimeLimit, best_time, in_child, timed
from bench.report import Row, Verdict, speed_verdict

SECTIONS, CLASSES, EPISODES = "50 classes", "many classes of 5 to 10 rows", "1,000 episodes"
PERMUTATIONS, RBF_GRID = "200 permutations × 5 folds", "RBF, 50 C × 10 folds"
REST_GRID = "10 classes against the rest, 10 C × 5 folds"
TARGETS = {SECTIONS: 4, CLASSES: 2, EPISODES: 5, PERMUTATIONS: 10, RBF_GRID: 2.5, REST_GRID: 20}
COMPARED_ROWS, GRID_CLASSES = 200, 10


class Race(NamedTuple):
    """Two calls, and for each a function from its result to numbers that should agree."""

    own: Callable[[], Any]
    read_own: Callable[[Any], Any]
    peer_name: str
    peer: Callable[[], Any]
    read_peer: Callable[[Any], Any]


def _one_fit(X: Any, y: np.ndarray, kernel: str) -> Race:
    def predict(model: Any) -> Any:
        return model.predict(X[:: X.shape[0] // COMPARED_ROWS])

    peer = partial(SVC(kernel=kernel, cache_size=2000).fit, X, y)
    return Race(partial(jaxsvm.fit, X, y, kernel=kernel), predict, "SVC", peer, predict)


def _small_classes(classes: int, kernel: str, _: Path | None) -> Race:
    random = np.random.default_rng(0)
    y = np.repeat(np.arange(classes), random.integers(5, 11, classes))
    X = random.normal(size=(classes, 128))[y] + random.normal(size=(y.size, 128))
    return _one_fit(X.astype(np.float32), y, kernel)


def _episodes(folder: Path) -> Race:
    (X, y), random = datasets.debian("debian_minilm", folder), np.random.default_rng(0)
    members = [np.flatnonzero(y == label) for label in np.unique(y)]
    chosen = (random.choice(len(members), 5, replace=False) for _ in range(1000))
    X = X[[[row for c in five for row in random.choice(members[c], 5, False)] for five in chosen]]
    y = np.tile(np.repeat(np.arange(5), 5), (len(X), 1))
    return Race(
        partial(jax.jit(jax.vmap(partial(jaxsvm.fit, classes=5))), *jax.device_put((X, y))),
        lambda models: models.intercept,
        "a loop of SVC",
        lambda: [SVC(kernel="linear").fit(*episode) for episode in zip(X, y, strict=True)],
        lambda models: [-model.intercept_ for model in models],
    )


def _permutations(_: Path | None) -> Race:
    random, folds = np.random.default_rng(0), np.arange(200) % 5
    X = random.normal(size=(200, 20_000)).astype(np.float32)
    labels = np.array([random.permutation(200) % 2 for _ in range(200)])

    def score(X: Any, y: Any) -> Any:
        return jaxsvm.cross_validate(X, y, folds=folds, metrics=["accuracy"]).mean("accuracy")

    def peer() -> Any:
        K, found = (X @ X.T).astype(float), []
        for train, test in PredefinedSplit(folds).split():
            square, cross = K[np.ix_(train, train)], K[np.ix_(test, train)]
            for y in labels:
                found.append(
                    SVC(kernel="precomputed").fit(square, y[train]).predict(cross) == y[test]
                )
        return np.reshape(found, (5, len(labels), -1)).mean(axis=(0, 2))

    own = partial(jax.jit(jax.vmap(score, (None, 0))), *jax.device_put((X, labels)))
    return Race(own, np.asarray, "SVC on a precomputed kernel", peer, np.asarray)


def _rbf_grid(name: str, folder: Path | None) -> Race:
    X, y = datasets.generate(3000, 1000) if name == "generated" else datasets.load(name, folder)
    grid = partial(jaxsvm.cross_validate, X[:3000], y[:3000], np.logspace(-3, 3, 50), folds=10)

    def read(result: Any) -> Any:
        return result.mean("accuracy")

    alone = partial(grid, kernel="rbf", solver="newton")
    return Race(partial(grid, kernel="rbf"), read, "jaxsvm's active set alone", alone, read)


def _rest_grid(folder: Path) -> Race:
    X, y = datasets.debian("debian_minilm", folder)
    # Both sides' time is proportional to the classes, so the later ones are merged into one.
    y = np.minimum(np.unique(y, return_inverse=True)[1], GRID_CLASSES - 1)
    C, folds = np.logspace(-3, 2, 10), np.arange(y.size) % 5
    terms: Any = {"loss": "squared_hinge", "multiclass": "one_vs_rest", "metrics": ["accuracy"]}
    search = GridSearchCV(LinearSVC(), {"C": C}, cv=PredefinedSplit(folds), refit=False, n_jobs=-1)
    return Race(
        partial(jaxsvm.cross_validate, X, y, C, folds=folds, **terms),
        lambda result: result.mean("accuracy"),
        "LinearSVC",
        partial(search.fit, X, y),
        lambda found: found.cv_results_["mean_test_score"],
    )


def _sections(name: str, folder: Path) -> Race:
    return _one_fit(*datasets.debian(name, folder), "linear")


CASES: dict[tuple[str, str], Callable[..., Race]] = {
    (SECTIONS, "debian_minilm"): partial(_sections, "debian_minilm"),
    (SECTIONS, "debian_sections"): partial(_sections, "debian_sections"),
    **{
        (CLASSES, f"generated_{classes}_{kernel}"): partial(_small_classes, classes, kernel)
        for classes in (200, 1000)
        for kernel in ("linear", "rbf")
    },
    (EPISODES, "debian_minilm"): _episodes,
    (PERMUTATIONS, "generated"): _permutations,
    (RBF_GRID, "generated"): partial(_rbf_grid, "generated"),
    (RBF_GRID, "higgs"): partial(_rbf_grid, "higgs"),
    (REST_GRID, "debian_minilm"): _rest_grid,
}


def time_side(case: tuple[str, str], folder: Path | None, own: bool, cap: float) -> Iterator[Any]:
    """One side's name, its first call's seconds, a later one's, and what it found."""
    # A user's calls choose their own backend.
    os.environ.pop("JAXSVM_BACKEND", None)
    warnings.simplefilter("ignore")
    race = CASES[case](folder)
    call, read = race[:2] if own else race[3:]
    yield race.peer_name
    yield TimeLimit(10 * cap if own else cap)
    cold, result = timed(lambda: jax.block_until_ready(call()))
    yield TimeLimit(10 * cap)
    # A call this long gains nothing from an earlier one, unless it compiled.
    repeats = cold < 10 or case[0] in (EPISODES, PERMUTATIONS, RBF_GRID)
    seconds = best_time(lambda: jax.block_until_ready(call()))[0] if repeats else cold
    yield cold, min(seconds, cold), np.asarray(read(result))


def _compare(case: tuple[str, str], folder: Path | None, cap: float) -> Row:
    print(*case, file=sys.stderr, flush=True)
    name, *_, (cold, seconds, found) = in_child("bench.batches.time_side", case, folder, True, cap)
    *_, peer = in_child("bench.batches.time_side", case, folder, False, cap)
    if isinstance(peer, TimeLimit):
        return Row(*case, seconds, name, cap, True, cold=cold)
    if found.dtype.kind == "f":
        note = f"results differ by at most {abs(found - peer[2]).max():.4f}"
    else:
        note = f"{(found == peer[2]).mean():.1%} of the labels agree"
    return Row(*case, seconds, name, peer[1], False, note, cold)


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Every case whose data are at hand. `names` are those of data sets, or of kinds of work."""
    rows = [
        _compare(case, folder, cap)
        for case in CASES
        if (folder or case[1].startswith("generated")) and (not names or set(names) & set(case))
    ]
    return rows, [
        one for work, least in TARGETS.items() for one in speed_verdict(rows, work, least=least)
    ]
