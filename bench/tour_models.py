"""The tour's further models and experiments, beside scikit-learn at its defaults."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import metrics, model_selection, svm
from sklearn.multiclass import OneVsRestClassifier

import jaxsvm
from bench import datasets
from bench.tour_cases import Case, Size, classes
from jaxsvm import sklearn as estimators

CLASSES, PERMUTATIONS = 12, 29


def _swapped(work: str, name: str, *data: object, **parameters: object) -> Case:
    """The same estimator from both libraries."""
    ours, theirs = (getattr(module, name)(**parameters) for module in (estimators, svm))
    return Case(work, "estimator", partial(ours.fit, *data), name, partial(theirs.fit, *data))


def family(size: Size, folder: Path) -> Iterator[Case]:
    """ν, one class, L1, many classes and labels, and a kernel on sparse rows."""
    X, y = classes(size.kernel, size.features)
    yield _swapped("ν-classification", "NuSVC", X, y, nu=0.4)
    yield _swapped("ν-regression", "NuSVR", X, X[:, 0] + np.sin(2 * X[:, 1]) + y, nu=0.4)
    yield _swapped("one class", "OneClassSVM", X, nu=0.2)
    text = datasets.generate_text(size.kernel, 3000 * size.features, 30 * size.kernel)
    yield _swapped("RBF on sparse rows", "SVC", *text)
    many = classes(size.kernel, size.features, CLASSES)
    yield _swapped(f"{CLASSES} classes, RBF", "SVC", *many)
    yield _swapped("Crammer-Singer", "LinearSVC", *many, multi_class="crammer_singer")

    X, y = classes(size.linear, size.features, CLASSES)
    yield _swapped(f"{CLASSES} classes against the rest", "LinearSVC", X, y)
    yield _swapped("L1", "LinearSVC", X, y % 2, penalty="l1")
    yield _swapped("no intercept", "LinearSVC", X, y % 2, fit_intercept=False)
    labels = y[:, None] >> np.arange(4) & 1
    ours = partial(jaxsvm.fit, X, labels, loss="squared_hinge")
    peer = partial(OneVsRestClassifier(svm.LinearSVC(), n_jobs=-1).fit, X, labels)
    yield Case("4 labels", "plain", ours, "OneVsRestClassifier", peer)


def experiments(size: Size, folder: Path) -> Iterator[Case]:
    """Splits in time, permutations, learning curves, leave-one-out, and metrics of many labels."""
    X, y = classes(size.kernel // 2, size.features)
    peer, split = svm.SVC(), model_selection.TimeSeriesSplit(5, gap=3)
    rbf = {"kernel": "rbf", "metrics": "accuracy"}
    ours = partial(jaxsvm.cross_validate, X, y, folds=split, **rbf)
    scored = partial(model_selection.cross_val_score, peer, n_jobs=-1)
    yield Case("splits in time", "plain", ours, "cross_val_score", partial(scored, X, y, cv=split))
    ours = partial(jaxsvm.learning_curve, X, y, sizes=np.linspace(0.1, 1, 5), **rbf)
    theirs = partial(model_selection.learning_curve, peer, X, y, n_jobs=-1)
    yield Case("learning curve", "plain", ours, "learning_curve", theirs)
    few = X[:700], y[:700]
    ours = partial(jaxsvm.permutation_test, *few, kernel="rbf", permutations=PERMUTATIONS)
    test = partial(model_selection.permutation_test_score, n_permutations=PERMUTATIONS, n_jobs=-1)
    yield Case("permutations, up to 700 rows", "plain", ours, "SVC", partial(test, peer, *few))
    ours = partial(jaxsvm.cross_validate, *few, folds=jaxsvm.leave_one_out(few[1]), **rbf)
    theirs = partial(scored, *few, cv=model_selection.LeaveOneOut())
    yield Case("leave-one-out, up to 700 rows", "plain", ours, "cross_val_score", theirs)

    truth, found = np.random.default_rng(2).random((2, size.linear, size.features)) < 0.2
    ours = partial(jaxsvm.metrics.multilabel_f_score, truth, found, average="macro")
    theirs = partial(metrics.f1_score, truth, found, average="macro")
    yield Case("F of many labels", "plain", ours, "scikit-learn", theirs)
