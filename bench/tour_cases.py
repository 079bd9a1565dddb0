"""Every public feature beside what a user would otherwise call, on data that tuned nothing."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import stats
from sklearn import datasets as generators
from sklearn import metrics, svm
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score

import jaxsvm
from bench import datasets
from jaxsvm import sklearn as estimators

CS = np.logspace(-2, 1, 4)
SCRIPT = """
import sys, pandas
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC
table = pandas.read_csv(sys.argv[1], header=None).to_numpy()
search = GridSearchCV(LinearSVC(loss="hinge"), {"C": [0.01, 0.1, 1, 10]}, refit=False, n_jobs=-1)
search.fit(table[:, :-1], table[:, -1])
"""


class Size(NamedTuple):
    """Rows for linear models and for kernels, and the features."""

    linear: int
    kernel: int
    features: int


SIZES = {"tiny": Size(170, 170, 7), "large": Size(61_000, 5_300, 37)}


class Case(NamedTuple):
    """The same work done by jaxsvm through one interface, and by a peer at its defaults."""

    work: str
    interface: str
    ours: Callable[[], Any]
    peer: str
    theirs: Callable[[], Any]


def classes(rows: int, features: int, count: int = 2, seed: int = 0) -> datasets.Data:
    """Overlapping clusters with redundant columns and some flipped labels, standardised."""
    X, y = generators.make_classification(
        rows, features, n_informative=5, n_classes=count, flip_y=0.03, random_state=seed
    )
    return datasets.standardised(X), y


def _search(estimator: Any) -> GridSearchCV:
    return GridSearchCV(estimator, {"C": CS}, n_jobs=-1)


def linear_models(size: Size, folder: Path) -> Iterator[Case]:
    """Fits, searches, regression, sparse X, batches and the command line."""
    X, y = classes(size.linear, size.features)
    peer = svm.LinearSVC(loss="hinge")
    against = "LinearSVC", partial(peer.fit, X, y)
    yield Case("linear fit", "plain", partial(jaxsvm.fit, X, y), *against)
    yield Case("linear fit", "jit", partial(jax.jit(jaxsvm.fit), X, y), *against)
    yield Case(
        "linear fit", "estimator", partial(estimators.SVC(kernel="linear").fit, X, y), *against
    )
    weights = np.random.default_rng(0).poisson(size=(8, len(y))).astype(float)
    fit_all = jax.jit(jax.vmap(lambda X, w: jaxsvm.fit(X, y, sample_weight=w), (None, 0)))
    loop = "LinearSVC", lambda: [peer.fit(X, y, weight) for weight in weights]
    yield Case("8 bootstrap fits", "vmap", partial(fit_all, X, weights), *loop)

    against = "GridSearchCV", partial(_search(peer).fit, X, y)
    yield Case("linear search", "plain", partial(jaxsvm.grid_search, X, y, CS), *against)
    against = "cross_val_score", partial(cross_val_score, _search(peer), X[:9000], y[:9000])
    nested = partial(jaxsvm.nested_cross_validate, X[:9000], y[:9000], CS)
    yield Case("nested search, up to 9,000 rows", "plain", nested, *against)

    target = X[:, 0] + np.sin(X[:, 1]) + y
    regress = partial(jaxsvm.fit, X, target, loss="epsilon_insensitive")
    against = "LinearSVR", partial(svm.LinearSVR(epsilon=0.1).fit, X, target)
    yield Case("linear regression", "plain", regress, *against)
    text = datasets.generate_text(size.linear // 4, 300 * size.features, 10 * size.linear)
    yield Case(
        "sparse fit", "plain", partial(jaxsvm.fit, *text), "LinearSVC", partial(peer.fit, *text)
    )
    streamed = partial(jaxsvm.fit_batches, jaxsvm.Batches(X, y))
    against = "SGDClassifier", partial(SGDClassifier(alpha=1 / len(y)).fit, X, y)
    yield Case("fit from batches", "plain", streamed, *against)

    np.savetxt(file := folder / "rows.csv", np.c_[X, y], "%.6g", ",")
    commands = ["-m", "jaxsvm", "cv", file, "-C", "0.01,0.1,1,10"], ["-c", SCRIPT, file]
    ours, theirs = (
        partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)
        for words in commands
    )
    yield Case("linear search", "command line", ours, "a script", theirs)


def kernel_models(size: Size, folder: Path) -> Iterator[Case]:
    """Fits, searches, many classes, probabilities, regression, feature maps and files."""
    X, y = classes(size.kernel, size.features)
    fit = partial(jaxsvm.fit, kernel="rbf")
    against = "SVC", partial(svm.SVC().fit, X, y)
    yield Case("RBF fit", "plain", partial(fit, X, y), *against)
    model, peer, new = fit(X, y), svm.SVC().fit(X, y), classes(2 * size.kernel, size.features)[0]
    yield Case("RBF fit", "jit", partial(jax.jit(fit), X, y), *against)
    yield Case(
        "RBF predict", "plain", partial(model.predict, new), "SVC", partial(peer.predict, new)
    )
    predict = partial(jax.jit(jaxsvm.Model.predict), model, new)
    yield Case("RBF predict", "jit", predict, "SVC", partial(peer.predict, new))
    search = partial(estimators.SVCCV(Cs=CS).fit, X, y)
    yield Case(
        "RBF search", "estimator", search, "GridSearchCV", partial(_search(svm.SVC()).fit, X, y)
    )

    many = classes(size.kernel, size.features, 6)
    calibrated = partial(fit, *many, probability=True)
    against = "SVC", partial(svm.SVC(probability=True).fit, *many)
    yield Case("6 calibrated classes", "plain", calibrated, *against)
    target = X[:, 0] + np.sin(2 * X[:, 1]) + y
    regress = partial(estimators.SVR().fit, X, target)
    yield Case("RBF regression", "estimator", regress, "SVR", partial(svm.SVR().fit, X, target))

    rows = classes(size.linear, size.features)[0]
    against = "Nystroem", partial(Nystroem(n_components=100).fit_transform, rows)
    yield Case(
        "Nyström features", "plain", lambda: jaxsvm.nystroem(0, rows, "rbf", 100)(rows), *against
    )

    def save_and_load() -> Any:
        jaxsvm.save(model, folder / "model")
        return jaxsvm.load(folder / "model")

    def pickle_and_load() -> Any:
        (folder / "peer").write_bytes(pickle.dumps(peer))
        return pickle.loads((folder / "peer").read_bytes())

    yield Case("save and load", "plain", save_and_load, "pickle", pickle_and_load)


def metrics_of_scores(size: Size, folder: Path) -> Iterator[Case]:
    """Ranking, counting and resampling."""
    random = np.random.default_rng(1)
    y = random.random(7 * size.linear) < 0.2
    scores = np.float32(random.gumbel(size=(6, y.size)) + y)
    auc, theirs = jaxsvm.metrics.roc_auc, partial(metrics.roc_auc_score, y)
    against = "scikit-learn", partial(theirs, scores[0])
    yield Case("ROC AUC", "plain", partial(auc, y, scores[0]), *against)
    yield Case("ROC AUC", "jit", partial(jax.jit(auc), y, scores[0]), *against)
    mapped = partial(jax.jit(jax.vmap(auc, (None, 0))), y, scores)
    yield Case("6 ROC AUCs", "vmap", mapped, "scikit-learn", lambda: [*map(theirs, scores)])
    ours, peer = (
        partial(f, y, scores[0] > 1) for f in (jaxsvm.metrics.mcc, metrics.matthews_corrcoef)
    )
    yield Case("MCC", "plain", ours, "scikit-learn", peer)
    few = y[: size.kernel], scores[0, : size.kernel]
    interval = partial(jaxsvm.metrics.bootstrap, auc, *few, key=0, draws=300)
    peer = partial(
        stats.bootstrap,
        few,
        metrics.roc_auc_score,
        n_resamples=300,
        paired=True,
        method="percentile",
    )
    yield Case("bootstrap of an AUC", "plain", interval, "SciPy", peer)
