"""Second derivatives of a fit, against differences of its first ones in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsvm
from tests.solvers.test_derivatives import given
from tests.thorough import thorough

STEP, TUBE = 1e-6, {"loss": "epsilon_insensitive"}
CASES = {
    "linear": {"scale": "standard"},
    "squared": {"loss": "squared_hinge", "fit_intercept": False},
    "l1": {"loss": "squared_hinge", "penalty": "l1"},
    "nu": {"nu": True},
    "rbf": {"kernel": True, "probability": True},
    "rbf_nu_regression": {"kernel": True, "nu": True} | TUBE,
}


def held_out_loss(p, kernel=False, nu=False, **options):
    regresses = "epsilon" in options.get("loss", "")
    if nu:
        options["nu"] = 0.4 * p["C"]
    if regresses or not nu:
        options["C"] = p["C"]
    model = jaxsvm.fit(
        p["X"],
        p["target"] if regresses else p["target"] > 0,
        kernel=jaxsvm.kernels.RBF(p["gamma"], per_feature=True) if kernel else "linear",
        sample_weight=p["weight"],
        tol=1e-10 if p["X"].dtype == np.float64 else 1e-3,
        **options,
    )
    return jnp.sin(model.decision_function(p["test"])).sum() + jnp.log(model.info.objective)


def direction(p):
    random = np.random.default_rng(0)
    return {name: random.normal(size=value.shape).astype(value.dtype) for name, value in p.items()}


def differences(gradient, p, change):
    moved = (jax.tree.map(lambda a, b, h=h: a + h * b, p, change) for h in (STEP, -STEP))
    return jax.tree.map(lambda up, down: (up - down) / (2 * STEP), *map(gradient, moved))


def assert_close(found, expected, share):
    for name, value in expected.items():
        allowed = share * np.abs(value).max() + 1e-6
        np.testing.assert_allclose(found[name], value, atol=allowed, err_msg=name)


@thorough
@pytest.mark.parametrize("case", CASES)
def test_grad_of_grad_in_everything(x64, case):
    p = given(1, dtype=np.float64)
    change, gradient = direction(p), jax.grad(lambda p: held_out_loss(p, **CASES[case]))

    def slope(p):
        slopes = gradient(p)
        return sum(jnp.vdot(slopes[name], change[name]) for name in p), slopes

    both = jax.jit(jax.grad(slope, has_aux=True))
    assert_close(both(p)[0], differences(lambda p: both(p)[1], p, change), 2e-3)


@thorough
@pytest.mark.parametrize("kernel", [False, True], ids=["linear", "rbf"])
def test_the_hessian_in_float32(kernel):
    def loss(v, p):
        moved = {"C": v[0], "gamma": v[1] * p["gamma"], "X": p["X"] * jnp.exp(v[2] * p["X"])}
        return held_out_loss(p | moved, kernel)

    v = np.array([1.3, 1.0, 0.1])
    found = jax.jit(jax.hessian(loss))(v.astype(np.float32), given(1))
    with jax.enable_x64(True):
        p, gradient = given(1, dtype=np.float64), jax.jit(jax.grad(loss))
        expected = np.array([differences(lambda v: gradient(v, p), v, unit) for unit in np.eye(3)])
    np.testing.assert_allclose(found, expected, atol=0.02 * np.abs(expected).max())


@thorough
def test_a_fit_in_a_loop_that_is_first_differentiated_by_something_else():
    p = given(1)

    def product(C, factor):
        def step(total, _):
            return total * factor * held_out_loss(p | {"C": C}), None

        return jax.lax.scan(step, 1.0, length=1)[0]

    mixed = jax.jit(jax.grad(jax.grad(product, 1)))(1.3, 2.0)
    np.testing.assert_allclose(2 * mixed, jax.jit(jax.grad(product))(1.3, 2.0), rtol=1e-3)
