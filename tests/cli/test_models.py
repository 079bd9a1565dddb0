"""`train`, `predict` and `evaluate`, and the manual's sessions, which share their programs."""

import csv
import gzip
import io
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom, binomtest
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file

import jaxsvm
from jaxsvm._inputs.labels import Labels
from jaxsvm.cli import main
from tests.reference import noisy
from tests.thorough import thorough

ROOT = Path(__file__).parents[2]
PAIRS = ROOT / "tests/fixtures/format1_rbf_pairs_calibrated.jaxsvm"
ROWS, LABELS = noisy(300)
X, y, X_new, y_new = ROWS[:200], LABELS[:200], ROWS[200:], LABELS[200:]
NAMES = np.array(["no", "yes"])


@pytest.fixture
def run(command):
    """In a folder with a trained model, and a later file whose columns are in another order."""
    command.write("train.csv", X, NAMES[y], header="a,b,c,d,e,f,sick")
    ids = [f"{row:03}" for row in range(100)]
    command.write("new.csv", NAMES[y_new], ids, X_new[:, ::-1], header="sick,id,f,e,d,c,b,a")
    command("train train.csv -o model -C 0.5 --no-search")
    return command


def parse(text):
    header, *rows = csv.reader(io.StringIO(text))
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def estimates(result):
    values = {name: found["estimate"] for name, found in result["metrics"].items()}
    return {name: value for name, value in values.items() if value is not None}


def test_train_saves_the_model_that_a_search_in_python_finds(run):
    result = run.json("train train.csv -o best --seed 2 --metric roc_auc --plot search.svg")
    assert Path("search.svg").read_text().count('id="axes_') == 4
    search = jaxsvm.grid_search(X, NAMES[y], metric="roc_auc", key=2, scale="standard")
    assert result["model"]["params"] == result["best"]["params"] == search.best_params
    np.testing.assert_allclose(jaxsvm.load("best").coef, search.model.coef, atol=1e-3)


def test_predict_gives_the_model_s_labels_and_scores(run):
    model, output = jaxsvm.load("model"), run("predict model new.csv --scores --keep id")
    columns = parse(output.out)
    assert list(columns) == ["id", "prediction", "score"]
    assert (columns["id"][7], columns["prediction"]) == ("007", model.predict(X_new).tolist())
    expected = model.decision_function(X_new)
    np.testing.assert_allclose(np.float32(columns["score"]), expected, atol=1e-5)
    assert "100 rows, 6 features" in output.err
    assert run.json("predict model new.csv")["predictions"] == columns["prediction"]
    run("predict model new.csv --scores --keep id -o out.csv.gz")
    assert gzip.decompress(Path("out.csv.gz").read_bytes()).decode() == output.out


def test_libsvm_files_from_training_to_evaluation(command):
    dump_svmlight_file(X, 2 * y - 1, "train", zero_based=False)
    dump_svmlight_file(X_new[:, :4], 2 * y_new - 1, "test", zero_based=False)
    command("train train -o model --no-search")
    expected = jaxsvm.load("model").predict(X_new * (np.arange(6) < 4))
    assert command.json("predict model test")["predictions"] == expected.tolist()
    accuracy = estimates(command.json("evaluate model test"))["accuracy"]
    assert accuracy == pytest.approx(np.mean(expected == 2 * y_new - 1))


def test_evaluate_agrees_with_scikit_learn(run):
    score = np.asarray(jaxsvm.load("model").decision_function(X_new))
    for options, truth, own, cut in (
        ("", y_new, score, 0),
        ("--positive no --threshold 0.7", 1 - y_new, -score, 0.7),
    ):
        result = run.json(f"evaluate model new.csv {options}")
        expected = {
            name: getattr(metrics, f"{name}_score")(truth, own > cut)
            for name in ("accuracy", "balanced_accuracy", "precision", "recall")
        }
        expected["mcc"] = metrics.matthews_corrcoef(truth, own > cut)
        expected["roc_auc"] = metrics.roc_auc_score(truth, own)
        expected["pr_auc"] = metrics.average_precision_score(truth, own)
        assert {name: estimates(result)[name] for name in expected} == pytest.approx(expected, 1e-5)
        assert result["confusion"]["matrix"] == metrics.confusion_matrix(truth, own > cut).tolist()


def test_the_intervals_have_their_level_and_follow_the_seed(run):
    result = run.json("evaluate model new.csv --level 0.8")
    (recall, *interval), positives = result["metrics"]["recall"].values(), y_new.sum()
    exact = np.array(binom.interval(0.8, positives, recall)) / positives
    np.testing.assert_allclose(interval, exact, atol=1.1 / positives)
    score = jaxsvm.load("model").decision_function(X_new)
    delong = jaxsvm.metrics.delong_interval(y_new, score, level=0.8)
    np.testing.assert_allclose(list(result["metrics"]["roc_auc"].values()), delong[:3], atol=0.01)
    assert run.json("evaluate model new.csv --level 0.8") == result
    assert run.json("evaluate model new.csv --level 0.8 --seed 1")["metrics"] != result["metrics"]


