"""Every search takes every kind of split, and fits and scores just the rows that it lists."""

import inspect

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.linear_model import Ridge
from sklearn.svm import SVC

import jaxsvm
from jaxsvm.kernels import RBF
from tests.reference import noisy
from tests.thorough import thorough

X, y = noisy(120, 4)
GROUPS = np.array([f"patient {row % 12}" for row in range(120)])
ROWS = np.arange(120)
SPLITS = {
    "gap": ms.TimeSeriesSplit(3, gap=7),
    "overlap": ms.ShuffleSplit(3, train_size=0.4, test_size=0.4, random_state=0),
    "groups": ms.GroupShuffleSplit(3, test_size=3, train_size=6, random_state=0),
    "ragged": [
        (ROWS[:50].tolist(), range(60, 80)),
        (ROWS >= 40, ROWS < 35),
        (ROWS[70:], ROWS[20:65]),
    ],
}
PEER, OURS = SVC(gamma=0.2, tol=1e-8), {"kernel": RBF(0.2)}


@pytest.fixture(params=SPLITS)
def split(request):
    """Our keywords, and the same splits as lists of rows."""
    folds, groups = SPLITS[request.param], GROUPS if request.param == "groups" else None
    pairs = folds if isinstance(folds, list) else folds.split(X, y, groups)
    return {"folds": folds, "groups": groups}, [(ROWS[a], ROWS[b]) for a, b in pairs]


@pytest.mark.parametrize("name", ["grid_search", pytest.param("tune", marks=thorough)])
def test_a_search_by_grid_or_gradient(split, name):
    options, pairs = split
    expected = ms.cross_val_score(PEER, X, y, cv=pairs, scoring="roc_auc")
    C = 1 if name == "tune" else [1, 10]
    search = getattr(jaxsvm, name)(X, y, C, metric="roc_auc", **options, **OURS)
    np.testing.assert_allclose(search.cv.scores["roc_auc"][0], expected, atol=0.005)
    shares = [len(test) / (len(train) + len(test)) for train, test in pairs]
    assert search.test_size == pytest.approx(np.mean(shares))


def test_a_nested_search_with_a_splitter_inside(split):
    (options, pairs), grid = split, [0.01, 1, 100]
    groups = options["groups"]
    inner = ms.TimeSeriesSplit(2, gap=1) if groups is None else ms.GroupKFold(2)
    nested = jaxsvm.nested_cross_validate(X, y, grid, inner_folds=inner, **options, **OURS)
    for number, (train, test) in enumerate(pairs):
        train = np.sort(train)
        own = {} if groups is None else {"groups": np.unique(groups[train], return_inverse=True)[1]}
        peer = ms.GridSearchCV(PEER, {"C": grid}, cv=inner).fit(X[train], y[train], **own)
        assert nested.best_params["C"][number] == pytest.approx(peer.best_params_["C"])
        assert nested.scores["accuracy"][number] == pytest.approx(peer.score(X[test], y[test]))


def test_a_nested_search_never_reads_a_row_that_its_split_leaves_out(split):
    options, pairs = split
    unused = np.setdiff1d(ROWS, np.concatenate(pairs[0]))
    options = options | {"folds": pairs, "metric": "roc_auc", "scale": "standard"} | OURS
    clean = jaxsvm.nested_cross_validate(X, y, [0.1, 10], inner_folds=2, **options)
    rows = X.copy()
    rows[unused] *= -3
    spoiled = jaxsvm.nested_cross_validate(rows, y, [0.1, 10], inner_folds=2, **options)
    assert spoiled.scores["roc_auc"][0] == pytest.approx(float(clean.scores["roc_auc"][0]))


def fit_ridge(X, y, weight):
    return jnp.linalg.solve(X.T @ (weight[:, None] * X) + jnp.eye(4), X.T @ (weight * y))


def predict_ridge(w, X):
    return X @ w


def test_a_model_of_ones_own(split):
    options, pairs = split
    found = jaxsvm.cross_validate_model(fit_ridge, predict_ridge, X, y, metrics="r2", **options)
    expected = ms.cross_val_score(Ridge(fit_intercept=False), X, y, cv=pairs)
    np.testing.assert_allclose(found.scores["r2"], expected, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "cross_validate",
        "grid_search",
        "nested_cross_validate",
        "tune",
        "cross_validate_model",
        "permutation_test",
        "learning_curve",
        "influence",
    ],
)
def test_every_search_offers_the_right_keyword(name):
    search = getattr(jaxsvm, name)
    metric = "metric" if "metric" in inspect.signature(search).parameters else "metrics"
    for wrong, right in {"cv": "folds", "group": "groups", "scoring": metric}.items():
        with pytest.raises(TypeError, match=rf"^{name}\(\) has no .*did you mean '{right}'"):
            search(X, y, **{wrong: 1})
