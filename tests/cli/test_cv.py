import re
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import r2_score

import jaxsvm
from jaxsvm.cli._plan import _spreads
from tests.kernel_reference import blobs
from tests.reference import noisy
from tests.thorough import thorough

X, y = noisy()
GRID = np.logspace(-3, 2, 10)


@pytest.fixture
def run(command):
    command.write("rows.csv", X, y)
    return command


def best_row(output):
    (line,) = (line for line in output.splitlines() if "* best" in line)
    return [float(number) for number in re.findall(r"[\d.]+(?:e[-+]\d+)?", line)]


def fold_scores(result, metric):
    return [candidate["scores"][metric]["folds"] for candidate in result["candidates"]]


def test_the_table_and_the_json_are_what_python_gives(run):
    line = "cv rows.csv --seed 3 --metric roc_auc"
    expected = jaxsvm.cross_validate(X, y, GRID, key=3, scale="standard")
    best, result = int(expected.mean("roc_auc").argmax()), run.json(line)
    row = [f(name)[best] for name in ("accuracy", "roc_auc") for f in (expected.mean, expected.std)]
    np.testing.assert_allclose(best_row(run(line).out)[1:5], row, atol=1e-4)
    np.testing.assert_allclose(fold_scores(result, "roc_auc"), expected.scores["roc_auc"], 1e-6)
    assert (result["best"]["index"], result["best"]["params"]) == (best, {"C": GRID[best]})
    assert result["data"]["counts"] == np.bincount(y).tolist()


def test_fits_that_did_not_converge_are_flagged(run):
    output = run("cv rows.csv --max-steps 1 --tol 1e-9", status=3)
    assert "5 of 5 did not converge (step limit)" in output.out
    assert "raise --max-steps" in output.err


def test_a_hard_margin_that_fails_is_still_strict_json(run):
    hard = run.json(f"cv rows.csv -C {'1,' * 9}inf")["candidates"][-1]
    assert (hard["params"], hard["status"]) == ({"C": "inf"}, "not separable")
    assert hard["scores"]["accuracy"]["mean"] is None


def test_a_best_point_at_the_end_of_the_list_is_pointed_out(run):
    assert "a larger one may" in run(f"cv rows.csv -C {'1e-5,1e-4,1e-3,' * 3}1").out
    assert "may do better" not in run("cv rows.csv").out


def test_empty_cells_are_filled_from_each_fold_s_training_rows(run):
    folds, rows = np.asarray(jaxsvm.kfold(0, y, 5)), X.astype(float)
    # Most known values lie in the first fold, and far off, where they would move a shared median.
    rows[:, 0] = np.where(y == 1, 1, -1) + 50 * (folds == 0)
    rows[(np.arange(len(y)) % 8 > 0) & (folds > 0), 0] = np.nan
    rows[np.flatnonzero(folds == 0)[::4], 0] = np.nan
    run.write("gaps.csv", rows, y)
    assert "column 1 is empty" in run.fails("cv gaps.csv")
    found = np.array(fold_scores(run.json("cv gaps.csv --impute"), "roc_auc"))

    def first_fold(learnt_from):
        whole = np.where(np.isnan(rows), np.nanmedian(rows[learnt_from, 0]), rows)
        cv = jaxsvm.cross_validate(whole, y, GRID, folds=folds, scale="standard")
        return cv.scores["roc_auc"][:, 0]

    np.testing.assert_allclose(found[:, 0], first_fold(folds > 0), atol=0.006)
    assert abs(found[:, 0] - first_fold(folds >= 0)).max() > 0.02


@thorough
def test_a9a_is_left_unscaled(data_folder, command):
    result = command.json(f"cv {data_folder / 'a9a.gz'}")
    assert result["settings"]["scale"] == "none"
    assert result["best"]["scores"]["roc_auc"]["mean"] == pytest.approx(0.90, abs=0.005)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "bad.csv: No such file"),
        ("a,b\n1,x\n2,x\n", "label column b has one value"),
        ("a,b\n0,1\n1,2\n0,3\n", "(perhaps --label a or --regress)"),
        ("a,b\n1,\x1b[2J\n2,y\n3,y\n", r"class \x1b[2J has 1 row, too few for 5 folds"),
        ("a,b\n" + "0.5,x\n1.5,y\n" * 2, "too few for 5 folds (perhaps --folds 2"),
        ("a,b\n1,9007199254740993\n2,9007199254740992\n", "too large to tell apart"),
        ("a,b\n" + "".join(f"{i % 3},name{i}\n" for i in range(5000)), "5,000 distinct values"),
    ],
    ids=range(7),
)
def test_a_bad_file_gets_one_line_and_a_failing_status(command, content, cause):
    if content:
        Path("bad.csv").write_text(content)
    (line,) = command("cv bad.csv", status=1).err.splitlines()
    assert cause in line


