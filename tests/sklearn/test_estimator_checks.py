"""scikit-learn's own tests: `check_estimator`, one check at a time, and those of `sklearn.svm`."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from sklearn.utils import estimator_checks

from jaxsvm.sklearn import SVC, SVCCV, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM
from tests.thorough import thorough

KINDS = [SVC, SVR, SVCCV, NuSVC, NuSVR, OneClassSVM, LinearSVC, LinearSVR]
# scikit-learn's own estimators fail these too: gamma="scale" takes no account of weights, and the
# default tol does not give nine digits. They pass below without those two causes.
WEIGHT_CHECKS = (
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
)
# Its own NuSVC fails this too, because it ignores class_weight.
NU_CHECK = "check_class_weight_classifiers"
# Of the 286 cases of scikit-learn 1.9.1. docs/scikit-learn.md says why the others fail.
LEAST_SHARE_PASSED = 245 / 286


@pytest.fixture(autouse=True)
def _on_numpy(monkeypatch):
    # The checks fit dozens of shapes, which a forced backend would compile one by one.
    monkeypatch.delenv("JAXSVM_BACKEND", raising=False)


def cases():
    for kind in KINDS:
        for instance, check in estimator_checks.estimator_checks_generator(kind()):
            name = check.func.__name__
            fails = name in WEIGHT_CHECKS or (kind is NuSVC and name == NU_CHECK)
            marks = [pytest.mark.xfail(raises=(AssertionError, ValueError))] * fails
            yield pytest.param(instance, check, marks=marks, id=f"{instance}-{name}")


@pytest.mark.parametrize(("estimator", "check"), list(cases()))
def test_check_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", WEIGHT_CHECKS)
@pytest.mark.parametrize("kind", KINDS)
def test_weights_are_repeated_rows(kind, name):
    # The default nu is infeasible on the check's classes.
    settings = {"tol": 1e-12, "gamma": "auto", "nu": 0.23}
    estimator = kind(**{name: value for name, value in settings.items() if hasattr(kind, name)})
    getattr(estimator_checks, name)(kind.__name__, estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_column_names(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind())


@thorough
def test_scikit_learns_tests_of_its_own_svms(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    modules = [f"sklearn.svm.tests.{name}" for name in ("test_svm", "test_sparse")]
    options = ["-p", "tests.sklearn.swapped", "-p", "no:cacheprovider", "--junitxml=report.xml"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", *options, "--pyargs", *modules]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    outcomes = [*ElementTree.parse(tmp_path / "report.xml").iter("testcase")]
    passed = sum(len(case) == 0 for case in outcomes)
    # Some cases read private attributes, so all of them pass only if nothing was swapped.
    assert 0 < LEAST_SHARE_PASSED * len(outcomes) <= passed < len(outcomes), run.stdout
