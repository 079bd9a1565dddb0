"""Which tests take longer than every run can afford."""

import os

import pytest

THOROUGH = bool(os.environ.get("JAXSVM_THOROUGH"))
EVERYTHING = os.environ.get("JAXSVM_THOROUGH") == "all"
thorough = pytest.mark.thorough
# Each solver but the default one compiles a program of its own.
SOLVER_CASES = ["newton", *(pytest.param(name, marks=thorough) for name in ("primal", "dual"))]

# These would take CI past its time, so they run only under JAXSVM_THOROUGH=all. Each is a regular
# expression for part of a test's id.
EXHAUSTIVE = (
    # Whole tests, whose checks CI therefore lacks.
    r"test_a_grid_of_models_leaves_a_jit_whole",
    r"test_a_model_from_a_jit_holds_no_tracer",
    r"test_a_sigmoid_kernel_that_is_positive_only_where_the_duals_sum_to_zero",
    r"test_an_accelerators_layout_gives_the_same_results",
    r"test_at_least_98_in_100_fits_converge",
    r"test_cross_validation_under_jit_vmap_and_jvp",
    r"test_cross_validation_under_stacked_transformations",
    r"test_nested.py::test_jit_agrees",
    r"test_on_noise_it_is_unbiased_where_the_search_is_optimistic",
    r"test_the_hessian_in_float32",
    r"test_tune_finds_the_columns_that_matter",
    r"test_tune_moves_a_network_along_its_gradient",
    r"test_weights_under_vmap_match_single_fits",
    # Some cases of tests whose other cases CI runs.
    r"(test_no_intercept|test_l1|test_crammer_singer|test_nu).py::.*\[cpu-(?!.*(tall|linear))",
    r"is_wrong\[linear-(hinge|epsilon_insensitive)-.*sparse-.*(600|Cs|600-nu)-numpy",
    r"test_a_converged_model_predicts_as_the_exact_one\[(cpu|accelerator)-(?!rbf-classes|linear)",
    r"test_a_fit_that_starts_from_a_guess\[accelerator",
    r"test_a_grid_of_nu_with_weights_is_optimal\[accelerator-\w+-(rbf|wide)",
    r"test_a_grid_of_nu_with_weights_is_optimal\[cpu-(one_class|regressor)",
    r"test_a_hard_margin_claims_only_what_is_true\[cpu-rbf",
    r"test_a_job_compiles_within_its_budget\[(leave_one_out|tune_a_linear)",
    r"test_a_path_has_the_optimum_and_a_proof_that_can_be_recomputed\[(cpu|accelerator)-\w+-False",
    r"test_ascent_alone_certifies_a_grid\[(cpu|accelerator)-(squared|epsilon)",
    r"test_check_estimator\[SVCCV.*sparse_matrix",
    r"test_compiled_fits_and_their_derivatives_are_as_on_a_dense_X\[(Laplacian|Polynomial)",
    r"test_crammer_singer.py::test_\w+_match_finite_differences\[(5-|60-0.02-False)",
    r"test_duplicates_share_the_derivative_of_one_row_of_twice_the_weight\[rbf",
    r"test_forward_mode_in_float64\[\(True, 'hinge'",
    r"test_grad_of_grad_in_everything\[(rbf_nu_regression|nu|squared|l1)\]",
    r"test_gradients_are_within_two_percent\[(custom|laplacian|poly|rbf-squared|rbf-epsilon)",
    r"test_gradients_in_everything\[(\w+-rbf|classifier-linear)",
    r"test_jit_and_an_accelerator_agree\[(influence|learning_curve)",
    r"test_l1.py::test_gradients_match_finite_differences\[(\w*epsilon|\w+-100)",
    r"test_more_features_than_rows\[sparse",
    r"test_the_active_set_finishes_what_ascent_leaves\[cpu",
    r"test_wide_data_on_many_folds\[accelerator-False",
    r"test_wide_folds_return_from_several_threads\[accelerator",
)
