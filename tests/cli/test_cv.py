import re
import subprocess
import sys

import numpy as np
import pytest

import jaxsvm
from jaxsvm.cli import main
from tests.kernel_reference import blobs
from tests.reference import noisy

X, y = noisy()


@pytest.fixture
def csv(tmp_path):
    path = tmp_path / "rows.csv"
    np.savetxt(path, np.column_stack([X, y]), delimiter=",")
    return str(path)


def best_row(output):
    (line,) = (line for line in output.splitlines() if "* best" in line)
    return [float(number) for number in re.findall(r"[\d.]+(?:e[-+]\d+)?", line)]


def test_with_no_file_it_runs_on_the_breast_cancer_data():
    run = subprocess.run(
        [sys.executable, "-m", "jaxsvm", "cv"], capture_output=True, text=True, check=True
    )
    assert "569 rows, 30 features" in run.stdout
    assert best_row(run.stdout)[3] > 0.99
    assert not run.stderr


def test_the_table_is_what_python_gives(csv, capsys):
    assert main(["cv", csv, "-C", "0.001,1", "--seed", "3", "--metric", "roc_auc"]) == 0
    result = jaxsvm.cross_validate(X, y, [0.001, 1], key=3, scale="standard")
    best = result.mean("roc_auc").argmax()
    expected = [
        summary(name)[best]
        for name in ("accuracy", "roc_auc")
        for summary in (result.mean, result.std)
    ]
    np.testing.assert_allclose(
        best_row(capsys.readouterr().out)[:5], [[0.001, 1][best], *expected], atol=1e-4
    )


def test_fits_that_did_not_converge_are_flagged(csv, capsys):
    assert main(["cv", csv, "-C", "1,100", "--max-steps", "2"]) == 0
    output = capsys.readouterr()
    assert "5 of 5 did not converge (step limit)" in output.out
    assert "max_steps" in output.err


def test_a9a(data_folder, capsys):
    assert main(["cv", str(data_folder / "a9a.gz")]) == 0
    assert best_row(capsys.readouterr().out)[3] == pytest.approx(0.90, abs=0.005)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("a,b\n1,x\n2,x\n", "label column b has one value"),
        ("a,b\n0,1\n1,2\n0,3\n", "(perhaps --label a"),
        ("a,b\n1,\x1b[2J\n2,y\n3,y\n", r"class \x1b[2J has 1 rows, too few for 5 folds"),
    ],
)
def test_a_bad_file_gets_one_line_and_a_failing_status(tmp_path, capsys, content, cause):
    path = tmp_path / "bad.csv"
    if content:
        path.write_text(content)
    assert main(["cv", str(path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_gamma_grid_on_many_classes(tmp_path, capsys):
    rows, labels = blobs()
    np.savetxt(tmp_path / "blobs.csv", np.column_stack([rows, labels]), delimiter=",")
    arguments = ["--kernel", "rbf", "-C", "0.01,1", "--gamma", "30,0.2", "--scale", "none"]
    assert main(["cv", str(tmp_path / "blobs.csv"), *arguments]) == 0
    output = capsys.readouterr().out
    result = jaxsvm.cross_validate(rows, labels, [0.01, 1], kernel=jaxsvm.kernels.RBF([30, 0.2]))
    np.testing.assert_allclose(best_row(output)[:3], [1, 0.2, result.mean("accuracy")[1, 1]], 1e-3)
    assert "0 (70 rows), 1 (50 rows), 2 (45 rows), 3 (35 rows)" in output
    assert "Best by accuracy: C = 1, gamma = 0.2" in output


def test_regression_is_suggested_and_searches_epsilon(csv, capsys):
    arguments = ["cv", csv, "--label", "1", "-C", "1"]
    assert main(arguments) == 1
    assert "--loss epsilon_insensitive" in capsys.readouterr().err
    assert main([*arguments, "--loss", "epsilon_insensitive", "--epsilon", "9,0.5"]) == 0
    assert "Best by r2: C = 1, epsilon = 0.5" in capsys.readouterr().out


def test_an_option_of_another_kernel_is_refused(csv, capsys):
    assert main(["cv", csv, "--gamma", "1"]) == 1
    assert "--gamma is not for --kernel linear" in capsys.readouterr().err
