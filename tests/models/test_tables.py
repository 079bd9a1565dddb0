import sys
from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxsvm
from jaxsvm import Status
from jaxsvm._inputs.labels import Labels
from tests.reference import noisy

X, y = noisy()
CS = np.logspace(-4, 2, 7)
HOSTILE = "\x1b[2J\nrm\u202e"


@pytest.fixture(scope="module")
def search():
    return jaxsvm.grid_search(X, y, CS, metric="roc_auc", metrics="accuracy", scale="standard")


def made_up(shape, params, folds=3):
    scores = np.random.default_rng(0).uniform(size=(*shape, folds)).astype(np.float32)
    zeros = np.zeros(scores.shape, np.int32)
    info = jaxsvm.FitInfo(scores, scores / 1e3, zeros == 0, zeros, zeros)
    return jaxsvm.CrossValidation({"accuracy": scores}, scores, zeros, info, params=params)


def test_a_search_prints_each_candidate_and_marks_the_best(search):
    title, heading, *rows = str(search).splitlines()
    assert title.startswith("Search over 5 folds: roc_auc is best at C = ")
    assert heading.split() == ["C", "accuracy", "ROC", "AUC", "gap"]
    scores = np.asarray(search.cv.scores["roc_auc"])
    cells = np.array([row.split()[:7] for row in rows])
    np.testing.assert_allclose(cells[:, 0].astype(float), CS)
    np.testing.assert_allclose(cells[:, 4].astype(float), scores.mean(axis=1), atol=6e-5)
    np.testing.assert_allclose(cells[:, 6].astype(float), scores.std(axis=1), atol=6e-5)
    assert [at for at, row in enumerate(rows) if "* best" in row] == [scores.mean(axis=1).argmax()]
    assert repr(search) == str(search)


def test_frames_hold_the_values_as_given(search):
    frame, by_fold = search.to_frame(), search.to_frame(per_fold=True)
    assert frame["C"].tolist() == CS.tolist()
    assert frame.loc[frame["best"], "C"].tolist() == [search.best_params["C"]]
    assert set(frame["status"]) == {"converged"}
    np.testing.assert_array_equal(by_fold["accuracy"], np.ravel(search.cv.scores["accuracy"]))
    means = by_fold.groupby("C")["roc_auc"].mean()
    np.testing.assert_allclose(means, frame["roc_auc_mean"], rtol=1e-6)
    assert by_fold["fold"].tolist() == list(range(5)) * 7
    assert search.cv.to_frame().equals(frame.drop(columns="best"))


def test_nested_results_list_the_choice_of_each_fold(search):
    cv = jax.tree.map(lambda leaf: leaf[0], replace(search.cv, params={}))
    nested = jaxsvm.NestedCrossValidation(**vars(cv), best_params={"C": CS[:5]})
    title, heading, *rows = repr(nested).splitlines()
    assert f"roc_auc {nested.mean('roc_auc'):.4f} ± " in title
    assert heading.split()[:2] == ["fold", "C"]
    assert [float(row.split()[1]) for row in rows] == pytest.approx(CS[:5])
    np.testing.assert_array_equal(nested.to_frame()["roc_auc"], nested.scores["roc_auc"])


def test_a_batch_of_searches_has_a_best_in_each(search):
    both = jax.vmap(lambda index: replace(search, best_index=index))(np.array([1, 4]))
    frame = both.to_frame()
    assert frame["axis_0"].tolist() == [0] * 7 + [1] * 7
    assert np.flatnonzero(frame["best"]).tolist() == [1, 11]
    assert str(both).count("* best") == 2
    assert repr(both.model).startswith("Model(shape (2,), linear, 6 features, 2 classes [0, 1]")


def test_printing_survives_tracers_and_any_leaves(search):
    printed = []
    jax.eval_shape(lambda traced: printed.extend([repr(traced), str(traced.model)]), search)
    assert all("Tracer" in text for text in printed)
    for change in (np.shape, np.sum, str, lambda leaf: None):
        assert "best_index=" in repr(jax.tree.map(change, search))
    with pytest.raises(ValueError, match="Traced results"):
        jax.eval_shape(lambda traced: traced.to_frame(), search)


def test_a_long_repr_keeps_the_ends_and_the_best(search):
    cv = made_up((500,), {"C": np.arange(500)})
    long = replace(search, cv=cv, best_index=np.int32(250))
    firsts = [line.split()[:2] for line in repr(long).splitlines()[2:]]
    assert [int(c) for c, _ in firsts if c != "..."] == [*range(10), 250, *range(490, 500)]
    assert [int(count) for c, count in firsts if c == "..."] == [240, 239]
    assert len(str(long).splitlines()) == 502


def test_failures_undefined_scores_and_tiny_errors_are_legible():
    cv = made_up((2,), {"C": np.ones(2), "gamma": np.arange(20.0).reshape(2, 10)})
    cv.scores["accuracy"][0, 0], cv.info.status[0, :2] = np.nan, Status.NOT_SEPARABLE
    cv.scores["accuracy"][1] = 2e-7
    first, second = str(cv).splitlines()[2:]
    assert "undefined" in first
    assert first.endswith("2 of 3 did not converge (not separable)")
    assert "[10, 11, 12, 13, 14, 15, ...]   2.000e-07 ± " in second
    assert cv.to_frame()["status"].tolist() == ["not separable", "converged"]
    assert cv.to_frame()["gamma"][1].tolist() == list(range(10, 20))


def test_users_text_reaches_no_terminal(search):
    cv = replace(search.cv, scores={HOSTILE: search.cv.scores["accuracy"]})
    model = replace(search.model, labels=Labels.of(np.array([HOSTILE, "é"])))
    for text in (str(replace(search, cv=cv, metric=HOSTILE)), repr(model)):
        assert "\\x1b[2J\\nrm\\u202e" in text
        assert all(line.isprintable() for line in text.split("\n"))
    assert "'é'" in repr(model)


def test_a_missing_extra_is_named(search, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ModuleNotFoundError, match=r'pandas is missing.*pip install "\.\[frames\]"'):
        search.to_frame()
