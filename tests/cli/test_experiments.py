"""Groups, time order, class weights and the rest of the SVM family, against scikit-learn."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics, svm
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
from sklearn.multiclass import OneVsRestClassifier

import jaxsvm
from jaxsvm.cli._splits import forward_splits
from tests.thorough import thorough

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 4)).round(3)
SIGNAL = X[:, 0] + X[:, 1] + RANDOM.normal(size=120) / 2
y = np.where(SIGNAL > 0.3, ">50K", "<=50K")
TRAIN = "train rows.csv -o model --scale none --no-search --tol 1e-5"


@pytest.fixture
def run(command):
    command.write("rows.csv", X, y, header="a,b,c,d,pay")
    return command


def test_groups_stay_whole_and_are_no_feature(command):
    group = np.arange(200) // 5
    rows = RANDOM.normal(size=(40, 30))[group] + RANDOM.normal(size=(200, 30)) / 100
    command.write("copies.csv", rows, RANDOM.integers(2, size=40)[group], group)
    leaking = command.json("cv copies.csv -C 10 --label 31 --drop 32")
    honest = command.json("train copies.csv -C 10 --group 32 -o model")
    assert leaking["best"]["scores"]["accuracy"]["mean"] > 0.95
    assert honest["best"]["scores"]["accuracy"]["mean"] < 0.75
    assert honest["data"]["features"] == 30
    assert len(command.json("predict model copies.csv")["predictions"]) == 200


def test_splits_in_time_order(run):
    expected = cross_val_score(svm.SVC(kernel="linear"), X, y, cv=TimeSeriesSplit(3, gap=4))
    order, days = (
        RANDOM.permutation(120),
        np.datetime64("2024-01-01") + np.arange(120).astype("timedelta64[D]"),
    )
    run.write("shuffled.csv", days[order].astype(str), X[order], y[order])
    for given in ("rows.csv --time-order", "shuffled.csv --time 1 --plot time.png"):
        result = run.json(f"cv {given} --folds 3 --gap 4 -C 1 --scale none --tol 1e-5")
        np.testing.assert_allclose(result["best"]["scores"]["accuracy"]["folds"], expected, 1e-6)
    assert "holds text" in run.fails("cv rows.csv --time pay --label a --regress")


def test_rows_of_one_time_are_never_parted():
    times = RANDOM.integers(12, size=100)
    splits = forward_splits(times, 4)
    assert all(times[train].max() < times[test].min() for train, test in splits)
    assert sum(map(len, splits[-1])) == 100
    with pytest.raises(ValueError, match="pass fewer --folds"):
        forward_splits(times // 6, 4)


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ("--class-weight <=50K=0.5,>50k=4", svm.SVC(class_weight={"<=50K": 0.5, ">50K": 4})),
        ("--nu 0.4", svm.NuSVC(nu=0.4)),
        ("--no-intercept", svm.LinearSVC(loss="hinge", fit_intercept=False, max_iter=10**5)),
        (
            "--penalty l1 --loss squared_hinge --no-intercept -C 0.03",
            svm.LinearSVC(penalty="l1", C=0.03, fit_intercept=False),
        ),
    ],
)
def test_linear_models(run, options, peer):
    result = run.json(f"{TRAIN} {options}")
    peer.set_params(**{"kernel": "linear"} if "kernel" in peer.get_params() else {})
    expected = peer.set_params(tol=1e-6).fit(X, y).coef_[0]
    np.testing.assert_allclose(jaxsvm.load("model").coef, expected, atol=0.02)
    assert result.get("used_features", 4) == np.count_nonzero(expected)


def test_a_search_over_nu(run):
    result = run.json("train rows.csv -o model --nu 0.3,0.4,0.5 --plot nu.png")
    assert [one["params"] for one in result["candidates"]] == [{"nu": nu} for nu in (0.3, 0.4, 0.5)]
    assert "largest feasible nu" in run.fails("cv rows.csv --nu 0.99")
    run.write("rows.csv", X, SIGNAL)
    run(f"{TRAIN} --regress --nu 0.3")
    expected = svm.NuSVR(kernel="linear", nu=0.3, tol=1e-6).fit(X, SIGNAL).predict(X)
    np.testing.assert_allclose(run.json("predict model rows.csv")["predictions"], expected, 0, 0.02)


def test_crammer_and_singer_s_loss(command):
    command.write("rows.csv", X, labels := X[:, :3].argmax(axis=1))
    command(f"{TRAIN} --multiclass crammer_singer --no-intercept")
    peer = svm.LinearSVC(multi_class="crammer_singer", fit_intercept=False).fit(X, labels)
    found = command.json("predict model rows.csv --scores")["scores"]
    np.testing.assert_allclose(found, peer.decision_function(X), atol=0.05)


def test_one_class_with_no_labels(command):
    command.write("rows.csv", X)
    command("train rows.csv -o model --one-class --nu 0.2 --gamma 0.1 --scale none --tol 1e-5")
    expected = svm.OneClassSVM(nu=0.2, gamma=0.1, tol=1e-6).fit(X).decision_function(X)
    found = command.json("predict model rows.csv --scores")
    np.testing.assert_allclose(found["scores"], expected, atol=0.02)
    assert set(found["predictions"]) == {-1, 1}
    assert "needs some outliers" in command.fails("cv rows.csv --one-class")
    command.write("plane.csv", X[:, :2])
    command("train plane.csv -o model --one-class --plot region.png")


@pytest.mark.parametrize("labels", [("fine", "odd"), (0, 1)])
def test_one_class_is_scored_with_the_commoner_label_as_the_inliers(command, labels):
    far = np.arange(120) % 10 == 0
    command.write("rows.csv", np.where(far[:, None], 8 * np.sign(X), X), np.take(labels, far * 1))
    result = command.json("train rows.csv -o model --one-class --label 5 --nu 0.05,0.15")
    assert result["settings"]["inlier"] == str(labels[0])
    assert result["best"]["scores"]["roc_auc"]["mean"] > 0.9
    found = command.json("evaluate model rows.csv --draws 2")
    assert found["metrics"]["roc_auc"]["estimate"] > 0.9
    assert found["data"]["counts"] == [12, 108]


def test_libsvm_s_model_file_is_written_and_read(run):
    dump_svmlight_file(X, SIGNAL > 0, "rows", zero_based=False)
    line = "train rows -o model --no-search --kernel rbf --libsvm-model theirs"
    assert "pass --scale none" in run.fails(line)
    run(f"{line} --scale none")
    assert Path("theirs").read_text().startswith("svm_type c_svc\nkernel_type rbf")
    ours, theirs = (run.json(f"predict {name} rows --scores") for name in ("model", "theirs"))
    np.testing.assert_allclose(theirs["scores"], ours["scores"], atol=1e-4)
    assert "one number as each row's label" in run.fails(f"{TRAIN} --libsvm-model theirs")


@pytest.fixture
def tags(command):
    Y = np.c_[X[:, :2] > 0, np.zeros(120), SIGNAL > 0.5].astype(int)
    dump_svmlight_file(X, Y, "tags", zero_based=False, multilabel=True)
    command("train tags -o model -C 0.5,1 --tol 1e-5 --scale none --plot tags.png")
    return Y[:, [0, 1, 3]]


def test_libsvm_rows_with_several_labels(command, tags):
    command("train tags -o model --no-search --tol 1e-5 --scale none")
    peer = OneVsRestClassifier(svm.SVC(kernel="linear", tol=1e-6)).fit(X, tags)
    found = command.json("predict model tags --scores")
    np.testing.assert_allclose(found["scores"], peer.decision_function(X), atol=0.03)
    expected = [np.compress(row, [0, 1, 3]).tolist() for row in np.array(found["scores"]) > 0]
    assert found["predictions"] == expected
    header, *rows = csv.reader(io.StringIO(command("predict model tags --scores").out))
    assert header == ["prediction", "score_0", "score_1", "score_3"]
    assert [row[0] for row in rows] == [",".join(map(str, labels)) for labels in expected]
    rows = list(csv.reader(io.StringIO(command("predict model tags").out)))
    assert list(map(len, rows)) == [1] * 121


def test_a_class_weight_cannot_name_one_of_several_labels(command, tags):
    assert "only balanced" in command("cv tags --class-weight 1=3", status=1).err


@thorough
def test_evaluating_several_labels(command, tags):
    scores = np.array(command.json("predict model tags --scores")["scores"])
    found = command.json("evaluate model tags --draws 20 --plot pooled.png")["metrics"]
    expected = {
        "accuracy": metrics.accuracy_score(tags, scores > 0),
        "hamming_loss": metrics.hamming_loss(tags, scores > 0),
        "f_score": metrics.f1_score(tags, scores > 0, average="micro"),
        "roc_auc": metrics.roc_auc_score(tags, scores, average="micro"),
    }
    assert {name: found[name]["estimate"] for name in expected} == pytest.approx(expected, 1e-5)
    assert Path("pooled.png").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--nu 0.5 -C 1", "--nu takes the place of -C"),
        ("--nu 0.5 --no-intercept", "--nu cannot be combined with --no-intercept"),
        ("--penalty l1 --kernel rbf", "--penalty l1 cannot be combined with a kernel"),
        ("--one-class --class-weight balanced", "cannot be combined with --class-weight"),
        ("--class-weight yes=5,no", "a list such as yes=5,no=1"),
        ("--group a --time b", "not allowed with"),
        ("--gap 3", "--gap is for --time"),
    ],
)
def test_options_that_contradict_each_other(command, options, cause):
    assert cause in command.fails(f"cv absent.csv {options}", status=2)