@thorough
def test_a_gamma_grid_on_many_classes(command):
    rows, labels = blobs()
    command.write("blobs.csv", rows, labels)
    line = "cv blobs.csv --kernel rbf -C 0.01,1 --scale none --folds 2"
    output = command(f"{line} --gamma 30,0.2,100").out
    kernel = jaxsvm.kernels.RBF([30, 0.2, 100])
    result = jaxsvm.cross_validate(rows, labels, [0.01, 1], kernel=kernel, folds=2)
    np.testing.assert_allclose(best_row(output)[:3], [1, 0.2, result.mean("accuracy")[1, 1]], 1e-3)
    assert "0 (70 rows), 1 (50 rows), 2 (45 rows), 3 (35 rows)" in output
    assert "Best by accuracy: C = 1, gamma = 0.2" in output
    gammas = [candidate["params"]["gamma"] for candidate in command.json(line)["candidates"][:3]]
    np.testing.assert_allclose(gammas, np.array([0.25, 1, 4]) / (4 * rows.var()), 1e-4)


def test_regression_s_defaults_follow_the_unit_of_the_targets(run):
    assert "--regress" in run.fails("cv rows.csv --label 1")
    target, found = 3 * X[:, 0] + X[:, 1] ** 2, []
    for unit in (1, 1e5):
        run.write("values.csv", X, target * unit)
        found.append(fold_scores(run.json("cv values.csv --regress"), "r2"))
    np.testing.assert_allclose(*found, atol=0.005)
    assert "epsilon = 5000" in run("cv values.csv --regress --epsilon 9e6,5000").out


@pytest.mark.parametrize(("count", "outlier"), [(1, 99999), (10, -99999), (30, 99999)])
@pytest.mark.parametrize("search", ["", "--no-search"])
def test_regression_s_defaults_ignore_outliers(command, count, outlier, search):
    target = 50 + 10 * X[:, 0] / X[:, 0].std()
    command.write("values.csv", X, np.where(np.arange(len(X)) < count, outlier, target))
    command(f"train values.csv -o model --regress {search}")
    assert r2_score(target, jaxsvm.load("model").predict(X)) > 0.98


def test_xla_s_lack_of_memory_is_one_line(run, monkeypatch):
    monkeypatch.setattr("jaxsvm.cli._cv.search_grid", lambda *_: jnp.ones((2**24, 2**24)).item(0))
    (line,) = run("cv rows.csv", status=1).err.splitlines()
    assert "does not fit in memory" in line


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--gamma 1", "--gamma is not for --kernel linear"),
        ("--epsilon 1", "pass --regress too"),
        ("--regress --probability", "not for regression"),
        ("--metric rmse", "--metric rmse is for regression"),
        ("--folds 1", "no whole number from 2"),
        ("--plot picture.gif", "ends in one of .png"),
    ],
)
def test_a_mistake_in_the_options_is_found_before_any_file_is_read(command, options, cause):
    assert cause in command.fails(f"cv absent.csv {options}", status=2)


@pytest.mark.parametrize(("package", "extra"), [("xopen", "cli"), ("matplotlib", "plot")])
def test_a_missing_package_is_named_with_its_install_line(run, monkeypatch, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, "jaxsvm.plot", raising=False)
    message = run.fails("cv rows.csv --plot picture.png", status=4)
    assert f"{package} is missing" in message
    assert f'pip install ".[{extra}]"' in message


@pytest.mark.parametrize("name", ["cv", "train", "predict", "evaluate"])
def test_help(command, name):
    text = command(f"{name} --help").out
    assert all(part in text for part in ("--json", "--seed", f"  jaxsvm {name} ", "exit status"))


def test_a_code_for_unknown_among_mostly_zero_targets_does_not_set_epsilon():
    targets = np.r_[np.zeros(870), np.linspace(1, 9, 50), np.full(80, 999999999)]
    assert 1 < _spreads(targets)[0] < 10