def test_predictions_in_a_file_evaluate_as_the_model_does(run):
    run("predict model new.csv --keep sick --scores -o scores.csv")
    assert (
        run.json("evaluate scores.csv")["metrics"] == run.json("evaluate model new.csv")["metrics"]
    )


def test_scores_of_one_sign_get_no_threshold_unless_they_are_probabilities(command):
    chance = 1 / (1 + np.exp(-X_new[:, 0].astype(float)))
    command.write("scores.csv", NAMES[y_new], chance)
    assert list(estimates(command.json("evaluate scores.csv"))) == ["roc_auc", "pr_auc"]
    found = estimates(command.json("evaluate scores.csv --probabilities --positive no"))
    assert found["accuracy"] == pytest.approx(np.mean((chance > 0.5) == (y_new == 0)))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(1 - y_new, chance), 1e-5)
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(1 - y_new, chance))


def test_a_flawless_rate_has_an_exact_interval(command):
    command.write("both.csv", *[["no"] * 30 + ["yes"] * 10] * 2)
    found = command.json("evaluate both.csv")["metrics"]
    for name, hits, rows in (
        ("accuracy", 40, 40),
        ("recall", 10, 10),
        ("false_positive_rate", 0, 30),
    ):
        exact = binomtest(hits, rows).proportion_ci()
        assert (found[name]["low"], found[name]["high"]) == pytest.approx(tuple(exact))
    assert found["mcc"] == {"estimate": 1, "low": None, "high": None}


def test_log_loss_counts_a_confident_mistake_in_full(command):
    truth, chance = [0, 1, 0, 1], [1 - 1e-12, 1e-12, 0.2, 1.0]
    command.write("scores.csv", truth, chance)
    found = estimates(command.json("evaluate scores.csv --probabilities"))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(truth, chance), 1e-5)


def test_a_test_file_of_one_class_has_no_auc(run):
    run.write("one.csv", X_new, ["yes"] * 100)
    found = run.json("evaluate model one.csv --plot one.png")["metrics"]
    assert found["roc_auc"] == {"estimate": None, "low": None, "high": None}
    assert found["recall"]["estimate"] == found["accuracy"]["estimate"] > 0


@thorough
def test_many_calibrated_classes_from_a_model_saved_in_python(command):
    model, rows = jaxsvm.load(PAIRS), 2 * X_new[:, :3]
    truth = np.where(y_new == 1, model.predict(rows), model.classes[np.arange(100) % 4])
    command.write("rows.csv", rows, truth)
    command(f"predict {PAIRS} rows.csv --probabilities --keep 4 -o out.csv")
    columns, shares = parse(Path("out.csv").read_text("utf-8")), model.predict_proba(rows)
    np.testing.assert_allclose(np.float32(columns["probability_dög"]), shares[:, 3], atol=1e-5)
    found = estimates(command.json(f"evaluate {PAIRS} rows.csv --plot out.pdf"))
    auc = metrics.roc_auc_score(truth, shares, multi_class="ovr")
    assert found["roc_auc"] == pytest.approx(auc, 1e-3)
    assert found["log_loss"] == pytest.approx(metrics.log_loss(truth, shares), 1e-4)
    f_score = metrics.f1_score(truth, model.predict(rows), average="macro")
    assert found["f_score"] == pytest.approx(f_score)
    again = estimates(command.json("evaluate out.csv --label 4 --header yes"))
    assert again == pytest.approx(found, 1e-3)


def test_regression(command):
    model = jaxsvm.load(ROOT / "tests/fixtures/format1_polynomial_regression.jaxsvm")
    jaxsvm.save(model, "grid")
    jaxsvm.save(model[1], "model")
    truth, predicted = X_new[:, 0] * X_new[:, 1], model[1].predict(X_new[:, :3])
    command.write("rows.csv", X_new[:, :3], truth)
    command.write("both.csv", truth, predicted)
    np.testing.assert_allclose(
        command.json("predict model rows.csv")["predictions"], predicted, 0, 1e-5
    )
    for line in ("evaluate model rows.csv --plot fit.png", "evaluate both.csv --regress"):
        found = estimates(command.json(line))
        assert found["r2"] == pytest.approx(metrics.r2_score(truth, predicted), 1e-4)
    assert "perhaps --regress" in command.fails("evaluate both.csv")
    assert "grid of shape (2,)" in command.fails("predict grid rows.csv")


