"""scikit-learn's `check_estimator`, one check at a time."""

import pytest
from sklearn.utils import estimator_checks

from jaxsvm.sklearn import SVC, SVCCV, SVR
from tests.thorough import thorough

# scikit-learn's own SVC and SVR fail these too: gamma="scale" takes no account of weights, and the
# default tol does not give nine digits. They pass below without those two causes.
WEIGHT_CHECKS = (
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
)
# Each of these fits a shape of its own. SVCCV compiles twice for every shape.
DEAR_CHECKS = {
    *WEIGHT_CHECKS,
    "check_class_weight_classifiers",
    "check_classifiers_train",
    "check_dtype_object",
    "check_estimator_sparse_array",
    "check_estimator_sparse_matrix",
    "check_estimator_sparse_tag",
    "check_estimators_dtypes",
    "check_fit2d_1feature",
    "check_fit_check_is_fitted",
    "check_fit_idempotent",
    "check_n_features_in",
    "check_n_features_in_after_fitting",
    "check_non_transformer_estimators_n_iter",
    "check_positive_only_tag_during_fit",
    "check_regressor_data_not_an_array",
    "check_regressors_int",
    "check_regressors_no_decision_function",
    "check_regressors_train",
}


def cases():
    for estimator in (SVC(), SVR(), SVCCV()):
        for instance, check in estimator_checks.estimator_checks_generator(estimator):
            name = check.func.__name__
            marks = [thorough] * (name in DEAR_CHECKS or isinstance(estimator, SVCCV))
            marks += [pytest.mark.xfail(raises=AssertionError)] * (name in WEIGHT_CHECKS)
            yield pytest.param(instance, check, marks=marks, id=f"{instance}-{name}")


@pytest.mark.parametrize(("estimator", "check"), list(cases()))
def test_check_estimator(estimator, check):
    check(estimator)


@thorough
@pytest.mark.parametrize("name", WEIGHT_CHECKS)
@pytest.mark.parametrize("kind", [SVC, SVR, SVCCV])
def test_weights_are_repeated_rows(kind, name):
    getattr(estimator_checks, name)(kind.__name__, kind(gamma="auto", tol=1e-12))


@thorough
@pytest.mark.parametrize("kind", [SVC, SVR, SVCCV])
def test_column_names(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind())
