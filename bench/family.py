"""The rest of the SVM family against scikit-learn: a grid, one fit, and many labels at once."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn import svm
from sklearn.base import clone
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier

import jaxsvm
from bench import datasets
from bench.measure import TimeLimit, best_time, in_child, timed
from bench.report import Row, Verdict, speed_verdict

GRID, FIT, TAGS, HASHED = "other SVMs: a grid", "other SVMs: one fit", "100 tags", "sparse RBF"
TEXT, EMBEDDINGS = "LinearSVC on TF-IDF", "LinearSVC on embeddings"
# One fit is judged only if it takes the peer this long.
FEWEST_SECONDS = 0.05
WARMING_SECONDS, MOST_WARMING_CALLS = 8, 12
HASHED_ROWS, TAG_COUNT = 2000, 100
FOLDS = KFold(5, shuffle=True, random_state=0)
Cs, NUS = np.logspace(-3, 1, 10), np.linspace(0.1, 0.55, 10)


class Case(NamedTuple):
    """A model: its peer, the keywords that ask jaxsvm for it, and the grid of one parameter."""

    name: str
    data: str
    peer: Any
    options: dict[str, Any]
    parameter: str = "C"

    @property
    def values(self) -> np.ndarray:
        """The grid. One fit takes its seventh value."""
        return Cs if self.parameter == "C" else NUS


RBF, SQUARED, CACHE = {"kernel": "rbf"}, {"loss": "squared_hinge"}, {"cache_size": 2000}
# A search would otherwise try ten values of C too.
REGRESSION = {"loss": "epsilon_insensitive", "C": 1.0}
CASES = [
    Case("ν-SVC", "breast_cancer", svm.NuSVC(**CACHE), RBF, "nu"),
    Case("ν-SVC", "spambase", svm.NuSVC(**CACHE), RBF, "nu"),
    Case("ν-SVR", "cpusmall", svm.NuSVR(**CACHE), RBF | REGRESSION, "nu"),
    Case("one class", "magic_10k", svm.OneClassSVM(**CACHE), RBF | {"one_class": True}, "nu"),
    Case(
        "no intercept",
        "a9a",
        svm.LinearSVC(fit_intercept=False),
        SQUARED | {"fit_intercept": False},
    ),
]
# These have no grid.
AGAINST_REST = SQUARED | {"multiclass": "one_vs_rest"}
TEXT_CASES = {
    TEXT: Case("50 classes", "debian_sections", svm.LinearSVC(), AGAINST_REST),
    EMBEDDINGS: Case("50 classes", "debian_minilm", svm.LinearSVC(), AGAINST_REST),
    TAGS: Case(
        "many labels", "debian_tags", OneVsRestClassifier(svm.LinearSVC(), n_jobs=-1), SQUARED
    ),
    HASHED: Case("RBF", "debian_hashed", svm.SVC(**CACHE), RBF),
}


def _load(case: Case, folder: Path | None) -> tuple[Any, np.ndarray]:
    if not case.data.startswith("debian"):
        X, y = datasets.load(case.data, folder)
        inliers = y == np.bincount(y).argmax() if "one_class" in case.options else None
        return X.astype(float), y if inliers is None else np.where(inliers, 1, -1)
    assert folder is not None
    if case.data in ("debian_sections", "debian_minilm"):
        return datasets.debian(case.data, folder)
    table = datasets.debian_table(folder)
    if case.data == "debian_hashed":
        table = table[:HASHED_ROWS]
        return HashingVectorizer().transform(table.summary), table.section.to_numpy(str)
    tags = table.tags.str.get_dummies(",")
    commonest = tags[tags.sum().nlargest(TAG_COUNT).index]
    return TfidfVectorizer().fit_transform(table.summary), commonest.to_numpy()


def _case(work: str, number: int) -> Case:
    return TEXT_CASES.get(work) or CASES[number]


def time_own(work: str, number: int, folder: Path | None) -> Iterator[dict[str, Any]]:
    """The first call's seconds, a warm one's, and the mean scores or the predictions."""
    # A user's calls choose their own backend.
    os.environ.pop("JAXSVM_BACKEND", None)
    case = _case(work, number)
    X, y = _load(case, folder)
    values = {} if work in TEXT_CASES else {case.parameter: case.values[6]}

    def call() -> Any:
        if work != GRID:
            return jax.block_until_ready(jaxsvm.fit(X, y, **values, **case.options))
        grid: Any = {case.parameter: case.values}
        return jax.block_until_ready(jaxsvm.grid_search(X, y, **grid, folds=FOLDS, **case.options))

    cold = timed(call)[0]
    # A call that is repeated gets compiled, if that repays.
    for _ in range(min(int(WARMING_SECONDS / cold), MOST_WARMING_CALLS)):
        call()
    seconds, result = best_time(call)
    found = result.cv.mean(result.metric) if work == GRID else result.predict(X)
    yield {"cold": cold, "seconds": seconds, "found": np.asarray(found)}


def time_peer(work: str, number: int, folder: Path | None, cap: float) -> Iterator[Any]:
    """The same for scikit-learn, at its default tolerance."""
    case = _case(work, number)
    (X, y), peer = _load(case, folder), clone(case.peer)
    if work == GRID:
        scoring = "accuracy" if "one_class" in case.options else None
        peer = GridSearchCV(
            peer, {case.parameter: case.values}, scoring=scoring, cv=FOLDS, n_jobs=-1
        )
    elif work == FIT:
        peer.set_params(**{case.parameter: case.values[6]})
    # The workers start outside the timing.
    GridSearchCV(svm.SVC(), {"C": [1]}, n_jobs=-1).fit(np.eye(20), np.arange(20) % 2)
    yield TimeLimit(cap)
    seconds = best_time(lambda: peer.fit(X, y))[0]
    yield TimeLimit(10 * cap)
    found = peer.cv_results_["mean_test_score"] if work == GRID else peer.predict(X)
    yield {"seconds": seconds, "found": found}


def _agreement(work: str, own: np.ndarray, peer: np.ndarray) -> str:
    assert own.shape == peer.shape, "The two sides did different work"
    if work == GRID:
        return f"mean scores differ by at most {abs(own - peer).max():.4f}"
    if own.dtype.kind == "f":
        return f"predictions differ by {abs(own - peer).max() / peer.std():.1%} of their spread"
    return f"{(own == peer).mean():.2%} of the labels agree"


def _compare(work: str, number: int, folder: Path | None, cap: float) -> Row:
    name = "{0.name}, {0.data}".format(_case(work, number))
    print(f"{work}: {name}", file=sys.stderr, flush=True)
    (own,) = in_child("bench.family.time_own", work, number, folder)
    *_, peer = in_child("bench.family.time_peer", work, number, folder, cap)
    stopped = isinstance(peer, TimeLimit)
    note = "" if stopped else _agreement(work, own["found"], peer["found"])
    seconds = cap if stopped else peer["seconds"]
    return Row(work, name, own["seconds"], "scikit-learn", seconds, stopped, note, own["cold"])


def run(
    names: list[str] | None, folder: Path | None, cap: float
) -> tuple[list[Row], list[Verdict]]:
    """Every case whose data are at hand."""
    listed = [(work, number) for number in range(len(CASES)) for work in (GRID, FIT)]
    rows = []
    for work, number in listed + [(work, 0) for work in TEXT_CASES]:
        data = _case(work, number).data
        if (folder or data == "breast_cancer") and (not names or data in names):
            rows.append(_compare(work, number, folder, cap))
    judged = [row for row in rows if row.peer_seconds > FEWEST_SECONDS]
    targets = {GRID: 4, FIT: 2, TEXT: 2, EMBEDDINGS: 5, TAGS: 4, HASHED: 1}
    return rows, [
        one for work, least in targets.items() for one in speed_verdict(judged, work, least=least)
    ]
