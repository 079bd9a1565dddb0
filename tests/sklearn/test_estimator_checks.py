"""scikit-learn's `check_estimator`, one check at a time."""

import pytest
from sklearn.utils import estimator_checks

from jaxsvm.sklearn import SVC, SVCCV, SVR, LinearSVC, LinearSVR

# scikit-learn's own SVC and SVR fail these too: gamma="scale" takes no account of weights, and the
# default tol does not give nine digits. They pass below without those two causes.
WEIGHT_CHECKS = (
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
)


@pytest.fixture(autouse=True)
def _on_numpy(monkeypatch):
    # The checks fit dozens of shapes, which a forced backend would compile one by one.
    monkeypatch.delenv("JAXSVM_BACKEND", raising=False)


def cases():
    for estimator in (SVC(), SVR(), SVCCV(), LinearSVC(), LinearSVR()):
        for instance, check in estimator_checks.estimator_checks_generator(estimator):
            name = check.func.__name__
            marks = [pytest.mark.xfail(raises=AssertionError)] * (name in WEIGHT_CHECKS)
            yield pytest.param(instance, check, marks=marks, id=f"{instance}-{name}")


@pytest.mark.parametrize(("estimator", "check"), list(cases()))
def test_check_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", WEIGHT_CHECKS)
@pytest.mark.parametrize("kind", [SVC, SVR, SVCCV])
def test_weights_are_repeated_rows(kind, name):
    getattr(estimator_checks, name)(kind.__name__, kind(gamma="auto", tol=1e-12))


@pytest.mark.parametrize("kind", [SVC, SVR, SVCCV])
def test_column_names(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind())
