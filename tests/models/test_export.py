"""`jax.export` of prediction, for any number of rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsvm
from jaxsvm import kernels
from tests.thorough import thorough

RANDOM = np.random.default_rng(0)
X = np.float32(5 + RANDOM.normal(size=(150, 3)))
TARGETS = X[:, 0] + X[:, 1] + RANDOM.normal(size=len(X))
TWO, MANY = TARGETS > 10, np.digitize(TARGETS, [9, 11]) * 10
CUSTOM = kernels.Custom(lambda x, z: jnp.exp(-jnp.sum((x - z) ** 2)), semidefinite=True)
ROWS = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), np.float32)


def slow(*case):
    return pytest.param(*case, marks=thorough)


@pytest.mark.parametrize(
    ("method", "y", "options"),
    [
        ("predict", TWO, {}),
        ("predict_proba", MANY, {"kernel": "rbf", "probability": True, "scale": "standard"}),
        slow("predict_proba", TWO, {"probability": True, "C": [0.1, 1]}),
        slow("predict", MANY, {}),
        slow("predict", MANY, {"kernel": "laplacian", "probability": True}),
        slow("predict_log_proba", MANY, {"multiclass": "one_vs_rest", "probability": True}),
        slow("machine_scores", MANY, {"kernel": "poly", "scale": "standard"}),
        slow("decision_function", TWO, {"kernel": kernels.RBF([0.1, 1]), "C": [0.1, 1, 2]}),
        slow("decision_function", TWO, {"kernel": CUSTOM}),
        slow("predict_proba", X > 5, {"kernel": "rbf", "probability": True}),
        slow("predict", TARGETS, {"kernel": "rbf", "loss": "epsilon_insensitive"}),
    ],
)
def test_one_exported_program_predicts_any_number_of_rows(method, y, options):
    predict = getattr(jaxsvm.fit(X, y, **options), method)
    exported = jax.export.export(jax.jit(predict), platforms=["cpu", "cuda", "tpu"])(ROWS)
    for rows in (X[:1], X):
        found, expected = exported.call(rows), predict(rows)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@thorough
def test_the_model_may_be_an_argument_and_rows_have_a_gradient():
    model = jaxsvm.fit(X, TWO, kernel="rbf")

    def slope(model, rows):
        return jax.grad(lambda rows: model.decision_function(rows).sum())(rows)

    exported = jax.export.export(jax.jit(slope))(model, ROWS)
    np.testing.assert_allclose(exported.call(model, X[:70]), slope(model, X[:70]), atol=1e-5)


def test_memory_does_not_grow_with_rows_times_support_vectors():
    model = jaxsvm.fit(X, TWO, kernel="rbf")
    exported = jax.export.export(jax.jit(model.decision_function))(ROWS)
    program = jax.jit(exported.call).lower(jax.ShapeDtypeStruct((10**6, 3), np.float32)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 32 * 10**6