def test_labels_and_names_stay_text(run):
    classes = np.array(["=1+1;@cmd", "\x1b[2J,$x^$"])
    jaxsvm.save(replace(jaxsvm.load("model"), labels=Labels.of(np.sort(classes))), "odd")
    notes = ["-2+3", "-1.5", "@a", "+"] * 25
    run.write("odd.csv", X_new, notes, header="a,b,c,d,e,f,=note")
    output = run("predict odd odd.csv --keep =note --scores")
    columns = parse(output.out)
    assert set(columns["prediction"]) == {"'=1+1;@cmd", r"\x1b[2J,$x^$"}
    assert columns["'=note"][:4] == ["'-2+3", "-1.5", "'@a", "'+"]
    assert set(run.json("predict odd odd.csv")["predictions"]) == set(classes)
    run.write("odd.csv", X_new, [f'"{label}"' for label in classes[y_new]])
    report = run("evaluate odd odd.csv --plot odd.png").out
    assert r"\x1b[2J" in report
    assert "\x1b" not in report + output.out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train train.csv -o old -C inf --no-search", "gave no model: not separable"),
        ("train new.csv -o old --label absent", "no column 'absent'"),
        ("train old -o ./old", "would overwrite old"),
        ("train train.csv -o absent/model", "absent/model: No such file"),
        ("predict model old -o old", "would overwrite old"),
        ("predict model new.csv -o old --probabilities", "train it with --probability"),
        ("predict new.csv model -o old", "new.csv is not a jaxsvm model"),
        ("predict model model -o old", "it is a model, where data is expected"),
        ("evaluate model new.csv --label id", "label new to the model"),
        ("evaluate model new.csv --positive maybe", "names no class"),
        ("evaluate new.csv", "without a MODEL, --score or --predicted has to say"),
        ("evaluate new.csv --score a --probabilities", "no probability"),
    ],
)
def test_a_failed_run_names_its_cause_and_leaves_the_old_output(run, line, cause):
    Path("old").write_text("old")
    assert cause in run.fails(line)
    assert Path("old").read_text() == "old"


def test_an_interrupted_write_leaves_the_old_output_and_nothing_else(run, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    Path("old").write_text("old")
    before = sorted(os.listdir())
    monkeypatch.setattr(os, "fsync", interrupt)
    run("predict model new.csv -o old", status=130)
    assert (Path("old").read_text(), sorted(os.listdir())) == ("old", before)


def test_a_model_that_did_not_converge_is_saved_and_says_so(run):
    result = run.json("train train.csv -o rough --no-search --max-steps 1", status=3)
    assert result["model"]["status"] == "step limit"
    assert not jaxsvm.load("rough").info.converged


def test_a_model_that_the_command_line_saved_in_format_1(command):
    Path("rows.csv").write_text("soil,rain,id,sun\nclay,,1,9\nsand,60,2,6\n")
    model = ROOT / "tests/fixtures/format1_from_a_table.jaxsvm"
    found = command.json(f"predict {model} rows.csv --scores")
    expected = jaxsvm.load(model).decision_function([[61.5, 9, 1, 0], [60, 6, 0, 1]])
    np.testing.assert_allclose(found["scores"], expected, atol=1e-5)


def assert_shows(output, shown):
    """`...` stands for anything, and a number of four decimals may differ a little."""
    number, (output, shown) = r"-?\d\.\d{4}\b", (" ".join(t.split()) for t in (output, shown))
    pattern = ".*".join(
        r"(-?[\d.e-]+)".join(map(re.escape, re.split(number, part)))
        for part in re.split(r" ?\.\.\. ?", shown)
    )
    found = re.fullmatch(pattern, output)
    assert found, output
    np.testing.assert_allclose(
        np.float64(found.groups()), np.float64(re.findall(number, shown)), atol=0.03
    )


@pytest.mark.parametrize("page", ["tutorial.md", "command-line.md", "files.md"])
def test_the_manual_s_sessions(page, command, capsys):
    """Each page continues in the folder that the tutorial's first example fills."""
    pages = [(ROOT / "docs" / name).read_text("utf-8") for name in ("tutorial.md", page)]
    exec(re.search(r"```python\n(import.*?)```", pages[0], re.DOTALL)[1], {})
    sessions = "".join(re.findall(r"```console\n(.*?)```", pages[1], re.DOTALL))
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", sessions, re.MULTILINE)
    assert steps
    for line, shown in steps:
        if line.startswith("jaxsvm "):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(sys, "stderr", sys.stdout)
                assert main(shlex.split(line)[1:]) == shown.startswith("jaxsvm: ")
            assert_shows(capsys.readouterr().out, shown)
        else:
            assert_shows(subprocess.check_output(line, shell=True, text=True), shown)
